//! Values that are made from files, and made again when those change.

use std::fmt::Display;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

/// Differs after any change to a file, and after a link has been pointed at another.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Stamp([u64; 5]);

impl Stamp {
    /// `None` for what is no plain file, or not there.
    pub fn of(path: &Path) -> Option<Self> {
        let found = path.metadata().ok().filter(|found| found.is_file())?;
        Some(Self([found.dev(), found.ino(), found.len(), found.ctime() as u64, found.ctime_nsec() as u64]))
    }
}

/// Tells of a change only at the second look that finds it, so that a file is not read while it is being written.
pub struct Settling<T> {
    settled: T,
    latest: T,
}

impl<T: Clone + PartialEq> Settling<T> {
    pub fn new(first: T) -> Self {
        Self { settled: first.clone(), latest: first }
    }

    pub fn rests_at(&self, value: &T) -> bool {
        self.settled == *value && self.latest == *value
    }

    pub fn has_changed_to(&mut self, now: T) -> bool {
        let is_steady = std::mem::replace(&mut self.latest, now.clone()) == now;
        is_steady && std::mem::replace(&mut self.settled, now) != self.latest
    }
}

pub struct Reloadable<T> {
    subject: String,
    files: Vec<PathBuf>,
    stamps: Mutex<Settling<Vec<Option<Stamp>>>>,
    make: Box<dyn Fn() -> Result<T, String> + Send + Sync>,
    current: Mutex<Arc<T>>,
}

pub trait Reload: Send + Sync {
    /// Such as "the certificates of listener etcd-1".
    fn subject(&self) -> &str;

    /// `None` if nothing has changed. After an error, the old value stays.
    fn reload(&self) -> Option<Result<(), String>>;
}

impl<T> Reloadable<T> {
    pub fn new<E: Display>(
        subject: String,
        files: Vec<PathBuf>,
        make: impl Fn() -> Result<T, E> + Send + Sync + 'static,
    ) -> Result<Arc<Self>, E> {
        let stamps: Vec<_> = files.iter().map(|file| Stamp::of(file)).collect();
        // A pipe can be read only once.
        let (files, stamps) = if stamps.contains(&None) { Default::default() } else { (files, stamps) };
        let stamps = Mutex::new(Settling::new(stamps));
        let current = Mutex::new(Arc::new(make()?));
        let make = Box::new(move || make().map_err(|error| error.to_string()));
        Ok(Arc::new(Self { subject, files, stamps, make, current }))
    }

    pub fn get(&self) -> Arc<T> {
        self.current.lock().clone()
    }
}

impl<T: Send + Sync> Reload for Reloadable<T> {
    fn subject(&self) -> &str {
        &self.subject
    }

    fn reload(&self) -> Option<Result<(), String>> {
        let stamps: Vec<_> = self.files.iter().map(|file| Stamp::of(file)).collect();
        let missing = self.files.iter().zip(&stamps).find(|(_, stamp)| stamp.is_none()).map(|(file, _)| file);
        self.stamps.lock().has_changed_to(stamps).then(|| {
            let new = missing.map_or_else(&self.make, |file| Err(format!("{} is no longer a file", file.display())))?;
            *self.current.lock() = Arc::new(new);
            Ok(())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_counts_once_and_only_when_it_has_stood_still() {
        let mut file = Settling::new(0);
        let seen = [0, 1, 2, 2, 2, 3, 2, 2, 0, 0].map(|stamp| u8::from(file.has_changed_to(stamp)));
        assert_eq!(seen, [0, 0, 0, 1, 0, 0, 0, 0, 0, 1]);
    }
}
