//! Objects as a caller was given them, for the callers that may read an object and may not list it.

use std::collections::{HashMap, VecDeque};

use bytes::Bytes;
use http::header::ACCEPT;
use parking_lot::Mutex;

use crate::inject::kube::RequestHead;
use crate::inject::kube::describe::collection_path;
use crate::inject::kube::encoding::{Document, Encoding, header};
use crate::rules::model::fingerprint;

/// For each listener. The copies that came first go first.
const CAPACITY: usize = 32 << 20;
const BOOKKEEPING: usize = 256;

type Key = [u8; 32];

#[derive(Default)]
pub struct Copies(Mutex<Cache>);

#[derive(Default)]
struct Cache {
    /// In rising order of revision.
    by_object: HashMap<Key, VecDeque<(i64, Bytes)>>,
    arrivals: VecDeque<Key>,
    bytes: usize,
}

impl Copies {
    pub fn clear(&self) {
        *self.0.lock() = Cache::default();
    }

    fn keep(&self, key: Key, revision: i64, body: &[u8]) {
        let shelf = &mut *self.0.lock();
        let versions = shelf.by_object.entry(key).or_default();
        if versions.back().is_some_and(|(newest, _)| *newest >= revision) {
            return;
        }
        versions.push_back((revision, Bytes::copy_from_slice(body)));
        shelf.arrivals.push_back(key);
        shelf.bytes += body.len() + BOOKKEEPING;
        while shelf.bytes > CAPACITY
            && let Some(oldest) = shelf.arrivals.pop_front()
            && let Some(versions) = shelf.by_object.get_mut(&oldest)
        {
            shelf.bytes -= versions.pop_front().map_or(0, |(_, body)| body.len() + BOOKKEEPING);
            if versions.is_empty() {
                shelf.by_object.remove(&oldest);
            }
        }
    }

    fn newest_up_to(&self, key: &Key, revision: i64) -> Option<(i64, Bytes)> {
        let shelf = self.0.lock();
        shelf.by_object.get(key)?.iter().rev().find(|(kept, _)| *kept <= revision).cloned()
    }
}

impl RequestHead {
    /// It holds the caller's credentials, so no copy can be found by another.
    fn copy_key(&self, name: &str, encoding: Encoding) -> Key {
        let form = header(&self.headers, ACCEPT).split([';', ',']).find(|part| part.trim().starts_with("as="));
        let texts = [&collection_path(&self.call), name, encoding.content_type(), form.unwrap_or_default()];
        fingerprint([&self.caller[..]].into_iter().chain(texts.map(str::as_bytes)))
    }

    /// Secrets are never kept.
    pub(in crate::inject::kube) fn remember(&self, encoding: Encoding, revision: i64, body: &[u8]) {
        if self.call.object.resource.as_deref() != Some("secrets")
            && let Some(name) = Document::of(body).without_table().name()
        {
            self.cluster.copies.keep(self.copy_key(&name, encoding), revision, body);
        }
    }

    pub(super) fn recall(&self, encoding: Encoding, up_to: i64) -> Option<(i64, Bytes)> {
        self.cluster.copies.newest_up_to(&self.copy_key(self.call.object.name.as_ref()?, encoding), up_to)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_copies_make_room() {
        let copies = Copies::default();
        let body = vec![0; 100_000];
        (1..=1000).for_each(|revision| copies.keep([(revision % 250) as u8; 32], revision, &body));
        assert_eq!(copies.newest_up_to(&[0; 32], 999).map(|(revision, _)| revision), Some(750));
        assert_eq!(copies.newest_up_to(&[0; 32], 749), None);
        let shelf = copies.0.lock();
        assert!(shelf.by_object.values().flatten().map(|(_, body)| body.len()).sum::<usize>() <= CAPACITY);
    }
}
