//! `kubefault proxy`

mod describe;
mod flags;
mod listeners;
mod orders;

use std::io::IsTerminal;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub use describe::describe;
pub use flags::Arguments;
use futures_util::future::{OptionFuture, join, join_all};
pub use orders::Orders;
use rustix::process::Signal;

use super::output::{log_json, tell, warn};
use super::{Exit, Stop, files};
use crate::admin::{Admin, AdminConfig, AdminError};
use crate::document::documents_in;
use crate::intercept::{InterceptError, Interception};
use crate::journal::{self, Journal, RuleResult};
use crate::model::units::show_duration;
use crate::plan::{Deployment, Plan, name_after};
use crate::proxy::{Control, Proxy, StartError};
use crate::renewable::Renew;
use crate::report::log::{LogFormat, live_log};
use crate::report::terminal::rule_table;
use crate::setup::Setup;
use crate::upkeep::{Guard, PlanFiles, Upkeep, keep_reloading};

const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);

pub fn open_journal(setup: &Setup, shows_faults: bool) -> Result<Journal, Stop> {
    let journal = Journal::new(setup.name.as_deref().unwrap_or("kubefault"));
    let (journal, traffic) = (
        journal.with_sink(std::io::stderr(), live_log(shows_faults, setup.log_format), false),
        !setup.journal_faults_only,
    );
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
    let (mut orders, setup) = (Orders::catch()?, arguments.setup()?);
    adopt(setup.log_format);
    let (plan_files, plans) = (PlanFiles::new(&setup.plans), first_plans(&setup)?);
    let guards = setup.guards.iter().map(Guard::new).collect::<Result<_, _>>().map_err(Stop::bad_input)?;
    let (upkeep, admin) = (Arc::new(Upkeep::new(guards)), bind_admin(&setup).await?);
    let journal = Arc::new(open_journal(&setup, shows_faults)?);
    journal.notice("the proxy has started");
    let proxy = Proxy::start(&setup.proxy, journal.clone())?;
    let (control, interceptions) = (proxy.control().clone(), intercept(&setup, &proxy)?);
    if setup.proxy.dry_run {
        journal.warn("this is a dry run: faults are counted, and not carried out");
    }
    for (name, plan) in plans {
        control.load(&name, plan).await.map_err(Stop::bad_input)?;
    }
    let of_guards = upkeep.guards.iter().map(|guard| guard.client.clone() as Arc<dyn Renew>);
    let secrets = proxy.certificates().chain(admin.iter().flat_map(Admin::secrets)).chain(of_guards).collect();
    let reloading =
        keep_reloading(upkeep.clone(), control.clone(), plan_files, secrets).map_err(Stop::could_not_run)?;
    let is_own = |target: &String| admin.as_ref().is_some_and(|admin| admin.address == *target);
    if let Some(target) = interceptions.iter().map(|interception| interception.target.to_string()).find(is_own) {
        return Err(Stop::bad_input(format!("{target} is the control API, which must not be intercepted")));
    }
    let ready = ready_line(&proxy, admin.as_ref().map(|admin| &*admin.address));
    let serving = OptionFuture::from(admin.map(|admin| admin.serve(control.clone(), upkeep.clone())));
    control.open().await;
    tell(&ready);
    let watching = join_all(upkeep.guards.iter().map(|guard| guard.keep_watch(&control.board)));
    let helpers = async {
        join(serving, watching).await;
        std::future::pending().await
    };
    tokio::select! {
        () = run_until_drained(&control, &mut orders, &interceptions, setup.drain_timeout.unwrap_or(DRAIN_TIMEOUT)) => {}
        () = helpers => {}
    }
    drop((proxy, interceptions, reloading));
    summarize(&control, journal.flush());
    Ok(Exit::Held)
}

/// A folder may be empty for now, as a ConfigMap's volume can be.
fn first_plans(setup: &Setup) -> Result<Vec<(String, Plan)>, Stop> {
    let (empty, paths): (Vec<_>, Vec<_>) =
        setup.plans.iter().cloned().partition(|path| documents_in(path).is_ok_and(|files| files.is_empty()));
    empty.iter().for_each(|folder| warn(&format!("{} holds no .yaml, .yml or .json file yet", folder.display())));
    let plans = read_plans(&paths, &setup.proxy.deployment())?;
    let manual = plans.iter().flat_map(|(_, plan)| &plan.rules).find(|rule| rule.when.manual && setup.admin.is_none());
    manual.inspect(|rule| warn(&format!("rule {} is manual, and without --admin nothing can enable it", rule.name)));
    Ok(plans)
}

async fn bind_admin(setup: &Setup) -> Result<Option<Admin>, Stop> {
    let Some(address) = setup.admin.clone() else { return Ok(None) };
    let config = AdminConfig { address, token_file: setup.admin_token_file.clone(), tls: setup.admin_tls.clone() };
    Ok(Some(Admin::bind(&config).await?))
}

fn intercept(setup: &Setup, proxy: &Proxy) -> Result<Vec<Interception>, Stop> {
    let (journal, mut all) = (&proxy.control().board.journal, Vec::new());
    for (config, (_, address)) in setup.proxy.listeners.iter().zip(proxy.addresses()) {
        all.extend(Interception::of_listener(config, *address)?);
    }
    for interception @ Interception { target, listener, is_from_afar, .. } in &all {
        let whom = if *is_from_afar { "every client" } else { "this host's clients" };
        journal.notice(&format!("new connections to {target} are steered to {listener}, for {whom}"));
        match interception.older_connections(setup.intercept_existing) {
            Ok(0) => {}
            Ok(older) if setup.intercept_existing => {
                journal.notice(&format!("{older} older connections to {target} were reset"))
            }
            Ok(older) => journal.warn(&format!(
                "{older} older connections to {target} stay direct and meet no fault; --intercept-existing moves them"
            )),
            Err(error) if setup.intercept_existing => return Err(error.into()),
            Err(_) => journal.warn(&format!("older connections to {target} stay direct, and meet no fault")),
        }
    }
    Ok(all)
}

async fn run_until_drained(control: &Control, orders: &mut Orders, interceptions: &[Interception], limit: Duration) {
    let (journal, signal) = (&control.board.journal, orders.until_stop(Some(control)).await);
    let name = if signal == Signal::INT {
        "SIGINT"
    } else if signal == Signal::HUP {
        "SIGHUP"
    } else {
        "SIGTERM"
    };
    for error in interceptions.iter().filter_map(|interception| interception.let_new_connections_pass().err()) {
        journal.warn(&format!("new connections are refused until the proxy has ended: {error}"));
    }
    journal.notice(&format!("{name}: lifting every fault, and draining for up to {}", show_duration(limit)));
    let reason = format!("the proxy got {name}, and is stopping");
    tokio::select! {
        biased;
        _ = tokio::time::timeout(limit, control.drain(&reason)) => {}
        _ = orders.until_stop(None) => {}
    }
    if let left @ 1.. = control.open_connections() {
        journal.notice(&format!("closing {left} connections that are still open"));
    }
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

impl From<InterceptError> for Stop {
    fn from(error: InterceptError) -> Self {
        if matches!(error, InterceptError::Host { .. }) { Self::could_not_run(error) } else { Self::bad_input(error) }
    }
}
