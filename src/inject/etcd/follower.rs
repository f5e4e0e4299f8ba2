//! Follows every write to an etcd, over a connection that goes around the proxy.

use std::io;

use bytes::Bytes;
use h2::client::SendRequest;
use h2::{RecvStream, SendStream};
use http::Request;
use prost::Message;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::JoinSet;

use super::grpc::{self, LARGEST_MESSAGE, PREFIX};
use super::keys::Layout;
use super::messages::{Event, RANGE, Range, RangeResponse, WATCH, WatchCreate, WatchRequest, WatchResponse};
use crate::inject::exchange::watch::{Framing, Piece, Splitter};
use crate::rules::model::{EventType, Object, Verb};

/// Writes wait here between two looks.
const WINDOW: u32 = 16 << 20;

/// One write of a Kubernetes object.
pub struct Written {
    pub object: Object,
    pub event: EventType,
    pub revision: i64,
    pub value: Bytes,
}

pub struct Follower {
    sender: SendRequest<Bytes>,
    watch: Answers,
    _connection: JoinSet<Result<(), h2::Error>>,
}

struct Answers {
    /// The call would end with it.
    _request: SendStream<Bytes>,
    body: RecvStream,
    splitter: Splitter,
}

impl Follower {
    /// `first` is the first revision that is wanted.
    pub async fn start(io: impl AsyncRead + AsyncWrite + Send + Unpin + 'static, first: i64) -> io::Result<Self> {
        let mut builder = h2::client::Builder::new();
        builder
            .initial_window_size(WINDOW)
            .initial_connection_window_size(2 * WINDOW)
            .data_frame_budget(WINDOW as usize);
        let (sender, connection) = builder.handshake(io).await.map_err(io::Error::other)?;
        let connection = JoinSet::from_iter([connection]);
        let everything = Bytes::from_static(&[0]);
        let create = WatchCreate { key: everything.clone(), range_end: everything, start_revision: first };
        let watch = Answers::to(&sender, WATCH, &WatchRequest { create: Some(create) }).await;
        Ok(Self { watch: watch.map_err(io::Error::other)?, sender, _connection: connection })
    }

    pub async fn current_revision(&self) -> io::Result<i64> {
        let range = Range { key: Bytes::from_static(&[0]), ..Range::default() };
        let mut answers = Answers::to(&self.sender, RANGE, &range).await.map_err(io::Error::other)?;
        Ok(answers.next::<RangeResponse>().await?.header.revision)
    }

    /// The next writes, and the last revision that they cover. Keys that hold no object are left out.
    pub async fn next(&mut self) -> io::Result<(Vec<Written>, i64)> {
        let (response, layout) = (self.watch.next::<WatchResponse>().await?, Layout::new("/registry"));
        if response.canceled || response.compact_revision > 0 {
            return Err(io::Error::other("etcd has compacted writes that were not read yet"));
        }
        let (mut writes, mut last) = (Vec::new(), 0);
        for event in response.events {
            let Event { is_delete, kv } = Event::decode(event)?;
            let object = layout.describe(Verb::Update, &kv.key, &[]).object;
            let event = match (is_delete, kv.version) {
                (true, _) => EventType::Deleted,
                (false, 1) => EventType::Added,
                (false, _) => EventType::Modified,
            };
            last = kv.mod_revision;
            writes.extend(object.name.is_some().then_some(Written { object, event, revision: last, value: kv.value }));
        }
        Ok((writes, last))
    }
}

impl Answers {
    async fn to(sender: &SendRequest<Bytes>, path: &str, message: &impl Message) -> Result<Self, h2::Error> {
        let request = Request::post(format!("https://etcd{path}")).header("content-type", "application/grpc");
        let request = request.header("te", "trailers").body(()).map_err(|_| h2::Reason::INTERNAL_ERROR)?;
        let (response, mut request) = sender.clone().ready().await?.send_request(request, false)?;
        request.send_data(grpc::frame(&message.encode_to_vec()), path != WATCH)?;
        let splitter = Splitter::new(Framing::Prefixed(PREFIX), 16 * LARGEST_MESSAGE);
        Ok(Self { body: response.await?.into_body(), _request: request, splitter })
    }

    async fn next<M: Message + Default>(&mut self) -> io::Result<M> {
        loop {
            match self.splitter.next() {
                Some(Piece::Whole(framed)) => return Ok(M::decode(framed.slice(PREFIX..))?),
                Some(_) => return Err(io::Error::other("etcd sent more than 256 MiB at once")),
                None => {
                    let data = self.body.data().await.ok_or_else(|| io::Error::other("etcd ended the call"))?;
                    let data = data.map_err(io::Error::other)?;
                    self.body.flow_control().release_capacity(data.len()).map_err(io::Error::other)?;
                    self.splitter.feed(data);
                }
            }
        }
    }
}
