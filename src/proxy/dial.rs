//! Connects to an upstream: directly, or through a forward proxy by HTTP's `CONNECT` or SOCKS5.

use std::io;
use std::rc::Rc;

use base64::prelude::{BASE64_STANDARD, Engine};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_socks::tcp::Socks5Stream;

use super::connection_faults::ConnectionFaults;
use super::endpoint::{Endpoint, Tunnel};
use super::tls::{Connector, certified_key};
use super::transport::{Alpn, Socket, Transport};

const MAX_ANSWER_BYTES: usize = 16 << 10;

/// The proxy's own connections pass no `faults`.
pub async fn connect(endpoint: &Endpoint, faults: Option<Rc<ConnectionFaults>>) -> io::Result<Socket> {
    let Some(tunnel) = &endpoint.tunnel else { return Socket::connect_directly(endpoint, faults).await };
    // On the heap, so that a connection without a tunnel does not carry its state.
    let opened = Box::pin(async {
        let socket = Socket::connect_directly(&tunnel.proxy, faults).await.map_err(|error| error.to_string())?;
        tunnel.open(socket, endpoint).await
    });
    match opened.await.map_err(|cause| io::Error::other(format!("the proxy at {}: {cause}", tunnel.proxy)))? {
        Transport::Plain(socket) => Ok(socket),
        tls => Ok(Socket::tunneled(tls)),
    }
}

impl Tunnel {
    /// Has the proxy at the other end of `socket` connect to `target`. It is the proxy that resolves the name.
    async fn open(&self, socket: Socket, target: &Endpoint) -> Result<Transport, String> {
        let mut transport = self.secure(socket).await?;
        if self.is_socks {
            self.ask_by_socks(&mut transport, target).await.map_err(|error| error.to_string())?;
        } else {
            self.ask_by_http(&mut transport, target).await?;
        }
        Ok(transport)
    }

    async fn secure(&self, socket: Socket) -> Result<Transport, String> {
        if !self.proxy.is_secure() {
            return Ok(Transport::Plain(socket));
        }
        let connector = Connector::new(&self.tls, None).map_err(|error| error.to_string())?;
        let certificate =
            self.tls.identity.as_ref().map(certified_key).transpose().map_err(|error| error.to_string())?;
        connector.secure(socket, &self.proxy, Alpn::Http1, certificate.map(Into::into)).await
    }

    async fn ask_by_socks(&self, transport: &mut Transport, target: &Endpoint) -> Result<(), tokio_socks::Error> {
        let target = (target.host(), target.port());
        match &self.user_and_password {
            Some((user, password)) => {
                Socks5Stream::connect_with_password_and_socket(transport, target, user, password).await?
            }
            None => Socks5Stream::connect_with_socket(transport, target).await?,
        };
        Ok(())
    }

    async fn ask_by_http(&self, transport: &mut Transport, target: &Endpoint) -> Result<(), String> {
        let mut request = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\nUser-Agent: kubefault\r\n");
        if let Some((user, password)) = &self.user_and_password {
            request +=
                &format!("Proxy-Authorization: Basic {}\r\n", BASE64_STANDARD.encode(format!("{user}:{password}")));
        }
        request += "\r\n";
        transport.write_all(request.as_bytes()).await.map_err(|error| error.to_string())?;
        transport.flush().await.map_err(|error| error.to_string())?;

        // A byte at a time, since what follows the head is the upstream's.
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") && !head.ends_with(b"\n\n") && head.len() < MAX_ANSWER_BYTES {
            head.push(transport.read_u8().await.map_err(|error| format!("it gave no answer to CONNECT: {error}"))?);
        }
        let mut headers = [httparse::EMPTY_HEADER; 128];
        let mut answer = httparse::Response::new(&mut headers);
        let is_whole = answer.parse(&head).is_ok_and(|status| status.is_complete());
        match answer.code.filter(|_| is_whole).and_then(|code| http::StatusCode::from_u16(code).ok()) {
            Some(status) if status.is_success() => Ok(()),
            Some(status) => Err(format!("it answered CONNECT with {status}")),
            None => Err("its answer to CONNECT is not HTTP".into()),
        }
    }
}
