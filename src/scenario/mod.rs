//! Scenarios: a lab, rules, steps and cases in one file.

mod check;
mod describe;
mod read;
mod repro;
mod run;
mod schema;
mod session;

use std::path::PathBuf;
use std::time::Duration;

pub use read::read_scenarios;
use regex::Regex;
pub use run::{Options, run_case};
pub use schema::schema;
pub use session::Event;

use crate::lab::LabSpec;
use crate::model::{Word, words};
use crate::plan::{Draft, Match, Plan};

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
    pub lab: LabSpec,
    pub plan: Plan,
    pub steps: Vec<Step>,
    /// The same three, for writing a reproducer.
    written_lab: serde_yaml::Value,
    draft: Draft,
    written_steps: serde_yaml::Value,
}

words! {
    pub enum Presence { Present = "present", Absent = "absent" }
}

#[derive(Debug)]
pub struct Step {
    /// Its place in the file, from 1, whichever steps the case leaves out.
    pub number: usize,
    pub action: Action,
}

#[derive(Debug)]
pub enum Action {
    Run(Shell),
    /// Acts on these components, within the limit.
    Cycle(Cycle, Vec<String>, Duration),
    Sleep(Duration),
    Enable(Vec<String>),
    Disable(Vec<String>),
    Expect(Check),
    Symptom(Check),
}

words! {
    pub enum Cycle { Start = "start", Stop = "stop", Kill = "kill", Restart = "restart" }
}

#[derive(Debug)]
pub struct Shell {
    pub script: String,
    pub timeout: Duration,
    /// Its clients go through the proxy, and not around it.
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
}

/// What a check looks at.
#[derive(Debug)]
pub enum Probe {
    Run(Shell),
    Log(String),
    Exited(String),
    Fired(String),
    Calls(Box<Match>),
}

impl Action {
    /// The rules or components that it is about.
    fn names(&self) -> &[String] {
        match self {
            Self::Cycle(_, names, _) | Self::Enable(names) | Self::Disable(names) => names,
            Self::Expect(check) | Self::Symptom(check) => match &check.probe {
                Probe::Log(name) | Probe::Exited(name) | Probe::Fired(name) => std::slice::from_ref(name),
                Probe::Run(_) | Probe::Calls(_) => &[],
            },
            Self::Run(_) | Self::Sleep(_) => &[],
        }
    }

    pub fn key(&self) -> &'static str {
        match self {
            Self::Run(_) => "run",
            Self::Cycle(cycle, ..) => cycle.as_str(),
            Self::Sleep(_) => "sleep",
            Self::Enable(_) => "enable",
            Self::Disable(_) => "disable",
            Self::Expect(_) => "expect",
            Self::Symptom(_) => "symptom",
        }
    }
}
