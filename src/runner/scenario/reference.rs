//! The run without faults that `sameWithoutFaults` compares with. What it finds stays in memory, since it may be a Secret.

use super::environment::Environment;
use super::failure::StepFailure;
use super::run::{Options, Run};
use super::session::References;
use super::{Probe, Step};
use crate::lab::state::FieldSelection;
use crate::report::CellId;
use crate::report::journal::Verdict;
use crate::runner::suite::{CellContext, CellResult};

const FOLDER: &str = "without-faults";

fn compared_field(step: &Step) -> Option<&FieldSelection> {
    match &step.action.check()?.probe {
        Probe::SameWithoutFaults(field) => Some(field),
        _ => None,
    }
}

impl Run<'_> {
    pub(super) async fn references(&self) -> Result<References, StepFailure> {
        let Some(last) = self.case.steps.iter().rposition(|step| compared_field(step).is_some()) else {
            return Ok(References::new());
        };
        let steps = &self.case.steps[..=last];
        if let Some(known) = &self.options.reference {
            return Ok(steps.iter().map(|step| (step.number, known.clone())).collect());
        }
        let suite = self.context.suite;
        let name = format!("{} without faults", self.case.name);
        let place = CellId { suite: self.scenario.name.clone(), name, ..self.context.place_inside(FOLDER) };
        let options = Options {
            no_faults: true,
            seed: None,
            store: self.options.store.clone(),
            reference: None,
            shared_labs: None,
        };
        let mut references = None;
        let work = async |context: &CellContext| {
            let run = Run { options: &options, context, report: &|_| (), ..*self };
            match run.unless_interrupted(run.record(steps)).await {
                Ok(found) => references = Some(found),
                Err(halt) => return CellResult::could_not_run(halt.reason),
            }
            CellResult::new(Verdict::Passed, String::new(), Vec::new())
        };
        let cell = suite.run_cell(&place, work).await;
        references.ok_or_else(|| StepFailure::could_not_run(format!("in the run without faults, {}", cell.reason)))
    }

    async fn record(&self, steps: &[Step]) -> Result<References, StepFailure> {
        let session = self.start(References::new()).await?;
        let mut references = References::new();
        for step in steps.iter().filter(|step| compared_field(step).is_some() || !step.action.awaits_a_fault()) {
            session.mark().await;
            let Some((check, field)) = step.action.check().zip(compared_field(step)) else {
                self.step(Environment::Lab(&session), step).await?;
                continue;
            };
            tokio::time::sleep(check.within).await;
            let lines = field.lines(&session.mirror().await?.entries(&field.objects));
            if lines.is_empty() {
                let problem =
                    format!("step {}: no such object has the field, so there is nothing to compare", step.number);
                return Err(StepFailure::could_not_run(format!("{problem}\n{}", step.action)));
            }
            references.insert(step.number, lines);
        }
        Ok(references)
    }
}
