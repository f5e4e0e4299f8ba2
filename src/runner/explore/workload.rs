//! The user's scenario without its faults, and the scenarios that are made from it.

use std::path::Path;
use std::time::Duration;

use serde_yaml::{Mapping, Value};

use super::set_up::only_stores_objects;
use super::spec::{self, Span, to_yaml};
use crate::lab::{Component, PodSource, Role, Start};
use crate::rules::document::{Source, suggest};
use crate::rules::model::units::show_duration;
use crate::runner::scenario::{self, Action, Case, Cycle, CycleOptions, Probe, Scenario, Shell, Step, read_scenarios};

#[derive(Debug, thiserror::Error)]
pub enum TargetError {
    #[error("the lab has no component called `{0}`; {1}")]
    Unknown(String, String),
    #[error("`{0}` is a server, and the target has to be a client of the API; {1}")]
    Server(String, String),
}

pub struct Workload<'a> {
    pub scenario: &'a Scenario,
    pub case: &'a Case,
    pub target: &'a Component,
    pub tasks: Vec<Task<'a>>,
    /// So many tasks come before any client runs, and only store objects.
    pub set_up_tasks: usize,
    /// The name of a second replica of the target, for the trials that have one.
    pub successor: String,
    lab: Value,
}

/// A step of the workload.
pub struct Task<'a> {
    /// `None` for a start that the scenario leaves to the lab.
    pub step: Option<&'a Step>,
    /// What such a task starts.
    started: Vec<String>,
    written: Mapping,
}

impl Task<'_> {
    fn start_of(started: Vec<String>) -> Self {
        let names: Value = if let [only] = &started[..] { only.clone().into() } else { started.clone().into() };
        Self { step: None, written: Mapping::from_iter([("start".into(), names)]), started }
    }

    /// Otherwise it only waits or looks.
    pub fn acts(&self) -> bool {
        self.step.is_none_or(|step| {
            matches!(step.action, Action::Run(_) | Action::Cycle(..) | Action::Maintain(..) | Action::Pod { .. })
        })
    }

    pub fn cycle_of(&self, component: &String) -> Option<Cycle> {
        match self.step.map(|step| &step.action) {
            None => self.started.contains(component).then_some(Cycle::Start),
            Some(Action::Cycle(cycle, names, _)) => names.contains(component).then_some(*cycle),
            Some(_) => None,
        }
    }

    pub fn name(&self) -> String {
        self.step
            .map_or_else(|| format!("the start of {}", self.started.join(", ")), |step| format!("step {}", step.number))
    }

    /// With more time for what a fault holds up.
    fn relaxed(&self, slack: Duration) -> Value {
        let mut written = Value::from(self.written.clone());
        let longer = |span| show_duration(span + slack).into();
        let stretch = |settings: &mut Value, timeout: Duration| {
            if settings.get("timeout").is_some() || slack > timeout / 2 {
                settings["timeout"] = longer(timeout);
            }
        };
        match self.step.map(|step| &step.action).filter(|_| !slack.is_zero()) {
            Some(Action::Cycle(Cycle::Pause | Cycle::Resume, ..)) => {}
            Some(
                Action::Run(Shell { timeout, .. })
                | Action::Cycle(_, _, CycleOptions { timeout, .. })
                | Action::Maintain(_, timeout)
                | Action::Settle { timeout, .. },
            ) => stretch(&mut written, *timeout),
            Some(action @ (Action::Expect(check) | Action::Wait(check))) => {
                let settings = &mut written[action.key()];
                if let Probe::Run(shell) = &check.probe {
                    stretch(settings, shell.timeout);
                }
                // A command without one is tried once, and may take its time.
                if !(matches!(check.probe, Probe::Run(_)) && check.within.is_zero()) {
                    settings["within"] = longer(check.within);
                }
            }
            _ => {}
        }
        written
    }
}

fn is_about_rules(step: &Step) -> bool {
    matches!(step.action, Action::Enable { .. } | Action::Disable(_))
        || step.action.awaits_a_fault()
        || step.action.check().is_some_and(|check| matches!(check.probe, Probe::SameWithoutFaults(_)))
}

fn component_lists(lab: &mut Value) -> impl Iterator<Item = &mut Vec<Value>> {
    lab.as_mapping_mut().into_iter().flat_map(Mapping::values_mut).filter_map(Value::as_sequence_mut)
}

impl<'a> Workload<'a> {
    pub fn new(scenario: &'a Scenario, case: &'a Case, target: &str) -> Result<Self, TargetError> {
        let components = &case.lab.components;
        let clients: Vec<&str> =
            components.iter().filter(|each| each.role.is_api_client()).map(|each| &*each.name).collect();
        let advice =
            if clients.is_empty() { "add yours to the lab's `programs`".into() } else { suggest(target, &clients) };
        let target = match components.iter().find(|each| each.name == target) {
            Some(found) if found.role.is_api_client() => found,
            Some(_) => return Err(TargetError::Server(target.into(), advice)),
            None => return Err(TargetError::Unknown(target.into(), advice)),
        };
        let mut lab = case.written_lab.clone();
        let mut set = |name: &str, key: &str, value: Value| {
            component_lists(&mut lab)
                .flatten()
                .filter(|each| each["name"] == name)
                .for_each(|own| own[key] = value.clone());
        };
        // A program is then known by its address, whatever its credentials. Only Linux has addresses to spare.
        if target.role == Role::Program && target.pod.is_none() && cfg!(target_os = "linux") {
            set(&target.name, "address", case.lab.address_of(target).to_string().into());
        }
        let steps = case.steps.iter().zip(&case.written_steps).filter(|(step, _)| !is_about_rules(step));
        let task =
            |(step, written): (_, &Mapping)| Task { step: Some(step), started: Vec::new(), written: written.clone() };
        let mut tasks: Vec<Task> = steps.map(task).collect();
        let early: Vec<&Component> =
            components.iter().filter(|each| each.role.is_api_client() && each.start == Start::WithLab).collect();
        let can_wait =
            |each: &&Component| each != &target && [Role::ControllerManager, Role::Scheduler].contains(&each.role);
        let set_up_tasks = match early.iter().all(can_wait) {
            true => tasks.iter().take_while(|task| task.step.is_some_and(only_stores_objects)).count(),
            false => 0,
        };
        // The target's first calls are to meet faults too. And no controller is to see a lab being reset.
        let is_postponed = |each: &&Component| set_up_tasks > 0 || each == &target;
        let postponed: Vec<String> = early.into_iter().filter(is_postponed).map(|each| each.name.clone()).collect();
        postponed.iter().for_each(|name| set(name, "start", false.into()));
        if !postponed.is_empty() {
            tasks.insert(set_up_tasks, Task::start_of(postponed));
        }
        let mut names = (2..).map(|number| format!("{}-{number}", target.name));
        let successor = names.find(|name| components.iter().all(|other| other.name != *name)).unwrap_or_default();
        Ok(Self { scenario, case, target, tasks, set_up_tasks, successor, lab })
    }

    /// For each task, the last one up to it that acts. What follows an action is taken to be caused by it.
    pub fn phases(&self) -> Vec<usize> {
        let latest = |last: &mut usize, (index, task): (usize, &Task)| {
            *last = if task.acts() { index } else { *last };
            Some(*last)
        };
        self.tasks.iter().enumerate().scan(0, latest).collect()
    }

    /// Whether the target should be running once so many tasks are done.
    pub fn is_up_after(&self, count: usize) -> bool {
        let last = self.tasks.iter().take(count).rev().find_map(|task| task.cycle_of(&self.target.name));
        matches!(last, Some(Cycle::Start | Cycle::Restart | Cycle::Resume))
    }

    /// Whether a second replica could do the target's work from this task on, with no step the wiser.
    pub fn allows_successor_from(&self, first: usize) -> bool {
        let is_about_target = |task: &Task| {
            task.cycle_of(&self.target.name).is_some()
                || task.step.is_some_and(|step| {
                    step.action.names().contains(&self.target.name)
                        || step.action.check().is_some_and(|check| matches!(check.probe, Probe::Calls(_)))
                })
        };
        self.target.role != Role::Node && self.is_up_after(first) && !self.tasks.iter().skip(first).any(is_about_target)
    }

    pub fn name_of(&self, task: usize) -> String {
        self.tasks.get(task).map_or("the end".into(), Task::name)
    }

    /// The workload, and then a wait for the cluster to become idle.
    pub fn script(&self, slack: Duration, quiet: Duration, timeout: Duration) -> Script {
        let tasks = self.tasks.iter().enumerate().map(|(index, task)| (Origin::Task(index), task.relaxed(slack)));
        let settle = to_yaml(&spec::Step::Settle { settle: Span(quiet), timeout: Some(Span(timeout + slack)) });
        Script { rules: Vec::new(), has_successor: false, steps: tasks.chain([(Origin::Settle, settle)]).collect() }
    }

    /// A scenario file.
    pub fn text(&self, script: &Script, description: Option<&str>) -> String {
        let (lab, masks) = match script.has_successor {
            true => (self.lab_with_successor(), self.masks_with_successor()),
            false => (self.lab.clone(), self.case.written_masks.clone()),
        };
        let entries = [
            ("description", description.map_or(Value::Null, Into::into)),
            ("needs", self.case.written_needs.clone()),
            ("lab", lab),
            ("mask", masks),
            ("rules", if script.rules.is_empty() { Value::Null } else { script.rules.clone().into() }),
            ("steps", script.steps.iter().map(|(_, step)| step.clone()).collect()),
        ];
        scenario::document(self.scenario, entries)
    }

    fn lab_with_successor(&self) -> Value {
        let mut lab = self.lab.clone();
        for list in component_lists(&mut lab) {
            let mut replica = list.iter().find(|each| each["name"] == *self.target.name).cloned();
            if let Some(settings) = replica.as_mut().and_then(Value::as_mapping_mut) {
                settings.shift_remove("address");
                settings.extend([("name".into(), self.successor.clone().into()), ("start".into(), false.into())]);
            }
            list.extend(replica);
        }
        lab
    }

    /// A replica from a Deployment has a Pod of its own.
    fn masks_with_successor(&self) -> Value {
        let Some(PodSource::Deployment { deployment, .. }) = &self.target.pod else {
            return self.case.written_masks.clone();
        };
        let own = match self.case.written_masks.clone() {
            Value::Sequence(masks) => masks,
            single => Vec::from_iter(Some(single).filter(|mask| !mask.is_null())),
        };
        let name = deployment.pod_name(&self.successor);
        let pod = [("resource", "pods"), ("namespace", &*deployment.namespace), ("name", &*name)];
        let pod = Mapping::from_iter(pod.map(|(key, value)| (key.into(), value.into())));
        own.into_iter().chain([pod.into()]).collect()
    }

    /// Every run goes through the text, so that a finding's file is just what was run.
    pub fn read(&self, script: &Script) -> Result<Scenario, String> {
        let source = Source::from_bytes("the trial", self.text(script, None).as_bytes());
        let read =
            source.and_then(|source| read_scenarios(&source, Path::new(&format!("{}.yaml", self.scenario.name))));
        read.map_err(|invalid| invalid.to_string())?.pop().ok_or_else(|| "the trial is empty".into())
    }
}

/// Why a step is in a script.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Task(usize),
    Fault,
    Settle,
    /// It checks for a symptom that an earlier run had.
    Verdict,
}

/// The rules and steps of one run.
#[derive(Clone, Debug)]
pub struct Script {
    pub rules: Vec<Value>,
    /// Its lab has a second replica of the target.
    pub has_successor: bool,
    pub steps: Vec<(Origin, Value)>,
}

impl Script {
    /// Puts a fault's steps before this task, or after the last.
    pub fn insert(&mut self, before: usize, steps: &[spec::Step]) {
        self.insert_as(Origin::Fault, before, steps);
    }

    pub fn insert_as(&mut self, origin: Origin, before: usize, steps: &[spec::Step]) {
        let is_place = |(origin, _): &(Origin, Value)| [Origin::Task(before), Origin::Settle].contains(origin);
        let place = self.steps.iter().position(is_place).unwrap_or(0);
        self.steps.splice(place..place, steps.iter().map(|step| (origin, to_yaml(step))));
    }

    /// `number` counts from 1. Those past the end are in a rule's `then`.
    pub fn origin_of(&self, number: usize) -> Origin {
        self.steps.get(number.wrapping_sub(1)).map_or(Origin::Fault, |(origin, _)| *origin)
    }
}
