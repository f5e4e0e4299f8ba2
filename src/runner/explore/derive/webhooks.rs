//! The trials in which a call to one of the target's webhooks fails.

use std::collections::HashSet;

use super::{Deriver, MAX_TRIALS};
use crate::lab::state::Id;
use crate::runner::explore::recording::RecordedReview;
use crate::runner::explore::trial::{ReviewSeries, Trial};

impl Deriver<'_> {
    /// Whoever has asked the apiserver, the first of each kind after each action.
    pub(super) fn on_webhooks(&self) -> Vec<Trial> {
        let place_of = |RecordedReview { call, began }: &RecordedReview| {
            let series = ReviewSeries {
                path: call.path.clone().unwrap_or_default(),
                verb: call.verb,
                collection: Id::of(&call.object).collection(),
            };
            (series, self.phase(self.run.step_at_time(*began)))
        };
        let mut seen = HashSet::new();
        let distinct = self.run.reviews.iter().map(place_of).filter(|place| seen.insert(place.clone()));
        distinct.take(MAX_TRIALS).map(|(series, task)| Trial::Webhook { series, task }).collect()
    }
}
