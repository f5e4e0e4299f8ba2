//! Lets a plan wait for a fresh sample of etcd's revision.

use tokio::sync::{Notify, watch};
use tokio::time::Instant;

#[derive(Default)]
pub struct Samples {
    pub wanted: Notify,
    /// When the last finished attempt began.
    pub attempted: watch::Sender<Option<Instant>>,
}

impl Samples {
    /// Returns once an attempt that began after this call has finished.
    pub async fn take_one(&self) {
        let asked = Some(Instant::now());
        self.wanted.notify_one();
        self.attempted.subscribe().wait_for(|began| *began >= asked).await.ok();
    }
}
