//! A proxy that has a run's plan, and what it has seen of the command.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::named_plan::NamedPlan;
use crate::inject::injector::{Aim, Attribution, Sightings};
use crate::proxy::Control;
use crate::report::journal::RuleResult;
use crate::rules::engine::PlanStatus;
use crate::rules::plan::Match;

pub struct ArmedProxy<'a> {
    control: Control,
    faults: Option<&'a NamedPlan>,
    attribution: Attribution,
    calls: Arc<AtomicU64>,
    streaming_lists: Arc<AtomicU64>,
}

/// Of all proxies of one run.
#[derive(Default)]
pub struct Traffic {
    pub rules: Vec<RuleResult>,
    pub has_calls: bool,
    pub has_streaming_lists: bool,
    pub sightings: Sightings,
    /// The control planes of an envtest suite.
    pub listeners: Vec<String>,
}

impl<'a> ArmedProxy<'a> {
    pub async fn new(control: &Control, faults: Option<&'a NamedPlan>, aim: Aim) -> Result<Self, String> {
        let attribution = control.injector.attribution.get_or_init(|| Attribution::new(aim)).clone();
        let [calls, streaming_lists] =
            [Match::of_api(), Match::of_streaming_lists()].map(|it| control.injector.tally(it));
        if let Some(NamedPlan { name, plan, .. }) = faults {
            control.load_for_first_call(name, plan.clone()).await.map_err(|error| error.to_string())?;
        }
        Ok(Self { control: control.clone(), faults, attribution, calls, streaming_lists })
    }

    pub fn traffic(&self) -> Traffic {
        // A test may have loaded plans of its own through the control API.
        let results = |status: PlanStatus| match self.faults.filter(|own| own.name == status.name) {
            Some(own) => RuleResult::of_plan(&own.plan, &status.rules),
            None => RuleResult::of_status(&status),
        };
        Traffic {
            rules: self.control.statuses().into_iter().flat_map(results).collect(),
            has_calls: self.calls.load(Ordering::Relaxed) > 0,
            has_streaming_lists: self.streaming_lists.load(Ordering::Relaxed) > 0,
            sightings: self.attribution.sightings(),
            listeners: Vec::new(),
        }
    }
}

impl Traffic {
    /// A rule has fired if it did so on any proxy.
    pub fn add(&mut self, other: Self) {
        for rule in other.rules {
            let Some(sum) = self.rules.iter_mut().find(|known| known.name == rule.name) else {
                self.rules.push(rule);
                continue;
            };
            sum.matched += rule.matched;
            sum.fired += rule.fired;
            sum.skipped += rule.skipped;
            sum.never_fired = (sum.never_fired || rule.never_fired) && sum.fired == 0;
        }
        self.has_calls |= other.has_calls;
        self.has_streaming_lists |= other.has_streaming_lists;
        self.sightings.add(other.sightings);
    }
}
