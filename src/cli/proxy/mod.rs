//! `kubefault proxy`

mod describe;
mod flags;
mod listeners;

use std::io::IsTerminal;

pub use describe::describe;
pub use flags::Arguments;

use super::Exit;
use super::output::{log_json, print_message};
use crate::Error;
use crate::control::config::DaemonConfig;
use crate::control::daemon::{Daemon, DaemonSignals, signal_name};
use crate::proxy::Control;
use crate::report::journal::RuleResult;
use crate::report::log::LogFormat;
use crate::report::terminal::rule_table;

pub async fn run(arguments: Arguments) -> Result<Exit, Error> {
    let adopt = |format| (format == LogFormat::Json).then(log_json);
    arguments.log_format.and_then(adopt);
    let logs_faults = arguments.verbose || std::io::stderr().is_terminal();
    let mut signals = DaemonSignals::catch()?;
    let config = arguments.config()?;
    adopt(config.log_format);

    serve(config, logs_faults, &mut signals).await
}

pub async fn serve(config: DaemonConfig, logs_faults: bool, signals: &mut DaemonSignals) -> Result<Exit, Error> {
    let daemon = Daemon::start(config, logs_faults).await?;
    let control = daemon.control().clone();
    let metrics = daemon.metrics_address().map(|address| format!(" metrics={address}")).unwrap_or_default();
    let ready = ready_line(&control, daemon.admin_address()) + &metrics;
    let ended =
        daemon.run(|| print_message(&ready), async || signal_name(signals.until_stop(Some(&control)).await)).await;
    summarize(&control);
    ended.map(|()| Exit::Held)
}

pub fn ready_line(control: &Control, admin: Option<&str>) -> String {
    let listeners = control.addresses.iter().map(|(name, address)| format!(" {name}={address}"));
    format!("kubefault ready{}", listeners.chain(admin.map(|address| format!(" admin={address}"))).collect::<String>())
}

pub fn summarize(control: &Control) {
    let lost_records = control.injector.journal().flush();
    let plans = control.statuses();
    if !plans.is_empty() {
        print_message(rule_table(&plans.iter().flat_map(RuleResult::of_status).collect::<Vec<_>>()).trim_end());
    }
    for plan in plans.iter().filter(|plan| plan.dry_run) {
        print_message(&format!("for {}, this was a dry run: FIRED is what would have fired", plan.name));
    }
    if lost_records > 0 {
        print_message(&format!("{lost_records} journal records were lost, since an output was too slow or full"));
    }
}
