//! `kubefault init`

use std::path::PathBuf;

use super::Exit;
use super::fetch::Binaries;
use super::output::{print_message, print_result};
use crate::Error;
use crate::report::shell_words;
use crate::report::terminal::printable;
use crate::runner::init::{Options, TARGET, Written, init};

#[derive(clap::Args)]
pub struct Arguments {
    /// The operator's repository
    #[arg(value_name = "DIR", default_value = ".")]
    repository: PathBuf,
    /// What installs it: a file, a folder of files, or a kustomization (repeatable) [default: config/default, or a file with a CRD and a Deployment]
    #[arg(long, value_name = "PATH")]
    manifests: Vec<PathBuf>,
    /// A file with an object to create (repeatable) [default: one of each kind in config/samples, or the nearest elsewhere]
    #[arg(long, value_name = "FILE")]
    sample: Vec<PathBuf>,
    /// The operator's executable [default: DIR/bin/manager]
    #[arg(long, value_name = "FILE")]
    program: Option<PathBuf>,
    /// The file to write. It must not exist [default: DIR/workload.yaml]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    #[command(flatten)]
    binaries: Binaries,
}

pub fn run(Arguments { repository, manifests, sample, program, out, binaries }: Arguments) -> Result<Exit, Error> {
    let options = Options { repository, manifests, samples: sample, program, out };
    let Written { file, summary, missing_program } = init(options, &binaries.store()?)?;
    summary.iter().for_each(|(label, found)| print_message(&printable(&format!("{label:<10} {found}"))));
    print_message(&format!("wrote {}", file.display()));
    if let Some(program) = missing_program {
        print_message(&format!("first build {}, as with `make build`", program.display()));
    }
    let file = shell_words([&*file.to_string_lossy()]);
    print_result(&format!("kubefault run {file}\nkubefault explore {file} --target {TARGET}"));
    Ok(Exit::Held)
}
