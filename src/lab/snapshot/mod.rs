//! Puts a control plane back to an earlier state, by rewriting etcd's keys under its running apiservers.

mod discovery;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::time::Duration;

use bytes::Bytes;
use discovery::Discovery;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::Instant;

use super::api::{Api, ApiError, text};
use crate::inject::etcd::{DirectClient, Entry};
use crate::rules::model::Object;

/// An apiserver makes some of its own objects after it has said that it is ready.
const QUIET: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(15);
const RETRY_PAUSE: Duration = Duration::from_millis(20);
const MAX_BYTES: usize = 64 << 20;
/// etcd syncs its log once for all writes that wait.
const PARALLEL_WRITES: usize = 32;

/// By these the apiservers know that they are alive, and when they have last compacted.
const OWN_KEYS: [&str; 5] = [
    "/registry/masterleases/",
    "/registry/peerserverleases/",
    "/registry/leases/kube-system/apiserver-",
    "/registry/leases/kube-system/kube-apiserver-",
    "compact_rev_key",
];
/// An apiserver keeps what it has made of these for a while, where no call can show it.
const CACHED_OUT_OF_SIGHT: [&str; 8] = [
    "limitranges",
    "resourcequotas",
    "validatingadmissionpolicies",
    "validatingadmissionpolicybindings",
    "mutatingadmissionpolicies",
    "mutatingadmissionpolicybindings",
    "flowschemas",
    "prioritylevelconfigurations",
];
/// So it does with the ranges of these, which cannot be edited. A controller-manager gives each a finalizer.
const SERVICE_CIDRS: &str = "servicecidrs";

#[derive(Debug, thiserror::Error)]
pub enum ResetError {
    #[error("it has no snapshot")]
    NoSnapshot,
    #[error("its objects are past the limit of 64 MiB")]
    TooLarge,
    #[error("{0} have changed, and an apiserver may still act on the old ones")]
    CachedOutOfSight(String),
    #[error("no apiserver is known to serve {0}, so its cache cannot be checked")]
    UnknownResource(String),
    #[error("it has not come to rest in time")]
    TimedOut,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Api(#[from] ApiError),
}

/// It holds Secrets, and so stays in memory.
pub struct Snapshot {
    /// Each with the revision at which it was last put back.
    entries: BTreeMap<Bytes, Entry>,
    discovery: Discovery,
}

/// What a restore has written, and so has to check.
#[derive(Default)]
struct Rewritten {
    /// Each with its group first.
    resources: BTreeSet<(String, String)>,
    /// Those of CRDs and APIServices, whose discovery can have changed.
    groups: BTreeSet<String>,
}

fn is_own(entry: &Entry) -> bool {
    OWN_KEYS.iter().any(|prefix| entry.key.starts_with(prefix.as_bytes()))
}

impl Rewritten {
    fn note(&mut self, Object { group, resource, name, .. }: &Object) -> Result<(), ResetError> {
        let (Some(group), Some(resource), Some(name)) = (group, resource, name) else { return Ok(()) };
        if CACHED_OUT_OF_SIGHT.contains(&&**resource) {
            return Err(ResetError::CachedOutOfSight(resource.clone()));
        }
        if ["customresourcedefinitions", "apiservices"].contains(&&**resource) {
            self.groups.extend(name.split_once('.').map(|(_, group)| group.into()));
        }
        self.resources.insert((group.clone(), resource.clone()));
        Ok(())
    }
}

impl Snapshot {
    pub async fn take(etcd: &DirectClient, api: &Api) -> Result<Self, ResetError> {
        let taking = async {
            let (mut revision, mut since) = (0, Instant::now());
            while since.elapsed() < QUIET {
                let current = etcd.current_revision().await?;
                if current != revision {
                    (revision, since) = (current, Instant::now());
                }
                tokio::time::sleep(QUIET / 10).await;
            }
            let entries = etcd.entries_at(revision).await?;
            if entries.iter().map(|entry| entry.value.len()).sum::<usize>() > MAX_BYTES {
                return Err(ResetError::TooLarge);
            }
            // Only Events have a lease, and those may be gone at any time.
            let lasting = entries.into_iter().filter(|entry| !is_own(entry) && !entry.has_lease);
            let entries = lasting.map(|entry| (entry.key.clone(), entry)).collect();
            Ok(Self { entries, discovery: Discovery::read(api).await? })
        };
        tokio::time::timeout(TIMEOUT, taking).await.map_err(|_| ResetError::TimedOut)?
    }

    /// Returns a revision at which etcd was as in the snapshot, after each apiserver had been seen to serve just that.
    pub async fn restore(&mut self, etcd: &DirectClient, apiservers: &[Api]) -> Result<i64, ResetError> {
        let restoring = async {
            let mut rewritten = Rewritten::default();
            let mut is_checked = false;
            // The apiservers' own controllers can answer a write with one of theirs.
            loop {
                let (stored, revision) = etcd.keys().await?;
                if self.rewrite(etcd, stored, &mut rewritten).await? {
                    is_checked = false;
                } else if is_checked {
                    return Ok(revision);
                } else {
                    is_checked = self.is_served(apiservers, &mut rewritten).await?;
                    tokio::time::sleep(if is_checked { Duration::ZERO } else { RETRY_PAUSE }).await;
                }
            }
        };
        tokio::time::timeout(TIMEOUT, restoring).await.map_err(|_| ResetError::TimedOut)?
    }

    /// Returns whether anything was to do.
    async fn rewrite(
        &mut self,
        etcd: &DirectClient,
        stored: Vec<Entry>,
        rewritten: &mut Rewritten,
    ) -> Result<bool, ResetError> {
        let revisions: BTreeMap<&Bytes, i64> = stored.iter().map(|entry| (&entry.key, entry.revision)).collect();
        let new: Vec<&Entry> =
            stored.iter().filter(|entry| !is_own(entry) && !self.entries.contains_key(&entry.key)).collect();
        let changed: Vec<&mut Entry> =
            self.entries.values_mut().filter(|entry| revisions.get(&entry.key) != Some(&entry.revision)).collect();
        let all = new.iter().copied().chain(changed.iter().map(|entry| &**entry));
        all.clone().try_for_each(|entry| rewritten.note(&entry.object))?;
        let gone = changed.iter().map(|entry| &**entry).filter(|entry| !revisions.contains_key(&entry.key));
        if new.iter().copied().chain(gone).any(|entry| entry.object.resource.as_deref() == Some(SERVICE_CIDRS)) {
            return Err(ResetError::CachedOutOfSight(SERVICE_CIDRS.into()));
        }
        let has_work = all.count() > 0;
        // One key in each write: a watch takes each revision to be of one object.
        let deletions = stream::iter(new).map(|entry| etcd.delete(entry));
        deletions.buffer_unordered(PARALLEL_WRITES).try_collect::<()>().await?;
        let puts = stream::iter(changed).map(async |entry| etcd.put(entry).await.map(|at| entry.revision = at));
        puts.buffer_unordered(PARALLEL_WRITES).try_collect::<()>().await?;
        Ok(has_work)
    }

    /// Takes the resources whose caches are right out of `rewritten`.
    async fn is_served(&self, apiservers: &[Api], rewritten: &mut Rewritten) -> Result<bool, ResetError> {
        for api in apiservers.iter().filter(|_| !rewritten.groups.is_empty()) {
            if !self.discovery.is_served(api, &rewritten.groups).await? {
                return Ok(false);
            }
        }
        while let Some((group, resource)) = rewritten.resources.first() {
            match self.discovery.path_of(group, resource) {
                Some(path) => {
                    for api in apiservers {
                        if !self.is_cached(api, &path, group, resource).await? {
                            return Ok(false);
                        }
                    }
                }
                // Its cache has gone with its CRD.
                None if rewritten.groups.contains(group) => {}
                None => return Err(ResetError::UnknownResource(resource.clone())),
            }
            rewritten.resources.pop_first();
        }
        Ok(true)
    }

    /// No two objects have one revision, so the revisions stand for the objects.
    async fn is_cached(&self, api: &Api, path: &str, group: &str, resource: &str) -> Result<bool, ApiError> {
        let is_of_it = |Entry { object, .. }: &&Entry| {
            object.group.as_deref() == Some(group) && object.resource.as_deref() == Some(resource)
        };
        let own = self.entries.values().filter(is_of_it);
        let expected: BTreeSet<String> = own.map(|entry| entry.revision.to_string()).collect();
        let mut cached = api.list_metadata(&format!("{path}?resourceVersion=0")).await?;
        let labels_apiserver = |key: &String| key.starts_with("apiserver.kubernetes.io/") || key == "k8s.io/component";
        cached.retain(|metadata| {
            resource != "leases" || !metadata["labels"].as_object().is_some_and(|all| all.keys().any(labels_apiserver))
        });
        Ok(cached.iter().map(|metadata| text(&metadata["resourceVersion"]).into()).collect::<BTreeSet<_>>() == expected)
    }
}
