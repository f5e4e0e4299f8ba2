//! Thins out a journal's records evenly over its whole length, so that no part of it looks like an outage.

use std::collections::HashMap;

/// Further kinds count as one.
const MAX_KINDS: usize = 1000;

/// Records are first counted, and then offered in the same order. Each kind gets an equal share of the room, and what a
/// rare one leaves goes to the others.
#[derive(Default)]
pub struct Sample {
    kinds: HashMap<String, Tally>,
    /// How many are kept of a kind. `None` for all.
    share: Option<u64>,
}

#[derive(Default)]
struct Tally {
    total: u64,
    offered: u64,
}

impl Sample {
    fn tally(&mut self, kind: String) -> &mut Tally {
        let has_room = self.kinds.len() < MAX_KINDS || self.kinds.contains_key(&kind);
        self.kinds.entry(if has_room { kind } else { String::new() }).or_default()
    }

    pub fn count(&mut self, kind: String) {
        self.tally(kind).total += 1;
    }

    pub fn fit_into(&mut self, room: usize) {
        let mut totals: Vec<u64> = self.kinds.values().map(|tally| tally.total).collect();
        totals.sort_unstable();
        let mut room = room as u64;
        for (index, total) in totals.iter().enumerate() {
            let share = room / (totals.len() - index) as u64;
            if *total > share {
                self.share = Some(share.max(1));
                return;
            }
            room -= total;
        }
    }

    pub fn keeps(&mut self, kind: String) -> bool {
        let Some(share) = self.share else { return true };
        let tally = self.tally(kind);
        let is_due = tally.offered < tally.total && tally.offered * share % tally.total < share;
        tally.offered += 1;
        is_due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rare_kind_is_kept_whole_and_a_common_one_from_start_to_end() {
        let kind_of = |number: usize| if [930, 931].contains(&number) { "rare" } else { "common" }.to_string();
        let mut sample = Sample::default();
        (0..1002).for_each(|number| sample.count(kind_of(number)));
        sample.fit_into(7);
        let kept: Vec<usize> = (0..1002).filter(|number| sample.keeps(kind_of(*number))).collect();
        assert_eq!(kept, [0, 200, 400, 600, 800, 930, 931]);
    }
}
