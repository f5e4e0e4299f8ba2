//! `kubefault proxy`

use std::fs::File;
use std::io::IsTerminal;
use std::path::PathBuf;
use std::sync::Arc;

use super::listeners::Listeners;
use super::output::tell;
use super::{Exit, Stop, files, interruption};
use crate::admin::{Admin, AdminError};
use crate::document::Source;
use crate::journal::{Journal, RuleResult};
use crate::plan::{Deployment, Plan, name_after};
use crate::proxy::{Control, Proxy, ProxyConfig, StartError};
use crate::report::terminal::{live_log, rule_table};
use crate::setup::Setup;

#[derive(clap::Args)]
pub struct Arguments {
    /// A `kind: Proxy` file, in place of the flags for listeners, TLS and identity
    #[arg(long, value_name = "FILE", conflicts_with = "listener-flags")]
    config: Option<PathBuf>,
    #[command(flatten)]
    listeners: Listeners,

    /// A plan to load at the start: a file, a folder or a name from `kubefault list` (repeatable)
    #[arg(long, value_name = "FILE", help_heading = "Faults")]
    plan: Vec<PathBuf>,
    /// The seed for every draw, in place of each plan's own
    #[arg(long, value_name = "N", help_heading = "Faults")]
    seed: Option<u64>,
    /// Permit faults that leave lasting changes: rewind, conflict on etcd, and heal: none
    #[arg(long, help_heading = "Faults")]
    allow_destructive: bool,
    /// Serve the control API on HOST:PORT or unix:PATH
    #[arg(long, value_name = "ADDR", help_heading = "Faults")]
    admin: Option<String>,
    /// A file with the control API's bearer token; needed beyond loopback
    #[arg(long, value_name = "FILE", help_heading = "Faults")]
    admin_token_file: Option<PathBuf>,

    /// Append every call and fault to this file as JSON Lines; `-` is stdout
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    journal: Option<PathBuf>,
    /// Leave calls and connections that no fault touched out of the journal
    #[arg(long, help_heading = "Output")]
    journal_faults_only: bool,
    /// Print a line for each fault even when stderr is not a terminal
    #[arg(long, short, help_heading = "Output")]
    verbose: bool,
}

impl Arguments {
    /// A flag beats the file, and `--plan` adds to it.
    fn setup(self) -> Result<Setup, Stop> {
        let mut setup = match &self.config {
            Some(path) => {
                Source::read(path).and_then(|source| Setup::from_source(&source, path)).map_err(Stop::bad_input)?
            }
            None => Setup {
                proxy: ProxyConfig { listeners: self.listeners.configs()?, ..ProxyConfig::default() },
                ..Setup::default()
            },
        };
        setup.plans.extend(self.plan);
        setup.proxy.seed = self.seed.or(setup.proxy.seed);
        setup.proxy.allow_destructive |= self.allow_destructive;
        setup.admin = self.admin.or(setup.admin);
        setup.admin_token_file = self.admin_token_file.or(setup.admin_token_file);
        setup.journal = self.journal.or(setup.journal);
        setup.journal_faults_only |= self.journal_faults_only;
        if setup.admin_token_file.is_some() && setup.admin.is_none() {
            return Err(Stop::bad_input("--admin-token-file needs --admin"));
        }
        if setup.journal_faults_only && setup.journal.is_none() {
            return Err(Stop::bad_input("--journal-faults-only needs --journal"));
        }
        Ok(setup)
    }
}

pub fn open_journal(setup: &Setup, shows_faults: bool) -> Result<Journal, Stop> {
    let journal = Journal::new(setup.name.as_deref().unwrap_or("kubefault"));
    let (journal, traffic) =
        (journal.with_sink(std::io::stderr(), live_log(shows_faults), false), !setup.journal_faults_only);
    Ok(match &setup.journal {
        None => journal,
        Some(path) if path.as_os_str() == "-" => journal.with_json(std::io::stdout(), traffic),
        Some(path) => {
            let unwritable =
                |error| Stop::could_not_run(format!("cannot write the journal {}: {error}", path.display()));
            journal.with_json(File::options().create(true).append(true).open(path).map_err(unwritable)?, traffic)
        }
    })
}

pub fn read_plans(paths: &[PathBuf], deployment: &Deployment) -> Result<Vec<(String, Plan)>, Stop> {
    let plans =
        files::read_all(paths, |path, source| Ok((name_after(path), Plan::from_source(source, Some(deployment))?)))?;
    files::require_distinct("plan", plans.iter().map(|(name, _)| name)).map(|()| plans)
}

pub fn ready_line(proxy: &Proxy, admin: Option<&str>) -> String {
    let listeners = proxy.addresses().iter().map(|(name, address)| format!(" {name}={address}"));
    format!("kubefault ready{}", listeners.chain(admin.map(|address| format!(" admin={address}"))).collect::<String>())
}

pub async fn run(arguments: Arguments) -> Result<Exit, Stop> {
    let shows_faults = arguments.verbose || std::io::stderr().is_terminal();
    let setup = arguments.setup()?;
    let plans = read_plans(&setup.plans, &setup.proxy.deployment())?;
    let manual = plans.iter().flat_map(|(_, plan)| &plan.rules).find(|rule| rule.when.manual && setup.admin.is_none());
    manual.inspect(|rule| {
        tell(&format!("warning: rule {} is manual, and without --admin nothing can enable it", rule.name))
    });
    let interrupted = interruption()?;
    let admin = match &setup.admin {
        Some(address) => Some(Admin::bind(address, setup.admin_token_file.as_deref()).await?),
        None => None,
    };
    let journal = Arc::new(open_journal(&setup, shows_faults)?);
    let proxy = Proxy::start(&setup.proxy, journal.clone())?;
    let control = proxy.control().clone();
    for (name, plan) in plans {
        control.load(&name, plan, None).await.map_err(Stop::bad_input)?;
    }
    control.open().await;
    tell(&ready_line(&proxy, admin.as_ref().map(|admin| &*admin.address)));
    match admin {
        Some(admin) => tokio::select! {
            _ = interrupted => {}
            never = admin.serve(control.clone()) => match never {},
        },
        None => drop(interrupted.await),
    }
    drop(proxy);
    summarize(&control, journal.flush());
    Ok(Exit::Held)
}

pub fn summarize(control: &Control, lost_records: u64) {
    let plans = control.statuses();
    if !plans.is_empty() {
        tell(rule_table(&plans.iter().flat_map(RuleResult::of_status).collect::<Vec<_>>()).trim_end());
    }
    if lost_records > 0 {
        tell(&format!("{lost_records} journal records were lost, since an output was too slow or full"));
    }
}

impl From<StartError> for Stop {
    fn from(error: StartError) -> Self {
        if error.is_bad_input() { Self::bad_input(error) } else { Self::could_not_run(error) }
    }
}

impl From<AdminError> for Stop {
    fn from(error: AdminError) -> Self {
        if matches!(error, AdminError::Listen { .. }) { Self::could_not_run(error) } else { Self::bad_input(error) }
    }
}
