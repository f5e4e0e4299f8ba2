//! Looks through a command's output or a log for what a check seeks.

use std::ops::RangeInclusive;

use super::Check;

const SHOWN_LINES: usize = 10;

impl Check {
    pub(super) fn looks_for_text(&self) -> bool {
        self.contains.is_some() || self.matches.is_some()
    }

    pub(super) fn bounds(&self) -> RangeInclusive<u64> {
        self.at_least.unwrap_or(self.at_most.is_none().into())..=self.at_most.unwrap_or(u64::MAX)
    }

    /// How often the text has what is sought, and the first line in which it does.
    pub(super) fn search<'t>(&self, text: &'t str) -> (u64, Option<&'t str>) {
        let tally = |mut starts: Box<dyn Iterator<Item = usize> + '_>| {
            starts.next().map_or((0, None), |first| (1 + starts.count() as u64, Some(first)))
        };
        let contained = self
            .contains
            .iter()
            .map(|sought| tally(Box::new(text.match_indices(sought.as_str()).map(|(start, _)| start))));
        let matched =
            self.matches.iter().map(|regex| tally(Box::new(regex.find_iter(text).map(|found| found.start()))));
        let (count, first) = contained.chain(matched).min().unwrap_or_default();
        let line_at = |offset: usize| text[text[..offset].rfind('\n').map_or(0, |end| end + 1)..].lines().next();
        (count, first.and_then(line_at))
    }
}

pub fn last_lines(text: &str) -> String {
    let text = anstream::adapter::strip_str(text).to_string();
    let mut lines: Vec<&str> = text.lines().rev().take(SHOWN_LINES).collect();
    lines.reverse();
    lines.join("\n")
}
