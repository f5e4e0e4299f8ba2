//! kubefault's own cache. A program appears in it whole, by a rename, and only after it has been seen to run.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{Binary, Program, Project, Wanted};
use crate::lab::TempFolder;
use crate::rules::model::Word;

const RETRY_PERIOD: Duration = Duration::from_secs(24 * 60 * 60);

pub struct Cache {
    root: PathBuf,
}

/// The sole right to add programs of one project. It ends with the process, however that ends.
pub struct Lock<'a> {
    cache: &'a Cache,
    project: Project,
    _file: File,
}

impl Cache {
    pub fn locate() -> Result<Self, String> {
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let general = || variable("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")));
        let root = variable("KUBEFAULT_CACHE_DIR").or_else(|| Some(general()?.join("kubefault")));
        let root = root.and_then(|root| std::path::absolute(root).ok());
        Ok(Self { root: root.ok_or("there is no home folder for a cache; set KUBEFAULT_CACHE_DIR")? })
    }

    fn unusable(&self, error: io::Error) -> String {
        format!(
            "the cache {} cannot be written: {error}; set KUBEFAULT_CACHE_DIR to another folder",
            self.root.display()
        )
    }

    fn entries(&self, prefix: String) -> impl Iterator<Item = (String, PathBuf)> {
        let entries = fs::read_dir(&self.root).into_iter().flatten().flatten();
        entries.filter_map(move |entry| Some((entry.file_name().to_str()?.strip_prefix(&prefix)?.into(), entry.path())))
    }

    /// The newest that fits.
    pub fn find(&self, program: Program, wanted: Wanted) -> Option<Binary> {
        let releases = self.entries(format!("{}-", program.project()));
        let binaries = releases.filter_map(|(version, folder)| {
            Some(Binary { version: version.parse().ok()?, path: folder.join(program.as_str()) })
        });
        binaries
            .filter(|binary| wanted.accepts(binary.version) && binary.path.is_file())
            .max_by_key(|binary| binary.version)
    }

    fn failure_file(&self, source: &str) -> PathBuf {
        let without_password = source.rsplit('@').next().unwrap_or(source);
        let digest = ring::digest::digest(&ring::digest::SHA256, without_password.as_bytes());
        self.root.join(format!(".failed-{}", hex::encode(&digest.as_ref()[..8])))
    }

    /// Where the cache cannot be written, nothing is fetched either.
    pub fn record_failure(&self, source: &str) {
        File::create(self.failure_file(source)).ok();
    }

    pub fn has_failed_recently(&self, source: &str) -> bool {
        let failed_at = self.failure_file(source).metadata().and_then(|file| file.modified());
        failed_at.is_ok_and(|time| time.elapsed().is_ok_and(|age| age < RETRY_PERIOD))
    }

    pub fn lock(&self, project: Project, on_waiting: impl FnOnce()) -> Result<Lock<'_>, String> {
        let file =
            fs::create_dir_all(&self.root).and_then(|()| File::create(self.root.join(format!(".{project}.lock"))));
        let file = file.map_err(|error| self.unusable(error))?;
        if file.try_lock().is_err() {
            on_waiting();
            file.lock().map_err(|error| self.unusable(error))?;
        }
        for (_, left_by_a_crash) in self.entries(staging_prefix(project)) {
            fs::remove_dir_all(left_by_a_crash).ok();
        }
        Ok(Lock { cache: self, project, _file: file })
    }
}

fn staging_prefix(project: Project) -> String {
    format!(".{project}-partial-")
}

impl Lock<'_> {
    pub fn staging(&self) -> Result<TempFolder, String> {
        TempFolder::new(&self.cache.root, &staging_prefix(self.project)).map_err(|error| self.cache.unusable(error))
    }

    /// Moves `program` into the cache, with the others of its project that came along.
    pub fn publish(&self, program: Program, wanted: Wanted, fetched: &Path) -> Result<Binary, String> {
        let version = program
            .version_of(&fetched.join(program.as_str()))
            .ok_or_else(|| format!("it gave no {program} that runs here"))?;
        if !wanted.accepts(version) {
            return Err(format!("it gave {program} {version}"));
        }
        let folder = self.cache.root.join(format!("{}-{version}", self.project));
        let siblings = Program::ALL.iter().filter(|other| **other != program && other.project() == self.project);
        // The one that was asked for comes last, so that whoever finds it also finds the others.
        for name in siblings.chain([&program]).map(|each| each.as_str()).filter(|name| fetched.join(name).exists()) {
            install(&fetched.join(name), &folder.join(name)).map_err(|error| self.cache.unusable(error))?;
        }
        Ok(Binary { path: folder.join(program.as_str()), version })
    }
}

/// Old releases are links to one `hyperkube`, which goes by the name that it is called with.
fn install(from: &Path, to: &Path) -> io::Result<()> {
    let real = from.canonicalize()?;
    let ready = from.with_extension("ready");
    fs::hard_link(&real, &ready).or_else(|_| fs::copy(&real, &ready).map(drop))?;
    File::open(&ready)?.sync_all()?;
    fs::create_dir_all(to.parent().unwrap_or(to))?;
    fs::rename(ready, to)
}
