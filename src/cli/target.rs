//! The arguments of `exec`, `matrix` and `shrink` that say what to run, and against which cluster.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::fetch::Binaries;
use super::output::print_message;
use super::positive_duration;
use crate::Error;
use crate::inject::injector::Aim;
use crate::lab::binaries::{Program, Store};
use crate::lab::kubeconfig;
use crate::lab::{LabSpec, Version};
use crate::report::terminal::printable;
use crate::report::{Cell, REPRO, shell_words};
use crate::rules::model::units::show_duration;
use crate::runner::command::envtest::{Envtest, Programs};
use crate::runner::command::{Cluster, SelectedTarget, Target, UserCommand};
use crate::runner::suite::Jobs;

/// For a cell that nobody is watching.
const CELL_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(clap::Args)]
#[command(next_help_heading = "Target")]
#[group(id = "target")]
pub struct Arguments {
    /// The cluster's kubeconfig [default: $KUBECONFIG, or ~/.kube/config]
    #[arg(long, value_name = "FILE", conflicts_with_all = ["lab", "envtest"])]
    kubeconfig: Option<PathBuf>,
    /// One of its contexts, in place of the current one
    #[arg(long, value_name = "NAME", conflicts_with_all = ["lab", "envtest"])]
    context: Option<String>,
    /// Give each run of the command an empty etcd and kube-apiserver
    #[arg(long)]
    pub lab: bool,
    /// The command is an envtest suite. It keeps its own control planes, and the faults hit only its controller
    #[arg(long, conflicts_with_all = ["lab", "reset"])]
    envtest: bool,
    /// With --envtest: never keep a test waiting for its controller. Fewer calls can then be told to be the controller's
    #[arg(long, conflicts_with = "all_calls")]
    no_pause: bool,
    /// With --envtest: fault the tests' own calls too
    #[arg(long)]
    all_calls: bool,
    /// The version of Kubernetes; `matrix` takes several [default: 1.34.3 in a lab, or else the envtest suite's own]
    #[arg(long, value_name = "VERSION", value_delimiter = ',', value_parser = |text: &str| Program::KubeApiserver.parse_version(text))]
    kubernetes: Vec<Version>,
    /// The version of etcd [default: one that the version of Kubernetes supports]
    #[arg(long, value_name = "VERSION", value_parser = |text: &str| Program::Etcd.parse_version(text))]
    etcd: Option<Version>,
    #[command(flatten)]
    binaries: Binaries,
    /// Permit faults that lie about stored data or leave lasting changes, on a cluster that is no lab
    #[arg(long)]
    allow_destructive: bool,
    /// A shell command to run before each run of the command, bypassing the proxy
    #[arg(long, value_name = "CMD")]
    reset: Option<String>,
    /// End the command after this long [default: none for exec, or else 10m]
    #[arg(long, value_name = "DURATION", value_parser = positive_duration)]
    timeout: Option<Duration>,
    /// The command and its arguments. Without --envtest, it finds the proxy in $KUBECONFIG
    #[arg(last = true, required = true, value_name = "COMMAND", help_heading = None::<&str>)]
    command: Vec<OsString>,
}

impl Arguments {
    pub fn test(&self, is_attached: bool) -> UserCommand {
        let limit = self.timeout.or((!is_attached).then_some(CELL_TIMEOUT));
        UserCommand { command: self.command.clone(), limit, reset: self.reset.clone(), is_attached }
    }

    /// What follows the `--` of a line that runs a reproducer.
    pub fn command_line(&self) -> String {
        let words: Vec<_> = self.command.iter().map(|word| word.to_string_lossy()).collect();
        shell_words(words.iter().map(|word| &**word))
    }

    pub fn account(&self, cell: &Cell) -> String {
        self.with_reset(super::results::account(cell, Some(&self.command_line())))
    }

    /// Like the command, the `--reset` script is shown at the terminal and kept in no file.
    pub fn with_reset(&self, text: String) -> String {
        const START: &str = "run it again: kubefault exec";
        let Some(script) = &self.reset else { return text };
        text.replacen(START, &format!("{START} --reset {}", shell_words([&**script])), 1)
    }

    pub fn one_target(&self) -> Result<SelectedTarget, Error> {
        match self.kubernetes.len() {
            0 | 1 => Ok(self.targets()?.remove(0)),
            _ => Err(Error::bad_input("only `matrix` takes several versions for --kubernetes")),
        }
    }

    /// Nothing tells whether runs that share a cluster have made each other fail, or done each other's work.
    pub fn check_jobs(&self, jobs: Jobs) -> Result<(), Error> {
        if jobs != Jobs::ONE && self.flag_for_fresh_clusters().is_none() {
            return Err(Error::bad_input(
                "--jobs needs --lab or --envtest: runs that share a cluster change each other's objects, and so their verdicts",
            ));
        }
        Ok(())
    }

    fn flag_for_fresh_clusters(&self) -> Option<&'static str> {
        self.lab.then_some("--lab").or(self.envtest.then_some("--envtest"))
    }

    /// clap's `requires` would not do, since it gives way to a flag that conflicts with --lab.
    fn refuse_idle_flags(&self) -> Result<(), Error> {
        let fresh = self.flag_for_fresh_clusters();
        if let Some(flag) = fresh.filter(|_| self.allow_destructive) {
            return Err(Error::bad_input(format!(
                "--allow-destructive has no effect with {flag}, which permits every fault"
            )));
        }
        if let Some(flag) = self.aim_flag().filter(|_| !self.envtest) {
            return Err(Error::bad_input(format!("{flag} has no effect without --envtest")));
        }
        let for_a_lab = [
            ("--kubernetes", !self.kubernetes.is_empty()),
            ("--etcd", self.etcd.is_some()),
            ("--bin-dir", !self.binaries.bin_dir.is_empty()),
        ];
        match for_a_lab.into_iter().find(|(_, is_given)| *is_given && fresh.is_none()) {
            Some((flag, _)) => Err(Error::bad_input(format!(
                "{flag} has no effect without --lab or --envtest: the command would run against your kubeconfig's cluster"
            ))),
            None => Ok(()),
        }
    }

    /// One for each version. There is at least one.
    pub fn targets(&self) -> Result<Vec<SelectedTarget>, Error> {
        self.refuse_idle_flags()?;
        if self.flag_for_fresh_clusters().is_none() {
            let mut cluster = Cluster::new(
                kubeconfig::load(self.kubeconfig.as_deref(), self.context.as_deref()).map_err(Error::bad_input)?,
            )?;
            print_message(&printable(&format!("kubefault: using {}", cluster.summary())));
            cluster.proxy.allow_destructive = self.allow_destructive;
            return Ok(vec![self.choose(Target::Cluster(Arc::new(cluster)), None)]);
        }
        let mut versions = Vec::from_iter(self.kubernetes.is_empty().then_some(None));
        for version in self.kubernetes.iter().copied().map(Some) {
            versions.extend((!versions.contains(&version)).then_some(version));
        }
        let store = Arc::new(self.binaries.store()?);
        let target = |version| match self.envtest {
            true => self.suite(version, store.clone()).map(Target::Envtest),
            false => Ok(Target::Lab(LabSpec::plain(version, self.etcd), store.clone())),
        };
        versions.into_iter().map(|version| Ok(self.choose(target(version)?, version))).collect()
    }

    fn aim_flag(&self) -> Option<&'static str> {
        self.no_pause.then_some("--no-pause").or(self.all_calls.then_some("--all-calls"))
    }

    fn suite(&self, kubernetes: Option<Version>, store: Arc<Store>) -> Result<Envtest, Error> {
        let aim = match (self.all_calls, self.no_pause) {
            (true, _) => Aim::AllOfSuite,
            (_, true) => Aim::ControllerWithoutPauses,
            _ => Aim::Controller,
        };
        let names_programs = kubernetes.is_some() || self.etcd.is_some() || !self.binaries.bin_dir.is_empty();
        Envtest::new(aim, names_programs.then_some(Programs { store, kubernetes, etcd: self.etcd }))
    }

    fn choose(&self, target: Target, kubernetes: Option<Version>) -> SelectedTarget {
        let shown = |path: &PathBuf| path.to_string_lossy().into_owned();
        // By name, since the current context may be another cluster's by the time that the line is run.
        let context = if let Target::Cluster(cluster) = &target { Some(cluster.context().to_owned()) } else { None };
        let settings = [
            ("--kubeconfig", self.kubeconfig.as_ref().map(shown)),
            ("--context", context),
            ("--kubernetes", kubernetes.map(|version| version.to_string())),
            ("--etcd", self.etcd.map(|version| version.to_string())),
            ("--timeout", self.timeout.map(show_duration)),
        ];
        let folders = self.binaries.bin_dir.iter().map(|folder| ("--bin-dir", Some(shown(folder))));
        let settings =
            settings.into_iter().chain(folders).filter_map(|(flag, value)| Some(format!("{flag}={}", value?)));
        let switches =
            [self.flag_for_fresh_clusters(), self.aim_flag(), self.allow_destructive.then_some("--allow-destructive")];
        let start = ["exec", "--plan", REPRO].into_iter().chain(switches.into_iter().flatten()).map(String::from);
        SelectedTarget { target, kubernetes, rerun: start.chain(settings).chain(["--".into()]).collect() }
    }
}
