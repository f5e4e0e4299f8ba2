//! A copy of what a lab's etcd holds, and of how it came to.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use serde_json::Value;
use tokio::time::Instant;

use super::fields::{GeneratedValues, Line, flatten, generated_name};
use super::garbage::Garbage;
use super::{Id, Masks, STRING_COST, Secrets, StoredObject};
use crate::inject::etcd::{Entry, Follower, Written};
use crate::lab::Lab;
use crate::rules::model::EventType;
use crate::rules::plan::Objects;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_millis(100);
const MAX_CHANGES: usize = 200_000;
const MAX_BYTES: usize = 256 << 20;

#[derive(Debug, thiserror::Error)]
pub enum StateError {
    #[error("cannot read the lab's objects from etcd: {0}")]
    Unreachable(#[from] io::Error),
    #[error("the lab's objects are past the limit of {MAX_CHANGES} writes or 256 MiB")]
    TooLarge,
}

/// One write.
#[derive(Clone, Debug)]
pub struct Change {
    pub id: Id,
    pub event: EventType,
    pub revision: i64,
    /// What a modification changed, times apart.
    pub paths: Vec<String>,
    /// The revision since which the object's owners, or theirs, are gone.
    pub garbage_since: Option<i64>,
}

impl Change {
    /// Whether it shows through the masks.
    pub fn counts(&self, masks: &Masks) -> bool {
        let is_whole = self.event != EventType::Modified;
        masks.of(&self.id).is_some_and(|counts| is_whole || self.paths.iter().any(|path| counts(path)))
    }
}

#[derive(Default)]
struct Stored {
    lines: Option<Vec<Line>>,
    json: Bytes,
    revision: i64,
    times_created: u64,
}

#[derive(Default)]
pub struct Mirror {
    follower: Option<Follower>,
    /// How many connections were tried. Each goes to the next member.
    tries: usize,
    /// Of an etcd that has been restored. What came before is no longer its history.
    first_revision: i64,
    pub revision: i64,
    pub changes: Vec<Change>,
    /// How many changes came before those, and were forgotten at a restore.
    forgotten_changes: usize,
    stored: BTreeMap<Id, Stored>,
    generated: GeneratedValues,
    garbage: Garbage,
    pub secrets: Secrets,
    bytes: usize,
}

impl Mirror {
    /// Takes in every write that etcd has acknowledged by now. It keeps trying for `patience`.
    pub async fn catch_up(&mut self, lab: &Lab, patience: Duration) -> Result<(), StateError> {
        let deadline = Instant::now() + patience;
        loop {
            // On the heap, since tonic's futures are large and many steps wait here.
            match Box::pin(self.read(lab)).await {
                Err(StateError::Unreachable(_)) if Instant::now() < deadline => tokio::time::sleep(RETRY_PAUSE).await,
                result => return result,
            }
        }
    }

    /// How many changes it has ever seen. Unlike a revision, this does not go back at a restore.
    pub fn change_count(&self) -> usize {
        self.forgotten_changes + self.changes.len()
    }

    /// Those that came after [`Self::change_count`] was `known`, as far as it still has them.
    pub fn changes_since(&self, known: usize) -> &[Change] {
        &self.changes[known.saturating_sub(self.forgotten_changes)..]
    }

    /// Keeps only what it knows of Secrets, whose values may still turn up in output.
    pub fn start_over_at(&mut self, first_revision: i64) {
        let secrets = std::mem::take(&mut self.secrets);
        *self = Self { first_revision, forgotten_changes: self.change_count(), secrets, ..Self::default() };
    }

    async fn read(&mut self, lab: &Lab) -> Result<(), StateError> {
        let mut follower = match self.follower.take() {
            Some(follower) => follower,
            None => {
                self.tries += 1;
                in_time(self.connect(lab)).await?
            }
        };
        // An empty etcd is at revision 1, which no write has.
        let current = in_time(follower.client.current_revision()).await?;
        while self.revision.max(1) < current {
            self.take_in(in_time(follower.next()).await?)?;
        }
        self.follower = Some(follower);
        Ok(())
    }

    /// Whether it is behind. It asks nobody, and so misses a write that is still on its way.
    pub fn has_news(&mut self) -> bool {
        let Some(mut follower) = self.follower.take() else { return true };
        let arrived = follower.next().now_or_never();
        let has_news = arrived.is_some();
        // After an error, the next read connects anew, and reports it.
        if arrived.is_none_or(|writes| writes.is_ok_and(|writes| self.take_in(writes).is_ok())) {
            self.follower = Some(follower);
        }
        has_news
    }

    fn take_in(&mut self, (writes, last): (Vec<Written>, i64)) -> Result<(), StateError> {
        if self.changes.len() > MAX_CHANGES || self.bytes > MAX_BYTES {
            return Err(StateError::TooLarge);
        }
        writes.into_iter().for_each(|written| self.apply(written));
        self.revision = self.revision.max(last);
        Ok(())
    }

    /// In a lab that has been reset, history begins with what was stored then.
    async fn connect(&mut self, lab: &Lab) -> io::Result<Follower> {
        let client = lab.connect_to_etcd(self.tries).await?;
        let oldest = lab.proxy().control().injector.oldest_revision().max(self.first_revision);
        if self.revision < oldest {
            let mut entries = client.entries_at(oldest).await?;
            entries.retain(|entry| entry.object.name.is_some());
            entries.sort_by_key(|entry| entry.revision);
            entries.into_iter().for_each(|entry| self.apply(Written { entry, event: EventType::Added }));
            self.revision = oldest;
        }
        client.follow(self.revision + 1).await
    }

    fn apply(&mut self, Written { entry: Entry { object, revision, value, .. }, event }: Written) {
        // What is not JSON has no lines, and still counts as there.
        let id = Id::of(&object);
        let object = serde_json::from_slice::<Value>(&value).unwrap_or_default();
        self.generated.names.extend(generated_name(&object).map(|pattern| (id.name.clone(), pattern)));
        if id.resource == "secrets" {
            self.bytes += self.secrets.learn(&value);
        }
        let stored = self.stored.entry(id.clone()).or_default();
        let garbage_since = match event {
            EventType::Deleted => {
                self.garbage.note(&serde_json::from_slice(&stored.json).unwrap_or_default(), Some(revision))
            }
            _ => self.garbage.note(&object, None),
        };
        // A copy, since the value is a part of a larger buffer.
        let json = if object.is_object() { Bytes::copy_from_slice(&value) } else { Bytes::new() };
        self.bytes = self.bytes + json.len() - stored.json.len();
        stored.json = json;
        stored.revision = revision;
        let new = (event != EventType::Deleted).then(|| flatten(&object));
        let old = std::mem::replace(&mut stored.lines, new).unwrap_or_default();
        let new = stored.lines.as_deref().unwrap_or_default();
        let mut paths = Vec::new();
        match event {
            EventType::Added => stored.times_created += 1,
            EventType::Modified => paths = changed_paths(&old, new),
            EventType::Deleted => {
                let uid = old.iter().find(|line| line.path == "metadata.uid");
                self.generated.deleted_uids.extend(uid.map(|line| line.value.clone()));
            }
        }
        let size = |lines: &[Line]| {
            lines.iter().map(|line| line.path.len() + line.value.len() + 2 * STRING_COST).sum::<usize>()
        };
        self.bytes += size(new) + paths.iter().chain([&id.name]).map(|text| text.len() + STRING_COST).sum::<usize>();
        self.bytes -= size(&old);
        self.changes.push(Change { id, event, revision, paths, garbage_since });
    }

    pub fn times_created(&self, id: &Id) -> u64 {
        self.stored.get(id).map_or(0, |stored| stored.times_created)
    }

    pub fn entries(&self, objects: &Objects) -> Vec<StoredObject> {
        let entry = |(id, stored): (&Id, &Stored)| StoredObject {
            id: id.clone(),
            steady_name: self.generated.steady(&id.name),
            lines: stored.lines.as_ref().map(|lines| self.generated.steady_lines(lines)),
            json: stored.json.clone(),
            revision: stored.revision,
            times_created: stored.times_created,
        };
        self.stored.iter().filter(|(id, _)| objects.include(&id.object())).map(entry).collect()
    }
}

async fn in_time<T>(work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    tokio::time::timeout(ANSWER_TIMEOUT, work).await?
}

fn changed_paths(old: &[Line], new: &[Line]) -> Vec<String> {
    let sides = [(old, new), (new, old)].into_iter();
    let changed = sides.flat_map(|(own, other)| own.iter().filter(|line| other.binary_search(line).is_err()));
    let mut paths: Vec<String> = changed.map(|line| line.path.clone()).collect();
    paths.sort();
    paths.dedup();
    paths
}

#[cfg(test)]
mod tests {
    use super::*;

    fn write(mirror: &mut Mirror, revisions: &[i64]) {
        let change = |&revision| Change {
            id: Id::default(),
            event: EventType::Added,
            revision,
            paths: Vec::new(),
            garbage_since: None,
        };
        mirror.changes.extend(revisions.iter().map(change));
    }

    #[test]
    fn all_changes_after_a_restore_are_new_however_many_there_are() {
        for after_restore in [&[][..], &[2], &[2, 3], &[2, 3, 4]] {
            let mut mirror = Mirror::default();
            write(&mut mirror, &[7, 8]);
            let known = mirror.change_count();
            mirror.start_over_at(1);
            write(&mut mirror, after_restore);
            let new: Vec<i64> = mirror.changes_since(known).iter().map(|change| change.revision).collect();
            assert_eq!(new, after_restore);
            assert!(mirror.changes_since(mirror.change_count()).is_empty());
        }
    }
}
