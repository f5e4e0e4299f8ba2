//! Which calls a fault is for. The data path and the checks of a plan both ask here.

use super::coverage::Coverage;
use super::{Rule, Unit};
use crate::rules::model::{Call, shapes};

impl Rule {
    pub fn unit(&self) -> Unit {
        self.fault.kind().unit(self.matcher.link)
    }

    /// Whether a call, watch or event that fits the match counts as matched.
    pub fn is_for(&self, call: &Call) -> bool {
        self.fault.kind().is_for(self, call)
    }

    /// Why the fault has to skip a call that it matched, as far as the call's description shows.
    pub fn obstacle(&self, call: &Call) -> Option<&'static str> {
        self.fault.kind().obstacle(self.matcher.link, call)
    }

    /// The shapes of the calls, watches and events that the fault can alter.
    pub(super) fn targets(&self) -> impl Iterator<Item = &'static Call> {
        let coverage = Coverage::of(&self.matcher);
        let is_offered = |shape: &Call| match self.unit() {
            Unit::Call => shape.event.is_none(),
            Unit::Watch => shape.is_watch(),
            Unit::Event => shape.event.is_some(),
            Unit::Connection | Unit::Listener => false,
        };
        shapes::of(self.matcher.link).iter().filter(move |shape| {
            is_offered(shape) && self.is_for(shape) && self.obstacle(shape).is_none() && coverage.includes(shape)
        })
    }
}
