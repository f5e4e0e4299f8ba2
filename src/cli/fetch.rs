//! `kubefault fetch`

use std::path::PathBuf;

use super::Exit;
use super::output::{fetch_reporter, print_result};
use crate::Error;
use crate::lab::Version;
use crate::lab::binaries::{Program, Store};
use crate::rules::document::suggest;
use crate::rules::model::Word;

#[derive(clap::Args)]
pub struct Arguments {
    /// Such as etcd, kubectl@1.34 or kube-apiserver@1.22.4
    #[arg(required = true, value_name = "PROGRAM[@VERSION]", value_parser = wanted)]
    programs: Vec<(Program, Option<Version>)>,
    #[command(flatten)]
    binaries: Binaries,
}

#[derive(clap::Args)]
pub struct Binaries {
    /// A folder to look in first for etcd and Kubernetes programs [env: KUBEFAULT_BIN_DIR, KUBEBUILDER_ASSETS]
    #[arg(long, value_name = "DIR")]
    pub bin_dir: Vec<PathBuf>,
}

impl Binaries {
    pub fn store(&self) -> Result<Store, Error> {
        for folder in &self.bin_dir {
            if !folder.is_dir() {
                return Err(Error::bad_input(format!("--bin-dir {} is not a folder", folder.display())));
            }
            if !Program::names().iter().any(|name| folder.join(name).is_file()) {
                let names = Program::names().join(", ");
                return Err(Error::bad_input(format!("--bin-dir {} holds none of {names}", folder.display())));
            }
        }
        Ok(Store::new(self.bin_dir.clone(), fetch_reporter()))
    }
}

fn wanted(text: &str) -> Result<(Program, Option<Version>), String> {
    let (name, version) = text.split_once('@').map_or((text, None), |(name, version)| (name, Some(version)));
    let program = Program::parse(name)
        .ok_or_else(|| format!("no program called `{name}`; {}", suggest(name, &Program::names())))?;
    Ok((program, version.map(|text| program.parse_version(text)).transpose()?))
}

pub fn run(arguments: Arguments) -> Result<Exit, Error> {
    let store = arguments.binaries.store()?;
    for (program, version) in arguments.programs {
        print_result(&store.obtain(program, version).map_err(Error::could_not_run)?.path.display().to_string());
    }
    Ok(Exit::Held)
}
