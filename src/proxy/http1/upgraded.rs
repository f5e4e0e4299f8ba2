//! Relays an upgraded connection on which faults act on what the server sends: a watch over WebSocket.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWriteExt, ReadBuf, ReadHalf, WriteHalf};

use crate::inject::exchange::{Abort, Body, BodyFilter, Frame, Source};
use crate::proxy::connection_faults::ConnectionFaults;
use crate::proxy::transport::{Buffered, CLOSING_TIMEOUT};

const CHUNK_BYTES: usize = 16 << 10;

/// Each side comes with the bytes that were already taken from it.
pub async fn relay(
    faults: &ConnectionFaults,
    (client, request): (Buffered, Bytes),
    (upstream, response): (Buffered, Bytes),
    filter: BodyFilter,
) {
    let (mut from_client, to_client) = tokio::io::split(client);
    let (from_server, mut to_server) = tokio::io::split(upstream);
    let mut received = Body::streaming(Received(from_server));
    received.replace_peeked(response);
    let up = async {
        to_server.write_all(&request).await?;
        to_server.flush().await?;
        tokio::io::copy(&mut from_client, &mut to_server).await?;
        to_server.shutdown().await
    };
    let down = send(faults, filter(received), to_client);
    tokio::pin!(up, down);
    // Whichever side has ended, the other gets a moment for its last words.
    let ended = tokio::select! {
        ended = &mut down => {
            if ended.is_ok() {
                tokio::time::timeout(CLOSING_TIMEOUT, up).await.ok();
            }
            ended
        }
        _ = &mut up => tokio::time::timeout(CLOSING_TIMEOUT, down).await.unwrap_or(Ok(())),
    };
    if ended.is_err() {
        faults.sever();
    }
}

async fn send(faults: &ConnectionFaults, mut body: Body, mut client: WriteHalf<Buffered>) -> io::Result<()> {
    loop {
        let next = poll_fn(|cx| {
            faults.skip_goaway();
            body.poll_frame(cx)
        });
        match next.await {
            Frame::Data(data) => {
                client.write_all(&data).await?;
                client.flush().await?;
            }
            Frame::End(_) => return client.shutdown().await,
            Frame::Abort(_) => return Err(io::ErrorKind::ConnectionReset.into()),
        }
    }
}

struct Received(ReadHalf<Buffered>);

impl Source for Received {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Frame> {
        let mut room = [0; CHUNK_BYTES];
        let mut chunk = ReadBuf::new(&mut room);
        Poll::Ready(match ready!(Pin::new(&mut self.0).poll_read(cx, &mut chunk)) {
            Ok(()) if chunk.filled().is_empty() => Frame::End(None),
            Ok(()) => Frame::Data(Bytes::copy_from_slice(chunk.filled())),
            Err(_) => Frame::Abort(Abort::Disconnected),
        })
    }
}
