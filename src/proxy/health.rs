//! Signs that the proxy itself, and no fault, keeps a listener's clients from their server.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, SetOnce};

use super::listener::Listener;
use super::self_test::{SelfTestError, test_upstreams};

/// Between self-tests, while connections keep failing.
const RETEST_PAUSE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Health {
    connection_failed: Notify,
    turned_away: SetOnce<String>,
}

impl Health {
    /// The client or the upstream may be to blame, so this only leads to a self-test.
    pub fn note_failure(&self) {
        self.connection_failed.notify_one();
    }

    /// The proxy has refused a client that the real server may well have served.
    pub fn note_turned_away(&self, cause: &str) {
        self.turned_away.set(cause.into()).ok();
    }
}

/// Returns with the cause once the listener is its clients' outage.
pub async fn until_outage(listener: Arc<Listener>) -> String {
    let failed_self_test = async {
        loop {
            listener.health.connection_failed.notified().await;
            if let Err(SelfTestError::Misconfigured(cause)) = test_upstreams(&listener).await {
                return cause;
            }
            tokio::time::sleep(RETEST_PAUSE).await;
        }
    };
    let cause = tokio::select! {
        cause = failed_self_test => cause,
        cause = listener.health.turned_away.wait() => cause.clone(),
    };
    format!("listener {} cannot serve its clients: {cause}", listener.name)
}
