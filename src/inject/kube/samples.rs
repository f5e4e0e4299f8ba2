//! The descriptions of requests of every form, for tests.

use http::Method;

use super::describe;
use crate::rules::model::{Call, EventType, Word};

pub fn calls() -> Vec<Call> {
    let mut paths = vec!["/version".to_owned()];
    for api in ["/apis/a.example/v1", "/apis/b.example/v1"] {
        for namespace in ["", "/namespaces/a", "/namespaces/b"] {
            for resource in ["widgets", "gadgets"] {
                let collection = format!("{api}{namespace}/{resource}");
                for name in ["a", "ab", "b", "c"] {
                    paths.extend(["", "/status", "/scale", "/log"].map(|part| format!("{collection}/{name}{part}")));
                    paths.push(format!("{collection}?fieldSelector=metadata.name%3D{name}"));
                }
                paths.push(collection);
            }
        }
    }
    let mut calls = Vec::new();
    for path in paths {
        let separator = if path.contains('?') { '&' } else { '?' };
        for version in ["", "resourceVersion=", "resourceVersion=0", "resourceVersion=5"] {
            let mut add = |method: Method, more: &str| {
                calls.push(describe::request(&method, &format!("{path}{separator}{version}&{more}").parse().unwrap()));
            };
            for more in ["", "continue=x", "watch=1", "watch=1&sendInitialEvents=true"] {
                add(Method::GET, more);
            }
            for method in [Method::POST, Method::PUT, Method::PATCH, Method::DELETE, Method::OPTIONS] {
                add(method, "");
            }
        }
    }
    let named_watches = calls.iter().filter(|call| call.is_watch() && call.object.name.is_some());
    let events_of = |watch: &Call| -> Vec<Call> {
        EventType::ALL.iter().map(|event| Call { event: Some(*event), ..watch.clone() }).collect()
    };
    let events: Vec<Call> = named_watches.flat_map(events_of).collect();
    [calls, events].concat()
}
