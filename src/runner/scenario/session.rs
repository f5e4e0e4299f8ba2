//! What the steps of a running case act on: its lab, rules, commands and logs.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::process::ExitStatus;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::{Mutex, MutexGuard};
use tokio::time::Instant;

use super::failure::StepFailure;
use super::{Case, Check, Probe, Scenario, Step};
use crate::lab::state::{Line, Mirror};
use crate::lab::{Ending, Lab, PodSelector, PodState, Process, Role, Termination};
use crate::report;
use crate::rules::engine::RuleStatus;
use crate::rules::model::MemberRole;
use crate::rules::plan::Plan;

const MAX_LOG_LINE_LENGTH: u64 = 1 << 20;
/// An election takes a few seconds.
const ETCD_PATIENCE: Duration = Duration::from_secs(10);
const WRITE_POLL_PERIOD: Duration = Duration::from_millis(50);

/// What a running case has to tell.
pub enum Event<'a> {
    CaseBegan,
    Starting(&'a [String]),
    LabReady {
        summary: &'a str,
        seed: Option<u64>,
    },
    ClusterReady {
        summary: &'a str,
        seed: Option<u64>,
    },
    /// With what is being waited for.
    WatchingSteadyState(&'a str),
    SteadyState {
        ok: bool,
        words: &'a str,
    },
    StepBegan(&'a Step),
    StepEnded {
        step: &'a Step,
        ok: bool,
        seen: &'a str,
    },
    CaseEnded(&'a report::Cell),
}

/// For each `sameWithoutFaults` step, by its number, what it has to find.
pub type References = HashMap<usize, Vec<Line>>;

/// The moment at which a step began.
#[derive(Clone, Copy)]
pub struct Mark {
    pub time: Timestamp,
    /// 0 in a case that reads no objects.
    pub revision: i64,
}

/// The steps of a `then` use it beside the others.
pub struct Session<'a> {
    /// Kept until the case ends, since a command may leave something running for later steps.
    pub(super) commands: RefCell<Vec<Process>>,
    pub lab: Lab,
    pub(super) scenario: &'a Scenario,
    pub case: &'a Case,
    has_faults: bool,
    /// Where each log ended at the last `enable`.
    log_marks: RefCell<HashMap<&'a str, u64>>,
    /// By step.
    tallies: HashMap<usize, Arc<AtomicU64>>,
    pub(super) mirror: Mutex<Mirror>,
    /// The member that the last step with each role has acted on.
    pub(super) last_holders: RefCell<HashMap<MemberRole, String>>,
    pub(super) references: References,
    /// One for each of the case's own steps so far.
    pub marks: RefCell<Vec<Mark>>,
    /// For each `then`, whether it has come to its end.
    pub(super) has_reacted: Vec<Cell<bool>>,
}

fn code_of(status: ExitStatus) -> i32 {
    Ending::from(status).exit_code().unwrap_or(-1)
}

impl<'a> Session<'a> {
    pub fn new(lab: Lab, scenario: &'a Scenario, case: &'a Case, faults: bool, references: References) -> Self {
        let tally = |step: &Step| match &step.action.check()?.probe {
            Probe::Calls(matcher) => Some((step.number, lab.proxy().control().injector.tally((**matcher).clone()))),
            _ => None,
        };
        let tallies = case.all_steps().filter_map(tally).collect();
        let has_faults = faults && !case.plan.rules.is_empty();
        let has_reacted = case.reactions.iter().map(|_| false.into()).collect();
        Self {
            commands: Default::default(),
            lab,
            scenario,
            case,
            has_faults,
            log_marks: Default::default(),
            tallies,
            mirror: Default::default(),
            last_holders: Default::default(),
            references,
            marks: Default::default(),
            has_reacted,
        }
    }

    pub(super) async fn load_rules(&self, seed: u64) -> Result<(), StepFailure> {
        let mut plan = Plan { seed: Some(seed), ..self.case.plan.clone() };
        if self.case.steady_state.is_some() {
            plan = plan.with_text(&self.case.plan_text(seed));
        }
        self.lab.proxy().control().load(&self.scenario.name, plan).await?;
        Ok(())
    }

    pub fn rules(&self) -> Vec<RuleStatus> {
        self.lab.proxy().control().status(&self.scenario.name).map(|status| status.rules).unwrap_or_default()
    }

    pub fn times_fired(&self, rule: &str) -> u64 {
        self.rules().iter().find(|status| status.name == rule).map_or(0, |status| status.fired)
    }

    /// Whether a rule has fired whose `then` is not through.
    pub fn is_reacting(&self) -> bool {
        let mut reactions = self.case.reactions.iter().zip(&self.has_reacted);
        reactions.any(|(reaction, is_through)| !is_through.get() && self.times_fired(&reaction.rule) > 0)
    }

    /// What the lab stores now.
    pub async fn mirror(&self) -> Result<MutexGuard<'_, Mirror>, StepFailure> {
        let mut mirror = self.mirror.lock().await;
        mirror.catch_up(&self.lab, ETCD_PATIENCE).await?;
        Ok(mirror)
    }

    /// Returns once something may have been written since this revision, or at the deadline. It costs etcd nothing.
    pub(super) async fn wait_for_write(&self, known: i64, deadline: Instant) {
        while Instant::now() < deadline {
            tokio::time::sleep_until(deadline.min(Instant::now() + WRITE_POLL_PERIOD)).await;
            let mut mirror = self.mirror.lock().await;
            if mirror.revision > known || mirror.has_news() {
                return;
            }
        }
    }

    /// As far as it has been read.
    pub(super) async fn known_revision(&self) -> i64 {
        self.mirror.lock().await.revision
    }

    /// The text without the values of the lab's Secrets. If etcd is down, those that were read before have to do.
    pub(super) async fn redact(&self, text: &str) -> String {
        let mut mirror = self.mirror.lock().await;
        if !text.is_empty() && self.case.lab.all(Role::Apiserver).count() > 0 {
            mirror.catch_up(&self.lab, Duration::ZERO).await.ok();
        }
        mirror.secrets.redact(text)
    }

    /// It also keeps the mirror ahead of compaction. Steps may have stopped etcd, which is no error here.
    pub(super) async fn mark(&self) {
        let mut mirror = self.mirror.lock().await;
        if self.case.all_steps().any(|step| step.action.reads_objects()) {
            mirror.catch_up(&self.lab, Duration::ZERO).await.ok();
        }
        self.marks.borrow_mut().push(Mark { time: Timestamp::now(), revision: mirror.revision });
    }

    /// The calls that a `then` checks count from its own rule's `enable`.
    pub fn count_anew(&self, enabled: &[String], keeps_counts: bool) -> io::Result<()> {
        let reactions = self.case.reactions.iter().filter(|reaction| enabled.contains(&reaction.rule));
        let mut steps: Vec<&Step> = reactions.flat_map(|reaction| &reaction.steps).collect();
        if !keeps_counts {
            for component in &self.case.lab.components {
                self.log_marks.borrow_mut().insert(&component.name, self.lab.log(&component.name).metadata()?.len());
            }
            steps.extend(&self.case.steps);
        }
        let tallies = steps.iter().filter_map(|step| self.tallies.get(&step.number));
        tallies.for_each(|tally| tally.store(0, Ordering::Relaxed));
        Ok(())
    }

    /// Returns whether there was anything to switch.
    pub async fn switch(&self, rules: &[String], on: bool) -> Result<bool, StepFailure> {
        for rule in rules.iter().filter(|_| self.has_faults) {
            self.lab.proxy().control().switch(&self.scenario.name, rule, on).await?;
        }
        Ok(self.has_faults)
    }

    /// Returns how many running pods it was.
    pub async fn set_pods(&self, pods: &PodSelector, state: PodState) -> Result<usize, StepFailure> {
        match self.lab.simulation.pods.set(pods, state).await.map_err(StepFailure::could_not_run)? {
            0 => Err(StepFailure::failed(format!("no pod {pods} is running; wait for one first, or say `next: true`"))),
            count => Ok(count),
        }
    }

    pub fn calls(&self, step: usize) -> u64 {
        self.tallies.get(&step).map_or(0, |tally| tally.load(Ordering::Relaxed))
    }

    /// What a `then` has stopped does not count until that is through, since it may start it again.
    fn termination_of(&self, component: &str) -> Option<Termination> {
        self.lab.termination_of(component).filter(|termination| !(termination.was_stopped && self.is_reacting()))
    }

    pub fn exit_code(&self, component: &str) -> Option<i32> {
        self.termination_of(component).map(|termination| code_of(termination.status))
    }

    /// `None` also if a step has stopped it.
    pub fn own_exit_code(&self, component: &str) -> Option<i32> {
        self.termination_of(component)
            .filter(|termination| !termination.was_stopped)
            .map(|termination| code_of(termination.status))
    }

    /// How many lines since the last `enable` have what the check seeks, and the first of them.
    pub fn search_log(&self, component: &str, check: &Check) -> io::Result<(u64, Option<String>)> {
        let mut log = BufReader::new(File::open(self.lab.log(component))?);
        log.seek(SeekFrom::Start(self.log_marks.borrow().get(component).copied().unwrap_or(0)))?;
        let mut count = 0;
        let mut first = None;
        let mut line = Vec::new();
        while log.by_ref().take(MAX_LOG_LINE_LENGTH).read_until(b'\n', &mut line)? > 0 {
            if let (1.., Some(found)) = check.search(&String::from_utf8_lossy(&line)) {
                count += 1;
                first.get_or_insert_with(|| found.to_owned());
            }
            line.clear();
        }
        Ok((count, first))
    }
}
