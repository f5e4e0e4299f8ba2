//! Searches etcd's own history for the writes to a range of keys.

use std::time::Duration;

use tokio::time::Instant;

use super::Exchange;
use super::client::Client;
use super::grpc::Status;
use super::messages::{self, Op, Range, RangeResponse, Txn, TxnResponse};
use crate::inject::exchange::Upstream;
use crate::inject::exchange::past::{self, Timeline, first_where};
use crate::inject::injector::Firing;
use crate::rules::model::fingerprint;
use crate::rules::plan::Past;

/// A deleted key leaves no trace of when it went, so this many revisions are searched for it.
const SEARCH_DEPTH: i64 = 1024;
/// Below etcd's limit of 128 operations in a transaction.
const SEARCH_BATCH: i64 = 64;

pub fn reason(status: Status) -> String {
    if status.is_out_of_range() {
        "that history is compacted".into()
    } else {
        format!("the history could not be read: {status}")
    }
}

/// The revision to show for these keys, or why there is none.
pub async fn resolve<U: Upstream>(
    exchange: &Exchange<'_, U>,
    firing: &Firing,
    past: Past,
    keys: &Range,
) -> Result<i64, String> {
    let Exchange { client, scope, .. } = exchange;
    let arrived = Instant::now();
    let probe = Range { key: keys.key.clone(), serializable: keys.serializable, count_only: true, ..Range::default() };
    let current = client.range(&probe).await.map_err(reason)?.header;
    scope.history.observe(current.revision, Instant::now());
    let search = Search { client, keys, cluster: current.cluster_id };
    past::resolve(&search, scope, &firing.window, past, arrived, current.revision).await
}

struct Search<'a, U> {
    client: &'a Client<'a, U>,
    keys: &'a Range,
    cluster: u64,
}

impl<U: Upstream> Timeline for Search<'_, U> {
    const MAX_GAP: Duration = Duration::from_secs(1);

    /// By cluster, so that all its members tell the same story.
    fn store(&self) -> [u8; 32] {
        fingerprint([&self.cluster.to_be_bytes()[..]])
    }

    fn subject(&self) -> [u8; 32] {
        fingerprint([&self.keys.key[..], &self.keys.range_end])
    }

    async fn last_write(&self, up_to: i64) -> Result<Option<i64>, String> {
        self.last_change(up_to).await.map_err(reason)
    }
}

impl<U: Upstream> Search<'_, U> {
    fn counting(&self, revision: i64) -> Range {
        let Range { key, range_end, serializable, .. } = self.keys.clone();
        Range { key, range_end, serializable, revision, count_only: true, ..Range::default() }
    }

    async fn last_change(&self, revision: i64) -> Result<Option<i64>, Status> {
        let newest = Range {
            count_only: false,
            keys_only: true,
            limit: 1,
            sort_order: Range::DESCENDING,
            sort_target: Range::BY_MOD_REVISION,
            ..self.counting(revision)
        };
        let RangeResponse { kvs, count, .. } = self.client.range(&newest).await?;
        match kvs.first() {
            Some(kv) if self.keys.range_end.is_empty() => Ok(Some(kv.mod_revision)),
            Some(kv) => self.first_with_count(count, kv.mod_revision, revision).await.map(Some),
            None => self.last_deletion(revision).await,
        }
    }

    /// After the last put only deletes can follow, and each lowers the count.
    async fn first_with_count(&self, count: i64, low: i64, high: i64) -> Result<i64, Status> {
        first_where(low, high, async |revision| match self.client.range(&self.counting(revision)).await {
            Err(status) if !status.is_out_of_range() => Err(status),
            answer => Ok(answer.is_ok_and(|answer| answer.count == count)),
        })
        .await
    }

    async fn last_deletion(&self, absent_at: i64) -> Result<Option<i64>, Status> {
        let oldest = absent_at.saturating_sub(SEARCH_DEPTH).max(1);
        let mut newest = absent_at.saturating_sub(1);
        let mut batch = SEARCH_BATCH;
        while newest >= oldest {
            let revisions = (oldest.max(newest - batch + 1)..=newest).rev();
            let reads = revisions.clone().map(|revision| Op { range: Some(self.counting(revision)), ..Op::default() });
            match self
                .client
                .call::<TxnResponse>(messages::TXN, &Txn { success: reads.collect(), ..Txn::default() })
                .await
            {
                Ok(answer) => {
                    let mut answers = revisions.zip(answer.responses);
                    if let Some((revision, _)) =
                        answers.find(|(_, op)| op.range.as_ref().is_some_and(|range| range.count > 0))
                    {
                        return Ok(Some(revision + 1));
                    }
                    newest -= batch;
                }
                // One compacted revision fails the whole batch.
                Err(status) if status.is_out_of_range() && batch > 1 => batch /= 2,
                Err(status) => return Err(status),
            }
        }
        Ok(None)
    }
}
