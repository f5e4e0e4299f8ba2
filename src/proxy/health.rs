//! Signs that the proxy itself, and no fault, keeps a listener's clients from their server.

use tokio::sync::{Notify, SetOnce};

#[derive(Default)]
pub struct Health {
    pub connection_failed: Notify,
    pub turned_away: SetOnce<String>,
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
