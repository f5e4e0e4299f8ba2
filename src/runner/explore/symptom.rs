//! The ways in which a trial goes wrong: in words, and as a check that fails.

use std::time::Duration;

use super::recording::RATE_SPAN;
use super::spec::{Check, Match, Pattern, Selector, Span, Step, to_yaml};
use super::workload::{Origin, Script, Workload};
use crate::lab::state::{Has, Id, Line};
use crate::rules::model::units::show_duration;
use crate::rules::model::words;

words! {
    /// The gravest first.
    #[derive(PartialOrd, Ord)]
    pub enum DifferenceKind { MadeAgain = "is deleted and made again", Missing = "is missing", LeftOver = "is left over", Differs = "differs" }
}

#[derive(Clone, Debug)]
pub struct Difference {
    pub kind: DifferenceKind,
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
    pub fn headline(&self) -> String {
        match self.kind {
            DifferenceKind::Differs => format!("{} differs in {}", self.family, self.path),
            kind => format!("{} {kind}", self.family),
        }
    }

    /// It fails for as long as the difference is there.
    fn check(&self, patience: Duration) -> Check {
        let objects = Selector::of(&self.family);
        match &self.proof {
            // What has been deleted may be made again only on the target's next round.
            Proof::Creations { most } => Check {
                created: Some(objects),
                at_most: Some(*most),
                throughout: Some(Span(patience)),
                ..Check::default()
            },
            Proof::Count { has, least, most } => Check {
                objects: Some(Selector { has: has.as_ref().map(|has| Pattern::of(has.as_str())), ..objects }),
                at_least: Some(*least).filter(|least| *least > 0),
                at_most: Some(*most).filter(|most| *most < u64::MAX),
                ..Check::within(patience)
            },
            Proof::SameWithoutFaults(_) => Check {
                same_without_faults: Some(Selector { field: Some(Pattern::of(&self.path)), ..objects }),
                ..Check::within(patience)
            },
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
    /// After it had taken over.
    SuccessorExit,
    Step {
        task: usize,
        detail: String,
    },
    NeverIdle {
        detail: String,
    },
    State {
        first: Box<Difference>,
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
            Self::SuccessorExit => format!("the successor of {target} exits"),
            Self::Step { task, .. } => format!("{} fails", workload.name_of(*task)),
            Self::NeverIdle { .. } => "the cluster does not become idle".into(),
            Self::State { first, .. } => first.headline(),
            Self::Storm { .. } => format!("{target} makes a storm of calls"),
        }
    }

    pub fn differences(&self) -> impl Iterator<Item = &Difference> {
        let state = if let Self::State { first, others } = self { Some((&**first, others)) } else { None };
        state.into_iter().flat_map(|(first, others)| [first].into_iter().chain(others))
    }

    /// With only those of its other differences that have one of these headlines.
    pub fn without_its_first(&self, headlines: &[String]) -> Option<Self> {
        let mut left = self.differences().skip(1).filter(|it| headlines.contains(&it.headline())).cloned();
        Some(Self::State { first: Box::new(left.next()?), others: left.collect() })
    }

    pub fn details(&self) -> String {
        let ending = |code: &Option<i32>| code.map_or("keeps running".into(), |code| format!("exits with code {code}"));
        match self {
            Self::Exit { code, clean } => format!("it {}, and without faults it {}", ending(code), ending(clean)),
            Self::SuccessorExit => "it exits after it has taken over".into(),
            Self::Step { detail, .. } | Self::NeverIdle { detail } => detail.clone(),
            Self::State { .. } => self
                .differences()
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
        matches!(self, Self::Step { .. } | Self::NeverIdle { .. })
    }

    /// What its check would otherwise learn from a run without faults.
    pub fn reference(&self) -> Option<Vec<Line>> {
        match self {
            Self::State { first, .. } if let Proof::SameWithoutFaults(lines) = &first.proof => Some(lines.clone()),
            _ => None,
        }
    }

    /// Otherwise many bugs could have it, and they are told apart by what the fault was aimed at.
    pub fn names_its_bug(&self) -> bool {
        matches!(self, Self::State { .. })
    }

    /// No wait can mend it.
    pub fn is_permanent(&self) -> bool {
        match self {
            Self::State { first, .. } => first.kind == DifferenceKind::MadeAgain,
            Self::Storm { goes_on, .. } => !goes_on,
            Self::Exit { code, .. } => code.is_some(),
            Self::SuccessorExit | Self::Step { .. } | Self::NeverIdle { .. } => true,
        }
    }

    /// Has the script fail for as long as this symptom is there.
    pub fn expose(&self, script: &mut Script, workload: &Workload, patience: Duration) {
        let target = || Some(workload.target.name.clone());
        let is_running = || Check { running: target(), ..Check::default() };
        let calls = Some(Match::of_client(&workload.target.client_name()));
        let check = match self {
            Self::Step { task, .. } => {
                let failing = script.steps.iter().position(|(origin, _)| *origin == Origin::Task(*task));
                return script.steps.truncate(failing.map_or(usize::MAX, |index| index + 1));
            }
            Self::NeverIdle { .. } => return,
            // It stands in the `then`, since without the fault there is no successor.
            Self::SuccessorExit => {
                let running = Some(workload.successor.clone());
                let expect = Check { running, throughout: Some(Span(patience)), ..Check::default() };
                let step = to_yaml(&Step::Expect { expect });
                let thens = script.rules.iter_mut().filter_map(|rule| rule.get_mut("then")?.as_sequence_mut());
                return thens.for_each(|then| then.push(step.clone()));
            }
            Self::Exit { clean: None, .. } => {
                // The workload's own `stop` or `restart` would cover it up.
                let ends_it = |task: &usize| {
                    workload.is_up_after(*task) && workload.tasks[*task].cycle_of(&workload.target.name).is_some()
                };
                for task in (0..workload.tasks.len()).filter(ends_it) {
                    script.insert_as(Origin::Verdict, task, &[Step::Expect { expect: is_running() }]);
                }
                if !workload.is_up_after(workload.tasks.len()) {
                    return;
                }
                Check { throughout: Some(Span(patience)), ..is_running() }
            }
            Self::Exit { clean, .. } => Check { exited: target(), exit: *clean, ..Check::within(patience) },
            Self::Storm { limit, goes_on: false, .. } => Check { calls, at_most: Some(*limit), ..Check::default() },
            Self::Storm { limit, .. } => {
                Check { calls, over: Some(Span(RATE_SPAN)), at_most: Some(*limit), ..Check::within(patience) }
            }
            Self::State { first, .. } => first.check(patience),
        };
        script.steps.push((Origin::Verdict, to_yaml(&Step::Expect { expect: check })));
    }
}
