//! The calls that faults keep waiting now. The journal has a call only once it has ended.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::rules::engine::LoadedRule;
use crate::rules::model::{Call, Peer};

/// The others are only counted.
const MAX_LISTED: usize = 100;

#[derive(Default)]
pub struct HeldCalls {
    count: AtomicU64,
    next_id: AtomicU64,
    listed: Mutex<BTreeMap<u64, HeldCall>>,
}

struct HeldCall {
    rule: Arc<LoadedRule>,
    peer: Peer,
    call: Call,
    since: Instant,
}

impl HeldCalls {
    /// Gives the id for [`Self::remove`].
    pub(super) fn add(&self, rule: &Arc<LoadedRule>, peer: &Peer, call: &Call) -> u64 {
        self.count.fetch_add(1, Ordering::Relaxed);
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let mut listed = self.listed.lock();
        if listed.len() < MAX_LISTED {
            listed.insert(
                id,
                HeldCall { rule: rule.clone(), peer: peer.clone(), call: call.clone(), since: Instant::now() },
            );
        }
        id
    }

    pub(super) fn remove(&self, id: u64) {
        self.count.fetch_sub(1, Ordering::Relaxed);
        self.listed.lock().remove(&id);
    }

    /// The oldest come first.
    pub fn status(&self) -> Value {
        let shown = |HeldCall { rule, peer, call, since }: &HeldCall| {
            let caller = peer.client.as_deref().map(String::from).or(peer.source.map(|source| source.ip().to_string()));
            json!({
                "rule": format!("{}/{}", rule.plan, rule.rule.name),
                "link": peer.link,
                "caller": caller.unwrap_or_default(),
                "call": call.in_words(),
                "heldMs": since.elapsed().as_millis() as u64,
            })
        };
        let calls: Vec<Value> = self.listed.lock().values().map(shown).collect();
        json!({"count": self.count.load(Ordering::Relaxed), "calls": calls})
    }
}
