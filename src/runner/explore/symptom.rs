//! The ways in which a trial goes wrong: in words, and as a check that fails.

use std::time::Duration;

use super::recording::RATE_SPAN;
use super::workload::{Origin, Script, Workload, quoted, selector, yaml};
use crate::lab::state::{Has, Id, Line};
use crate::rules::model::units::show_duration;
use crate::rules::model::words;

words! {
    /// The gravest first.
    #[derive(PartialOrd, Ord)]
    pub enum Flaw { MadeAgain = "is deleted and made again", Missing = "is missing", LeftOver = "is left over", Differs = "differs" }
}

#[derive(Clone, Debug)]
pub struct Difference {
    pub kind: Flaw,
    pub family: Id,
    /// Empty if it is about whole objects.
    pub path: String,
    pub proof: Proof,
    /// It quotes those stored values that may be written.
    pub detail: String,
}

/// What holds at the end of every clean run, and not at that of the trial.
#[derive(Clone, Debug)]
pub enum Proof {
    Count {
        has: Option<Has>,
        least: u64,
        most: u64,
    },
    Creations {
        most: u64,
    },
    /// The field has these lines, which may not be written.
    SameWithoutFaults(Vec<Line>),
}

impl Difference {
    /// The keys of a check that fails for as long as it is there.
    fn check(&self, patience: &str) -> String {
        let objects = selector(&self.family);
        match &self.proof {
            Proof::Creations { most } => format!("created: {{{objects}}}, atMost: {most}"),
            Proof::Count { has, least, most } => {
                let has = has.as_ref().map(|has| format!(", has: {}", quoted(has.as_str()))).unwrap_or_default();
                let least = if *least == 0 { String::new() } else { format!(", atLeast: {least}") };
                let most = if *most == u64::MAX { String::new() } else { format!(", atMost: {most}") };
                format!("objects: {{{objects}{has}}}{least}{most}, within: {patience}")
            }
            Proof::SameWithoutFaults(_) => {
                format!("sameWithoutFaults: {{{objects}, field: {}}}, within: {patience}", quoted(&self.path))
            }
        }
    }
}

#[derive(Clone, Debug)]
pub enum Symptom {
    /// Each is `None` for a target that still runs.
    Exit {
        code: Option<i32>,
        clean: Option<i32>,
    },
    Step {
        task: usize,
        detail: String,
    },
    Restless {
        detail: String,
    },
    State {
        first: Difference,
        others: Vec<Difference>,
    },
    Storm {
        calls: u64,
        limit: u64,
        goes_on: bool,
        /// Such as "create secrets".
        commonest: String,
    },
}

impl Symptom {
    /// It holds no stored value, so the journal may have it. Two symptoms with one headline count as the same.
    pub fn headline(&self, workload: &Workload) -> String {
        let target = &workload.target.name;
        match self {
            Self::Exit { code: Some(_), .. } => format!("{target} exits"),
            Self::Exit { code: None, .. } => format!("{target} does not end"),
            Self::Step { task, .. } => format!("{} fails", workload.name_of(*task)),
            Self::Restless { .. } => "the cluster does not come to rest".into(),
            Self::State { first, .. } if first.kind == Flaw::Differs => {
                format!("{} differs in {}", first.family, first.path)
            }
            Self::State { first, .. } => format!("{} {}", first.family, first.kind),
            Self::Storm { .. } => format!("{target} makes a storm of calls"),
        }
    }

    pub fn details(&self) -> String {
        let ending = |code: &Option<i32>| code.map_or("keeps running".into(), |code| format!("exits with code {code}"));
        match self {
            Self::Exit { code, clean } => format!("it {}, and without faults it {}", ending(code), ending(clean)),
            Self::Step { detail, .. } | Self::Restless { detail } => detail.clone(),
            Self::State { first, others } => [first]
                .into_iter()
                .chain(others)
                .map(|each| format!("{}: {}", each.family, each.detail))
                .collect::<Vec<_>>()
                .join("\n"),
            Self::Storm { calls, limit, goes_on, commonest } => {
                let span = if *goes_on { format!("the last {}", show_duration(RATE_SPAN)) } else { "all".into() };
                format!("a storm of {calls} calls in {span}, most often `{commonest}`; the limit is {limit}")
            }
        }
    }

    /// Its details hold what a command or a program has printed, and name those that have exited.
    pub fn quotes_output(&self) -> bool {
        matches!(self, Self::Step { .. } | Self::Restless { .. })
    }

    /// What its check would otherwise learn from a run without faults.
    pub fn reference(&self) -> Option<Vec<Line>> {
        match self {
            Self::State { first: Difference { proof: Proof::SameWithoutFaults(lines), .. }, .. } => Some(lines.clone()),
            _ => None,
        }
    }

    /// Otherwise many bugs could have it, and they are told apart by what the fault was aimed at.
    pub fn names_its_bug(&self) -> bool {
        matches!(self, Self::State { .. })
    }

    /// No wait can mend it.
    pub fn is_for_good(&self) -> bool {
        match self {
            Self::State { first, .. } => first.kind == Flaw::MadeAgain,
            Self::Storm { goes_on, .. } => !goes_on,
            Self::Exit { code, .. } => code.is_some(),
            Self::Step { .. } | Self::Restless { .. } => true,
        }
    }

    /// Has the script fail for as long as this symptom is there.
    pub fn expose(&self, script: &mut Script, workload: &Workload, patience: Duration) {
        let target = quoted(&workload.target.name);
        let patience = show_duration(patience);
        let calls = format!("calls: {{link: kube, client: {}}}", quoted(&workload.target.client_name()));
        let check = match self {
            Self::Step { task, .. } => {
                let failing = script.steps.iter().position(|(origin, _)| *origin == Origin::Task(*task));
                return script.steps.truncate(failing.map_or(usize::MAX, |index| index + 1));
            }
            Self::Restless { .. } => return,
            Self::Exit { clean: None, .. } => {
                // The workload's own `stop` or `restart` would cover it up.
                let ends_it = |task: &usize| {
                    workload.is_up_after(*task) && workload.tasks[*task].cycle_of(&workload.target.name).is_some()
                };
                for task in (0..workload.tasks.len()).filter(ends_it) {
                    script.insert_as(Origin::Verdict, task, &[format!("{{expect: {{running: {target}}}}}")]);
                }
                if !workload.is_up_after(workload.tasks.len()) {
                    return;
                }
                format!("running: {target}, throughout: {patience}")
            }
            Self::Exit { clean: Some(code), .. } => format!("exited: {target}, exit: {code}, within: {patience}"),
            Self::Storm { limit, goes_on: false, .. } => format!("{calls}, atMost: {limit}"),
            Self::Storm { limit, .. } => {
                format!("{calls}, over: {}, atMost: {limit}, within: {patience}", show_duration(RATE_SPAN))
            }
            Self::State { first, .. } => first.check(&patience),
        };
        script.steps.push((Origin::Verdict, yaml(&format!("{{expect: {{{check}}}}}"))));
    }
}
