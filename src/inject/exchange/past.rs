//! Finds the revision of a store's own history that a `stale` or `rewind` rule asks for.

use std::time::Duration;

use tokio::time::Instant;

use super::Scope;
use crate::inject::injector::Window;
use crate::rules::model::fingerprint;
use crate::rules::plan::Past;

/// What one call reads, over time.
pub trait Timeline {
    /// A revision seen longer than this before a moment says too little about that moment.
    const MAX_GAP: Duration;

    /// Stands for the sequence of revisions.
    fn store(&self) -> [u8; 32];

    /// Stands for what is read.
    fn subject(&self) -> [u8; 32];

    /// The newest revision, up to this one, that changed what is read.
    fn last_write(&self, up_to: i64) -> impl Future<Output = Result<Option<i64>, String>>;
}

/// A revision before `current`, or why there is none.
pub async fn resolve<T: Timeline>(
    timeline: &T,
    scope: &Scope,
    window: &Window,
    past: Past,
    arrived: Instant,
    current: i64,
) -> Result<i64, String> {
    let (history, oldest) = (&scope.history, scope.injector.oldest_revision());
    let revision_at = |moment: Option<Instant>| {
        let known = moment.and_then(|moment| history.at(moment).filter(|sample| sample.last + T::MAX_GAP >= moment));
        known.map(|sample| sample.revision.max(oldest)).ok_or("the revision of that moment is not known")
    };
    let pin = match past {
        Past::Versions(_) => fingerprint([&timeline.store()[..], &timeline.subject()]),
        _ => timeline.store(),
    };
    let revision = match (past, window.pinned(&pin)) {
        (Past::Age(age), _) => revision_at(arrived.checked_sub(age))?,
        (_, Some(pinned)) => pinned,
        (Past::Frozen, None) => window.pin(pin, revision_at(Some(window.opened_at))?)?,
        (Past::Versions(count), None) => {
            let mut revision = current;
            for _ in 0..count {
                let write = timeline.last_write(revision).await?.filter(|write| *write > oldest);
                revision = write.ok_or_else(|| format!("fewer than {count} writes of it are known"))?.saturating_sub(1);
            }
            window.pin(pin, revision)?
        }
    };
    if (1..current).contains(&revision) { Ok(revision) } else { Err("nothing has been written since".into()) }
}

/// The first revision from `low` for which a thing holds that holds at `high`, and never stops holding.
pub async fn first_where<E>(
    mut low: i64,
    mut high: i64,
    holds: impl AsyncFn(i64) -> Result<bool, E>,
) -> Result<i64, E> {
    while low < high {
        let middle = low.midpoint(high).min(high - 1);
        if holds(middle).await? { high = middle } else { low = middle + 1 }
    }
    Ok(low)
}
