//! Shrinks a finding to the steps that it needs.

use std::path::Path;

use super::confirm::Reruns;
use super::evidence::Rerun;
use super::{Explorer, Finding, LabChoice, Preparation};
use crate::runner::repeat::Repeats;
use crate::runner::shrink::Cuts;
use crate::runner::suite::Suite;

impl Explorer<'_> {
    /// Leaves out the steps that the finding does not need, for as long as `goes_on`. Its runs are kept in `folder`.
    ///
    /// The error is why one of them could not run. That shows nothing about a step, so the finding is then not minimal.
    pub async fn shrink(
        &self,
        preparation: &Preparation,
        finding: &mut Finding,
        suite: &Suite,
        folder: &Path,
        goes_on: impl Fn(&Finding) -> bool,
    ) -> Result<(), String> {
        let mut parts = finding.parts(&self.workload, preparation.timing);
        let mut reruns = Reruns::beside(suite, folder, "shorter");
        // Later steps build on earlier ones, so they are the likelier to be spare.
        parts.reverse();
        let mut cuts = Cuts::new(parts.len());
        let mut has_tried_the_last = false;
        let mut trouble = None;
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
                return Ok(());
            }
            let mut shorter = Finding {
                left_out: [finding.left_out.clone(), parts[cut.clone()].concat()].concat(),
                ..finding.clone()
            };
            let is_spare = self.still_shows(preparation, &shorter, &mut reruns).await;
            trouble = is_spare.clone().err().or(trouble);
            if is_spare == Ok(true) {
                shorter.repeats = Repeats { failed: finding.repeats.failed + 2, runs: finding.repeats.runs + 2 };
                *finding = shorter;
                parts.drain(cut);
                if parts.len() > 1 {
                    cuts.worked();
                }
            }
        }
        finding.is_minimal = trouble.is_none();
        trouble.map_or(Ok(()), Err)
    }

    async fn still_shows(
        &self,
        preparation: &Preparation,
        shorter: &Finding,
        reruns: &mut Reruns<'_>,
    ) -> Result<bool, String> {
        Ok(self.rerun(preparation, shorter, true, LabChoice::Reused, reruns).await? == Rerun::Same
            && self.rerun(preparation, shorter, false, LabChoice::Reused, reruns).await? == Rerun::Sound
            && self.rerun(preparation, shorter, true, LabChoice::Fresh, reruns).await? == Rerun::Same)
    }
}
