//! The rules and steps that carry a trial out.

use std::time::Duration;

use super::spec::{
    Check, Fault, Match, Past, Pattern, Query, Rule, Selector, Span, Step, Verbs, WatchFault, When, to_yaml,
};
use super::trial::{CallTarget, Kind, STALL, Series, Timing, Trial};
use super::workload::{Script, Workload};
use crate::lab::state::Id;
use crate::rules::model::{EventType, Link, Preset, Verb, Word};

/// A rule that changes nothing, for another to wait for.
const MARKER_RULE: &str = "moment";
const HOLD_RULE: &str = "behind";
const EXPIRE_RULE: &str = "expiry";
const QUICK_TIMEOUT: Span = Span(Duration::from_millis(100));

struct Builder<'a> {
    script: Script,
    /// Of the trial's main rule.
    name: &'static str,
    target: &'a str,
    /// All of the target's calls.
    calls: Match,
    length: Duration,
    timing: Timing,
}

impl Trial {
    pub fn script(&self, workload: &Workload, timing: Timing) -> Script {
        let length = self.length(timing);
        let mut builder = Builder {
            script: workload.script(length + timing.patience, timing.quiet, 3 * timing.patience),
            name: self.kind().as_str(),
            target: &workload.target.name,
            calls: Match::of_client(&workload.target.client_name()),
            length,
            timing,
        };
        let rules = match self {
            Self::Call { kind, aim } => {
                // A call that comes on a timer may be due only after the last step.
                builder.script.insert(workload.tasks.len(), &[Step::wait_until_fired(builder.name, timing.quiet)]);
                builder.fail_call(*kind, aim)
            }
            Self::Stale { write, task } => builder.restart_stale(write, *task),
            Self::Stall { collection, task } => builder.stall_watch(collection, *task),
            Self::Unseen { family, event, task, events, .. } => builder.hide_events(family, *event, *events, *task),
        };
        Script { rules: rules.iter().map(to_yaml).collect(), ..builder.script }
    }
}

impl Builder<'_> {
    fn calls_on(&self, objects: &Id) -> Match {
        Match { objects: Selector::of(objects), ..self.calls.clone() }
    }

    fn aimed_rule(&self, name: &str, aim: &CallTarget, fault: Fault) -> Rule {
        let Series { verb, family, subresource, path } = &aim.series;
        let matcher = match path {
            Some(path) => Match { path: Some(Pattern::of(path)), ..self.calls.clone() },
            None => Match { subresource: Some(Pattern::of(subresource)), ..self.calls_on(family) },
        };
        let when = When { nth: Some(aim.nth), ..When::default() };
        Rule::new(name, Match { verb: Some(Verbs::Only(*verb)), ..matcher }, when, fault)
    }

    fn marker(&self, aim: &CallTarget) -> Rule {
        self.aimed_rule(MARKER_RULE, aim, Fault::Delay(Span(Duration::from_millis(1))))
    }

    fn disable_when_over(&self) -> Vec<Step> {
        vec![Step::sleep(self.length), Step::disable(&[self.name])]
    }

    fn fail_call(&self, kind: Kind, aim: &CallTarget) -> Vec<Rule> {
        let (fault, then) = match kind {
            Kind::Conflict => return self.lose_race(aim),
            Kind::Crash => (Fault::HangAfterCommit { commit: true }, self.crash()),
            Kind::Hang => (Fault::Hang, self.disable_when_over()),
            Kind::LostReply => (Fault::Timeout { after: QUICK_TIMEOUT, commit: Some(true) }, Vec::new()),
            Kind::Timeout => (Fault::Timeout { after: QUICK_TIMEOUT, commit: None }, Vec::new()),
            Kind::Throttle => (Fault::Error(Preset::TooManyRequests), Vec::new()),
            Kind::Error | Kind::Stale | Kind::Stall | Kind::Unseen => (Fault::Error(Preset::Internal), Vec::new()),
        };
        vec![Rule { then, ..self.aimed_rule(self.name, aim, fault) }]
    }

    fn crash(&self) -> Vec<Step> {
        let is_back = Check {
            calls: Some(self.calls.clone()),
            over: Some(Span(Duration::from_millis(500))),
            ..Check::within(self.timing.patience)
        };
        let mut steps = vec![
            Step::Kill { kill: self.target.into() },
            Step::Start { start: self.target.into() },
            Step::Wait { wait: is_back },
        ];
        steps.extend((!self.timing.takeover.is_zero()).then(|| Step::sleep(self.timing.takeover)));
        steps
    }

    /// On etcd the race is real, so the target also gets the event of the write that won.
    fn lose_race(&self, aim: &CallTarget) -> Vec<Rule> {
        let verb = if aim.series.verb == Verb::Delete { Verb::Delete } else { Verb::Update };
        let write =
            Match { verb: Some(Verbs::Only(verb)), objects: Selector::of(&aim.series.family), ..Match::on(Link::Etcd) };
        let when = When { lasts: Some(Span(Duration::from_secs(1))), count: Some(1), ..When::after_rule(MARKER_RULE) };
        vec![self.marker(aim), Rule::new(self.name, write, when, Fault::Conflict)]
    }

    fn restart_stale(&mut self, write: &CallTarget, task: usize) -> Vec<Rule> {
        let restart = [
            Step::Settle { settle: Span(self.timing.quiet.min(STALL)), timeout: None },
            Step::Kill { kill: self.target.into() },
            Step::enable(HOLD_RULE),
            Step::Start { start: self.target.into() },
            Step::wait_until_fired(self.name, self.timing.takeover + self.timing.patience),
            Step::sleep(STALL),
            Step::disable(&[self.name, HOLD_RULE]),
        ];
        self.script.insert(task, &restart);
        let reads =
            Match { verb: Some(Verbs::Read), query: Some(Query { resource_version: "0" }), ..self.calls.clone() };
        vec![
            self.marker(write),
            Rule::new(self.name, reads, When::after_rule(MARKER_RULE), Fault::Stale(Past::Frozen)),
            Rule { optional: Some(true), ..hold(HOLD_RULE, self.calls.clone()) },
        ]
    }

    fn stall_watch(&mut self, collection: &Id, task: usize) -> Vec<Rule> {
        self.script.insert(task, &[Step::enable(self.name)]);
        vec![Rule { then: self.disable_when_over(), ..hold(self.name, self.calls_on(collection)) }]
    }

    fn hide_events(&mut self, family: &Id, first: EventType, count: usize, task: usize) -> Vec<Rule> {
        self.script.insert(task, &[Step::enable(self.name)]);
        let have_happened = Check {
            calls: Some(Match { event: EventType::ALL.into(), ..self.calls_on(family) }),
            at_least: Some(count as u64),
            ..Check::within(self.length)
        };
        // The expiry stays on, since what is compacted does not come back.
        let then = vec![Step::Wait { wait: have_happened }, Step::enable(EXPIRE_RULE), Step::disable(&[self.name])];
        let collection = Id { namespace: String::new(), name: String::new(), ..family.clone() };
        vec![
            Rule { then, ..hold(self.name, Match { event: vec![first], ..self.calls_on(family) }) },
            Rule::new(EXPIRE_RULE, self.calls_on(&collection), When::manual(), Fault::Watch(WatchFault::Expire)),
        ]
    }
}

fn hold(name: &str, watches: Match) -> Rule {
    Rule::new(name, watches, When::manual(), Fault::Watch(WatchFault::Hold))
}
