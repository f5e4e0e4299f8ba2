//! A lean HTTP/2 client that can show a certificate, which h2load cannot.

use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use h2::client::SendRequest;
use h2::{RecvStream, SendStream};
use http::Request;
use tokio::io::{AsyncRead, AsyncWrite, BufReader};
use tokio::net::TcpStream;
use tokio_util::task::AbortOnDropHandle;

pub type Tls = Option<Arc<rustls::ClientConfig>>;
pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// It is closed with its last clone.
#[derive(Clone)]
pub struct Connection {
    requests: SendRequest<Bytes>,
    origin: Arc<str>,
    _driver: Arc<AbortOnDropHandle<()>>,
}

impl Connection {
    pub async fn open(address: SocketAddr, tls: &Tls) -> Result<Self> {
        Self::with_window(address, tls, 1 << 30).await
    }

    pub async fn with_window(address: SocketAddr, tls: &Tls, window: u32) -> Result<Self> {
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        match tls {
            None => Self::over(BufReader::with_capacity(128 << 10, socket), format!("http://{address}"), window).await,
            Some(config) => {
                let secure = tokio_rustls::TlsConnector::from(config.clone()).connect("localhost".try_into()?, socket);
                Self::over(secure.await?, format!("https://{address}"), window).await
            }
        }
    }

    async fn over(
        io: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        origin: String,
        window: u32,
    ) -> Result<Self> {
        let mut builder = h2::client::Builder::new();
        builder.initial_window_size(window).initial_connection_window_size(window).data_frame_budget(1 << 30);
        let (requests, driver) = builder.handshake(io).await?;
        let driver = AbortOnDropHandle::new(tokio::spawn(async { drop(driver.await) }));
        Ok(Self { requests, origin: origin.into(), _driver: Arc::new(driver) })
    }

    /// Returns once the head of a successful answer has come. Without `end`, the request stays open.
    pub async fn start(
        &self,
        line: &str,
        content_type: &'static str,
        body: Bytes,
        end: bool,
    ) -> Result<(RecvStream, SendStream<Bytes>)> {
        let (method, path) = line.split_once(' ').unwrap();
        let request = Request::builder().method(method).uri(format!("{}{path}", self.origin));
        let request = request
            .header("content-type", content_type)
            .header("te", "trailers")
            .header("user-agent", "bench")
            .body(())?;
        let (answer, mut stream) = self.requests.clone().ready().await?.send_request(request, body.is_empty())?;
        if !body.is_empty() {
            stream.send_data(body, end)?;
        }
        let answer = answer.await?;
        if answer.status().is_success() {
            Ok((answer.into_body(), stream))
        } else {
            Err(format!("{line}: {}", answer.status()).into())
        }
    }

    /// Gives the length of the answer.
    pub async fn grpc(&self, line: &str, message: Bytes) -> Result<usize> {
        let (mut body, _) = self.start(line, "application/grpc", message, true).await?;
        let length = read_to_end(&mut body).await?;
        let is_ok = body.trailers().await?.is_some_and(|trailers| trailers["grpc-status"] == "0");
        if is_ok { Ok(length) } else { Err(format!("{line} failed").into()) }
    }
}

pub async fn read_some(body: &mut RecvStream) -> Result<Option<usize>> {
    let Some(data) = body.data().await.transpose()? else { return Ok(None) };
    body.flow_control().release_capacity(data.len())?;
    Ok(Some(data.len()))
}

pub async fn read_to_end(body: &mut RecvStream) -> Result<usize> {
    let mut length = 0;
    while let Some(more) = read_some(body).await? {
        length += more;
    }
    Ok(length)
}
