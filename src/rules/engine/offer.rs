//! Offers one unit of traffic to the rules.

use std::time::Duration;

use super::rule::{Choice, Number, OpenWindow, WindowId};
use super::{Engine, LoadedPlan, PlanState};
use crate::rules::model::{Members, Peer, Roles, Stage, Subject};
use crate::rules::plan::{Connections, Direction, Fault, Rule, Unit, WatchFault};

#[derive(Clone, Copy, Debug)]
pub enum Offer {
    Call,
    /// The subject is the watch itself, or one of its events.
    Watch,
    Event,
    Connection {
        stage: Stage,
        opened_at: Duration,
    },
    Listener,
}

/// What a watch, connection or listener remembers, so that it counts once in a window however often it is offered.
#[derive(Debug, Default)]
pub struct Seen {
    windows: Vec<(WindowId, Standing)>,
    /// A watch is also offered with each of its events, which do not show what else it carries.
    is_protected: bool,
}

#[derive(Clone, Copy, Debug)]
enum Standing {
    Done,
    /// Another rule won; this one gets its turn when that window closes.
    Behind {
        winner: WindowId,
        number: Number,
    },
}

impl Seen {
    /// The unit carries on what an earlier one began in this window, and is not a new match.
    pub fn inherit(&mut self, window: WindowId) {
        self.set(window, Standing::Done);
    }

    fn has_rule_behind(&self) -> bool {
        self.windows.iter().any(|(_, standing)| matches!(standing, Standing::Behind { .. }))
    }

    fn get(&self, window: WindowId) -> Option<Standing> {
        self.windows.iter().find(|(id, _)| *id == window).map(|(_, standing)| *standing)
    }

    fn set(&mut self, window: WindowId, standing: Standing) {
        self.windows.retain(|(id, _)| *id != window);
        self.windows.push((window, standing));
    }
}

impl Engine {
    /// Every `delay` that fires, and the first other fault that does, with a call's later ones in reserve.
    /// Calls and events have no `seen`.
    pub fn decide(
        &mut self,
        offer: Offer,
        subject: &Subject,
        mut seen: Option<&mut Seen>,
        now: Duration,
    ) -> Vec<Choice> {
        self.advance(now);
        if self.is_off_limits(offer, subject, seen.as_deref_mut()) {
            return Vec::new();
        }
        if let Some(seen) = seen.as_deref_mut().filter(|seen| !seen.windows.is_empty()) {
            let rules = self.plans.values().flat_map(|plan| &plan.rules);
            let open: Vec<WindowId> = rules.filter_map(|state| Some(state.window?.id)).collect();
            seen.windows.retain(|(window, _)| open.contains(window));
        }
        let mut choices = Vec::new();
        let share = self.limits.max_share;
        let may_hit = share
            .zip(subject.call)
            .is_none_or(|(share, call)| *call.is_within_share.get_or_init(|| self.share.is_next_within(share)));
        let (mut real_winner, mut dry_winner) = (None, None);
        // A rule that is behind another has matched already, though perhaps not this event.
        let has_rule_behind = seen.as_ref().is_some_and(|seen| seen.has_rule_behind());
        let candidates =
            |plan: &LoadedPlan| if has_rule_behind { plan.all_positions() } else { plan.matches.candidates(subject) };
        let active = self.plans.values_mut().filter(|plan| plan.state == PlanState::Active);
        for state in active.flat_map(|plan| plan.rules_at(candidates(plan))) {
            let Some(window) = state.window else { continue };
            let roles = subject.peer.members.as_ref().and_then(|members| state.pin_roles(members.roles.as_ref()?));
            let fits = |rule| is_right_unit(rule, window, offer, subject) && matches(rule, subject, roles);
            let is_open = |window| seen.as_ref().is_some_and(|seen| seen.get(window).is_some());
            let number = match seen.as_ref().and_then(|seen| seen.get(window.id)) {
                None if fits(&state.loaded.rule) => state.count_match(subject.call),
                Some(Standing::Behind { winner, number }) if !is_open(winner) => number,
                _ => continue,
            };
            let adds_up = matches!(state.loaded.rule.fault, Fault::Delay(_));
            let mut standing = Standing::Done;
            let winner = if state.loaded.dry_run { &mut dry_winner } else { &mut real_winner };
            match *winner {
                _ if !may_hit || !state.wants(number.overall, share.unwrap_or(1.0)) => {}
                Some(_) if !adds_up && matches!(offer, Offer::Call) => {
                    choices.push(state.choose(window.id, number, false))
                }
                Some(winner) if !adds_up => standing = Standing::Behind { winner, number },
                _ => {
                    *winner = if adds_up { *winner } else { Some(window.id) };
                    let stalls = matches!(state.loaded.rule.fault, Fault::Watch(WatchFault::Hold | WatchFault::Lag(_)));
                    choices.push(state.choose(window.id, number, !stalls));
                }
            }
            if let Some(seen) = seen.as_deref_mut() {
                seen.set(window.id, standing);
            }
        }
        choices
    }

    fn is_off_limits(&self, offer: Offer, subject: &Subject, seen: Option<&mut Seen>) -> bool {
        if matches!(offer, Offer::Connection { stage, .. } if stage < self.limits.stage_on(subject.peer.link)) {
            return true;
        }
        let is_protected = !matches!(offer, Offer::Listener) && self.limits.protects(subject);
        seen.map_or(is_protected, |seen| {
            seen.is_protected |= is_protected;
            seen.is_protected
        })
    }
}

/// A connection between members has messages of one direction, and a fault can be for either or for both.
fn matches(rule: &Rule, subject: &Subject, roles: Option<Roles>) -> bool {
    let Some(members) = &subject.peer.members else { return rule.matcher.matches(subject) };
    let members = Members { roles, ..Members::clone(members) };
    let matches_as = |members: Members| {
        rule.matcher.knows_enough_of(&members)
            && rule
                .matcher
                .matches(&Subject::connection(&Peer { members: Some(members.into()), ..subject.peer.clone() }))
    };
    match rule.fault.direction() {
        Direction::Request => matches_as(members),
        Direction::Response => matches_as(members.reversed()),
        Direction::Both => matches_as(members.clone()) || matches_as(members.reversed()),
    }
}

fn is_right_unit(rule: &Rule, window: OpenWindow, offer: Offer, subject: &Subject) -> bool {
    match (rule.unit(), offer, subject.call) {
        (Unit::Call, Offer::Call, Some(call)) | (Unit::Watch, Offer::Watch, Some(call)) => rule.is_for(call),
        (Unit::Connection, Offer::Connection { stage, opened_at }, _) => {
            let partition = if let Fault::Partition(partition) = &rule.fault { Some(partition) } else { None };
            let right_age = match partition.map_or(Connections::All, |partition| partition.connections) {
                Connections::All => true,
                Connections::Existing => opened_at < window.since,
                Connections::New => opened_at >= window.since,
            };
            // Only a partition can act before the upstream is settled and the handshake is over.
            let earliest = if partition.is_some() { Stage::Accepted } else { Stage::Handshaken };
            right_age && stage >= rule.matcher.stage().max(earliest)
        }
        (Unit::Event, Offer::Event, _) | (Unit::Listener, Offer::Listener, _) => true,
        _ => false,
    }
}
