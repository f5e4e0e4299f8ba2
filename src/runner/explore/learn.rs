//! Runs the workload without faults, and prepares the trials from what it did.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::time::Duration;

use super::baseline::Baseline;
use super::derive::{Deriver, SecondFaults};
use super::judge::EXIT_PAUSE;
use super::recording::{Recording, record_until};
use super::trial::{Timing, Trial};
use super::workload::{Origin, Workload};
use super::{Explorer, Filter, LabChoice, order};
use crate::lab::state::{Id, LEADER_ANNOTATION, Line};
use crate::report::journal::Verdict;
use crate::runner::scenario::{CaseObserver, Session, StepFailure};
use crate::runner::suite::{CellContext, CellResult};

/// Two would often agree by chance.
pub const CLEAN_RUNS: usize = 3;
const MIN_QUIET: Duration = Duration::from_secs(2);
const MAX_TAKEOVER: Duration = Duration::from_secs(180);

/// What the clean runs have taught. It holds their objects, Secrets among them, and so stays in memory.
pub struct Preparation {
    pub baseline: Baseline,
    /// First those that the filter admits, in their order.
    pub trials: Vec<Trial>,
    pub second_faults: SecondFaults,
    /// The workload is too large for all of its trials to be derived.
    pub is_cut_off: bool,
    pub timing: Timing,
    /// The calls that the target's role does not allow, in words. The code behind them is never tried.
    pub forbidden_calls: BTreeSet<String>,
}

struct Recorder<'a> {
    workload: &'a Workload<'a>,
    context: &'a CellContext<'a>,
    /// The first clean run, unless this is.
    first: Option<&'a Recording>,
    patience: Duration,
    exits: RefCell<BTreeSet<i32>>,
    /// The components that have ended by the end, in words.
    exit_summary: Cell<String>,
    recorded: Cell<Option<Result<Recording, StepFailure>>>,
}

impl Recorder<'_> {
    /// What the target did at once in the first run may wait for its next round in this one.
    async fn record_when_caught_up(&self, session: &Session<'_>) -> Result<Recording, StepFailure> {
        let masks = &session.case.masks;
        let expected = self.first.map(|first| first.object_counts(masks));
        let is_alike = |run: &Recording| expected.as_ref().is_none_or(|counts| *counts == run.object_counts(masks));
        record_until(session, self.workload, self.context, self.patience, is_alike).await
    }
}

impl CaseObserver for Recorder<'_> {
    async fn cut_short(&self, session: &Session<'_>) {
        loop {
            self.exits.borrow_mut().extend(session.own_exit_code(&self.workload.target.name));
            tokio::time::sleep(EXIT_PAUSE).await;
        }
    }

    async fn follow(&self, session: &Session<'_>, halt: Option<&StepFailure>) {
        self.exit_summary.set(session.describe_exits(&session.own_exits()).await);
        let recorded = match halt {
            Some(halt) => Err(halt.clone()),
            None => self.record_when_caught_up(session).await,
        };
        let with_exits =
            |run: Recording| Recording { exits: self.exits.take().into_iter().chain(run.exit).collect(), ..run };
        self.recorded.set(Some(recorded.map(with_exits)));
    }
}

impl Explorer<'_> {
    /// The first clean run waits long, and shows how late the cluster still changes.
    fn quiet_after(&self, first: Option<&Recording>) -> Duration {
        let lingering = first.map(|run| run.since(run.marks.last()).saturating_sub(self.patience));
        lingering.map_or(self.patience, |span| (MIN_QUIET + Duration::from_secs(span.as_secs())).min(self.patience))
    }

    /// Makes a run without faults. `first` is the first of those, unless this is.
    pub async fn observe(
        &self,
        first: Option<&Recording>,
        lab: LabChoice,
        context: &CellContext<'_>,
    ) -> Result<Recording, CellResult> {
        let script = self.workload.script(Duration::ZERO, self.quiet_after(first), 4 * self.patience);
        let recorder = Recorder {
            workload: &self.workload,
            context,
            first,
            patience: self.patience,
            exits: Default::default(),
            exit_summary: Cell::default(),
            recorded: None.into(),
        };
        let conclusion = self.run(&script, true, None, lab, context, &recorder).await;
        match recorder.recorded.take() {
            Some(Ok(run)) if run.calls.is_empty() => {
                let reason = format!(
                    "{} made no call, so there is nothing to explore\nit has to use the KUBECONFIG that it is given\n{}",
                    self.workload.target.name,
                    recorder.exit_summary.take()
                );
                Err(CellResult::new(Verdict::Inconclusive, reason, Vec::new()))
            }
            Some(Ok(run)) => Ok(run),
            Some(Err(halt)) => {
                let (problem, advice) = match halt.step.map(|number| script.origin_of(number)) {
                    Some(Origin::Task(task)) => {
                        (format!("fails without faults, at {}", self.workload.name_of(task)), "")
                    }
                    Some(_) => (
                        "does not become idle without faults".into(),
                        "\nif that is as it should be, add it to the scenario's `mask`",
                    ),
                    None => return Err(CellResult::could_not_run(halt.reason)),
                };
                let luck = if first.is_none() { "" } else { "is not repeatable: it passed before, and now " };
                let detail = halt.reason.split_once(": ").map_or("", |(_, detail)| detail);
                Err(CellResult::could_not_run(format!("the workload {luck}{problem}\n{}{advice}", detail.trim_end())))
            }
            None => Err(conclusion),
        }
    }

    /// The error says what differed.
    pub fn learn(&self, runs: &[Recording], filter: &Filter) -> Result<Preparation, String> {
        let masks = &self.workload.case.masks;
        let baseline = Baseline::learn(runs, masks).map_err(|unsteady| {
            let advice = "have its last steps wait for the end, or add these to the scenario's `mask`";
            format!("the workload is not repeatable without faults\n{}\n{advice}", unsteady.join("\n"))
        })?;
        let last = runs.last().ok_or("there was no clean run")?;
        let takeover = lease_of(last).unwrap_or_default().min(MAX_TAKEOVER);
        let phases = self.workload.phases();
        let deriver = Deriver::new(last, &phases, &baseline.naming, masks);
        let mut trials = deriver.trials(!takeover.is_zero());
        trials.retain(|trial| trial.fits(&self.workload));
        let (admitted, others): (Vec<_>, Vec<_>) = trials.into_iter().partition(|trial| filter.admits(trial));
        let admitted = order::most_novel_first(admitted, &deriver.changing_resources());
        Ok(Preparation {
            second_faults: SecondFaults::new(runs, &baseline.naming),
            is_cut_off: deriver.is_cut_off(&admitted),
            timing: Timing { patience: self.patience, quiet: self.quiet_after(runs.first()), takeover },
            forbidden_calls: deriver.forbidden_calls(),
            baseline,
            trials: [admitted, others].concat(),
        })
    }
}

/// How long the target's leader lease lasts, if it has one. Older programs keep it in an annotation.
pub(super) fn lease_of(run: &Recording) -> Option<Duration> {
    let written: BTreeSet<Id> = run.written_by_target().collect();
    let locks =
        run.entries.iter().filter(|entry| written.contains(&entry.id) && entry.id.namespace != "kube-node-lease");
    let seconds = |line: &Line| match &*line.path {
        "spec.leaseDurationSeconds" => line.value.parse().ok(),
        LEADER_ANNOTATION => {
            serde_json::from_str::<serde_json::Value>(&line.value).ok()?["leaseDurationSeconds"].as_u64()
        }
        _ => None,
    };
    locks.flat_map(|entry| entry.lines.iter().flatten()).filter_map(seconds).max().map(Duration::from_secs)
}
