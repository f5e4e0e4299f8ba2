//! The rules and steps that carry a trial out.

use std::time::Duration;

use super::spec::{
    Check, Fault, Match, PartitionMode, Past, Pattern, Query, Rule, Selector, Span, Step, Verbs, WatchFault, When,
    to_yaml,
};
use super::trial::{CallTarget, Kind, ReviewSeries, STALL, Series, Timing, Trial, length_of};
use super::workload::{Script, Workload};
use crate::lab::state::Id;
use crate::rules::model::{EventType, Link, Preset, Verb, Word};

/// A rule that changes nothing, for another to wait for.
pub const MARKER_RULE: &str = "moment";
const HOLD_RULE: &str = "behind";
const EXPIRE_RULE: &str = "expiry";
/// Of a trial with two faults.
pub const FIRST_RULE: &str = "first-fault";
const CALL_WINDOW: Span = Span(Duration::from_millis(500));
const QUICK_TIMEOUT: Span = Span(Duration::from_millis(100));

struct Builder<'a> {
    script: Script,
    /// Of the trial's main rule.
    name: &'static str,
    workload: &'a Workload<'a>,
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
            workload,
            calls: Match::of_client(&workload.target.client_name()),
            length,
            timing,
        };
        let rules = match self {
            Self::Call { kind, aim } => builder.fail_call(*kind, aim),
            Self::Stale { write, task, only } => builder.restart_stale(write, *task, only.as_ref()),
            Self::Stall { collection, task } => builder.stall_watch(collection, *task),
            Self::StallAfter { collection, write } => builder.stall_watch_after(collection, write),
            Self::Unseen { family, event, task, events, .. } => builder.hide_events(family, *event, *events, *task),
            Self::Pause { write, task } => builder.pause_leader(write, *task),
            Self::Partition { write } => builder.cut_off_leader(write),
            Self::Webhook { series, task } => builder.fail_webhook(series, *task),
            Self::SecondFault { first: (first_kind, aim), kind, series } => {
                builder.fail_two_calls(*first_kind, aim, *kind, series)
            }
        };
        Script { rules: rules.iter().map(to_yaml).collect(), has_successor: self.has_successor(), ..builder.script }
    }
}

impl Builder<'_> {
    fn target(&self) -> String {
        self.workload.target.name.clone()
    }

    fn calls_on(&self, objects: &Id) -> Match {
        Match { objects: Selector::of(objects), ..self.calls.clone() }
    }

    fn calls_of(&self, Series { verb, family, subresource, path }: &Series) -> Match {
        let matcher = match path {
            Some(path) => Match { path: Some(Pattern::of(path)), ..self.calls.clone() },
            None => Match { subresource: Some(Pattern::of(subresource)), ..self.calls_on(family) },
        };
        Match { verb: Some(Verbs::Only(*verb)), ..matcher }
    }

    fn aimed_rule(&mut self, name: &str, aim: &CallTarget, fault: Fault) -> Rule {
        if aim.counts_from_task {
            self.script.insert(aim.task, &[Step::enable(name)]);
        }
        let when = When { nth: Some(aim.nth), manual: aim.counts_from_task.then_some(true), ..When::default() };
        Rule::new(name, self.calls_of(&aim.series), when, fault)
    }

    fn marker(&mut self, aim: &CallTarget) -> Rule {
        self.aimed_rule(MARKER_RULE, aim, Fault::Delay(Span(Duration::from_millis(1))))
    }

    /// A call that comes on a timer may be due only after the last step.
    fn await_firing_at_the_end(&mut self) {
        self.script.insert(self.workload.tasks.len(), &[Step::wait_until_fired(self.name, self.timing.quiet)]);
    }

    fn fail_call(&mut self, kind: Kind, aim: &CallTarget) -> Vec<Rule> {
        self.await_firing_at_the_end();
        self.rules_to_fail(self.name, kind, aim)
    }

    fn fail_webhook(&mut self, ReviewSeries { path, verb, collection }: &ReviewSeries, task: usize) -> Vec<Rule> {
        self.script.insert(task, &[Step::enable(self.name)]);
        self.await_firing_at_the_end();
        let reviews = Match {
            path: Some(Pattern::of(path)),
            verb: verb.map(Verbs::Only),
            objects: Selector::of(collection),
            ..Match::on(Link::Webhook)
        };
        vec![Rule::new(self.name, reviews, When { count: Some(1), ..When::manual() }, Fault::Error(Preset::Internal))]
    }

    fn fail_two_calls(&mut self, first_kind: Kind, aim: &CallTarget, kind: Kind, series: &Series) -> Vec<Rule> {
        self.script.insert(self.workload.tasks.len(), &[self.settle()]);
        self.await_firing_at_the_end();
        let mut rules = self.rules_to_fail(FIRST_RULE, first_kind, aim);
        let (fault, then) = self.fault_of(self.name, kind);
        let when = When { count: Some(1), ..When::after_rule(FIRST_RULE) };
        rules.push(Rule { then, ..Rule::new(self.name, self.calls_of(series), when, fault) });
        rules
    }

    fn rules_to_fail(&mut self, name: &str, kind: Kind, aim: &CallTarget) -> Vec<Rule> {
        if kind == Kind::Conflict {
            return self.lose_race(name, aim);
        }
        let (fault, then) = self.fault_of(name, kind);
        vec![Rule { then, ..self.aimed_rule(name, aim, fault) }]
    }

    /// With the steps that follow it.
    fn fault_of(&self, rule: &str, kind: Kind) -> (Fault, Vec<Step>) {
        match kind {
            Kind::Crash => (Fault::HangAfterCommit { commit: true }, self.crash()),
            Kind::Hang => (Fault::Hang, disable_after(length_of(kind, self.timing), rule)),
            Kind::LostReply => (Fault::Timeout { after: QUICK_TIMEOUT, commit: Some(true) }, Vec::new()),
            Kind::Timeout => (Fault::Timeout { after: QUICK_TIMEOUT, commit: None }, Vec::new()),
            Kind::Throttle => (Fault::Error(Preset::TooManyRequests), Vec::new()),
            _ => (Fault::Error(Preset::Internal), Vec::new()),
        }
    }

    fn settle(&self) -> Step {
        Step::Settle { settle: Span(self.timing.quiet.min(STALL)), timeout: None }
    }

    /// A replica that waits for a lease writes nothing, and one that has it keeps renewing it.
    fn wait_until_leading(&self, client: &str) -> Step {
        let writes = Match { verb: Some(Verbs::Write), ..Match::of_client(client) };
        let within = Check::within(self.timing.takeover + self.timing.patience);
        Step::Wait { wait: Check { calls: Some(writes), over: Some(CALL_WINDOW), ..within } }
    }

    /// A start is over before the first call, or with it. That is long before a lease has run out.
    fn start_again(&self) -> [Step; 2] {
        let calls =
            Check { calls: Some(self.calls.clone()), over: Some(CALL_WINDOW), ..Check::within(self.timing.patience) };
        let is_back = match self.timing.takeover.is_zero() {
            true => Step::Wait { wait: calls },
            false => self.wait_until_leading(&self.workload.target.client_name()),
        };
        [Step::Start { start: self.target() }, is_back]
    }

    fn crash(&self) -> Vec<Step> {
        [Step::Kill { kill: self.target() }].into_iter().chain(self.start_again()).collect()
    }

    /// On etcd the race is real, so the target also gets the event of the write that won.
    fn lose_race(&mut self, name: &str, aim: &CallTarget) -> Vec<Rule> {
        let verb = if aim.series.verb == Verb::Delete { Verb::Delete } else { Verb::Update };
        let write =
            Match { verb: Some(Verbs::Only(verb)), objects: Selector::of(&aim.series.family), ..Match::on(Link::Etcd) };
        let when = When { lasts: Some(Span(Duration::from_secs(1))), count: Some(1), ..When::after_rule(MARKER_RULE) };
        vec![self.marker(aim), Rule::new(name, write, when, Fault::Conflict)]
    }

    fn restart_stale(&mut self, write: &CallTarget, task: usize, only: Option<&Id>) -> Vec<Rule> {
        let mut restart = vec![self.settle(), Step::Kill { kill: self.target() }, Step::enable(HOLD_RULE)];
        restart.extend(self.start_again());
        restart.extend([
            Step::wait_until_fired(self.name, self.timing.patience),
            Step::sleep(STALL),
            Step::disable(&[self.name, HOLD_RULE]),
            self.settle(),
        ]);
        self.script.insert(task, &restart);
        let behind = only.map_or_else(|| self.calls.clone(), |collection| self.calls_on(collection));
        let reads = Match { verb: Some(Verbs::Read), query: Some(Query { resource_version: "0" }), ..behind.clone() };
        vec![
            self.marker(write),
            Rule::new(self.name, reads, When::after_rule(MARKER_RULE), Fault::Stale(Past::Frozen)),
            Rule { optional: Some(true), ..hold(HOLD_RULE, behind) },
        ]
    }

    fn stall_watch(&mut self, collection: &Id, task: usize) -> Vec<Rule> {
        self.script.insert(task, &[Step::enable(self.name)]);
        vec![Rule { then: disable_after(STALL, self.name), ..hold(self.name, self.calls_on(collection)) }]
    }

    fn stall_watch_after(&mut self, collection: &Id, write: &CallTarget) -> Vec<Rule> {
        let (when, then) = (When::after_rule(MARKER_RULE), disable_after(STALL, self.name));
        vec![self.marker(write), Rule { when, then, ..hold(self.name, self.calls_on(collection)) }]
    }

    fn take_over(&self) -> [Step; 2] {
        let successor = &self.workload.successor;
        [Step::Start { start: successor.clone() }, self.wait_until_leading(successor)]
    }

    /// The write waits in the proxy, as it would in the frozen machine's socket.
    fn pause_leader(&mut self, write: &CallTarget, task: usize) -> Vec<Rule> {
        let come_back =
            [self.settle(), Step::disable(&[self.name]), Step::Resume { resume: self.target() }, self.settle()];
        self.script.insert(task, &come_back);
        let then = [Step::Pause { pause: self.target() }].into_iter().chain(self.take_over()).collect();
        vec![Rule { then, ..self.aimed_rule(self.name, write, Fault::Hang) }]
    }

    fn cut_off_leader(&mut self, write: &CallTarget) -> Vec<Rule> {
        let then = self.take_over().into_iter().chain([Step::disable(&[self.name]), Step::sleep(STALL)]).collect();
        let blackhole = Fault::Partition(PartitionMode::Blackhole);
        let partition = Rule::new(self.name, self.calls.clone(), When::after_rule(MARKER_RULE), blackhole);
        vec![self.marker(write), Rule { then, ..partition }]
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
        let collection = family.collection();
        vec![
            Rule { then, ..hold(self.name, Match { event: vec![first], ..self.calls_on(family) }) },
            Rule::new(EXPIRE_RULE, self.calls_on(&collection), When::manual(), Fault::Watch(WatchFault::Expire)),
        ]
    }
}

fn hold(name: &str, watches: Match) -> Rule {
    Rule::new(name, watches, When::manual(), Fault::Watch(WatchFault::Hold))
}

fn disable_after(length: Duration, rule: &str) -> Vec<Step> {
    vec![Step::sleep(length), Step::disable(&[rule])]
}
