//! `kubefault proxy`

mod describe;
mod flags;
mod interception;
mod listeners;
mod orders;
mod service;

use std::io::IsTerminal;
use std::path::PathBuf;
use std::sync::Arc;

pub use describe::describe;
pub use flags::Arguments;
pub use orders::Orders;
use service::Service;

use super::output::{log_json, tell, warn};
use super::{Exit, Stop, files};
use crate::control::admin::{Admin, AdminConfig, AdminError};
use crate::control::intercept;
use crate::control::setup::Setup;
use crate::control::upkeep::{Guard, PlanFiles, Upkeep};
use crate::proxy::{Control, Proxy, StartError};
use crate::report::journal::{self, Journal, RuleResult};
use crate::report::log::{LogFormat, live_log};
use crate::report::terminal::rule_table;
use crate::rules::document::documents_in;
use crate::rules::plan::{Deployment, Plan, name_after};

pub fn open_journal(setup: &Setup, shows_faults: bool) -> Result<Journal, Stop> {
    let journal = Journal::new(setup.name.as_deref().unwrap_or("kubefault"));
    let journal = journal.with_sink(std::io::stderr(), live_log(shows_faults, setup.log_format), false);
    let traffic = !setup.journal_faults_only;
    Ok(match &setup.journal {
        None => journal,
        Some(path) if path.as_os_str() == "-" => journal.with_json(std::io::stdout(), traffic),
        Some(path) => {
            let unwritable =
                |error| Stop::could_not_run(format!("cannot write the journal {}: {error}", path.display()));
            journal.with_json(journal::open(path, setup.rotation).map_err(unwritable)?, traffic)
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
    let adopt = |format| (format == LogFormat::Json).then(log_json);
    arguments.log_format.and_then(adopt);
    let shows_faults = arguments.verbose || std::io::stderr().is_terminal();
    let mut orders = Orders::catch()?;
    let setup = arguments.setup()?;
    adopt(setup.log_format);
    let plan_files = PlanFiles::new(&setup.plans, setup.admin.is_some());
    let plans = first_plans(&setup)?;
    plans.iter().try_for_each(|(_, plan)| plan_files.check(plan)).map_err(Stop::bad_input)?;
    let guards = setup.guards.iter().map(Guard::new).collect::<Result<_, _>>().map_err(Stop::bad_input)?;
    let upkeep = Arc::new(Upkeep::new(guards));
    let admin = bind_admin(&setup).await?;
    setup.proxy.listeners.iter().try_for_each(intercept::prepare)?;
    let journal = Arc::new(open_journal(&setup, shows_faults)?);
    journal.notice("the proxy has started");
    let proxy = Proxy::start(&setup.proxy, journal.clone())?;
    let control = proxy.control().clone();
    if setup.proxy.dry_run {
        journal.warn("this is a dry run: faults are counted, and not carried out");
    }
    let interceptions = interception::start(&setup, &proxy, admin.as_ref().map(|admin| &*admin.address)).await?;
    let service = Service { setup: &setup, proxy: &proxy, interceptions: &interceptions, admin, upkeep, plan_files };
    let exit = service.run(plans, &mut orders).await;
    // In this order, so that NAT still translates the ends of the connections.
    drop((proxy, interceptions));
    summarize(&control, journal.flush());
    exit
}

/// A folder may be empty for now, as a ConfigMap's volume can be.
fn first_plans(setup: &Setup) -> Result<Vec<(String, Plan)>, Stop> {
    let (empty, paths): (Vec<_>, Vec<_>) =
        setup.plans.iter().cloned().partition(|path| documents_in(path).is_ok_and(|files| files.is_empty()));
    empty.iter().for_each(|folder| warn(&format!("{} holds no .yaml, .yml or .json file yet", folder.display())));
    read_plans(&paths, &setup.proxy.deployment())
}

async fn bind_admin(setup: &Setup) -> Result<Option<Admin>, Stop> {
    let Some(address) = setup.admin.clone() else { return Ok(None) };
    let config = AdminConfig { address, token_file: setup.admin_token_file.clone(), tls: setup.admin_tls.clone() };
    Ok(Some(Admin::bind(&config).await?))
}

pub fn summarize(control: &Control, lost_records: u64) {
    let plans = control.statuses();
    if !plans.is_empty() {
        tell(rule_table(&plans.iter().flat_map(RuleResult::of_status).collect::<Vec<_>>()).trim_end());
    }
    if plans.iter().any(|plan| plan.dry_run) {
        tell("this was a dry run: FIRED is what would have fired");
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
