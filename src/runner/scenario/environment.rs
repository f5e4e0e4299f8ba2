//! Where a case runs: in a lab of its own, or on a cluster whose proxies are running.

use std::cell::RefCell;
use std::path::{Path, PathBuf};

use super::cluster::ClusterSession;
use super::failure::StepFailure;
use super::session::Session;
use crate::lab::{Process, Shell};

#[derive(Clone, Copy)]
pub enum Environment<'s, 'a> {
    Lab(&'s Session<'a>),
    Cluster(&'s ClusterSession<'a>),
}

impl<'s, 'a> Environment<'s, 'a> {
    /// For the steps that the reader refuses on a cluster.
    pub fn lab(self) -> Result<&'s Session<'a>, StepFailure> {
        match self {
            Self::Lab(session) => Ok(session),
            Self::Cluster(_) => Err(StepFailure::could_not_run("this step needs a lab")),
        }
    }

    pub fn scenario_folder(self) -> &'s Path {
        match self {
            Self::Lab(session) => &session.scenario.folder,
            Self::Cluster(session) => &session.scenario.folder,
        }
    }

    pub fn shell(self) -> &'s Shell {
        match self {
            Self::Lab(session) => &session.lab.shell,
            Self::Cluster(session) => &session.shell,
        }
    }

    pub fn kept_commands(self) -> &'s RefCell<Vec<Process>> {
        match self {
            Self::Lab(session) => &session.commands,
            Self::Cluster(session) => &session.commands,
        }
    }

    pub fn log(self, name: &str) -> PathBuf {
        match self {
            Self::Lab(session) => session.lab.log(name),
            Self::Cluster(session) => session.logs.join(format!("{name}.log")),
        }
    }

    /// Starts the rules' clocks.
    pub async fn load_rules(self, seed: u64) -> Result<(), StepFailure> {
        match self {
            Self::Lab(session) => session.load_rules(seed).await,
            Self::Cluster(session) => session.load_rules(seed).await,
        }
    }

    /// Has to be awaited for as long as the rules are to stay in force. It returns if they no longer are.
    pub async fn keep_rules(self) -> StepFailure {
        match self {
            Self::Lab(_) => std::future::pending().await,
            Self::Cluster(session) => session.keep_rules().await,
        }
    }

    pub async fn confirm_rules(self) -> Result<(), StepFailure> {
        match self {
            Self::Lab(_) => Ok(()),
            Self::Cluster(session) => session.confirm_rules().await,
        }
    }

    /// An abort also lifts any other plan.
    pub async fn lift_rules(self, is_abort: bool) -> Result<(), StepFailure> {
        match self {
            Self::Lab(session) => {
                session.lab.proxy().control().delete_all().await;
                Ok(())
            }
            Self::Cluster(session) => session.lift_rules(is_abort).await,
        }
    }

    /// Returns whether there was anything to switch.
    pub async fn switch(self, rules: &[String], on: bool) -> Result<bool, StepFailure> {
        match self {
            Self::Lab(session) => session.switch(rules, on).await,
            Self::Cluster(session) => session.switch(rules, on).await,
        }
    }

    pub fn count_anew(self, enabled: &[String], keeps_counts: bool) -> Result<(), StepFailure> {
        match self {
            Self::Lab(session) => session.count_anew(enabled, keeps_counts)?,
            Self::Cluster(_) if keeps_counts => {}
            Self::Cluster(session) => session.count_anew(),
        }
        Ok(())
    }

    pub async fn times_fired(self, rule: &str) -> Result<u64, StepFailure> {
        match self {
            Self::Lab(session) => Ok(session.times_fired(rule)),
            Self::Cluster(session) => session.times_fired(rule).await,
        }
    }

    pub fn calls(self, step: usize) -> Result<u64, StepFailure> {
        match self {
            Self::Lab(session) => Ok(session.calls(step)),
            Self::Cluster(session) => session.traffic.calls(step),
        }
    }

    /// A lab's Secrets are known, and a cluster's are not read for this.
    pub async fn redact(self, text: &str) -> String {
        match self {
            Self::Lab(session) => session.redact(text).await,
            Self::Cluster(_) => text.into(),
        }
    }
}
