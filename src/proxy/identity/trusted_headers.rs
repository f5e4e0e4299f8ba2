//! The headers from which an apiserver takes a front proxy's word on who is calling. A caller must not set any of them.
//!
//! Their names are flags of the apiserver, which publishes them in a ConfigMap.

use std::collections::HashMap;
use std::sync::Arc;

use http::HeaderName;
use serde::Deserialize;

use super::front_proxy;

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

    pub fn from_event(line: &[u8]) -> Option<Self> {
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
