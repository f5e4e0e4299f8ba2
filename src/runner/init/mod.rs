//! Writes a first workload for an operator, from what its repository holds.

mod change;
mod manifests;
mod repository;
mod samples;
mod workload;

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use manifests::Manifests;
use repository::{Repository, read_objects};
pub use workload::TARGET;

use crate::Error;
use crate::lab::binaries::{BinaryError, Store};
use crate::rules::document::Source;
use crate::runner::scenario::read_scenarios;

const WORKLOAD: &str = "workload.yaml";
/// Where kubebuilder's and Operator SDK's `make build` leave it.
const USUAL_PROGRAM: &str = "bin/manager";

#[derive(Debug, thiserror::Error)]
pub enum InitError {
    #[error("cannot read {path}: {cause}")]
    Unreadable { path: PathBuf, cause: String },
    #[error("`kubectl kustomize {path}` has failed:\n{output}")]
    Kustomize { path: PathBuf, output: String },
    #[error(
        "found no manifests with a CRD and a Deployment in {0}; name them with --manifests (for a Helm chart, the output of `helm template`)"
    )]
    NoManifests(PathBuf),
    #[error("the manifests hold no {0}")]
    Lacks(&'static str),
    #[error("found no sample of {0}; name one with --sample")]
    NoSample(String),
    #[error("{path} holds no object of the operator's kinds, which are {kinds}")]
    ForeignSample { path: PathBuf, kinds: String },
    #[error("a name or a path holds a control character")]
    ControlCharacter,
    #[error("{0} exists already; remove it, or give another --out")]
    Exists(PathBuf),
    #[error("cannot write {path}: {source}")]
    Unwritable { path: PathBuf, source: io::Error },
    #[error("the repository's names do not make a valid workload:\n{0}")]
    Invalid(String),
    #[error(transparent)]
    Binary(#[from] BinaryError),
}

impl From<InitError> for Error {
    fn from(error: InitError) -> Self {
        match error {
            InitError::Binary(_) | InitError::Unwritable { .. } => Self::could_not_run(error),
            _ => Self::bad_input(error),
        }
    }
}

pub struct Options {
    pub repository: PathBuf,
    /// With none, they are looked for.
    pub manifests: Vec<PathBuf>,
    pub samples: Vec<PathBuf>,
    /// The operator's executable.
    pub program: Option<PathBuf>,
    pub out: Option<PathBuf>,
}

pub struct Written {
    pub file: PathBuf,
    /// What was found, each with its label.
    pub summary: Vec<(&'static str, String)>,
    /// The operator's executable, if it is yet to be built.
    pub missing_program: Option<PathBuf>,
}

pub fn init(options: Options, store: &Store) -> Result<Written, InitError> {
    let repository = Repository::open(&options.repository)?;
    let file = options.out.unwrap_or_else(|| options.repository.join(WORKLOAD));
    let manifests = Manifests::find(&repository, &options.manifests, store)?;
    let samples = samples::find(&repository, &manifests, &options.samples)?;
    let program = options.program.unwrap_or_else(|| options.repository.join(USUAL_PROGRAM));
    let folder = file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let text = workload::text(&manifests, &samples, &program, folder);
    // YAML would take some for the end of a line, and what follows for a step.
    if workload::names(&manifests, &samples, &program)
        .any(|name| name.contains(|c: char| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}')))
    {
        return Err(InitError::ControlCharacter);
    }
    let read = Source::from_bytes(WORKLOAD, text.as_bytes()).and_then(|it| read_scenarios(&it, Path::new(WORKLOAD)));
    read.map_err(|invalid| InitError::Invalid(invalid.to_string()))?;
    File::create_new(&file).and_then(|mut new| new.write_all(text.as_bytes())).map_err(|source| {
        match source.kind() {
            io::ErrorKind::AlreadyExists => InitError::Exists(file.clone()),
            _ => InitError::Unwritable { path: file.clone(), source },
        }
    })?;
    let paths: Vec<_> = manifests.paths.iter().map(|path| path.to_string_lossy()).collect();
    let mut summary = vec![("manifests", paths.join(", ")), ("operator", manifests.deployment.to_string())];
    summary.extend(samples.iter().map(|sample| ("sample", format!("{sample}, changed by {}", sample.patch))));
    let inlined = samples.iter().filter(|sample| !sample.is_complete).filter_map(|sample| sample.file.as_ref());
    let has_others = |path: &&PathBuf| {
        let is_other =
            |object: &serde_json::Value| !manifests.definitions().any(|definition| definition.defines(object));
        read_objects(path).is_ok_and(|objects| objects.iter().any(is_other))
    };
    summary.extend(
        inlined.filter(has_others).map(|path| ("left out", format!("the other objects in {}", path.display()))),
    );
    Ok(Written { file, summary, missing_program: (!program.is_file()).then_some(program) })
}
