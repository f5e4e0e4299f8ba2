//! Finds a client's bugs with no plan: learns from clean runs, derives trials from them, and judges each.
//!
//! Every run is an ordinary scenario, so a finding is a file that `kubefault run` takes.

mod baseline;
mod bug_report;
mod condition_logs;
mod confirm;
mod derive;
mod evidence;
mod exploration;
mod filter;
mod finding;
mod history;
mod judge;
mod learn;
mod naming;
mod order;
mod recording;
mod set_up;
mod shorten;
mod spec;
mod symptom;
#[cfg(test)]
mod tests;
mod trial;
mod trial_script;
mod workload;

use std::sync::Arc;
use std::time::Duration;

pub use confirm::TrialResult;
pub use exploration::{Event, Options, SavedFinding, Summary, explore};
pub use filter::Filter;
pub use finding::Finding;
pub use history::{EarlierFinding, History};
pub use learn::{CLEAN_RUNS, Preparation};
pub use trial::{Kind, Trial};
use workload::Script;
pub use workload::Workload;

use crate::lab::Pool;
use crate::lab::binaries::Store;
use crate::lab::state::Line;
use crate::rules::model::fingerprint;
use crate::runner::scenario::{self, CaseObserver, SharedLabs, run_case_with};
use crate::runner::suite::{CellContext, CellResult};

pub struct Explorer<'a> {
    pub workload: Workload<'a>,
    pub patience: Duration,
    pub store: Arc<Store>,
    /// Without it, each run gets a fresh lab.
    pub pool: Option<Arc<Pool>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LabChoice {
    /// One from the pool, if any is idle.
    Reused,
    /// A fresh one, which then joins the pool.
    NewForPool,
    /// Just as `kubefault run` would start it.
    Fresh,
}

/// A file name that shows the text, and differs for different texts.
pub fn slug(text: &str) -> String {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let plain: String = words.collect::<Vec<_>>().join("-").to_ascii_lowercase().chars().take(80).collect();
    format!("{plain}-{}", hex::encode(&fingerprint([text.as_bytes()])[..2]))
}

impl Explorer<'_> {
    async fn run(
        &self,
        script: &Script,
        no_faults: bool,
        reference: Option<Vec<Line>>,
        lab: LabChoice,
        context: &CellContext<'_>,
        observer: &impl CaseObserver,
    ) -> CellResult {
        let shared_labs = self.pool.clone().filter(|_| lab != LabChoice::Fresh).map(|pool| SharedLabs {
            pool,
            set_up_steps: self.workload.set_up_tasks,
            starts_anew: lab == LabChoice::NewForPool,
        });
        let options = scenario::Options { no_faults, seed: None, store: self.store.clone(), reference, shared_labs };
        let scenario = match self.workload.read(script) {
            Ok(scenario) => scenario,
            Err(reason) => return CellResult::could_not_run(reason),
        };
        let Some(case) = scenario.cases.first() else { return CellResult::could_not_run("the trial is empty") };
        CellResult {
            repro: None,
            ..Box::pin(run_case_with(&scenario, case, &options, context, &|_| (), observer)).await
        }
    }
}
