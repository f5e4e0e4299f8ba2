//! A lab that stays up, for trying faults by hand.

use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use rustix::process::Signal;

use crate::Error;
use crate::control::admin::{Admin, AdminConfig};
use crate::control::config::DaemonConfig;
use crate::control::daemon::{DaemonSignals, open_journal};
use crate::lab::binaries::Store;
use crate::lab::{Lab, LabSpec, Options};
use crate::proxy::Control;
use crate::report::JOURNAL;
use crate::rules::files::read_plans;

const HEALTH_PERIOD: Duration = Duration::from_millis(200);

pub struct InteractiveLab {
    pub spec: LabSpec,
    pub plans: Vec<PathBuf>,
    pub seed: Option<u64>,
    pub admin: AdminConfig,
    pub store: Arc<Store>,
    /// For the journal and the logs.
    pub out: Option<PathBuf>,
}

pub enum Event<'a> {
    Starting(&'a [String]),
    Ready {
        lab: &'a Lab,
        admin_url: &'a str,
    },
    /// The lab stays up, since that may be the very thing to look into.
    ComponentExited {
        name: &'a str,
        status: ExitStatus,
        log: &'a Path,
    },
    Stopped(&'a Control),
}

impl InteractiveLab {
    /// Until a signal. One that comes before the lab is ready is returned.
    pub async fn run(&self, on_event: &dyn Fn(Event)) -> Result<Option<Signal>, Error> {
        let plans = read_plans(&self.plans, &self.spec.deployment())?;
        let admin = Admin::bind(&self.admin).await?;
        let mut signals = DaemonSignals::catch()?;
        if let Some(out) = &self.out {
            std::fs::create_dir_all(out)
                .map_err(|error| Error::could_not_run(format!("cannot write to {}: {error}", out.display())))?;
        }
        let journal = self.out.as_ref().map(|out| out.join(JOURNAL));
        let config = DaemonConfig { name: Some("lab".into()), journal, ..DaemonConfig::default() };
        let options = Options {
            store: &self.store,
            journal: Arc::new(open_journal(&config, true)?.with_history()),
            logs: self.out.as_deref(),
            seed: self.seed,
            variables: Vec::new(),
            reuse: None,
            on_starting: &|names| on_event(Event::Starting(names)),
        };
        let lab = tokio::select! {
            lab = Lab::start(&self.spec, options) => lab.map_err(Error::could_not_run)?,
            signal = signals.until_stop(None) => return Ok(Some(signal)),
        };
        let control = lab.proxy().control().clone();
        for (name, plan) in plans {
            control.load(&name, plan).await.map_err(Error::bad_input)?;
        }
        let scheme = if self.admin.tls.is_some() { "https://" } else { "" };
        on_event(Event::Ready { lab: &lab, admin_url: &format!("{scheme}{}", admin.address) });
        tokio::select! {
            _ = signals.until_stop(Some(&control)) => {}
            never = admin.serve(control.clone(), Arc::default()) => match never {},
            () = report_exits(&lab, on_event) => {}
        }
        drop(lab);
        on_event(Event::Stopped(&control));
        Ok(None)
    }
}

async fn report_exits(lab: &Lab, on_event: &dyn Fn(Event)) {
    let mut reported = std::collections::HashSet::new();
    loop {
        tokio::time::sleep(HEALTH_PERIOD).await;
        for (name, status) in lab.ended().filter(|(name, _)| reported.insert(name.to_string())) {
            on_event(Event::ComponentExited { name, status, log: &lab.log(name) });
        }
    }
}
