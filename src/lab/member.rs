//! One component of a running lab, which can be stopped and started again.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};
use std::time::Duration;

use rustix::process::Signal;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::door::Door;
use super::jail::Jail;
use super::readiness::Sign;
use super::{LabError, Process, log_tail, runtime};

const PROBE_PAUSE: Duration = Duration::from_millis(100);

pub struct Member {
    pub name: String,
    pub log: PathBuf,
    command: Command,
    jail: Option<(Jail, Door)>,
    signs: Vec<Sign>,
    process: Option<Process>,
    /// They serve the sockets in its jail.
    helpers: JoinSet<()>,
}

impl Member {
    pub fn new(name: String, log: PathBuf, command: Command, jail: Option<(Jail, Door)>, signs: Vec<Sign>) -> Self {
        Self { name, log, command, jail, signs, process: None, helpers: JoinSet::new() }
    }

    /// `None` while it runs, and before it has.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.process.as_mut()?.exit_status()
    }

    pub fn is_running(&mut self) -> bool {
        self.process.is_some() && self.exit_status().is_none()
    }

    pub fn spawn(&mut self) -> Result<(), LabError> {
        (self.process, self.helpers) = (None, JoinSet::new());
        self.signs.iter().for_each(Sign::reset);
        let spawned = File::options().append(true).open(&self.log).and_then(|log| match &self.jail {
            None => Process::spawn(&mut self.command, log),
            Some((jail, door)) => {
                let (process, sockets) = jail.spawn(&mut self.command, log)?;
                self.helpers.spawn(door.serve(sockets.api));
                self.helpers.spawn(runtime::serve(sockets.runtime));
                Ok(process)
            }
        });
        self.process =
            Some(spawned.map_err(|source: io::Error| LabError::CannotStart { name: self.name.clone(), source })?);
        Ok(())
    }

    pub async fn wait_until_ready(&mut self, deadline: Instant) -> Result<(), LabError> {
        let mut missing = 0;
        let problem = loop {
            let Some(sign) = self.signs.get(missing) else { return Ok(()) };
            match (sign.look().await, self.exit_status()) {
                (_, Some(status)) => break format!("ended while starting ({status})"),
                (Ok(()), None) => missing += 1,
                (Err(why), None) if Instant::now() > deadline => break format!("was not ready in time ({why})"),
                (Err(_), None) => tokio::time::sleep(PROBE_PAUSE).await,
            }
        };
        Err(LabError::NotReady { name: self.name.clone(), problem, tail: log_tail(&self.log, 15) })
    }

    /// Sends SIGTERM, and SIGKILL once `patience` has run out.
    pub async fn stop(&mut self, patience: Duration) {
        let Some(process) = &mut self.process else { return };
        if !patience.is_zero() {
            process.signal(Signal::TERM);
            tokio::time::timeout(patience, process.exited()).await.ok();
        }
        process.kill();
        process.exited().await;
    }
}
