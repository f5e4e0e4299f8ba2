//! Which calls a fault is for. The data path and the checks of a plan both ask here.

use super::coverage::Coverage;
use super::{EventEdit, Fault, Rule, Unit};
use crate::rules::model::{Call, EventType, Link, Verb, shapes};

impl Rule {
    /// Whether a call, watch or event that fits the match counts as matched.
    pub fn is_for(&self, call: &Call) -> bool {
        match self.fault {
            Fault::Stale(_) => call.nature.reads_latest,
            Fault::Rewind(_) => call.nature.reads_latest || call.nature.conditional,
            Fault::Conflict => matches!(call.verb, Some(Verb::Update | Verb::Patch | Verb::Delete)),
            Fault::Watch(_) => call.event.is_some() || !self.matcher.asks_about_events(),
            _ => true,
        }
    }

    /// Why the fault has to skip a call that it matched, as far as the call's description shows.
    pub fn obstacle(&self, call: &Call) -> Option<&'static str> {
        match self.fault {
            Fault::Stale(_) if call.streaming_list => Some("a streaming list cannot be answered from history"),
            Fault::Stale(_) | Fault::Rewind(_) if call.method.as_deref() == Some("RangeStream") => {
                Some("a RangeStream cannot be answered from history")
            }
            Fault::Conflict if self.matcher.link == Link::Etcd && !call.nature.conditional => {
                Some("the write does not compare anything")
            }
            Fault::Event { edit: EventEdit::StripPrevKv, .. } if call.event == Some(EventType::Added) => {
                Some("the event has no previous value")
            }
            _ => None,
        }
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
