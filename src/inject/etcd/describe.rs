//! Says what a request does, in the words that rules match on.

use bytes::Bytes;
use http::Request;
use prost::{DecodeError, Message};

use super::grpc;
use super::keys::{Layout, prefix_of};
use super::messages::{self, DeleteRange, Op, Put, Range, Txn, WatchCreate, WatchRequest};
use crate::inject::exchange::{Body, Scope};
use crate::inject::protobuf;
use crate::rules::model::{Access, Call, ETCD_METHODS, Effects, Object, Verb};

/// etcd allows 128 operations unless told otherwise. Decoded, an empty one is a hundred times its size.
const MAX_OPERATIONS: usize = 16_384;

#[derive(Default)]
pub enum Operation {
    Range(Range),
    RangeStream(Range),
    Txn(Txn),
    #[default]
    Other,
}

#[derive(Default)]
pub struct Described {
    pub call: Call,
    pub operation: Operation,
    pub message: Bytes,
}

/// A request that cannot be decoded is noted, and known by its method alone.
pub async fn request(layout: &Layout, scope: &Scope, request: &mut Request<Body>) -> Described {
    let uri = request.uri().clone();
    let path = uri.path();
    let has_key = match path {
        // A watch stream's first message is waited for only if a rule could want it.
        messages::WATCH => scope.injector.is_armed(),
        _ => [messages::RANGE, messages::RANGE_STREAM, messages::PUT, messages::DELETE_RANGE, messages::TXN]
            .contains(&path),
    };
    let message = if has_key { Some(grpc::peek_message(request.body_mut()).await) } else { None };
    let has_deadline = grpc::timeout(request.headers()).is_some();
    let decoded = message.map(|message| message.and_then(|message| decode(layout, path, message)));
    let method = path.rsplit('/').next().unwrap_or_default();
    let described = decoded.transpose().unwrap_or_else(|problem| {
        scope.note(None, &format!("the message of a {method} request {problem}; it is forwarded untouched"));
        None
    });
    complete(described, method, has_deadline)
}

/// Adds what the request's path and headers say to what its message did, if that was read.
pub(super) fn complete(decoded: Option<Described>, method: &str, has_deadline: bool) -> Described {
    let effects = Effects { writes: ETCD_METHODS.contains(&(method, Access::Write)), ..Effects::default() };
    let mut described =
        decoded.unwrap_or(Described { call: Call { effects, ..Call::default() }, ..Described::default() });
    described.call.method = Some(method.into());
    if !has_deadline && is_count_of_resource(&described) {
        described.call.verb = None;
        described.call.object = Object::default();
    }
    described
}

/// The apiserver counts each resource's objects every minute or two, and nobody waits for the answer. It sets no
/// deadline, which tells it from `etcdctl get --keys-only`.
fn is_count_of_resource(Described { call, operation, .. }: &Described) -> bool {
    let Operation::Range(range) = operation else { return false };
    let is_whole_resource =
        call.verb == Some(Verb::List) && call.object.resource.is_some() && call.object.namespace.is_none();
    is_whole_resource && !range.has_values() && range.limit == 0
}

pub(super) fn decode(layout: &Layout, path: &str, message: Bytes) -> Result<Described, &'static str> {
    if path == messages::TXN && !is_modest(&message, &mut MAX_OPERATIONS.clone(), 0) {
        return Err("has too many operations");
    }
    let (call, operation) = decode_by_method(layout, path, message.clone()).map_err(|_| "is not valid protobuf")?;
    Ok(Described { call, operation, message })
}

/// Counts the operations of a transaction before anything is allocated for them.
fn is_modest(txn: &[u8], budget: &mut usize, depth: usize) -> bool {
    const NESTED_TXN: u64 = 4;
    protobuf::fields(txn).map_while(Result::ok).all(|part| {
        *budget = budget.saturating_sub(1);
        let is_op = messages::TXN_BRANCHES.contains(&part.number);
        let mut nested =
            protobuf::fields(part.bytes).map_while(Result::ok).filter(|field| is_op && field.number == NESTED_TXN);
        *budget > 0 && nested.all(|inner| depth < 16 && is_modest(inner.bytes, budget, depth + 1))
    })
}

fn decode_by_method(layout: &Layout, path: &str, message: Bytes) -> Result<(Call, Operation), DecodeError> {
    let writing =
        |call: Call| (Call { effects: Effects { writes: true, ..Effects::default() }, ..call }, Operation::Other);
    Ok(match path {
        messages::RANGE => Range::decode(message).map(|range| (read(layout, &range), Operation::Range(range)))?,
        messages::RANGE_STREAM => {
            Range::decode(message).map(|range| (read(layout, &range), Operation::RangeStream(range)))?
        }
        messages::PUT => writing(layout.describe(Verb::Update, &Put::decode(message)?.key, &[])),
        messages::DELETE_RANGE => DeleteRange::decode(message)
            .map(|range| writing(layout.describe(Verb::Delete, &range.key, &range.range_end)))?,
        messages::TXN => Txn::decode(message).map(|txn| (transaction(layout, &txn), Operation::Txn(txn)))?,
        _ => (
            WatchRequest::decode(message)?.create.map(|create| watch(layout, &create)).unwrap_or_default(),
            Operation::Other,
        ),
    })
}

pub fn watch(layout: &Layout, create: &WatchCreate) -> Call {
    Call { method: Some("Watch".into()), ..layout.describe(Verb::Watch, &create.key, &create.range_end) }
}

fn read(layout: &Layout, range: &Range) -> Call {
    let verb = if range.range_end.is_empty() { Verb::Get } else { Verb::List };
    Call {
        serializable: Some(range.serializable),
        from_snapshot: range.revision > 0,
        effects: Effects { reads_latest: range.revision <= 0, ..Effects::default() },
        ..layout.describe(verb, &range.key, &range.range_end)
    }
}

fn transaction(layout: &Layout, txn: &Txn) -> Call {
    let ops = txn.all_ops();
    let ranges = || ops.iter().filter_map(|op| op.range.as_ref());
    let mut call = if let Some(put) = ops.iter().find_map(|op| op.put.as_ref()) {
        let must_be_absent =
            txn.compare.iter().any(|compare| compare.key == put.key && compare.expected_revision() == Some(0));
        layout.describe(if must_be_absent { Verb::Create } else { Verb::Update }, &put.key, &[])
    } else if let Some(delete) = ops.iter().find_map(|op| op.delete.as_ref()) {
        layout.describe(Verb::Delete, &delete.key, &delete.range_end)
    } else if let Some(range) = ranges().next() {
        Call { serializable: Some(ranges().all(|range| range.serializable)), ..read(layout, range) }
    } else {
        Call::default()
    };
    let writes = messages::writes(&txn.success) || messages::writes(&txn.failure);
    let looks = !txn.compare.is_empty() || ranges().any(|range| range.revision <= 0);
    call.effects = Effects { writes, reads_latest: looks && !writes, conditional: looks && writes };
    call.from_snapshot &= !looks;
    let compared = txn.compare.iter().map(|compare| prefix_of(&compare.key, &compare.range_end));
    let mut others: Vec<&[u8]> = compared.chain(ops.iter().filter_map(|op| key_of(op))).collect();
    others.sort_unstable();
    others.dedup();
    others.retain(|key| call.keys.first().is_none_or(|first| first != key));
    call.keys.extend(others.into_iter().map(Bytes::copy_from_slice));
    call
}

fn key_of(op: &Op) -> Option<&[u8]> {
    let range = op.range.as_ref().map(|range| prefix_of(&range.key, &range.range_end));
    let delete = || op.delete.as_ref().map(|delete| prefix_of(&delete.key, &delete.range_end));
    range.or_else(delete).or(op.put.as_ref().map(|put| &put.key[..]))
}
