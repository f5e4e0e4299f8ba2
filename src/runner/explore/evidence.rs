//! Decides from a suspect's repeats whether it is a finding.

use crate::report::journal::Verdict;
use crate::runner::repeat::{Evidence, Repeats};

/// So many repeats that do not show the symptom dismiss it.
const MAX_MISSES: usize = 2;
/// The same for repeats in which the fault does not fire.
const MAX_NOT_FIRED: usize = 2;

/// How one more run of a suspect went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rerun {
    Sound,
    Same,
    /// It failed in another way.
    Other,
    /// The fault was on and did not fire, so this is no run with the fault.
    NotFired {
        shows_symptom: bool,
    },
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Dismissal {
    #[error("only in {} of {} runs", .0.failed, .0.runs)]
    Rare(Repeats),
    #[error("it also fails without the fault")]
    FailsWithoutFault,
    #[error("its repeats failed in other ways")]
    FailsInOtherWays,
    #[error("the fault did not fire in its repeats")]
    NotFired,
    #[error("the target keeps its conditions as a log")]
    InConditionLog,
    #[error("a repeat could not run\n{0}")]
    CouldNotRun(String),
}

impl Dismissal {
    pub fn verdict(&self) -> Verdict {
        match self {
            Self::Rare(_) | Self::InConditionLog => Verdict::Passed,
            Self::FailsWithoutFault | Self::FailsInOtherWays | Self::NotFired => Verdict::Inconclusive,
            Self::CouldNotRun(_) => Verdict::CouldNotRun,
        }
    }
}

/// A suspect that has shown once must show `needed` more times, and not without the fault. `rerun` is told if that is on.
pub async fn weigh(
    needed: usize,
    mut rerun: impl AsyncFnMut(bool) -> Result<Rerun, String>,
) -> Result<Repeats, Dismissal> {
    let evidence = Evidence { failures: needed + 1, passes: MAX_MISSES };
    let mut has_passed = false;
    let mut not_fired = 0;
    let run_once = async |_| match rerun(true).await.map_err(Dismissal::CouldNotRun)? {
        Rerun::NotFired { shows_symptom: true } => Err(Dismissal::FailsWithoutFault),
        Rerun::NotFired { shows_symptom: false } => {
            not_fired += 1;
            if not_fired == MAX_NOT_FIRED { Err(Dismissal::NotFired) } else { Ok(Repeats::default()) }
        }
        outcome => {
            has_passed |= outcome == Rerun::Sound;
            Ok(Repeats { failed: usize::from(outcome == Rerun::Same), runs: 1 })
        }
    };
    let repeats = evidence.gather(Repeats { failed: 1, runs: 1 }, run_once).await?;
    if !evidence.proves_failure(repeats) {
        return Err(if has_passed { Dismissal::Rare(repeats) } else { Dismissal::FailsInOtherWays });
    }
    match rerun(false).await.map_err(Dismissal::CouldNotRun)? {
        Rerun::Sound => Ok(repeats),
        _ => Err(Dismissal::FailsWithoutFault),
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::Rerun::{Other, Same, Sound};
    use super::*;

    const NOT_FIRED: Rerun = Rerun::NotFired { shows_symptom: false };

    /// A run beyond those that are given could not run.
    fn weighed(with_fault: &[Rerun], without: &[Rerun]) -> Result<Repeats, Dismissal> {
        let mut outcomes = [without.iter(), with_fault.iter()];
        let rerun = async |has_faults: bool| outcomes[usize::from(has_faults)].next().copied().ok_or("no lab".into());
        weigh(2, rerun).now_or_never().unwrap()
    }

    #[test]
    fn a_finding_counts_only_the_runs_in_which_its_fault_fired() {
        assert_eq!(weighed(&[Same, Same], &[Sound]), Ok(Repeats { failed: 3, runs: 3 }));
        assert_eq!(weighed(&[Same, Sound, Same], &[Sound]), Ok(Repeats { failed: 3, runs: 4 }));
        assert_eq!(weighed(&[NOT_FIRED, Same, Same], &[Sound]), Ok(Repeats { failed: 3, runs: 3 }));
    }

    #[test]
    fn each_dismissal_has_its_cause() {
        let could_not_run = || Dismissal::CouldNotRun("no lab".into());
        for (with_fault, without, expected) in [
            (&[Sound, Sound][..], &[][..], Dismissal::Rare(Repeats { failed: 1, runs: 3 })),
            (&[Other, Same, Sound], &[], Dismissal::Rare(Repeats { failed: 2, runs: 4 })),
            (&[Other, Other], &[], Dismissal::FailsInOtherWays),
            (&[Same, Same], &[Same], Dismissal::FailsWithoutFault),
            (&[Same, Same], &[Other], Dismissal::FailsWithoutFault),
            (&[Same, Rerun::NotFired { shows_symptom: true }], &[Sound], Dismissal::FailsWithoutFault),
            (&[NOT_FIRED, NOT_FIRED], &[], Dismissal::NotFired),
            (&[Same], &[], could_not_run()),
            (&[Same, Same], &[], could_not_run()),
        ] {
            assert_eq!(weighed(with_fault, without), Err(expected), "{with_fault:?} {without:?}");
        }
    }
}
