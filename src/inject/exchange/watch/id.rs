//! Tells one caller's watch of one thing from all others, across reconnects.

use bytes::Bytes;
use http::HeaderMap;

use crate::rules::model::{Peer, fingerprint};

const MAX_KEY_LENGTH: usize = 1024;

/// What is watched or listed, as a range of keys. An empty `end` is one key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    key: Bytes,
    end: Bytes,
}

impl Target {
    pub fn new(key: &[u8], end: &[u8]) -> Self {
        let clipped = |bytes: &[u8]| Bytes::copy_from_slice(&bytes[..bytes.len().min(MAX_KEY_LENGTH)]);
        Self { key: clipped(key), end: clipped(end) }
    }

    pub(super) fn covers(&self, watched: &Self) -> bool {
        let open_ended = self.end[..] == [0];
        let covers_end = open_ended || (watched.key < self.end && watched.end <= self.end && watched.end[..] != [0]);
        self == watched || (self.key <= watched.key && covers_end)
    }
}

/// A caller's interest in a target, which outlives any one connection.
#[derive(Clone, Debug)]
pub struct WatchId {
    /// Stands for its certificate's name or else its address, and its user agent.
    pub(super) client: [u8; 32],
    /// Stands for the client and its token.
    pub(super) caller: [u8; 32],
    pub(super) target: Target,
}

impl WatchId {
    pub fn new(peer: &Peer, headers: &HeaderMap, target: Target) -> Self {
        let address = || peer.source.map(|source| source.ip().to_string()).unwrap_or_default();
        let name = peer.client.as_deref().map_or_else(address, String::from);
        let header = |name| headers.get(name).map_or(&[][..], |value| value.as_bytes());
        let client = fingerprint([name.as_bytes(), header("user-agent")]);
        Self { client, caller: fingerprint([&client[..], header("authorization")]), target }
    }
}
