//! All that a Proxy file sets up, from its start to its drain. `kubefault proxy` and the Rust API both run this.

mod interception;
mod signals;

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{OptionFuture, join, join_all};
use interception::Interception;
pub use signals::{DaemonSignals, signal_name};

use super::admin::{Admin, AdminConfig};
use super::config::DaemonConfig;
use super::guard::Guard;
use super::health::ProxyHealth;
use super::plan_files::PlanFiles;
use super::reload::keep_reloading;
use crate::Error;
use crate::proxy::reloadable::Reload;
use crate::proxy::{Control, Proxy};
use crate::report::journal::{self, Journal, START_NOTICE, UNNAMED_PROXY};
use crate::report::log::live_log;
use crate::rules::document::documents_in;
use crate::rules::files::read_plans;
use crate::rules::model::units::show_duration;
use crate::rules::plan::Plan;

const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);

/// A proxy with its plans, guards, interception and control API.
pub struct Daemon {
    // The proxy is dropped first, so that NAT still translates the ends of its connections.
    proxy: Proxy,
    interceptions: Vec<Interception>,
    config: DaemonConfig,
    admin: Option<Admin>,
    metrics: Option<Admin>,
    health: Arc<ProxyHealth>,
    plan_files: PlanFiles,
    first_plans: Vec<(String, Plan)>,
}

impl Daemon {
    /// Checks all of its input, takes its ports, and begins to intercept. It logs to stderr.
    pub async fn start(config: DaemonConfig, logs_faults: bool) -> Result<Self, Error> {
        config.check().map_err(Error::bad_input)?;
        let plan_files = PlanFiles::new(&config.plans, config.admin.is_some());
        // A folder may be empty for now, as a ConfigMap's volume can be.
        let (empty_folders, paths): (Vec<_>, Vec<_>) =
            config.plans.iter().cloned().partition(|path| documents_in(path).is_ok_and(|files| files.is_empty()));
        let first_plans =
            if config.starts_despite_bad_plans { Vec::new() } else { read_plans(&paths, &config.proxy.deployment())? };
        first_plans.iter().try_for_each(|(_, plan)| plan_files.check(plan)).map_err(Error::bad_input)?;
        let guards = config.guards.iter().map(Guard::new).collect::<Result<_, _>>().map_err(Error::bad_input)?;
        let admin = bind_admin(&config).await?;
        let metrics = OptionFuture::from(config.metrics.as_deref().map(Admin::bind_for_metrics)).await.transpose()?;
        config.proxy.listeners.iter().try_for_each(interception::prepare)?;

        let journal = Arc::new(open_journal(&config, logs_faults)?);
        let proxy = Proxy::start(&config.proxy, journal.clone())?;
        journal.notice(START_NOTICE);
        for folder in empty_folders {
            journal.warn(&format!("{} holds no .yaml, .yml or .json file yet", folder.display()));
        }
        if config.proxy.dry_run {
            journal.warn("this is a dry run: faults are counted, and not carried out");
        }
        let interceptions = interception::start(&config, &proxy, admin.as_ref().map(|admin| &*admin.address)).await?;
        Ok(Self {
            proxy,
            interceptions,
            config,
            admin,
            metrics,
            health: Arc::new(ProxyHealth::new(guards)),
            plan_files,
            first_plans,
        })
    }

    pub fn control(&self) -> &Control {
        self.proxy.control()
    }

    /// With the port that was really bound.
    pub fn admin_address(&self) -> Option<&str> {
        self.admin.as_ref().map(|admin| &*admin.address)
    }

    pub fn metrics_address(&self) -> Option<&str> {
        self.metrics.as_ref().map(|metrics| &*metrics.address)
    }

    /// Serves until `until_stop` names a cause or the proxy is itself an outage, and then drains.
    /// `until_stop` is then called again, to cut that short.
    pub async fn run(
        mut self,
        on_ready: impl FnOnce(),
        mut until_stop: impl AsyncFnMut() -> &'static str,
    ) -> Result<(), Error> {
        let admin = self.admin.take();
        let metrics = self.metrics.take();
        let mut plan_files = std::mem::take(&mut self.plan_files);
        let plans = std::mem::take(&mut self.first_plans);
        let Self { proxy, interceptions, config, health, .. } = &self;
        let control = proxy.control().clone();
        let journal = control.injector.journal().clone();
        // It stays until the drain is over, so that the control API answers during that too.
        let mut serving = pin!(async {
            if config.starts_despite_bad_plans {
                for (path, problem) in plan_files.load_all(&control).await {
                    health.report(&path.display().to_string(), Err(problem), &journal);
                }
            }
            start_plans(&control, health, &mut plan_files, plans).await?;
            interception::handle_older_connections(interceptions, config.intercept_existing, &journal)?;
            let of_guards = health.guards.iter().map(|guard| guard.client.clone() as Arc<dyn Reload>);
            let secrets = proxy.certificates().chain(admin.iter().flat_map(Admin::secrets)).chain(of_guards).collect();
            let _reloading =
                keep_reloading(health.clone(), control.clone(), plan_files, secrets).map_err(Error::could_not_run)?;
            let servers = admin.into_iter().chain(metrics);
            let control_api = join_all(servers.map(|server| server.serve(control.clone(), health.clone())));
            on_ready();
            join(control_api, join_all(health.guards.iter().map(|guard| guard.keep_watch(&control)))).await;
            std::future::pending::<Result<Infallible, Error>>().await
        });
        let (cause, result) = tokio::select! {
            biased;
            cause = interception::until_outage(interceptions, proxy) => {
                journal.warn(&format!("the interception is withdrawn: {cause}"));
                ("an outage of its own", Err(Error::could_not_run(format!("the interception was withdrawn: {cause}"))))
            }
            cause = until_stop() => (cause, Ok(())),
            Err(error) = &mut serving => return Err(error),
        };
        interception::let_new_connections_pass(interceptions, &journal);
        tokio::select! {
            biased;
            // Without a lease its clients have been reset, and nothing is left to drain.
            _ = interception::keep_leases(interceptions, proxy) => {}
            () = drain(&control, cause, config.drain_timeout.unwrap_or(DRAIN_TIMEOUT)) => {}
            _ = until_stop() => {}
            _ = &mut serving => {}
        }
        if let left @ 1.. = control.open_connections() {
            journal.notice(&format!("closing {left} connections that are still open"));
        }
        result
    }
}

pub fn open_journal(config: &DaemonConfig, shows_faults: bool) -> Result<Journal, Error> {
    let journal = Journal::new(config.name.as_deref().unwrap_or(UNNAMED_PROXY));
    let journal = journal.with_sink(std::io::stderr(), live_log(shows_faults, config.log_format), false);
    let journal = if config.admin.is_some() { journal.with_history() } else { journal };
    let traffic = !config.journal_faults_only;
    Ok(match &config.journal {
        None => journal,
        Some(path) if path.as_os_str() == "-" => journal.with_json(std::io::stdout(), traffic),
        Some(path) => {
            let unwritable =
                |error| Error::could_not_run(format!("cannot write the journal {}: {error}", path.display()));
            journal.with_json(journal::open(path, config.rotation).map_err(unwritable)?, traffic)
        }
    })
}

async fn bind_admin(config: &DaemonConfig) -> Result<Option<Admin>, Error> {
    let Some(address) = config.admin.clone() else { return Ok(None) };
    let config = AdminConfig { address, token_file: config.admin_token_file.clone(), tls: config.admin_tls.clone() };
    Ok(Some(Admin::bind(&config).await?))
}

/// Without guards, the plans are in force for the first call. A guard has to see the proxy serve before any is.
async fn start_plans(
    control: &Control,
    health: &ProxyHealth,
    files: &mut PlanFiles,
    plans: Vec<(String, Plan)>,
) -> Result<(), Error> {
    if !health.guards.is_empty() {
        control.open().await;
        join_all(health.guards.iter().map(|guard| guard.check(control))).await;
    }
    for (name, plan) in plans {
        files.start(&name, plan, control).await.map_err(Error::bad_input)?;
    }
    control.open().await;
    Ok(())
}

async fn drain(control: &Control, cause: &str, limit: Duration) {
    let journal = &control.injector.journal();
    journal.notice(&format!("{cause}: lifting every fault, and draining for up to {}", show_duration(limit)));
    tokio::time::timeout(limit, control.drain(&format!("the proxy is stopping, after {cause}"))).await.ok();
}
