//! Shrinks a finding to the steps that it needs.

use std::path::Path;

use super::confirm::{Rerun, Reruns};
use super::{Explorer, Finding, Lessons};
use crate::cell::Site;
use crate::search::shrink::Cuts;

impl Explorer<'_> {
    /// Leaves out the steps that the finding does not need, for as long as `goes_on`. Its runs are kept in `folder`.
    pub async fn shrink(
        &self,
        lessons: &Lessons,
        finding: &mut Finding,
        site: &Site,
        folder: &Path,
        goes_on: impl Fn(&Finding) -> bool,
    ) {
        let (mut parts, mut reruns) =
            (finding.parts(&self.workload, lessons.pace), Reruns::beside(site, folder, "shorter"));
        // Later steps build on earlier ones, so they are the likelier to be spare.
        parts.reverse();
        let mut cuts = Cuts::new(parts.len());
        let mut has_tried_the_last = false;
        loop {
            let cut = match parts.len() {
                0 => break,
                // `Cuts` always leaves one, and here none has to stay.
                1 if std::mem::replace(&mut has_tried_the_last, true) => break,
                1 => 0..1,
                length => match cuts.next(length) {
                    Some(cut) => cut,
                    None => break,
                },
            };
            if !goes_on(finding) {
                return;
            }
            let mut shorter = Finding {
                left_out: [finding.left_out.clone(), parts[cut.clone()].concat()].concat(),
                ..finding.clone()
            };
            let is_promising = self.rerun(lessons, &shorter, true, &mut reruns).await == Ok(Rerun::Same)
                && self.rerun(lessons, &shorter, false, &mut reruns).await == Ok(Rerun::Sound);
            if is_promising && self.rerun(lessons, &shorter, true, &mut reruns).await == Ok(Rerun::Same) {
                shorter.repeats = (finding.repeats.0 + 2, finding.repeats.1 + 2);
                *finding = shorter;
                parts.drain(cut);
                if parts.len() > 1 {
                    cuts.worked();
                }
            }
        }
        finding.is_minimal = site.signals.interruption().is_none();
    }
}
