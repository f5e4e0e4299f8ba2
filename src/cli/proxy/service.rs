//! The life of a running proxy: its first plans, serving, and getting out.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{OptionFuture, join, join_all};
use rustix::process::Signal;

use super::{Orders, interception, ready_line};
use crate::cli::output::tell;
use crate::cli::{Exit, Stop};
use crate::control::admin::Admin;
use crate::control::intercept::{self, Interception};
use crate::control::setup::Setup;
use crate::control::upkeep::{PlanFiles, Upkeep, keep_reloading};
use crate::proxy::renewable::Renew;
use crate::proxy::{Control, Proxy};
use crate::rules::model::units::show_duration;
use crate::rules::plan::Plan;

const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);

/// A proxy with all that belongs to it.
pub struct Service<'a> {
    pub setup: &'a Setup,
    pub proxy: &'a Proxy,
    pub interceptions: &'a [Interception],
    pub admin: Option<Admin>,
    pub upkeep: Arc<Upkeep>,
    pub plan_files: PlanFiles,
}

impl Service<'_> {
    /// Until a signal or an outage of its own has made it drain.
    pub async fn run(self, plans: Vec<(String, Plan)>, orders: &mut Orders) -> Result<Exit, Stop> {
        let Self { setup, proxy, interceptions, admin, upkeep, mut plan_files } = self;
        let control = proxy.control().clone();
        let journal = control.board.journal.clone();
        let ready = ready_line(proxy, admin.as_ref().map(|admin| &*admin.address));
        // It stays until the drain is over, so that the control API answers during that too.
        let mut serving = pin!(async {
            start_plans(&control, &upkeep, &mut plan_files, plans).await?;
            interception::handle_older_connections(interceptions, setup.intercept_existing, &journal)?;
            let of_guards = upkeep.guards.iter().map(|guard| guard.client.clone() as Arc<dyn Renew>);
            let secrets = proxy.certificates().chain(admin.iter().flat_map(Admin::secrets)).chain(of_guards).collect();
            let _reloading =
                keep_reloading(upkeep.clone(), control.clone(), plan_files, secrets).map_err(Stop::could_not_run)?;
            let control_api = OptionFuture::from(admin.map(|admin| admin.serve(control.clone(), upkeep.clone())));
            tell(&ready);
            join(control_api, join_all(upkeep.guards.iter().map(|guard| guard.keep_watch(&control)))).await;
            std::future::pending::<Result<Infallible, Stop>>().await
        });
        let (cause, exit) = tokio::select! {
            biased;
            cause = interception::until_outage(interceptions, proxy) => {
                journal.warn(&format!("the interception is withdrawn: {cause}"));
                ("an outage of its own", Err(Stop::could_not_run(format!("the interception was withdrawn: {cause}"))))
            }
            signal = orders.until_stop(Some(&control)) => (signal_name(signal), Ok(Exit::Held)),
            Err(stop) = &mut serving => return Err(stop),
        };
        interception::let_new_connections_pass(interceptions, &journal);
        tokio::select! {
            biased;
            // Without a lease its clients have been reset, and nothing is left to drain.
            _ = intercept::keep_leases(interceptions, proxy) => {}
            () = drain(&control, cause, setup.drain_timeout.unwrap_or(DRAIN_TIMEOUT)) => {}
            _ = orders.until_stop(None) => {}
            _ = &mut serving => {}
        }
        if let left @ 1.. = control.open_connections() {
            journal.notice(&format!("closing {left} connections that are still open"));
        }
        exit
    }
}

/// Without guards, the plans are in force for the first call. A guard has to see the proxy serve before any is.
async fn start_plans(
    control: &Control,
    upkeep: &Upkeep,
    files: &mut PlanFiles,
    plans: Vec<(String, Plan)>,
) -> Result<(), Stop> {
    if !upkeep.guards.is_empty() {
        control.open().await;
        join_all(upkeep.guards.iter().map(|guard| guard.check(control))).await;
    }
    for (name, plan) in plans {
        files.start(&name, plan, control).await.map_err(Stop::bad_input)?;
    }
    control.open().await;
    Ok(())
}

fn signal_name(signal: Signal) -> &'static str {
    match signal {
        Signal::INT => "SIGINT",
        Signal::HUP => "SIGHUP",
        _ => "SIGTERM",
    }
}

async fn drain(control: &Control, cause: &str, limit: Duration) {
    let journal = &control.board.journal;
    journal.notice(&format!("{cause}: lifting every fault, and draining for up to {}", show_duration(limit)));
    tokio::time::timeout(limit, control.drain(&format!("the proxy is stopping, after {cause}"))).await.ok();
}
