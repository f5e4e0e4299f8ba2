//! One component of a running lab, which can be stopped and started again.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};
use std::time::Duration;

use rustix::process::Signal;
use tokio::time::Instant;

use super::jail::Jail;
use super::pod::{PodError, PodRunner, RunningPod};
use super::port_forward::PortForward;
use super::process::POLL_PERIOD;
use super::readiness::ReadinessProbe;
use super::{LabError, Process, ProcessTree, Version, log_tail, runtime};
use crate::proxy::Thread;

const PROBE_PAUSE: Duration = Duration::from_millis(100);
/// For a process to vanish after SIGKILL.
const KILL_TIMEOUT: Duration = Duration::from_secs(1);

/// A step may stop it while another looks at it, so nothing here stays borrowed across a wait.
pub struct Member {
    pub name: String,
    pub log: PathBuf,
    /// One for each version that it can run.
    launches: Vec<Launch>,
    current_launch: Cell<usize>,
    is_paused: Cell<bool>,
    running: RefCell<Option<Running>>,
    /// It has been stopped or paused at some time.
    was_interrupted: Cell<bool>,
    /// For a user's program, whose real work may be done in another process group, as under `timeout`.
    process_tree: Option<ProcessTree>,
}

/// How a component is started, and known to be ready.
pub struct Launch {
    /// As a step names it. `None` for the one that the component has at first.
    pub version: Option<Version>,
    pub command: RefCell<Command>,
    pub isolation: Isolation,
    pub probes: Vec<ReadinessProbe>,
}

pub enum Isolation {
    None,
    Jail(Jail, PortForward),
    Pod(Box<PodRunner>),
}

struct Running {
    process: Process,
    /// It serves the sockets in its jail.
    _jail_thread: Option<Thread>,
    pod: Option<RunningPod>,
    was_stopped: bool,
}

#[derive(Clone, Copy)]
pub struct Termination {
    pub status: ExitStatus,
    /// Otherwise it ended by itself.
    pub was_stopped: bool,
}

impl Member {
    /// `None` without a launch.
    pub fn new(name: String, log: PathBuf, launches: Vec<Launch>, process_tree: Option<ProcessTree>) -> Option<Self> {
        (!launches.is_empty()).then(|| Self {
            name,
            log,
            launches,
            current_launch: 0.into(),
            is_paused: false.into(),
            running: None.into(),
            was_interrupted: false.into(),
            process_tree,
        })
    }

    fn launch(&self) -> &Launch {
        &self.launches[self.current_launch.get()]
    }

    /// As a step has named it, if one has.
    pub fn version(&self) -> Option<Version> {
        self.launch().version
    }

    /// From its next start on.
    pub fn switch_to(&self, version: Version) {
        let found = self.launches.iter().position(|launch| launch.version == Some(version));
        found.into_iter().for_each(|index| self.current_launch.set(index));
    }

    pub fn can_answer(&self) -> bool {
        self.is_running() && !self.is_paused.get()
    }

    fn with_running<T>(&self, act: impl FnOnce(&mut Running) -> T) -> Option<T> {
        self.running.borrow_mut().as_mut().map(act)
    }

    /// `None` while it runs, and before it has.
    pub fn termination(&self) -> Option<Termination> {
        self.with_running(|running| {
            Some(Termination { status: running.process.exit_status()?, was_stopped: running.was_stopped })
        })?
    }

    pub fn is_running(&self) -> bool {
        self.with_running(|running| running.process.exit_status().is_none()).unwrap_or(false)
    }

    pub fn has_run_without_a_break(&self) -> bool {
        self.is_running() && !self.was_interrupted.get()
    }

    pub fn pause(&self) {
        self.is_paused.set(true);
        self.was_interrupted.set(true);
        self.with_running(|running| {
            running.pod.iter().for_each(|pod| pod.set_ready(false));
            running.process.pause();
        });
        self.process_tree.iter().for_each(|process_tree| process_tree.signal(Signal::STOP));
    }

    pub fn resume(&self) {
        self.is_paused.set(false);
        self.with_running(|running| {
            running.process.signal(Signal::CONT);
            running.pod.iter().for_each(|pod| pod.set_ready(true));
        });
        self.process_tree.iter().for_each(|process_tree| process_tree.signal(Signal::CONT));
    }

    pub async fn spawn(&self) -> Result<(), LabError> {
        if self.running.take().is_some() {
            self.was_interrupted.set(true);
            self.process_tree.iter().for_each(|process_tree| process_tree.signal(Signal::KILL));
        }
        self.is_paused.set(false);
        self.launch().probes.iter().for_each(ReadinessProbe::reset);
        let name = self.name.clone();
        let failed = |source| LabError::CannotStart { name: name.clone(), source };
        let log = File::options().append(true).open(&self.log).map_err(failed)?;
        let mut jail_thread = None;
        let (process, pod) = match &self.launch().isolation {
            Isolation::None => (Process::spawn(&mut self.launch().command.borrow_mut(), log).map_err(failed)?, None),
            Isolation::Jail(jail, port_forward) => {
                let (process, sockets) = jail.spawn(&mut self.launch().command.borrow_mut(), log).map_err(failed)?;
                let port_forward = *port_forward;
                let serve = move || async move {
                    tokio::join!(port_forward.serve(sockets.api), runtime::serve(sockets.runtime));
                };
                jail_thread = Some(Thread::spawn("jail", serve).map_err(failed)?);
                (process, None)
            }
            Isolation::Pod(runner) => {
                let (process, pod) =
                    self.spawn_in_pod(runner, log).await.map_err(|source| LabError::Pod { name, source })?;
                (process, Some(pod))
            }
        };
        self.running.replace(Some(Running { process, _jail_thread: jail_thread, pod, was_stopped: false }));
        Ok(())
    }

    async fn spawn_in_pod(&self, runner: &PodRunner, log: File) -> Result<(Process, RunningPod), PodError> {
        let prepared = runner.prepare().await?;
        let (process, channel) = runner.spawn(&mut self.launch().command.borrow_mut(), log)?;
        Ok((process, runner.attach(prepared, channel).await?))
    }

    pub async fn wait_until_ready(&self, deadline: Instant) -> Result<(), LabError> {
        let mut missing = 0;
        let problem = loop {
            let Some(probe) = self.launch().probes.get(missing) else { return Ok(()) };
            // Whoever stopped it may be about to start it again.
            match (probe.check().await, self.termination().filter(|termination| !termination.was_stopped)) {
                (_, Some(termination)) => break format!("ended while starting ({})", termination.status),
                (Ok(()), None) => missing += 1,
                (Err(why), None) if Instant::now() > deadline => break format!("was not ready in time ({why})"),
                (Err(_), None) => tokio::time::sleep(PROBE_PAUSE).await,
            }
        };
        Err(LabError::NotReady { name: self.name.clone(), problem, tail: log_tail(&self.log, 15) })
    }

    /// Sends SIGTERM, and SIGKILL once `patience` has run out.
    pub async fn stop(&self, patience: Duration) {
        let may_be_paused = self.was_interrupted.replace(true);
        self.with_running(|running| running.was_stopped |= running.process.exit_status().is_none());
        if !patience.is_zero() {
            self.with_running(|running| {
                running.process.signal(Signal::TERM);
                self.process_tree
                    .iter()
                    .for_each(|process_tree| process_tree.signal_outside(&running.process, Signal::TERM));
            });
            if may_be_paused {
                self.resume();
            }
            let all_have_ended = async {
                self.has_ended().await;
                // A wrapper such as `go run` ends at once, while what it started is still shutting down.
                if let Some(process_tree) = &self.process_tree {
                    process_tree.survivors_after(patience).await;
                }
            };
            tokio::time::timeout(patience, all_have_ended).await.ok();
        }
        self.with_running(|running| running.process.kill());
        if let Some(process_tree) = &self.process_tree {
            process_tree.signal(Signal::KILL);
            process_tree.survivors_after(KILL_TIMEOUT).await;
        }
        self.has_ended().await;
    }

    async fn has_ended(&self) {
        while self.is_running() {
            tokio::time::sleep(POLL_PERIOD).await;
        }
    }
}
