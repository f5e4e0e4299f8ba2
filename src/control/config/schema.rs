//! The JSON Schema of Proxy files, for editors.

use serde_json::{Value, json};

use super::guards::GUARD_KEYS;
use super::read::{IDENTITY_KEYS, IDENTITY_MODES, LISTENER_KEYS, PROXY_KEYS, TLS_KEYS, UPSTREAM_TLS_KEYS};
use crate::proxy::Balance;
use crate::report::journal::Rotation;
use crate::report::log::LogFormat;
use crate::rules::document::schema::{document, object, one_or_more, properties, reference, words};
use crate::rules::model::Link;
use crate::rules::plan::schema::{complete, limits};

pub fn schema() -> Value {
    complete("kubefault proxy", document("Proxy", properties(PROXY_KEYS.iter().copied(), setting), &["listeners"]))
}

fn setting(key: &str) -> Value {
    let (text, map) = (json!({"type": "string"}), |keys: &[&str], required| {
        object(properties(keys.iter().copied(), setting), required)
    });
    match key {
        "name" => reference("name"),
        "listeners" => {
            json!({"type": "array", "minItems": 1, "items": map(LISTENER_KEYS, &["link", "listen", "upstreams"])})
        }
        "plans" => json!({"anyOf": [text, {"type": "array", "items": text}]}),
        "seed" => json!({"type": "integer", "minimum": 0}),
        "journalKeep" => json!({"type": "integer", "minimum": 0, "maximum": Rotation::MAX_KEEP}),
        "failures" => json!({"type": "integer", "minimum": 1}),
        "allowDestructive" | "journalFaultsOnly" | "dryRun" | "interceptExisting" | "exposeUpstream"
        | "bypassProxy" => {
            json!({"type": "boolean"})
        }
        "drainTimeout" | "every" | "timeout" => reference("duration"),
        "limits" => limits(),
        "logFormat" => words::<LogFormat>(),
        "adminTLS" => map(&["cert", "key"], &["cert", "key"]),
        "guards" => {
            let setting = |key: &str| setting(if key == "tls" { "upstreamTLS" } else { key });
            json!({"type": "array", "items": object(properties(GUARD_KEYS.iter().copied(), setting), &["url"])})
        }
        "intercept" => json!({"anyOf": [{"type": "boolean"}, one_or_more(text)]}),
        "rewriteMembers" => json!({"anyOf": [{"type": "boolean"}, {"type": "object", "additionalProperties": text}]}),
        "allowClientCerts" => one_or_more(text),
        "link" => words::<Link>(),
        "upstreams" => one_or_more(json!({"anyOf": [text, map(&["name", "url"], &["url"])]})),
        "balance" => words::<Balance>(),
        "tls" => map(TLS_KEYS, &["cert", "key"]),
        "upstreamTLS" => map(UPSTREAM_TLS_KEYS, &[]),
        "identity" => json!({"anyOf": [{"const": "front-proxy"}, map(IDENTITY_KEYS, &["mode"])]}),
        "mode" => json!({"enum": IDENTITY_MODES}),
        _ => text,
    }
}
