//! Scenarios: a lab or a cluster, rules, steps and cases in one file.

mod cases;
mod check;
mod cluster;
mod commands;
mod describe;
mod environment;
mod exits;
mod failure;
mod http_probe;
mod lifecycle;
mod needs;
mod observation;
mod prometheus;
mod read;
mod reference;
mod repro;
mod run;
mod schema;
mod session;
mod settle;
mod steady_state;
mod step;
mod text;
mod watch;

use std::path::PathBuf;
use std::time::Duration;

pub use cases::{run_cases, select};
pub use cluster::ClusterSpec;
pub use failure::StepFailure;
use http_probe::HttpProbe;
use needs::Need;
use prometheus::Query;
pub use read::{parse_reviewed_resource, parse_stub_api, read_scenarios};
use regex::Regex;
pub use repro::document;
pub use run::{CaseObserver, Options, SharedLabs, run_case_with};
pub use schema::schema;
pub use session::{Event, Mark, Session};
pub use steady_state::SteadyState;

use crate::lab::state::{FieldSelection, Masks, Selection};
use crate::lab::{LabSpec, PodSelector, PodState, Version};
use crate::rules::model::{Word, words};
use crate::rules::plan::{Draft, Match, Plan, Rule, Trigger};

#[derive(Debug)]
pub struct Scenario {
    pub name: String,
    pub description: Option<String>,
    /// The bug report that it reproduces.
    pub source: Option<String>,
    /// What commands see as `$SCENARIO_DIR`.
    pub folder: PathBuf,
    pub cases: Vec<Case>,
}

/// One way to run a scenario, with its variables filled in and all that belongs to other cases left out.
#[derive(Debug)]
pub struct Case {
    /// Such as `fixed`, or in a matrix `fixed[version=1.34.3]`.
    pub name: String,
    pub base_name: String,
    /// What stands between the brackets.
    pub combination: String,
    pub faults: bool,
    pub symptom: Presence,
    pub needs: Vec<Need>,
    /// With one, the lab is empty.
    pub cluster: Option<ClusterSpec>,
    pub lab: LabSpec,
    pub steady_state: Option<SteadyState>,
    pub plan: Plan,
    pub steps: Vec<Step>,
    pub reactions: Vec<Reaction>,
    pub masks: Masks,
    /// The same, for writing a scenario that has only this case.
    pub written_needs: serde_yaml::Value,
    pub written_lab: serde_yaml::Value,
    pub written_steps: Vec<serde_yaml::Mapping>,
    pub written_steady_state: serde_yaml::Value,
    pub written_masks: serde_yaml::Value,
    draft: Draft,
}

/// A rule's `then`: steps that run beside the others, once it has fired.
#[derive(Debug)]
pub struct Reaction {
    pub rule: String,
    pub steps: Vec<Step>,
}

impl Case {
    fn all_steps(&self) -> impl Iterator<Item = &Step> {
        let watched = self.steady_state.iter().flat_map(|state| &state.checks).map(|check| &check.step);
        self.steps.iter().chain(self.reactions.iter().flat_map(|reaction| &reaction.steps)).chain(watched)
    }

    /// So many steps come before any fault can act, and so before the steady state has to hold.
    fn preparing_steps(&self) -> usize {
        let waits = |rule: &Rule| rule.when.manual || matches!(rule.when.trigger, Some(Trigger::Rule(_)));
        let first_enable = self.steps.iter().position(|step| matches!(step.action, Action::Enable { .. }));
        first_enable.filter(|_| self.steady_state.is_some() && self.plan.rules.iter().all(waits)).unwrap_or(0)
    }

    /// Its rules as a plan of their own.
    fn plan_text(&self, seed: u64) -> String {
        let mut draft = Draft { seed: Some(seed), ..self.draft.clone() };
        draft.rules.iter_mut().for_each(|rule| rule.written.retain(|key, _| key != "cases" && key != "then"));
        draft.text()
    }

    /// A rule's `then` counts only if that rule can be on.
    fn enables(&self, rule: &String) -> bool {
        let mut steps: Vec<&Step> = self.steps.iter().collect();
        let mut waiting: Vec<&Reaction> = self.reactions.iter().collect();
        let is_enabled = |steps: &[&Step], rule: &String| {
            steps.iter().any(|step| matches!(&step.action, Action::Enable { rules, .. } if rules.contains(rule)))
        };
        let is_manual = |name: &String| self.plan.rules.iter().any(|rule| rule.name == *name && rule.when.manual);
        while let Some(index) = waiting.iter().position(|then| !is_manual(&then.rule) || is_enabled(&steps, &then.rule))
        {
            steps.extend(&waiting.swap_remove(index).steps);
        }
        is_enabled(&steps, rule)
    }
}

words! {
    pub enum Presence { Present = "present", Absent = "absent" }
}

#[derive(Debug)]
pub struct Step {
    /// Its place in the file, from 1, whichever steps the case leaves out. Those of a `then` and of the steady state come last.
    pub number: usize,
    pub action: Action,
}

/// Of those that a `pod` step selects.
#[derive(Clone, Copy, Debug)]
pub enum WhichPods {
    Running,
    /// The next that starts.
    Next,
    /// Each that starts from then on.
    AllLater,
}

#[derive(Debug)]
pub enum Action {
    Run(Shell),
    /// Each name is a component's, or an etcd member's role.
    Cycle(Cycle, Vec<String>, CycleOptions),
    /// Within the limit.
    Maintain(Maintenance, Duration),
    Sleep(Duration),
    Pod {
        pods: PodSelector,
        state: PodState,
        which: WhichPods,
    },
    Enable {
        rules: Vec<String>,
        /// The checks of logs and calls do not start anew.
        keeps_counts: bool,
    },
    Disable(Vec<String>),
    Expect(Check),
    Symptom(Check),
    /// Goes on once the check holds, or its time is up.
    Wait(Check),
    Settle {
        quiet: Duration,
        timeout: Duration,
    },
}

words! {
    pub enum Cycle { Start = "start", Stop = "stop", Kill = "kill", Restart = "restart", Pause = "pause", Resume = "resume" }
}

#[derive(Clone, Copy, Debug)]
pub struct CycleOptions {
    pub timeout: Duration,
    /// It is kept for later starts.
    pub version: Option<Version>,
    /// The step also holds if a component ends, or is not ready in time.
    pub may_fail: bool,
}

/// What an administrator does to etcd.
#[derive(Debug)]
pub enum Maintenance {
    Compact,
    Defragment(Vec<String>),
    MoveLeader(String),
    Snapshot(String),
    Restore { snapshot: String, flags: Vec<String> },
}

#[derive(Debug)]
pub struct Shell {
    pub script: String,
    pub timeout: Duration,
    /// Its clients go through the proxy, which they otherwise bypass.
    pub proxy: bool,
}

#[derive(Debug)]
pub struct Check {
    pub probe: Probe,
    pub contains: Option<String>,
    pub matches: Option<Regex>,
    pub exit: Option<i32>,
    pub at_least: Option<u64>,
    pub at_most: Option<u64>,
    pub within: Duration,
    pub throughout: Duration,
    /// Calls are counted for this long, and not since the last `enable`.
    pub over: Option<Duration>,
}

/// What a check looks at.
#[derive(Debug)]
pub enum Probe {
    Run(Shell),
    Http(Box<HttpProbe>),
    Prometheus(Box<Query>),
    Log(String),
    Exited(String),
    Running(String),
    Fired(String),
    Calls(Box<Match>),
    Objects(Selection),
    Created(Selection),
    SameWithoutFaults(FieldSelection),
}

impl Action {
    pub fn check(&self) -> Option<&Check> {
        match self {
            Self::Expect(check) | Self::Symptom(check) | Self::Wait(check) => Some(check),
            _ => None,
        }
    }

    /// The rules or components that it is about.
    pub fn names(&self) -> &[String] {
        match (self, self.check().map(|check| &check.probe)) {
            (Self::Cycle(_, names, _) | Self::Enable { rules: names, .. } | Self::Disable(names), _) => names,
            (_, Some(Probe::Log(name) | Probe::Exited(name) | Probe::Running(name) | Probe::Fired(name))) => {
                std::slice::from_ref(name)
            }
            _ => &[],
        }
    }

    /// It makes no sense in a run without faults.
    pub fn awaits_a_fault(&self) -> bool {
        matches!(self, Self::Symptom(_)) || self.check().is_some_and(|check| matches!(check.probe, Probe::Fired(_)))
    }

    fn reads_objects(&self) -> bool {
        let probe = self.check().map(|check| &check.probe);
        matches!(self, Self::Settle { .. })
            || matches!(probe, Some(Probe::Objects(_) | Probe::Created(_) | Probe::SameWithoutFaults(_)))
    }

    pub fn key(&self) -> &'static str {
        match self {
            Self::Run(_) => "run",
            Self::Cycle(cycle, ..) => cycle.as_str(),
            Self::Maintain(Maintenance::Compact, _) => "compact",
            Self::Maintain(Maintenance::Defragment(_), _) => "defragment",
            Self::Maintain(Maintenance::MoveLeader(_), _) => "moveLeader",
            Self::Maintain(Maintenance::Snapshot(_), _) => "snapshot",
            Self::Maintain(Maintenance::Restore { .. }, _) => "restore",
            Self::Sleep(_) => "sleep",
            Self::Pod { .. } => "pod",
            Self::Enable { .. } => "enable",
            Self::Disable(_) => "disable",
            Self::Expect(_) => "expect",
            Self::Symptom(_) => "symptom",
            Self::Wait(_) => "wait",
            Self::Settle { .. } => "settle",
        }
    }
}
