//! The descriptions of requests of every form, for tests.

use bytes::Bytes;
use prost::Message;

use super::describe;
use super::keys::Layout;
use super::messages::{self, Compare, DeleteRange, Op, Put, Range, Txn, WatchCreate, WatchRequest};
use crate::rules::model::{Call, ETCD_METHODS, EventType, Word};

pub fn calls() -> Vec<Call> {
    let mut prefixes = vec!["/other".to_owned(), "/registry/masterleases".to_owned()];
    for group in ["a.example", "b.example"] {
        for resource in ["widgets", "gadgets"] {
            prefixes.extend(["", "/a", "/b"].map(|namespace| format!("/registry/{group}/{resource}{namespace}")));
        }
    }
    let mut calls: Vec<Call> =
        ETCD_METHODS.iter().map(|(method, _)| describe::complete(None, method, true).call).collect();
    for prefix in prefixes {
        calls.extend(on_keys(format!("{prefix}/").into(), format!("{prefix}0").into()));
        for name in ["a", "ab", "b", "c"] {
            calls.extend(on_keys(format!("{prefix}/{name}").into(), Bytes::new()));
        }
    }
    calls
}

fn described(path: &str, message: &impl Message) -> Call {
    let decoded = describe::decode(&Layout::new("/registry"), path, message.encode_to_vec().into()).unwrap();
    describe::complete(Some(decoded), path.rsplit('/').next().unwrap(), false).call
}

fn on_keys(key: Bytes, range_end: Bytes) -> Vec<Call> {
    let mut calls = Vec::new();
    let delete = DeleteRange { key: key.clone(), range_end: range_end.clone() };
    calls.push(described(messages::DELETE_RANGE, &delete));
    let mut branches = vec![vec![Op { delete: Some(delete), ..Op::default() }]];
    for (serializable, revision) in [(false, 0), (true, 0), (false, 5), (true, 5)] {
        let range =
            Range { key: key.clone(), range_end: range_end.clone(), serializable, revision, ..Range::default() };
        calls.push(described(messages::RANGE, &range));
        calls.push(described(messages::RANGE, &Range { count_only: true, ..range.clone() }));
        calls.push(described(messages::RANGE_STREAM, &range));
        branches.push(vec![Op { range: Some(range), ..Op::default() }]);
    }
    let create = WatchCreate { key: key.clone(), range_end: range_end.clone(), start_revision: 0 };
    let watch = described(messages::WATCH, &WatchRequest { create: Some(create) });
    if range_end.is_empty() {
        let put = Put { key: key.clone(), ..Put::default() };
        calls.push(described(messages::PUT, &put));
        branches.push(vec![Op { put: Some(put), ..Op::default() }]);
        calls.extend(EventType::ALL.iter().map(|event| Call { event: Some(*event), ..watch.clone() }));
    }
    calls.push(watch);
    let has_revision = |revision| Compare {
        key: key.clone(),
        target: Compare::MOD,
        mod_revision: Some(revision),
        ..Compare::default()
    };
    for success in branches {
        for compare in [vec![], vec![has_revision(0)], vec![has_revision(5)]] {
            calls.push(described(messages::TXN, &Txn { compare, success: success.clone(), failure: Vec::new() }));
        }
    }
    calls.push(described(messages::TXN, &Txn { compare: vec![has_revision(5)], ..Txn::default() }));
    calls
}
