//! The list of a run's cells. It is written first, so that a cell or a shard that never ran is missed.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufReader, Read};
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Cell, CellId, JOURNAL, WriteError};
use crate::report::journal;

const FILE: &str = "cells.json";
const MAX_FILE_BYTES: u64 = 64 << 20;
const DEEPEST: usize = 6;

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    v: u32,
    pub cells: Vec<ManifestEntry>,
}

#[derive(Serialize, Deserialize)]
pub struct ManifestEntry {
    #[serde(flatten)]
    pub place: CellId,
    /// The shard that it is left to, such as "2/4".
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub elsewhere: Option<String>,
}

impl Manifest {
    pub fn new(cells: Vec<ManifestEntry>) -> Self {
        Self { v: 1, cells }
    }

    pub fn write(&self, root: &Path) -> Result<(), WriteError> {
        super::write(&root.join(FILE), &serde_json::to_string_pretty(self).unwrap_or_default())
    }

    fn read(path: &Path) -> Result<Self, String> {
        let file = File::open(path).map_err(|error| error.to_string())?;
        let manifest: Self =
            serde_json::from_reader(BufReader::new(file.take(MAX_FILE_BYTES))).map_err(|error| error.to_string())?;
        let stays_inside =
            |each: &ManifestEntry| each.place.folder.components().all(|part| matches!(part, Component::Normal(_)));
        match manifest.v {
            1 if manifest.cells.iter().all(stays_inside) => Ok(manifest),
            1 => Err("a cell's folder lies outside of it".into()),
            other => Err(format!("this release reads version 1, not {other}")),
        }
    }
}

/// Merges the runs, shards and journals at or below these paths. Of a cell that ran twice, the worse result counts.
pub fn collect(paths: &[PathBuf]) -> Result<Vec<Cell>, String> {
    let mut found = Vec::new();
    for path in paths {
        let before = found.len();
        find(path, DEEPEST, &mut found).map_err(|error| format!("{}: {error}", path.display()))?;
        if found.len() == before {
            return Err(format!("{}: holds no run and no journal; give a folder that --out named", path.display()));
        }
    }
    let mut cells = Vec::<(bool, Cell)>::new();
    let mut places = HashMap::new();
    for file in &found {
        for (is_own, cell) in cells_of(file).map_err(|cause| format!("{}: {cause}", file.display()))? {
            let index = *places.entry((cell.place.suite.clone(), cell.place.name.clone())).or_insert(cells.len());
            match cells.get_mut(index) {
                Some(earlier) if (is_own, cell.verdict) > (earlier.0, earlier.1.verdict) => *earlier = (is_own, cell),
                Some(_) => {}
                None => cells.push((is_own, cell)),
            }
        }
    }
    Ok(cells.into_iter().map(|(_, cell)| cell).collect())
}

fn find(path: &Path, depth: usize, found: &mut Vec<PathBuf>) -> std::io::Result<()> {
    if !path.metadata()?.is_dir() {
        found.push(path.into());
    } else if let Some(own) = [FILE, JOURNAL].into_iter().map(|name| path.join(name)).find(|own| own.is_file()) {
        if path.read_dir()?.flatten().any(|entry| {
            entry.file_name().as_encoded_bytes().starts_with(b"shard-") && entry.path().join(FILE).is_file()
        }) {
            return Err(std::io::Error::other(
                "holds both a whole run and shards, so one is left from earlier; remove it, or name the shards",
            ));
        }
        found.push(own);
    } else if let Some(depth) = depth.checked_sub(1) {
        let folders = path.read_dir()?.flatten().filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        let mut folders: Vec<PathBuf> = folders.map(|entry| entry.path()).collect();
        folders.sort();
        folders.iter().try_for_each(|folder| find(folder, depth, found))?;
    }
    Ok(())
}

/// Each with whether this run was the one to run it.
fn cells_of(file: &Path) -> Result<Vec<(bool, Cell)>, String> {
    if !file.ends_with(FILE) {
        let mut has_records = false;
        journal::read(file, &[], |_| has_records = true).map_err(|error| error.to_string())?;
        return if has_records {
            Ok(vec![(true, Cell::of_journal(file, None))])
        } else {
            Err("holds no journal record".into())
        };
    }
    let cell = |ManifestEntry { place, elsewhere }| match elsewhere {
        Some(shard) => (false, Cell::unrun(place, format!("shard {shard} is missing"))),
        None => (true, Cell::read(file.parent().unwrap_or(file), place)),
    };
    Ok(Manifest::read(file)?.cells.into_iter().map(cell).collect())
}
