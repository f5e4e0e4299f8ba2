//! kubefault's own HTTP requests. They take the endpoint's tunnel, if it has one, and no other HTTP proxy.

use std::path::PathBuf;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use futures_util::FutureExt;
use futures_util::future::{Fuse, LocalBoxFuture};
use http::header::{HOST, USER_AGENT};
use http::{HeaderValue, Request, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1::SendRequest;
use hyper_util::rt::TokioIo;
use rustls::sign::CertifiedKey;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};

use super::dial;
use super::endpoint::Endpoint;
use super::tls::{Connector, TlsError, certified_key};
use super::tls_config::UpstreamTls;
use super::transport::{Alpn, Socket};
use crate::rules::model::units::show_size;

#[derive(Clone)]
pub enum Destination {
    Unix(PathBuf),
    /// Around this process's interception.
    Network(Endpoint),
    /// Dialed as any client would, and so steered into the proxy where that intercepts.
    Intercepted(Endpoint),
}

pub struct HttpClient {
    destination: Destination,
    connector: Connector,
    certificate: Option<Arc<CertifiedKey>>,
}

type Driver = Fuse<LocalBoxFuture<'static, ()>>;

pub struct Connection {
    sender: SendRequest<Full<Bytes>>,
    host: Option<HeaderValue>,
    driver: Driver,
}

pub struct Answer {
    pub status: StatusCode,
    body: Incoming,
    /// Read beyond the last line.
    unread: BytesMut,
    /// It takes another request once the body has been read.
    pub connection: Connection,
}

impl HttpClient {
    pub fn new(destination: Destination, tls: &UpstreamTls) -> Result<Self, TlsError> {
        let certificate = tls.identity.as_ref().map(certified_key).transpose()?.map(Arc::new);
        Ok(Self { destination, connector: Connector::new(tls, None)?, certificate })
    }

    pub async fn get(&self, path: &str) -> Result<Answer, String> {
        self.send(Request::get(path).body(Full::default()).map_err(|error| error.to_string())?).await
    }

    /// On a new connection. The error says why there is no answer.
    pub async fn send(&self, request: Request<Full<Bytes>>) -> Result<Answer, String> {
        let endpoint = match &self.destination {
            Destination::Unix(path) => {
                let socket = UnixStream::connect(path).await.map_err(|error| error.to_string())?;
                return exchange(socket, "localhost", request).await;
            }
            Destination::Network(endpoint) | Destination::Intercepted(endpoint) => endpoint,
        };
        let socket = if matches!(self.destination, Destination::Intercepted(_)) {
            TcpStream::connect((endpoint.host(), endpoint.port())).await.map(|stream| Socket::accepted(stream, None))
        } else {
            dial::connect(endpoint, None).await
        };
        let socket = socket.map_err(|error| error.to_string())?;
        let transport = self.connector.secure(socket, endpoint, Alpn::Http1, self.certificate.clone()).await?;
        exchange(transport, endpoint.authority.as_str(), request).await
    }
}

fn explain(error: hyper::Error) -> String {
    std::error::Error::source(&error).map_or_else(|| error.to_string(), |cause| format!("{error}: {cause}"))
}

pub(super) async fn exchange(
    io: impl AsyncRead + AsyncWrite + Unpin + 'static,
    host: &str,
    request: Request<Full<Bytes>>,
) -> Result<Answer, String> {
    let (sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(io)).await.map_err(explain)?;
    let driver = connection.map(drop).boxed_local().fuse();
    Connection { sender, host: HeaderValue::from_str(host).ok(), driver }.send(request).await
}

impl Connection {
    pub async fn send(mut self, mut request: Request<Full<Bytes>>) -> Result<Answer, String> {
        request.headers_mut().extend(self.host.clone().map(|host| (HOST, host)));
        request.headers_mut().entry(USER_AGENT).or_insert(HeaderValue::from_static("kubefault"));
        let answered = async {
            self.sender.ready().await?;
            self.sender.send_request(request).await
        };
        let (head, body) = driven(&mut self.driver, answered).await.map_err(explain)?.into_parts();
        Ok(Answer { status: head.status, body, unread: BytesMut::new(), connection: self })
    }
}

async fn driven<T>(driver: &mut Driver, work: impl Future<Output = T>) -> T {
    tokio::select! {
        done = work => done,
        never = driver.then(|()| std::future::pending()) => never,
    }
}

impl Answer {
    pub async fn read_to_end(&mut self, max_bytes: usize) -> Result<Bytes, String> {
        while self.read_more(max_bytes).await? {}
        Ok(self.unread.split().freeze())
    }

    /// With its newline. `None` at the end.
    pub async fn read_line(&mut self, max_bytes: usize) -> Result<Option<Bytes>, String> {
        let mut searched = 0;
        loop {
            if let Some(offset) = memchr::memchr(b'\n', &self.unread[searched..]) {
                return Ok(Some(self.unread.split_to(searched + offset + 1).freeze()));
            }
            searched = self.unread.len();
            if !self.read_more(max_bytes).await? {
                return Ok(None);
            }
        }
    }

    async fn read_more(&mut self, max_bytes: usize) -> Result<bool, String> {
        if self.unread.len() > max_bytes {
            return Err(format!("its answer is past the limit of {}", show_size(max_bytes as u64)));
        }
        Ok(self.chunk().await?.map(|chunk| self.unread.extend_from_slice(&chunk)).is_some())
    }

    /// `None` at the end.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>, String> {
        let frame = driven(&mut self.connection.driver, self.body.frame()).await.transpose().map_err(explain)?;
        Ok(frame.and_then(|frame| frame.into_data().ok()))
    }
}
