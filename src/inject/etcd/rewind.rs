//! `rewind` for a Txn: its compares are judged, and its reads made, at the old revision. Its writes are real.

use std::cmp::Ordering;

use prost::Message;

use super::messages::{
    self, Compare, KeyValue, OP_RANGE, Op, RANGE_REVISION, Range, TXN_BRANCHES, TXN_COMPARE, TXN_RESPONSES, Txn,
};
use super::stale::{NOT_EDITABLE, with_header_revision};
use super::{Exchange, grpc, past};
use crate::inject::exchange::faults::Attempt;
use crate::inject::exchange::{Body, Upstream};
use crate::inject::injector::Firing;
use crate::inject::protobuf::{self, Malformed};
use crate::rules::plan::Past;

pub async fn serve<U: Upstream>(exchange: &Exchange<'_, U>, firing: &Firing, past: Past, txn: &Txn) -> Attempt {
    if txn.success.iter().chain(&txn.failure).any(|op| op.txn.is_some()) {
        return Err("nested transactions are not rewound".into());
    }
    let first_read = || txn.all_ops().into_iter().find_map(|op| op.range.clone());
    let keys = txn.compare.first().map(keys_of).or_else(first_read).ok_or("the transaction reads nothing")?;
    let revision = past::resolve(exchange, firing, past, &keys).await?;
    let mut succeeds = true;
    let mut differs = false;
    for compare in &txn.compare {
        let then = exchange.client.range(&Range { revision, ..keys_of(compare) }).await.map_err(past::reason)?.kvs;
        let now = exchange.client.range(&keys_of(compare)).await.map_err(past::reason)?.kvs;
        succeeds &= holds(compare, &then);
        differs |= then != now;
    }
    let branch = if succeeds { &txn.success } else { &txn.failure };
    let writes = messages::writes(branch);
    if writes && !differs && branch.first().is_some_and(|op| op.range.is_none()) {
        return Err("the compared keys have not changed since".into());
    }
    let request = rewritten(&exchange.message, &keys, succeeds, revision).map_err(|_| NOT_EDITABLE)?;
    // From here on a write may have been applied, so the original must not be sent after it.
    let mut reply = exchange.client.send(messages::TXN, &request).await;
    let Ok(response) = &mut reply else {
        firing.skipped("etcd gave no answer");
        return Ok(reply);
    };
    match grpc::first_bytes(response).await {
        Err(status) if status.is_out_of_range() => return Err(past::reason(status)),
        Err(status) => firing.skipped(&format!("etcd failed the transaction: {status}")),
        Ok(_) if writes => firing.fired_with(&format!("judges the write by revision {revision}")),
        Ok(_) => {
            backdate(response.body_mut(), revision).await.ok_or(NOT_EDITABLE)?;
            firing.fired_with(&format!("answers from revision {revision}"));
        }
    }
    Ok(reply)
}

fn keys_of(compare: &Compare) -> Range {
    let keys_only = compare.target != Compare::VALUE;
    Range { key: compare.key.clone(), range_end: compare.range_end.clone(), keys_only, ..Range::default() }
}

/// A missing key has zero for every number, and no value that could compare.
fn holds(compare: &Compare, stored: &[KeyValue]) -> bool {
    let holds_for = |kv: &KeyValue| {
        let order = match compare.target {
            Compare::VERSION => kv.version.cmp(&compare.version()),
            Compare::CREATE => kv.create_revision.cmp(&compare.create_revision()),
            Compare::MOD => kv.mod_revision.cmp(&compare.mod_revision()),
            Compare::LEASE => kv.lease.cmp(&compare.lease()),
            _ => kv.value[..].cmp(compare.value()),
        };
        match compare.result {
            Compare::GREATER => order == Ordering::Greater,
            Compare::LESS => order == Ordering::Less,
            Compare::NOT_EQUAL => order != Ordering::Equal,
            _ => order == Ordering::Equal,
        }
    };
    if stored.is_empty() {
        compare.target != Compare::VALUE && holds_for(&KeyValue::default())
    } else {
        stored.iter().all(holds_for)
    }
}

/// The transaction with its outcome fixed, and with its reads at `revision`.
fn rewritten(txn: &[u8], keys: &Range, succeeds: bool, revision: i64) -> Result<Vec<u8>, Malformed> {
    let mut txn = protobuf::without(txn, TXN_COMPARE)?;
    if !succeeds {
        let never = Compare {
            result: Compare::LESS,
            target: Compare::VERSION,
            key: keys.key.clone(),
            version: Some(0),
            ..Compare::default()
        };
        protobuf::put_bytes(&mut txn, TXN_COMPARE, &never.encode_to_vec());
    }
    // A read after a write in the same branch has to see that write.
    let mut has_written = false;
    protobuf::edit(&txn, &[TXN_BRANCHES[usize::from(!succeeds)]], &mut |op| match Op::decode(op)
        .map_err(|_| Malformed)?
        .range
    {
        Some(range) if range.revision <= 0 && !has_written => {
            protobuf::edit(op, &[OP_RANGE], &mut |range| protobuf::with_integer(range, RANGE_REVISION, revision))
        }
        range => {
            has_written |= range.is_none();
            Ok(op.to_vec())
        }
    })
}

async fn backdate(body: &mut Body, revision: i64) -> Option<()> {
    let message = grpc::peek_message(body).await.ok()?;
    let outer = with_header_revision(&message, revision).ok()?;
    let all =
        protobuf::edit(&outer, &[TXN_RESPONSES, OP_RANGE], &mut |range| with_header_revision(range, revision)).ok()?;
    body.replace_peeked(grpc::frame(&all));
    Some(())
}
