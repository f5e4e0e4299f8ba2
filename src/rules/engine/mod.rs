//! Pure decisions: described traffic and a time go in, the rules to carry out come out.
//!
//! Times are offsets from the proxy's start. Nothing here reads a clock or does I/O.

mod lifts;
#[cfg(test)]
mod limits_tests;
mod offer;
mod random;
mod rule;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use lifts::Lifts;
pub use offer::{Offer, Seen};
use random::ShareDraws;
use rule::RuleState;
pub use rule::{Choice, LoadedRule, RuleId, RuleStatus, WindowId};
use serde::Serialize;

use crate::rules::model::{Subject, words};
use crate::rules::plan::{IndexedPlan, Limits, MatchIndex, Plan, Rule, Trigger};

/// Lifted plans stay readable until their room is needed.
const MAX_PLANS: usize = 256;

words! {
    pub enum PlanState {
        Active = "active",
        Deleted = "deleted",
        Expired = "expired",
        Replaced = "replaced",
        /// Lifted by a signal or a guard.
        Aborted = "aborted",
    }
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PlanStatus {
    pub name: String,
    pub state: PlanState,
    /// Why it was aborted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Arc<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_in_ms: Option<u64>,
    /// `fired` then counts what would have been altered.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub dry_run: bool,
    pub seed: u64,
    pub rules: Vec<RuleStatus>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum EngineError {
    #[error("no plan called `{0}`")]
    NoSuchPlan(String),
    #[error("plan `{0}` has no rule called `{1}`")]
    NoSuchRule(String, String),
    #[error("plan `{0}` has been lifted ({1})")]
    Lifted(String, String),
    #[error("{MAX_PLANS} plans are active, which is the limit")]
    TooManyPlans,
    #[error("no plan can be loaded for now: {0}")]
    Barred(Arc<str>),
    #[error("`{0}` was lifted while this request was under way")]
    Overtaken(String),
}

/// What the shell has to act on, in the order in which it happened.
#[derive(Debug)]
pub enum Change {
    Plan {
        name: Arc<str>,
        state: PlanState,
        seed: u64,
        reason: Option<Arc<str>>,
        /// As it becomes active.
        origin: Origin,
    },
    /// The rule's clock was set, so the next deadline may have moved.
    Scheduled,
    Opened {
        rule: Arc<LoadedRule>,
        window: WindowId,
        at: Duration,
    },
    Closed {
        rule: Arc<LoadedRule>,
        window: WindowId,
    },
    /// The rule was switched off, as opposed to its window ending.
    Lifted(RuleId),
}

/// What the journal says of a plan that has been loaded.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Origin {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<Arc<str>>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub dry_run: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<Arc<str>>,
}

#[derive(Clone, Debug, Default)]
pub struct LoadOptions {
    /// Beats the plan's own seed.
    pub seed: Option<u64>,
    pub fallback_seed: u64,
    /// From the start.
    pub ttl: Option<Duration>,
    /// When its clocks start, even if the same plan is active. It may have passed.
    pub start: Option<Duration>,
    /// A lift since then wins.
    pub asked_at: Option<Duration>,
    /// Lets its sender tell it from a later plan of the same name.
    pub holder: Option<u64>,
    /// Its rules are switched on by the first call on the kube link, and not by being loaded.
    pub awaits_first_call: bool,
    /// Its faults are counted, and not carried out.
    pub dry_run: bool,
    /// Whom its sender says it is from.
    pub by: Option<Arc<str>>,
}

struct LoadedPlan {
    plan: Plan,
    state: PlanState,
    reason: Option<Arc<str>>,
    holder: Option<u64>,
    dry_run: bool,
    seed: u64,
    loaded_at: Duration,
    expires_at: Option<Duration>,
    rules: Vec<RuleState>,
    /// Both are empty once it is lifted.
    matches: MatchIndex,
    triggers: MatchIndex,
}

/// Changes not yet taken, and the source of fresh ids.
#[derive(Default)]
struct Ledger {
    changes: Vec<Change>,
    last_id: u64,
}

impl Ledger {
    fn fresh_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }
}

#[derive(Default)]
pub struct Engine {
    plans: BTreeMap<Arc<str>, LoadedPlan>,
    ledger: Ledger,
    deadline: Option<Duration>,
    awaits_first_call: bool,
    awaits_triggers: bool,
    lifts: Lifts,
    /// Why no plan can be loaded, by who says so.
    bars: BTreeMap<String, Arc<str>>,
    dry_run: bool,
    limits: Limits,
    share: ShareDraws,
}

impl Engine {
    pub fn new(dry_run: bool, limits: Limits) -> Self {
        Self { dry_run, limits, ..Self::default() }
    }

    pub fn is_dry_run(&self) -> bool {
        self.dry_run
    }

    /// Loads or replaces a plan. The same plan again, while it is active, only gets the new ttl.
    pub fn load(
        &mut self,
        name: &str,
        plan: impl Into<IndexedPlan>,
        options: LoadOptions,
        now: Duration,
    ) -> Result<(), EngineError> {
        let IndexedPlan { plan, matches, triggers } = plan.into();
        self.advance(now);
        self.check_room_for(name)?;
        options.asked_at.map_or(Ok(()), |asked_at| self.lifts.check(name, asked_at))?;
        let start = options.start.unwrap_or(now);
        let expires_at = options.ttl.or(self.limits.max_ttl).map(|ttl| start.max(now) + ttl);
        let dry_run = self.dry_run || options.dry_run;
        let is_the_same = |old: &LoadedPlan| old.plan == plan && old.dry_run == dry_run;
        match self.plans.get_mut(name) {
            Some(old) if old.state == PlanState::Active && is_the_same(old) && options.start.is_none() => {
                old.holder = options.holder;
                return self.renew(name, options.ttl, None, now);
            }
            Some(old) => old.lift(name.into(), PlanState::Replaced, &mut self.ledger),
            None => self.make_room(),
        }
        let name: Arc<str> = name.into();
        let seed = options.seed.or(plan.seed).unwrap_or(options.fallback_seed);
        let start = (!options.awaits_first_call).then_some(start);
        self.awaits_first_call |= options.awaits_first_call;
        let load = |rule: &Rule| {
            let id = RuleId(self.ledger.fresh_id());
            RuleState::new(LoadedRule { id, plan: name.clone(), rule: rule.clone(), dry_run }, seed, start)
        };
        let rules = plan.rules.iter().map(load).collect();
        let state = PlanState::Active;
        let reason = None;
        let origin = Origin { by: options.by, dry_run, text: plan.text.clone() };
        self.ledger.changes.push(Change::Plan { name: name.clone(), state, seed, reason: None, origin });
        self.plans.insert(
            name,
            LoadedPlan {
                plan,
                state,
                reason,
                holder: options.holder,
                dry_run,
                seed,
                loaded_at: now,
                expires_at,
                rules,
                matches,
                triggers,
            },
        );
        self.reschedule(now);
        Ok(())
    }

    /// Whether a plan of this name could be loaded now.
    pub fn check_room_for(&self, name: &str) -> Result<(), EngineError> {
        let others = self.plans.iter().filter(|(other, plan)| ***other != *name && plan.state == PlanState::Active);
        match self.bars.values().next() {
            Some(reason) => Err(EngineError::Barred(reason.clone())),
            None if others.count() >= MAX_PLANS => Err(EngineError::TooManyPlans),
            None => Ok(()),
        }
    }

    fn make_room(&mut self) {
        let lifted = self.plans.iter().filter(|(_, plan)| plan.state != PlanState::Active);
        if let Some((oldest, _)) =
            lifted.min_by_key(|(_, plan)| plan.loaded_at).filter(|_| self.plans.len() >= MAX_PLANS)
        {
            self.plans.remove(&oldest.clone());
        }
    }

    /// Unlike loading it again, this never brings a lifted plan back.
    pub fn renew(
        &mut self,
        name: &str,
        ttl: Option<Duration>,
        holder: Option<u64>,
        now: Duration,
    ) -> Result<(), EngineError> {
        self.advance(now);
        let plan = self.plans.get_mut(name).ok_or_else(|| EngineError::NoSuchPlan(name.into()))?;
        if !plan.is_of(holder) {
            return Err(EngineError::Lifted(name.into(), PlanState::Replaced.to_string()));
        } else if plan.state != PlanState::Active {
            return Err(plan.as_lifted(name));
        }
        plan.expires_at = ttl.or(self.limits.max_ttl).map(|ttl| now + ttl);
        self.ledger.changes.push(Change::Scheduled);
        self.reschedule(now);
        Ok(())
    }

    /// Lifts every plan, for this reason.
    pub fn abort(&mut self, reason: &str, now: Duration) {
        self.advance(now);
        self.lifts.note_all(now);
        for (name, plan) in self.plans.iter_mut().filter(|(_, plan)| plan.state == PlanState::Active) {
            plan.reason = Some(reason.into());
            plan.lift(name.clone(), PlanState::Aborted, &mut self.ledger);
        }
        self.reschedule(now);
    }

    /// Aborts, and refuses every plan until `by` has called [`Self::unbar`].
    pub fn bar(&mut self, by: &str, reason: &str, now: Duration) {
        self.bars.insert(by.into(), reason.into());
        self.abort(reason, now);
    }

    pub fn unbar(&mut self, by: &str) {
        self.bars.remove(by);
    }

    /// With a holder, it leaves anybody else's plan alone.
    pub fn delete(&mut self, name: &str, holder: Option<u64>, now: Duration) -> Result<(), EngineError> {
        self.advance(now);
        self.lifts.note(name, now);
        let plan = self.plans.get_mut(name).ok_or_else(|| EngineError::NoSuchPlan(name.into()))?;
        if plan.is_of(holder) {
            plan.lift(name.into(), PlanState::Deleted, &mut self.ledger);
        }
        self.reschedule(now);
        Ok(())
    }

    pub fn delete_all(&mut self, now: Duration) {
        self.lifts.note_all(now);
        self.advance(now);
        for (name, plan) in &mut self.plans {
            plan.lift(name.clone(), PlanState::Deleted, &mut self.ledger);
        }
        self.reschedule(now);
    }

    /// Their counters go too.
    pub fn forget_all(&mut self, now: Duration) {
        self.delete_all(now);
        self.plans.clear();
    }

    /// Whether a rule can still be enabled for a request of that time.
    pub fn check_not_disabled_since(&self, plan: &str, rule: &str, asked_at: Duration) -> Result<(), EngineError> {
        self.lifts.check(&format!("{plan}/{rule}"), asked_at)
    }

    pub fn switch(&mut self, plan: &str, rule: &str, on: bool, now: Duration) -> Result<(), EngineError> {
        self.advance(now);
        if !on {
            self.lifts.note(&format!("{plan}/{rule}"), now);
        }
        let loaded = self.plans.get_mut(plan).ok_or_else(|| EngineError::NoSuchPlan(plan.into()))?;
        if on && loaded.state != PlanState::Active {
            return Err(loaded.as_lifted(plan));
        }
        let state = loaded.rules.iter_mut().find(|state| state.loaded.rule.name == rule);
        let state = state.ok_or_else(|| EngineError::NoSuchRule(plan.into(), rule.into()))?;
        if on {
            state.enable(now, &mut self.ledger)
        } else {
            state.disable(&mut self.ledger)
        }
        self.reschedule(now);
        Ok(())
    }

    /// Opens and closes the windows that are due, and expires plans.
    pub fn advance(&mut self, now: Duration) {
        if self.deadline.is_some_and(|deadline| deadline <= now) {
            self.reschedule(now);
        }
    }

    fn reschedule(&mut self, now: Duration) {
        let mut deadlines = Vec::new();
        for (name, plan) in self.plans.iter_mut().filter(|(_, plan)| plan.state == PlanState::Active) {
            if plan.expires_at.is_some_and(|expiry| expiry <= now) {
                plan.lift(name.clone(), PlanState::Expired, &mut self.ledger);
                continue;
            }
            deadlines.extend(plan.expires_at);
            deadlines.extend(plan.rules.iter_mut().filter_map(|rule| rule.move_to(now, &mut self.ledger)));
        }
        self.deadline = deadlines.into_iter().min();
        self.awaits_triggers =
            self.plans.values().flat_map(|plan| &plan.rules).any(|rule| rule.awaited_trigger().is_some());
    }

    /// When [`Self::advance`] next has something to do.
    pub fn next_deadline(&self) -> Option<Duration> {
        self.deadline
    }

    pub fn take_changes(&mut self) -> Vec<Change> {
        std::mem::take(&mut self.ledger.changes)
    }

    /// Shows a call or event to the triggers. It comes before [`Self::decide`], which puts it inside the window.
    pub fn observe(&mut self, subject: &Subject, now: Duration) {
        if subject.peer.link.is_kubernetes_api() && std::mem::take(&mut self.awaits_first_call) {
            let rules = self.plans.values_mut().flat_map(|plan| &mut plan.rules);
            rules.filter(|rule| rule.awaits_first_call()).for_each(|rule| rule.enable(now, &mut self.ledger));
            self.reschedule(now);
        }
        let is_event = subject.call.is_some_and(|call| call.event.is_some());
        self.pull_triggers(
            now,
            |plan| plan.triggers.candidates(subject),
            |_, trigger| match trigger {
                Trigger::Call(matcher) => matcher.asks_about_events() == is_event && matcher.matches(subject),
                Trigger::Rule(_) => false,
            },
        );
    }

    /// Asks only about the rules at the positions that `candidates` gives for their plan.
    fn pull_triggers(
        &mut self,
        now: Duration,
        candidates: impl Fn(&LoadedPlan) -> Vec<usize>,
        pulled: impl Fn(&LoadedRule, &Trigger) -> bool,
    ) {
        if !self.awaits_triggers {
            return;
        }
        let mut any = false;
        for plan in self.plans.values_mut().filter(|plan| plan.state == PlanState::Active) {
            for state in plan.rules_at(candidates(plan)) {
                if state.awaited_trigger().is_some_and(|trigger| pulled(&state.loaded, trigger)) {
                    state.start_clock(now, &mut self.ledger);
                    any = true;
                }
            }
        }
        if any {
            self.reschedule(now);
        }
    }

    fn state_of(&mut self, rule: &LoadedRule) -> Option<&mut RuleState> {
        self.plans.get_mut(&rule.plan)?.rules.iter_mut().find(|state| state.loaded.id == rule.id)
    }

    /// Takes a share of `count` for a choice that has none yet, if one is left.
    pub fn claim(&mut self, choice: &Choice) -> bool {
        choice.is_claimed.update(|is_claimed| is_claimed || self.state_of(&choice.rule).is_some_and(RuleState::claim));
        choice.is_claimed.get()
    }

    /// Reports what became of a choice. One that was skipped gives its share of `count` back.
    pub fn settle(&mut self, choice: &Choice, fired: bool, now: Duration) {
        let rule = &choice.rule;
        let Some(state) = self.state_of(rule) else { return };
        state.settle(fired, choice.is_claimed.get());
        if fired {
            self.pull_triggers(now, LoadedPlan::all_positions, |waiting, trigger| {
                waiting.plan == rule.plan && matches!(trigger, Trigger::Rule(name) if *name == rule.rule.name)
            });
        }
    }

    /// The rules of active plans, whether or not their windows are open.
    pub fn active_rules(&self) -> impl Iterator<Item = &Rule> {
        self.plans.values().filter(|plan| plan.state == PlanState::Active).flat_map(|plan| &plan.plan.rules)
    }

    pub fn status(&self, name: &str, now: Duration) -> Result<PlanStatus, EngineError> {
        let plan = self.plans.get(name).ok_or_else(|| EngineError::NoSuchPlan(name.into()))?;
        let expires_at = plan.expires_at.filter(|_| plan.state == PlanState::Active);
        Ok(PlanStatus {
            name: name.into(),
            state: plan.state,
            reason: plan.reason.clone(),
            expires_in_ms: expires_at.map(|expiry| expiry.saturating_sub(now).as_millis() as u64),
            dry_run: plan.dry_run,
            seed: plan.seed,
            rules: plan.rules.iter().map(|rule| rule.status(now)).collect(),
        })
    }

    pub fn statuses(&self, now: Duration) -> Vec<PlanStatus> {
        self.plans.keys().filter_map(|name| self.status(name, now).ok()).collect()
    }
}

impl LoadedPlan {
    fn all_positions(&self) -> Vec<usize> {
        (0..self.rules.len()).collect()
    }

    /// The positions have to rise.
    fn rules_at(&mut self, positions: Vec<usize>) -> impl Iterator<Item = &mut RuleState> {
        let mut rules = self.rules.iter_mut();
        let mut next = 0;
        positions
            .into_iter()
            .filter_map(move |position| rules.nth(position - std::mem::replace(&mut next, position + 1)))
    }

    fn lift(&mut self, name: Arc<str>, state: PlanState, ledger: &mut Ledger) {
        if self.state == PlanState::Active {
            self.state = state;
            (self.matches, self.triggers) = Default::default();
            self.rules.iter_mut().for_each(|rule| rule.disable(ledger));
            let (reason, origin) = (self.reason.clone(), Origin::default());
            ledger.changes.push(Change::Plan { name, state, seed: self.seed, reason, origin });
        }
    }

    fn is_of(&self, holder: Option<u64>) -> bool {
        holder.is_none() || holder == self.holder
    }

    fn as_lifted(&self, name: &str) -> EngineError {
        EngineError::Lifted(name.into(), self.reason.as_deref().map_or_else(|| self.state.to_string(), String::from))
    }
}
