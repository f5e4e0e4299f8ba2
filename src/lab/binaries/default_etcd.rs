//! Chooses etcd for a lab that names no version of it.

use super::cache::Cache;
use super::{Binary, BinaryError, Program, Progress, Store, Wanted, release};
use crate::lab::releases::{self, DEFAULT_ETCD, FALLBACK_ETCD};
use crate::lab::{Version, on_path};
use crate::rules::model::Word;

impl Store {
    /// Blocks. An etcd in a named folder is the user's choice. Otherwise it is one that this version of Kubernetes
    /// supports, or else the newest that every source has.
    pub fn etcd_for(&self, kubernetes: Version) -> Result<Binary, BinaryError> {
        let mut tried = Vec::new();
        if let Some(binary) = self.in_folders(Program::Etcd, None, &mut tried) {
            return Ok(binary);
        }
        if !releases::uses_progress_requests(kubernetes) {
            return self.obtain(Program::Etcd, Some(FALLBACK_ETCD));
        }
        let mut chosen = self.default_etcd.lock();
        if let Some(binary) = &*chosen {
            return Ok(binary.clone());
        }
        let binary = match self.supported_etcd(&mut tried) {
            Some(binary) => binary,
            None => self.fallback_etcd(tried)?,
        };
        Ok(chosen.insert(binary).clone())
    }

    fn supported_etcd(&self, tried: &mut Vec<String>) -> Option<Binary> {
        let Ok(cache) = Cache::locate() else { return supported_on_path() };
        let at_hand = cache
            .find(Program::Etcd, Wanted::Version(DEFAULT_ETCD))
            .or_else(|| cache.find(Program::Etcd, Wanted::SupportedEtcd))
            .or_else(supported_on_path);
        if at_hand.is_some() {
            return at_hand;
        }
        // A machine without a way out would otherwise wait for the same timeouts at the start of every lab.
        let source = release::etcd_releases();
        let has_fallback = cache.find(Program::Etcd, Wanted::Version(FALLBACK_ETCD)).is_some();
        if has_fallback && cache.has_failed_recently(&source) {
            return None;
        }
        let fetched = self.through_cache(Program::Etcd, Wanted::SupportedEtcd, tried);
        if fetched.is_none() {
            cache.record_failure(&source);
            (self.report)(Progress::Started(&format!(
                "no current etcd could be fetched, so labs use {FALLBACK_ETCD}; \
                 `kubefault fetch etcd@{DEFAULT_ETCD}` tries again, and says why it fails"
            )));
        }
        fetched
    }

    fn fallback_etcd(&self, mut tried: Vec<String>) -> Result<Binary, BinaryError> {
        let fetched = self.through_cache(Program::Etcd, Wanted::Version(FALLBACK_ETCD), &mut tried);
        fetched.ok_or(BinaryError { program: Program::Etcd, version: DEFAULT_ETCD, tried })
    }
}

fn supported_on_path() -> Option<Binary> {
    let path = std::path::absolute(on_path(Program::Etcd.as_str())?).ok()?;
    let version = Program::Etcd.version_of(&path).filter(|version| Wanted::SupportedEtcd.accepts(*version))?;
    Some(Binary { path, version })
}
