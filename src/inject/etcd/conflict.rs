//! `conflict`: the key is rewritten just before the caller's transaction, whose compare then really fails.

use super::Exchange;
use super::describe::Operation;
use super::messages::{self, Compare, Op, Put, Txn, TxnResponse};
use crate::inject::exchange::Upstream;

pub async fn rewrite_key<U: Upstream>(exchange: &Exchange<'_, U>) -> Result<(), String> {
    let no_race = "the write does not compare the revision of an existing key";
    let Operation::Txn(txn) = &exchange.operation else { return Err(no_race.into()) };
    let guards_a_write = |compare: &&Compare| {
        compare.target != Compare::CREATE
            && compare.range_end.is_empty()
            && compare.expected_revision().is_some_and(|expected| expected > 0)
    };
    let guard = txn.compare.iter().find(guards_a_write).ok_or(no_race)?;
    let version =
        exchange.client.status().await.map_err(|status| format!("etcd's version could not be read: {status}"))?.version;
    if !keeps_value_on_request(&version) {
        return Err(format!("etcd {version} cannot rewrite a key with its own value"));
    }
    let put = Put { key: guard.key.clone(), ignore_value: true, ignore_lease: true, ..Put::default() };
    let rival = Txn {
        compare: txn.compare.clone(),
        success: vec![Op { put: Some(put), ..Op::default() }],
        failure: Vec::new(),
    };
    match exchange.client.call::<TxnResponse>(messages::TXN, &rival).await {
        Ok(answer) if answer.succeeded => Ok(()),
        Ok(_) => Err("the write has lost a real race already".into()),
        Err(status) => Err(format!("the key could not be rewritten: {status}")),
    }
}

/// Before 3.2, etcd does not know `ignore_value`, and would store an empty value.
fn keeps_value_on_request(version: &str) -> bool {
    let mut numbers = version.split('.').map(|number| number.parse::<u32>().ok());
    numbers.next().flatten().zip(numbers.next().flatten()).is_some_and(|release| release >= (3, 2))
}
