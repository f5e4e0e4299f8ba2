//! A forward proxy that an upstream is reached through.

use std::fmt;

use http::Uri;
use percent_encoding::percent_decode_str;

use super::Endpoint;
use crate::proxy::tls_config::UpstreamTls;

const SOCKS_PORT: u16 = 1080;

/// Neither its `Debug` form nor any message shows the password.
pub struct Tunnel {
    pub proxy: Endpoint,
    pub is_socks: bool,
    pub user_and_password: Option<(String, String)>,
    /// client-go has one set of TLS settings for the server and for an https proxy.
    pub tls: UpstreamTls,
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
