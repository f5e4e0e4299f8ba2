//! Judges a run of the command, and says why.

use std::time::Duration;

use super::armed::Traffic;
use super::named_plan::NamedPlan;
use super::supervise::Ended;
use crate::inject::injector::Aim;
use crate::lab::{Ending, NOT_RUNNABLE};
use crate::report::Cell;
use crate::report::journal::Verdict;
use crate::rules::model::Initiator;
use crate::rules::plan::{Fault, Hit, Rule, Unit};
use crate::runner::suite::CellResult;

const MAX_NAMED_HITS: usize = 10;
const LONG_PAUSE: Duration = Duration::from_secs(5);
const HOW_TO_MARK: &str = "mark the controller's config with the Go module's kubefault.Mark";
const BEFORE_ANY_FAULT: &str = " before any fault fired";

pub fn has_failed_without_faults(cell: &Cell) -> bool {
    let headline = cell.reason.lines().next().unwrap_or_default();
    cell.rules.iter().all(|rule| rule.fired == 0)
        && (cell.verdict == Verdict::Failed || headline.ends_with(BEFORE_ANY_FAULT))
}

pub struct Evidence<'a> {
    pub ended: &'a Ended,
    pub faults: Option<&'a NamedPlan>,
    pub aim: Aim,
    pub traffic: Traffic,
    /// What the plan fired on, if the command failed.
    pub hits: Vec<Hit>,
    /// The end of the command's output, and where to find the rest.
    pub output: Option<String>,
}

impl Evidence<'_> {
    pub fn judge(mut self) -> CellResult {
        if let Some(faults) = self.faults.filter(|faults| faults.is_offered && self.is_idle()) {
            self.traffic.rules.iter_mut().for_each(|rule| rule.never_fired &= !faults.has_rule(&rule.name));
        }
        let verdict = self.verdict();
        let has_failed = self.has_failed();
        let left_behind = &self.ended.left_behind;
        let lines = [
            (verdict == Verdict::NotApplicable).then(|| "the command gave no rule a chance to fire".into()),
            has_failed.then(|| self.headline(verdict)),
            has_failed.then(|| self.faulted_calls()),
            self.output.clone().filter(|_| has_failed),
            self.advice(verdict),
            (!left_behind.is_empty()).then(|| {
                format!("the command left processes running, and they were ended: {}", left_behind.join(", "))
            }),
        ];
        let lines: Vec<String> = lines.into_iter().flatten().filter(|line| !line.is_empty()).collect();
        CellResult::new(verdict, lines.join("\n"), self.traffic.rules).require_rules_fired("the command passed")
    }

    fn has_failed(&self) -> bool {
        self.ended.ending != Ending::Exited(0)
    }

    /// The faults that a test injects by itself do not count.
    fn is_idle(&self) -> bool {
        let fired = || self.traffic.rules.iter().filter(|rule| rule.fired > 0);
        self.faults.is_some_and(|faults| !fired().any(|rule| faults.has_rule(&rule.name)))
    }

    fn has_hit_unknown(&self) -> bool {
        self.hits.iter().any(|hit| hit.initiator == Some(Initiator::Unknown))
    }

    fn has_given_up_in_pause(&self) -> bool {
        self.faults.is_some() && self.traffic.sightings.has_given_up_in_pause
    }

    fn verdict(&self) -> Verdict {
        let may_stay_idle = self.traffic.rules.iter().all(|rule| !rule.never_fired);
        match self.ended.ending {
            Ending::Exited(0) if self.is_idle() && may_stay_idle => Verdict::NotApplicable,
            Ending::Exited(0) => Verdict::Passed,
            Ending::Exited(code) if NOT_RUNNABLE.contains(&code) => Verdict::CouldNotRun,
            Ending::Interrupted => Verdict::CouldNotRun,
            // Where the faults are aimed at the controller, a failure says that it is to blame.
            _ if self.aim.seeks_controller() && (self.is_idle() || self.has_hit_unknown()) => Verdict::Inconclusive,
            _ if self.has_given_up_in_pause() => Verdict::Inconclusive,
            _ => Verdict::Failed,
        }
    }

    fn headline(&self, verdict: Verdict) -> String {
        let doubt = match verdict {
            Verdict::Inconclusive if self.is_idle() => BEFORE_ANY_FAULT,
            Verdict::Inconclusive if !self.has_hit_unknown() => ", but a test gave up while kubefault kept it paused",
            Verdict::Inconclusive => ", but kubefault cannot tell whether the faults hit the controller or the test",
            _ => "",
        };
        format!("the command {}{doubt}", self.ended.ending)
    }

    fn faulted_calls(&self) -> String {
        let line = |hit: &Hit| {
            let call = hit.call.in_words_or_connection();
            let whose = match hit.initiator {
                Some(Initiator::Controller) => ", the controller's",
                Some(Initiator::Unknown) => ", which may be the test's",
                _ => "",
            };
            let place = if self.aim == Aim::AllCalls { String::new() } else { format!(" in {}", hit.listener) };
            format!("{} hit {call}{place}{whose}", hit.rule)
        };
        let mut lines: Vec<String> = self.hits.iter().take(MAX_NAMED_HITS).map(line).collect();
        let more = self.hits.len() - lines.len();
        lines.extend((more > 0).then(|| format!("and {more} more, which the timeline shows")));
        lines.join("\n")
    }

    fn advice(&self, verdict: Verdict) -> Option<String> {
        if self.ended.ending == Ending::Interrupted {
            return None;
        }
        if !self.traffic.has_calls {
            let hint = "does it use $KUBECONFIG? An envtest suite needs --envtest";
            return Some(format!("the command made no call through the proxy; {hint}"));
        }
        match (self.has_failed(), self.faults) {
            (true, None) => (self.aim == Aim::Controller)
                .then(|| "if the suite passes by itself, it may count on its own timing; try --no-pause".into()),
            (true, Some(_)) if self.is_idle() => (verdict != Verdict::CouldNotRun).then(|| {
                let hint = if self.aim == Aim::Controller { "; if it fails every time, try --no-pause" } else { "" };
                format!("no fault had fired, so the cause lies elsewhere{hint}")
            }),
            (true, Some(_)) => self.how_to_be_sure(),
            (false, Some(faults)) if self.is_idle() => self.why_idle(&faults.plan.rules),
            (false, None) => self.why_nothing_can_fire(),
            (false, Some(_)) => None,
        }
    }

    fn how_to_be_sure(&self) -> Option<String> {
        let sightings = self.traffic.sightings;
        let is_unknown_api_call = |hit: &Hit| hit.initiator == Some(Initiator::Unknown) && hit.call.path.is_some();
        if !sightings.is_marked && self.hits.iter().any(is_unknown_api_call) {
            return Some(format!("to be sure, {HOW_TO_MARK}"));
        }
        (sightings.has_given_up_in_pause || sightings.longest_pause >= LONG_PAUSE).then(|| {
            let seconds = sightings.longest_pause.as_secs_f32();
            format!(
                "a test was paused for {seconds:.1}s while its controller worked; if it has a deadline, try --no-pause"
            )
        })
    }

    fn why_nothing_can_fire(&self) -> Option<String> {
        let sightings = self.traffic.sightings;
        if !sightings.is_past_set_up {
            return Some("the command made only the calls of envtest's set-up, which meet no fault".into());
        }
        (self.aim.seeks_controller() && !sightings.has_informers && !sightings.is_marked).then(|| {
            "no informer ran, so there was no controller to aim at. A test that calls Reconcile itself has nobody to \
             retry it: start a manager, or fault the test's own calls with --all-calls"
                .into()
        })
    }

    fn why_idle(&self, rules: &[Rule]) -> Option<String> {
        let is_on_connections = |rule: &Rule| {
            rule.matcher.link.is_kubernetes_api() && matches!(rule.unit(), Unit::Connection | Unit::Listener)
        };
        let is_shared = self.aim.seeks_controller() && !self.traffic.sightings.is_marked;
        let asks_for_old_data = rules.iter().all(|rule| matches!(rule.fault, Fault::Stale(_)));
        self.why_nothing_can_fire().or_else(|| {
            let listeners = &self.traffic.listeners;
            if !listeners.is_empty() && rules.iter().any(|rule| !rule.matcher.connection.listener.is_empty()) {
                Some(format!("the suite's listeners are named after its packages: {}", listeners.join(", ")))
            } else if is_shared && rules.iter().any(is_on_connections) {
                Some(format!("the controller shares its connection with the test; to cut only its own, {HOW_TO_MARK}"))
            } else {
                (asks_for_old_data && self.traffic.has_streaming_lists).then(|| {
                    "informers began with a streaming list, which is a consistent read; no correct server makes that stale".into()
                })
            }
        })
    }
}
