//! A file's text, in whichever encoding an editor or shell saved it.

use std::borrow::Cow;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use encoding_rs::UTF_8;
use regex::{Captures, Regex};

use super::problem::{Invalid, Position, Problem, Problems};
use super::tree::{self, Node};

pub const MAX_BYTES: usize = 1 << 20;

#[derive(Debug)]
pub struct Source {
    name: String,
    text: String,
    documents: Vec<Node>,
}

impl Source {
    pub fn read(path: &Path) -> Result<Self, Invalid> {
        let name = path.display().to_string();
        let mut bytes = Vec::new();
        match File::open(path).and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)) {
            Ok(_) => Self::from_bytes(name, &bytes),
            Err(error) => Err(Invalid::of_file(&name, format!("cannot be read: {error}"))),
        }
    }

    pub fn from_bytes(name: impl Into<String>, bytes: &[u8]) -> Result<Self, Invalid> {
        let name = name.into();
        if bytes.len() > MAX_BYTES {
            return Err(Invalid::of_file(&name, "is larger than the limit of 1 MiB".into()));
        }
        let text = decode(bytes).map_err(|problem| Invalid::new(&name, "", vec![problem]))?;
        let documents =
            tree::parse(&without_surrogates(&text)).map_err(|problem| Invalid::new(&name, &text, vec![problem]))?;
        Ok(Self { name, text, documents })
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// There is at least one.
    pub fn documents(&self) -> &[Node] {
        &self.documents
    }

    /// Runs a reader, and gives its result only if it met no problem.
    pub fn interpret<T>(&self, read: impl FnOnce(&mut Problems) -> Option<T>) -> Result<T, Invalid> {
        let mut problems = Problems::default();
        match read(&mut problems) {
            Some(value) if problems.is_empty() => Ok(value),
            _ => Err(Invalid::new(&self.name, &self.text, Vec::from_iter(problems.0))),
        }
    }
}

/// The YAML and JSON files of a folder, in name order. Hidden ones are left out, such as a ConfigMap volume's own.
pub fn documents_in(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    let is_document = |path: &PathBuf| {
        let is_hidden = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        let has_ending = path
            .extension()
            .is_some_and(|found| ["yaml", "yml", "json"].iter().any(|known| found.eq_ignore_ascii_case(known)));
        has_ending && !is_hidden && path.is_file()
    };
    let mut files: Vec<PathBuf> = folder.read_dir()?.flatten().map(|entry| entry.path()).filter(is_document).collect();
    files.sort();
    Ok(files)
}

pub fn decode(bytes: &[u8]) -> Result<String, Problem> {
    let (text, encoding, malformed) = UTF_8.decode(bytes);
    // Joining files that each begin with a byte order mark leaves one at the start of a line.
    let text = text.replace("\r\n", "\n").replace('\r', "\n").replace("\n\u{feff}", "\n");
    // The parser would take a NUL for the end of the file, and silently lose the rest.
    let flaw = text.find(|c| c == '\0' || (malformed && c == char::REPLACEMENT_CHARACTER));
    let Some(offset) = flaw else { return Ok(text.trim_start_matches('\u{feff}').into()) };
    let before = &text[..offset];
    let column = before.chars().rev().take_while(|c| *c != '\n').count() + 1;
    let position = Position { line: before.matches('\n').count() + 1, column };
    Err(Problem::at(position, format!("this is not {} text; save the file as UTF-8", encoding.name())))
}

/// JSON escapes a character beyond U+FFFF as two halves. That is the one part of JSON that the YAML parser refuses.
fn without_surrogates(text: &str) -> Cow<'_, str> {
    let is_json = || serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok();
    match Regex::new(r"\\\\|\\u[dD][89abAB]..\\u[dD]...") {
        Ok(escapes) if is_json() => escapes.replace_all(text, |found: &Captures| {
            let whole = serde_json::from_str::<char>(&format!("\"{}\"", &found[0])).ok().filter(|c| *c != '\\');
            whole.map_or_else(|| found[0].to_owned(), String::from)
        }),
        _ => text.into(),
    }
}
