//! The headers from which an apiserver takes a front proxy's word on who is calling. A caller must not set any of them.
//!
//! Their names are flags of the apiserver, which publishes them in a ConfigMap. The proxy watches that.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderName, Request, StatusCode};
use http_body_util::Full;
use serde::Deserialize;
use tokio::sync::watch;

use super::front_proxy;
use crate::proxy::endpoint::Endpoint;
use crate::proxy::listener::Listener;
use crate::proxy::transport::{Alpn, Socket};
use crate::proxy::web::{self, Answer};

const WATCH: &str = "/api/v1/namespaces/kube-system/configmaps?watch=1&resourceVersion=0&timeoutSeconds=31536000\
    &fieldSelector=metadata.name%3Dextension-apiserver-authentication";
const NAME_KEYS: [&str; 3] =
    ["requestheader-username-headers", "requestheader-group-headers", "requestheader-uid-headers"];
const PREFIX_KEY: &str = "requestheader-extra-headers-prefix";
const CONVENTIONAL_PREFIX: &str = "x-remote-";
/// The starts of what Kubernetes clients send. Only these pass while the trusted names are not known.
const CLIENT_HEADERS: [&str; 20] = [
    "accept",
    "audit-id",
    "authorization",
    "baggage",
    "cache-control",
    "connection",
    "content-",
    "expect",
    "host",
    "if-",
    "impersonate-",
    "kubectl-",
    "range",
    "sec-websocket-",
    "traceparent",
    "tracestate",
    "transfer-encoding",
    "upgrade",
    "user-agent",
    "x-stream-protocol-version",
];
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// A ConfigMap holds at most 1 MiB, which JSON can make longer.
const MAX_EVENT: usize = 8 << 20;

#[derive(Clone, Default)]
pub enum TrustedHeaders {
    #[default]
    NotAsked,
    Unknown,
    /// In lower case.
    Known {
        names: Arc<[String]>,
        prefixes: Arc<[String]>,
    },
}

#[derive(Deserialize)]
struct Event {
    #[serde(rename = "type")]
    kind: String,
    object: ConfigMap,
}

#[derive(Deserialize)]
struct ConfigMap {
    #[serde(default)]
    data: HashMap<String, String>,
}

pub fn is_conventional(name: &HeaderName) -> bool {
    name.as_str().starts_with(CONVENTIONAL_PREFIX)
}

impl TrustedHeaders {
    pub fn may_include(&self, name: &HeaderName) -> bool {
        let name = name.as_str();
        match self {
            Self::Known { names, prefixes } => {
                names.iter().any(|known| known == name) || prefixes.iter().any(|prefix| name.starts_with(prefix))
            }
            Self::NotAsked | Self::Unknown => !CLIENT_HEADERS.iter().any(|start| name.starts_with(start)),
        }
    }

    fn from_event(line: &[u8]) -> Option<Self> {
        let Event { kind, object } = serde_json::from_slice(line).ok()?;
        let list = |key: &str| {
            let names: Option<Vec<String>> = serde_json::from_str(object.data.get(key).map_or("[]", |it| it)).ok()?;
            Some(names.into_iter().flatten().map(|name| name.trim().to_lowercase()).collect::<Vec<_>>())
        };
        let names = NAME_KEYS.into_iter().map(list).collect::<Option<Vec<_>>>()?.concat();
        // The apiserver has just taken this header from the proxy, so a list without it is not the apiserver's.
        let is_current = kind != "DELETED" && names.iter().any(|name| name == front_proxy::USER);
        is_current.then_some(Self::Known { names: names.into(), prefixes: list(PREFIX_KEY)?.into() })
    }
}

/// In the proxy's own name. Only administrators and a few components may read that ConfigMap.
pub fn watch_request() -> Request<Full<Bytes>> {
    let request =
        Request::get(WATCH).header(front_proxy::USER, "kubefault").header(front_proxy::GROUP, "system:masters");
    request.body(Full::default()).unwrap_or_default()
}

/// Keeps `known` up to date for one upstream. Its flags change only with a restart, which ends the watch.
pub async fn follow(listener: Arc<Listener>, endpoint: Endpoint, known: watch::Sender<TrustedHeaders>) {
    let mut has_warned = false;
    loop {
        let opened = tokio::time::timeout(ANSWER_TIMEOUT, open_watch(&listener, &endpoint)).await;
        match opened.unwrap_or_else(|_| Err("it does not answer".into())) {
            Ok(answer) => {
                has_warned = false;
                read_events(answer, &known).await;
            }
            Err(cause) => {
                if !std::mem::replace(&mut has_warned, true) {
                    listener.board.journal.warn(&format!(
                        "cannot learn which headers {endpoint} trusts ({cause}); until then, callers with a \
                         certificate can send only the usual headers of Kubernetes clients"
                    ));
                }
            }
        }
        // The apiserver may be restarting with other flags.
        known.send_replace(TrustedHeaders::Unknown);
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}

async fn open_watch(listener: &Listener, endpoint: &Endpoint) -> Result<Answer, String> {
    let credentials = listener.credentials.get();
    let socket = Socket::connect(endpoint, None).await.map_err(|error| error.to_string())?;
    let certificate = credentials.identity.own_certificate();
    let transport = credentials.connector.secure(socket, endpoint, Alpn::Http1, certificate).await?;
    let answer = web::exchange(transport, endpoint.authority.as_str(), watch_request()).await?;
    if answer.status == StatusCode::OK { Ok(answer) } else { Err(format!("it answered {}", answer.status)) }
}

async fn read_events(mut answer: Answer, known: &watch::Sender<TrustedHeaders>) {
    let mut unread = Vec::new();
    while unread.len() < MAX_EVENT
        && let Ok(Some(chunk)) = answer.chunk().await
    {
        unread.extend_from_slice(&chunk);
        while let Some(end) = memchr::memchr(b'\n', &unread) {
            let event = TrustedHeaders::from_event(unread.drain(..=end).as_slice());
            known.send_replace(event.unwrap_or(TrustedHeaders::Unknown));
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn includes(kind: &str, users: &str, header: &'static str) -> bool {
        let data = json!({"requestheader-username-headers": users, PREFIX_KEY: r#"["X-More-"]"#});
        let event = json!({"type": kind, "object": {"data": data}}).to_string();
        let trusted = TrustedHeaders::from_event(event.as_bytes()).unwrap_or(TrustedHeaders::Unknown);
        trusted.may_include(&HeaderName::from_static(header))
    }

    #[test]
    fn a_header_passes_only_if_it_is_known_to_be_harmless() {
        let users = r#"["X-Remote-User", " X-Login"]"#;
        assert!(includes("ADDED", users, "x-login"));
        assert!(includes("ADDED", users, "x-more-scopes"));
        assert!(!includes("ADDED", users, "x-other"));
        for (kind, users) in [("DELETED", users), ("ADDED", "[]"), ("ADDED", "no list")] {
            assert!(includes(kind, users, "x-other"), "{kind} {users}");
            assert!(!includes(kind, users, "accept-encoding"));
        }
    }
}
