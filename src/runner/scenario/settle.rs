//! The `settle` step.

use std::time::Duration;

use tokio::time::Instant;

use super::failure::StepFailure;
use super::session::Session;
use crate::rules::model::units::show_duration;

const PAUSE: Duration = Duration::from_millis(500);
const MAX_SHOWN_PATHS: usize = 32;

/// Waits until no `then` is under way, and no object has changed for `quiet`.
pub async fn until_quiet(session: &Session<'_>, quiet: Duration, timeout: Duration) -> Result<(), StepFailure> {
    let deadline = Instant::now() + timeout;
    let mut busy_at = Instant::now();
    let mut cause = String::new();
    let mut known = session.mirror().await?.change_count();
    while busy_at.elapsed() < quiet {
        if busy_at > deadline {
            return Err(StepFailure::failed(format!(
                "the cluster did not become idle within {}\n{cause}",
                show_duration(timeout)
            )));
        }
        let was_reacting = session.is_reacting();
        let until = (busy_at + quiet).min(Instant::now() + PAUSE);
        session.wait_for_write(session.known_revision().await, until).await;
        let mirror = session.mirror().await?;
        if let Some(change) = mirror.changes_since(known).iter().rfind(|change| change.counts(&session.case.masks)) {
            let paths = &change.paths[..change.paths.len().min(MAX_SHOWN_PATHS)];
            let what = if paths.is_empty() { change.event.to_string() } else { paths.join(", ") };
            (busy_at, cause) = (Instant::now(), format!("{} keeps changing: {what}", change.id));
        } else if was_reacting || session.is_reacting() {
            (busy_at, cause) = (Instant::now(), "a rule's `then` is still under way".into());
        }
        known = mirror.change_count();
    }
    Ok(())
}
