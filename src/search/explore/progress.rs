//! What an exploration has done so far, kept on disk so that another run can go on with it.

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Write};
use std::path::Path;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Finding, Lessons, Workload};
use crate::lab::on_path;
use crate::model::fingerprint;

const LESSONS: &str = "lessons.json";
const PROGRESS: &str = "progress.json";
const LARGEST_FILE: u64 = 1 << 30;

#[derive(Default, Serialize, Deserialize)]
pub struct Progress {
    /// Stands for all that the results depend on.
    pub basis: String,
    /// The places of the trials that are done, in the order in which they ended.
    pub done: Vec<usize>,
    pub findings: Vec<Finding>,
    /// The files that were written for them.
    pub files: Vec<String>,
    /// Trials that looked wrong and are not reported, each with the reason.
    pub doubts: Vec<(String, String)>,
    /// Those of `done` that could not run. The next run tries them again.
    pub unrun: Vec<usize>,
}

/// It changes with the scenario, the settings, this release, and the files that the programs' commands name.
pub fn basis(workload: &Workload, patience: Duration) -> String {
    let (text, folder) = (
        workload.text(&workload.script(patience, patience, patience), None),
        workload.scenario.folder.to_string_lossy(),
    );
    let commands = workload.case.lab.components.iter().flat_map(|each| each.flags.iter().chain([&each.command]));
    let words = commands.flat_map(|command| shlex::split(command).unwrap_or_default());
    let words = words.map(|word| word.trim_matches([';', '&', '|', '(', ')']).to_owned());
    let stamp = |word: String| {
        let named = || word.replace("${SCENARIO_DIR}", &folder).replace("$SCENARIO_DIR", &folder).into();
        let file = fs::metadata(on_path(&word).unwrap_or_else(named)).ok()?;
        file.is_file().then(|| format!("{} {:?}", file.len(), file.modified().ok()))
    };
    let stamps: Vec<String> = words.filter_map(stamp).collect();
    let parts = [env!("CARGO_PKG_VERSION"), &workload.scenario.name, &workload.target.name, &text];
    hex::encode(fingerprint(parts.into_iter().chain(stamps.iter().map(String::as_str)).map(str::as_bytes)))
}

/// What cannot be read is simply done again.
fn load<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_reader(BufReader::new(File::open(path).ok()?.take(LARGEST_FILE))).ok()
}

/// Whole or not at all, however the run ends.
fn save(folder: &Path, name: &str, value: &impl Serialize) -> io::Result<()> {
    let unfinished = folder.join(format!(".{name}"));
    File::create(&unfinished)?.write_all(&serde_json::to_vec(value)?)?;
    fs::rename(unfinished, folder.join(name))
}

impl Progress {
    pub fn load(folder: &Path) -> Self {
        load(&folder.join(PROGRESS)).unwrap_or_default()
    }

    pub fn save(&self, folder: &Path) -> io::Result<()> {
        save(folder, PROGRESS, self)
    }
}

impl Lessons {
    pub fn load(folder: &Path) -> Option<Self> {
        load(&folder.join(LESSONS))
    }

    pub fn save(&self, folder: &Path) -> io::Result<()> {
        save(folder, LESSONS, self)
    }
}
