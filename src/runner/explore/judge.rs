//! Judges a trial, while its lab still stands.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use super::baseline::Baseline;
use super::recording::{LOOK_PAUSE, Recording, has_written, record, record_until};
use super::symptom::{Difference, DifferenceKind, Symptom};
use super::trial::{Kind, Series, Trial};
use super::trial_script::FIRST_RULE;
use super::workload::{Origin, Script, Task, Workload};
use crate::lab::state::Mirror;
use crate::report::journal::Verdict;
use crate::rules::model::{Verb, Word};
use crate::runner::scenario::{Action, CaseObserver, Cycle, Probe, Session, Step, StepFailure};
use crate::runner::suite::CellContext;

pub const EXIT_PAUSE: Duration = Duration::from_millis(50);
/// What programs exit with when they give up. Go's runtime takes 2 for a panic.
const ORDERLY_FAILURE: i32 = 1;

/// From an apiserver. A target that is being restarted serves no webhook.
const WEBHOOK_IS_DOWN: [&str; 2] = ["failed calling webhook", "conversion webhook for"];
/// Likewise. A webhook that reads from a cache denies what depends on an object that it has not seen yet.
const WEBHOOK_DENIES: &str = "denied the request";

pub enum Judgement {
    Sound,
    Shows(Symptom),
    /// The command of this task failed while the target was still catching up.
    GaveUpEarly {
        task: usize,
        /// The other steps then passed, and the end was that of the clean runs.
        ends_alike: bool,
    },
    /// A program in a pod has given up where that is usual, and counts on being started again.
    AwaitsRestart(&'static str),
    /// The second replica has exited before it had written anything, as over a port that the first one has.
    NoSuccessor,
    CouldNotRun(String),
}

pub struct Outcome {
    pub judgement: Judgement,
    /// A fault that fires only after a step has failed is not the cause.
    pub has_fired: bool,
    /// The components that have exited, in words.
    pub exits: String,
    /// Such as "etcd 3.5.16, kube-apiserver 1.34.3".
    pub versions: String,
    pub run: Recording,
}

pub struct Judge<'a> {
    pub trial: &'a Trial,
    pub workload: &'a Workload<'a>,
    pub context: &'a CellContext<'a>,
    pub baseline: &'a Baseline,
    pub script: &'a Script,
    /// What the script's own steps look for. The end is then not compared with that of the clean runs.
    pub sought: Option<&'a Symptom>,
    /// Whether a finding has this title.
    pub is_known: &'a dyn Fn(&str) -> bool,
    pub patience: Duration,
    /// The latest.
    pub run: RefCell<Option<Recording>>,
    pub outcome: Cell<Option<Outcome>>,
}

impl CaseObserver for Judge<'_> {
    async fn cut_short(&self, session: &Session<'_>) {
        let has_exited = async {
            while self.unusual_exit(session).is_none() && !self.has_lost_successor(session) {
                tokio::time::sleep(EXIT_PAUSE).await;
            }
        };
        tokio::select! {
            () = has_exited => {}
            () = self.until_known_damage(session) => {}
        }
    }

    async fn follow(&self, session: &Session<'_>, halt: Option<&StepFailure>) {
        let has_fired = session.times_fired(self.trial.kind().as_str()) > 0;
        let judgement = self.judge(session, halt).await.unwrap_or_else(|halt| Judgement::CouldNotRun(halt.reason));
        let exits = session.describe_exits(&session.own_exits()).await;
        let run = match self.run.take() {
            Some(run) => run,
            None => record(session, self.workload, self.context).await.unwrap_or_default(),
        };
        self.outcome.set(Some(Outcome { judgement, has_fired, exits, versions: session.lab.summary.clone(), run }));
    }
}

fn finds_webhook_down(output: &str) -> bool {
    WEBHOOK_IS_DOWN.iter().any(|words| output.contains(words))
}

fn is_turned_away(output: &str) -> bool {
    finds_webhook_down(output) || output.contains(WEBHOOK_DENIES)
}

fn has_own_time_limit(step: &Step) -> bool {
    match &step.action {
        Action::Run(_) => true,
        Action::Expect(check) => matches!(check.probe, Probe::Run(_)) && check.within.is_zero(),
        _ => false,
    }
}

impl Judge<'_> {
    /// A leader that has lost its lease is right to exit.
    fn is_usual_exit(&self, code: Option<i32>) -> bool {
        self.trial.has_successor() && matches!(code, Some(0 | ORDERLY_FAILURE))
    }

    fn unusual_exit(&self, session: &Session) -> Option<Symptom> {
        let code = session.own_exit_code(&self.workload.target.name);
        let code = code.filter(|code| !self.baseline.exits.contains(code) && !self.is_usual_exit(Some(*code)));
        code.map(|_| Symptom::Exit { code, clean: self.baseline.exit })
    }

    fn has_lost_successor(&self, session: &Session) -> bool {
        self.trial.has_successor() && session.own_exit_code(&self.workload.successor).is_some()
    }

    /// No later step can undo that an object has been made again. A finding that is new gets its whole run.
    async fn until_known_damage(&self, session: &Session<'_>) {
        if self.sought.is_some() {
            return std::future::pending().await;
        }
        let limits = self.baseline.creation_limits(&session.case.masks);
        loop {
            tokio::time::sleep(LOOK_PAUSE).await;
            let is_over_a_limit = |mirror: &Mirror| limits.iter().any(|(id, limit)| mirror.times_created(id) > *limit);
            if !session.mirror().await.is_ok_and(|mirror| is_over_a_limit(&mirror)) {
                continue;
            }
            let made_again = self.made_again(session).await.unwrap_or_default();
            let is_known = |difference: &Difference| (self.is_known)(&difference.headline());
            if !made_again.is_empty() && made_again.iter().all(is_known) {
                return;
            }
        }
    }

    async fn made_again(&self, session: &Session<'_>) -> Result<Vec<Difference>, StepFailure> {
        let run = record(session, self.workload, self.context).await?;
        let mut differences = self.baseline.differences(&run, &session.case.masks);
        differences.retain(|difference| difference.kind == DifferenceKind::MadeAgain);
        Ok(differences)
    }

    /// Why it is usual for the target to have exited, if it is. Its kubelet would start it again, as a `crash` trial does.
    fn reason_to_give_up(&self, run: &Recording) -> Option<&'static str> {
        if self.workload.target.pod.is_none() || run.exit != Some(ORDERLY_FAILURE) {
            return None;
        }
        let since_start = match self.trial {
            Trial::SecondFault { first: (Kind::Crash, _), .. } => run.calls_after(FIRST_RULE),
            _ => &run.calls,
        };
        let has_watched = since_start.iter().any(|it| it.call.verb == Some(Verb::Watch) && it.has_succeeded);
        if !has_watched {
            return Some("before it had begun to watch");
        }
        self.is_fault_in_start_up().then_some("over a write of its start-up")
    }

    /// A lease is renewed from the start on, and not only then.
    fn is_fault_in_start_up(&self) -> bool {
        let follows_start = |task: &Task| task.cycle_of(&self.workload.target.name) == Some(Cycle::Start);
        let is_write = |series: &Series| Verb::WRITES.contains(&series.verb) && series.family.resource != "leases";
        self.workload.tasks.get(self.trial.task()).is_some_and(follows_start)
            && self.trial.series().is_some_and(is_write)
    }

    async fn judge(&self, session: &Session<'_>, halt: Option<&StepFailure>) -> Result<Judgement, StepFailure> {
        if self.has_lost_successor(session) {
            return Ok(match has_written(&self.workload.successor, self.context)? {
                true => Judgement::Shows(Symptom::SuccessorExit),
                false => Judgement::NoSuccessor,
            });
        }
        let judgement = self.judge_steps_and_end(session, halt).await?;
        let Judgement::Shows(Symptom::Exit { code: Some(code), .. }) = judgement else { return Ok(judgement) };
        let exit = format!("{} has exited with code {code}", self.workload.target.name);
        self.context.journal.notice(&exit);
        let run = record(session, self.workload, self.context).await?;
        Ok(self.reason_to_give_up(&run).map_or(judgement, Judgement::AwaitsRestart))
    }

    async fn judge_steps_and_end(
        &self,
        session: &Session<'_>,
        halt: Option<&StepFailure>,
    ) -> Result<Judgement, StepFailure> {
        let symptom = match (self.unusual_exit(session), halt) {
            (Some(exit), _) => Some(exit),
            (None, None) if self.sought.is_some() => None,
            (None, None) => self.lasting_symptom(session).await?,
            (None, Some(StepFailure { verdict: Verdict::Failed, step: None, reason })) => {
                let first = self.made_again(session).await?.into_iter().next();
                let first = first.ok_or_else(|| StepFailure::could_not_run(reason))?;
                Some(Symptom::State { first: Box::new(first), others: Vec::new() })
            }
            (None, Some(halt)) => {
                let number = halt.step.filter(|_| halt.verdict == Verdict::Failed).ok_or_else(|| halt.clone())?;
                // The first line has the step's number in the script, and the last leads to this run's logs.
                let lines = halt.reason.lines().skip(1).filter(|line| !line.starts_with("logs: "));
                let detail = lines.collect::<Vec<_>>().join("\n");
                match self.script.origin_of(number) {
                    Origin::Task(task) => {
                        let was_turned_away = is_turned_away(&detail);
                        if let Some(ends_alike) = self.wait_longer(session, number, was_turned_away).await?
                            && self.unusual_exit(session).is_none()
                        {
                            return Ok(if ends_alike && finds_webhook_down(&detail) {
                                Judgement::Sound
                            } else {
                                Judgement::GaveUpEarly { task, ends_alike }
                            });
                        }
                        let storm = self.storm_in(&record(session, self.workload, self.context).await?);
                        let detail =
                            storm.iter().fold(detail, |detail, storm| format!("{detail}\n{}", storm.details()));
                        Some(self.unusual_exit(session).unwrap_or(Symptom::Step { task, detail }))
                    }
                    Origin::Settle | Origin::Fault => Some(Symptom::NeverIdle { detail }),
                    Origin::Verdict => self.sought.cloned(),
                }
            }
        };
        Ok(symptom.map_or(Judgement::Sound, Judgement::Shows))
    }

    /// A command's own time limit cannot be stretched as a check's is, so the target gets its time after the command.
    ///
    /// `None` if more time would not have helped. Otherwise, whether the run then ends as a clean one does.
    async fn wait_longer(
        &self,
        session: &Session<'_>,
        number: usize,
        was_turned_away: bool,
    ) -> Result<Option<bool>, StepFailure> {
        let mut steps = session.case.steps.iter().skip_while(|step| step.number != number);
        let Some(failed) = steps.next().filter(|step| has_own_time_limit(step)) else { return Ok(None) };
        let known = session.mirror().await?.change_count();
        let has_changed = async || {
            let mirror = session.mirror().await?;
            Ok::<_, StepFailure>(mirror.changes_since(known).iter().any(|change| change.counts(&session.case.masks)))
        };
        while session.is_reacting() {
            tokio::time::sleep(EXIT_PAUSE).await;
        }
        tokio::time::sleep(self.patience).await;
        // A command may fail just because it has run before, so it is repeated only if it was turned away, or the
        // cluster shows no progress.
        if was_turned_away || !has_changed().await? {
            // What the command had done before it was turned away can make it fail in another way.
            let is_stuck = |output: &String| !was_turned_away || is_turned_away(output);
            if session.failure_of(failed).await?.as_ref().is_some_and(is_stuck) {
                return Ok(None);
            }
            if !was_turned_away && has_changed().await? {
                // It may have mended the damage itself.
                return Ok(Some(false));
            }
        }
        for step in steps {
            if session.failure_of(step).await?.is_some() {
                return Ok(Some(false));
            }
        }
        Ok(Some(self.sought.is_none() && self.lasting_symptom(session).await?.is_none()))
    }

    /// A target may be waiting to try again, so only what outlasts the patience counts.
    async fn lasting_symptom(&self, session: &Session<'_>) -> Result<Option<Symptom>, StepFailure> {
        let mut symptom = None;
        let is_final = |run: &Recording| {
            symptom = self.symptom_of(run, session);
            symptom.as_ref().is_none_or(Symptom::is_permanent)
        };
        let run = record_until(session, self.workload, self.context, self.patience, is_final).await?;
        self.run.replace(Some(run));
        Ok(symptom)
    }

    fn symptom_of(&self, run: &Recording, session: &Session) -> Option<Symptom> {
        let baseline = self.baseline;
        let exit = (run.exit != baseline.exit && !self.is_usual_exit(run.exit))
            .then_some(Symptom::Exit { code: run.exit, clean: baseline.exit });
        let state = || {
            let mut differences = baseline.differences(run, &session.case.masks).into_iter();
            Some(Symptom::State { first: Box::new(differences.next()?), others: differences.collect() })
        };
        exit.or_else(state).or_else(|| self.storm_in(run))
    }

    fn storm_in(&self, run: &Recording) -> Option<Symptom> {
        let storm = |calls, limit, goes_on| {
            (calls > limit).then(|| Symptom::Storm { calls, limit, goes_on, commonest: run.commonest_call() })
        };
        storm(run.recent_calls(), self.baseline.idle_limit(), true)
            .or_else(|| storm(run.calls.len() as u64, self.baseline.call_limit(run.length()), false))
    }
}
