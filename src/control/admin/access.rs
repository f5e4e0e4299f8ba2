//! Who may use the control API.

use std::io::Read;
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;

use http::header::{AUTHORIZATION, HOST, ORIGIN};
use http::uri::Authority;
use http::{HeaderMap, StatusCode};
use subtle::ConstantTimeEq;
use tokio::sync::Mutex;
use tokio_util::either::Either;

use super::AdminError;
use super::answer::Refusal;
use super::socket::Stream;
use crate::proxy::Sockets;
use crate::proxy::reloadable::Reloadable;

const MAX_TOKEN_LENGTH: u64 = 4096;

pub enum Reach {
    /// A unix socket, which no browser can be sent to.
    Private,
    /// A web page can get a name of its own to point here, so only our names are taken as `Host`.
    Loopback { name: String },
    /// The proxy cannot know every name that it goes by. The token is what guards it.
    Network,
    /// It has no control route, and so needs no guard.
    MetricsOnly,
}

pub struct Access {
    pub token: Option<Arc<Reloadable<String>>>,
    pub is_secure: bool,
    pub reach: Reach,
    /// Tells a client's user, where nothing else guards the port. On Linux it is kept open, for a time when descriptors run out.
    pub sockets: Option<Mutex<Sockets>>,
}

pub fn read_token(file: &Path) -> Result<String, AdminError> {
    let refused = |cause: String| AdminError::Token { file: file.into(), cause };
    let mut text = String::new();
    let read = std::fs::File::open(file).and_then(|file| file.take(MAX_TOKEN_LENGTH + 1).read_to_string(&mut text));
    let length = read.map_err(|error| refused(format!("cannot be read: {error}")))?;
    let token = text.trim_start_matches('\u{feff}').trim();
    let is_one_word =
        !token.is_empty() && length as u64 <= MAX_TOKEN_LENGTH && token.bytes().all(|byte| byte.is_ascii_graphic());
    if is_one_word {
        Ok(token.into())
    } else {
        Err(refused(format!("must hold one token of up to {MAX_TOKEN_LENGTH} visible ASCII characters")))
    }
}

impl Access {
    pub fn check_origin(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        let host = headers.get(HOST).and_then(|value| value.to_str().ok()).unwrap_or_default();
        if let Reach::Loopback { name } = &self.reach {
            let is_ours = |authority: Authority| {
                let host = authority.host();
                let is_loopback = host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
                is_loopback || host.eq_ignore_ascii_case("localhost") || host.eq_ignore_ascii_case(name)
            };
            if !host.parse().is_ok_and(is_ours) {
                return Err(Refusal::new(StatusCode::FORBIDDEN, "the Host header names another server"));
            }
        }
        let own = format!("{}://{host}", if self.is_secure { "https" } else { "http" });
        let says = |name: &str, values: &[&str]| {
            headers.get(name).is_some_and(|found| values.iter().any(|value| found == value))
        };
        // A browser sends no Origin for an image or a script. A link from elsewhere may still open the page.
        let is_embedded =
            says("sec-fetch-site", &["cross-site", "same-site"]) && !says("sec-fetch-dest", &["document"]);
        if is_embedded || headers.get(ORIGIN).is_some_and(|origin| *origin != own) {
            return Err(Refusal::new(StatusCode::FORBIDDEN, "requests from other origins are refused"));
        }
        Ok(())
    }

    /// Without a token, a loopback port would be open to every user of the host.
    pub async fn check_user(&self, stream: &Stream) -> Result<(), Refusal> {
        let (Some(sockets), Either::Left(stream)) = (&self.sockets, stream) else { return Ok(()) };
        let asking = async {
            let is_own_user = sockets.lock().await.is_own_user(stream.peer_addr()?, stream.local_addr()?).await?;
            // Had it been reset meanwhile, the answer could be about the next connection between these ports.
            stream.peer_addr().map(|_| is_own_user)
        };
        let cause = match asking.await {
            Ok(true) => return Ok(()),
            Ok(false) => "without --admin-token-file, only the proxy's own user is admitted, and on Linux root".into(),
            Err(error) => format!("cannot tell which user you are ({error}); use --admin-token-file or a unix socket"),
        };
        Err(Refusal::new(StatusCode::FORBIDDEN, cause))
    }

    pub fn check_token(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        let Some(token) = self.token.as_ref().map(|token| token.get()) else { return Ok(()) };
        let given = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        match given {
            Some((scheme, given))
                if scheme.eq_ignore_ascii_case("bearer") && given.as_bytes().ct_eq(token.as_bytes()).into() =>
            {
                Ok(())
            }
            _ => Err(Refusal::new(StatusCode::UNAUTHORIZED, "send the token as `Authorization: Bearer TOKEN`")),
        }
    }
}
