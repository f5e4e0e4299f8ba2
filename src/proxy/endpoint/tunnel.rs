//! The way to an upstream through a forward proxy: HTTP's `CONNECT`, or SOCKS5.

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::Uri;
use percent_encoding::percent_decode_str;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_socks::tcp::Socks5Stream;

use super::Endpoint;
use crate::proxy::config::UpstreamTls;
use crate::proxy::tls::{Connector, certified_key};
use crate::proxy::transport::{Alpn, Socket, Transport};

const MAX_ANSWER_BYTES: usize = 16 << 10;
const SOCKS_PORT: u16 = 1080;

/// Neither its `Debug` form nor any message shows the password.
pub struct Tunnel {
    pub(in crate::proxy) proxy: Endpoint,
    is_socks: bool,
    user_and_password: Option<(String, String)>,
    /// client-go has one set of TLS settings for the server and for an https proxy.
    tls: UpstreamTls,
}

impl Tunnel {
    pub fn new(url: &str, tls: UpstreamTls) -> Result<Self, &'static str> {
        const MALFORMED: &str = "is not an http, https or socks5 URL";
        let uri: Uri = url.trim().parse().map_err(|_| MALFORMED)?;
        let authority = uri.authority().ok_or(MALFORMED)?.as_str();
        let (user_info, address) = authority.rsplit_once('@').map_or((None, authority), |(a, b)| (Some(a), b));
        let scheme = uri.scheme_str().unwrap_or_default();
        let is_socks = matches!(scheme, "socks5" | "socks5h");
        let proxy = match is_socks {
            true if Some(address) == uri.host() => format!("http://{address}:{SOCKS_PORT}"),
            true => format!("http://{address}"),
            false => format!("{scheme}://{address}"),
        };
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let user_and_password = user_info.map(|info| info.split_once(':').unwrap_or((info, "")));
        Ok(Self {
            proxy: proxy.parse().map_err(|_| MALFORMED)?,
            is_socks,
            user_and_password: user_and_password.map(|(user, password)| (decoded(user), decoded(password))),
            tls,
        })
    }

    /// Has the proxy at the other end of `socket` connect to `target`. It is the proxy that resolves the name.
    pub(in crate::proxy) async fn open(&self, socket: Socket, target: &Endpoint) -> Result<Transport, String> {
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

impl fmt::Debug for Tunnel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the proxy at {}", self.proxy)
    }
}

impl PartialEq for Tunnel {
    fn eq(&self, other: &Self) -> bool {
        self.proxy == other.proxy && self.is_socks == other.is_socks
    }
}

impl Eq for Tunnel {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_gives_the_address_and_the_credentials() {
        let tunnel = |url| Tunnel::new(url, UpstreamTls::default());
        for (url, address) in [("socks5://a", "a:1080"), ("https://a/", "a:443"), ("http://u:p@[::1]:3", "[::1]:3")] {
            assert_eq!(tunnel(url).unwrap().proxy.to_string(), address);
        }
        let credentials = tunnel("socks5://me%40corp:a%3Ab:c@a:1").unwrap().user_and_password;
        assert_eq!(credentials, Some(("me@corp".into(), "a:b:c".into())));
        for url in ["a:1", "ftp://a", "socks4://a", "socks5://a:99999", "http://", ""] {
            assert!(tunnel(url).is_err(), "{url}");
        }
    }
}
