//! One run of the user's command through the proxy, under one plan.

mod cluster;
mod credentials;
mod error;
mod supervise;
mod target;

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use cluster::Cluster;
pub use error::ClusterError;
use supervise::Ended;
pub use target::{RunningTarget, SelectedTarget, Target};

use crate::Error;
use crate::control::admin::{Admin, AdminConfig};
use crate::lab::{Ending, NOT_RUNNABLE, log_tail};
use crate::report::journal::{Record, RuleResult, Verdict};
use crate::rules::files;
use crate::rules::plan::{Deployment, Draft, Match, Plan, name_after};
use crate::runner::suite::{CellContext, CellResult, Repro};

const COMMAND_LOG: &str = "command.log";
const RESET_LOG: &str = "reset.log";
const SHOWN_LINES: usize = 15;

/// What the user wants run, whatever the plan.
pub struct UserCommand {
    /// A program and its arguments.
    pub command: Vec<OsString>,
    pub limit: Option<Duration>,
    /// A shell command that is run first, bypassing the proxy.
    pub reset: Option<String>,
    /// It gets kubefault's own streams, terminal and signals, in place of a log.
    pub is_attached: bool,
}

#[derive(Clone)]
pub struct NamedPlan {
    pub name: String,
    pub plan: Plan,
    pub draft: Draft,
    /// A test need not give it a chance to fire, since the user did not ask for this very plan.
    pub is_offered: bool,
}

pub struct CommandRun<'a> {
    pub test: &'a UserCommand,
    pub target: &'a Target,
    /// `None` for a baseline.
    pub faults: Option<&'a NamedPlan>,
    /// What the command sees as `KUBEFAULT_CELL`.
    pub name: &'a str,
    /// The arguments that would run a reproducer. With none, it leaves no reproducer.
    pub rerun: &'a [String],
}

impl NamedPlan {
    /// From files, folders or built-in names.
    pub fn read_all(paths: &[PathBuf], deployment: &Deployment) -> Result<Vec<Self>, Error> {
        let plans = files::read_all(paths, |path, source| {
            let (plan, draft) = Draft::read(source, deployment)?;
            Ok(Self { name: name_after(path), plan, draft, is_offered: false })
        })?;
        files::require_distinct("plan", plans.iter().map(|faults| &faults.name))?;
        Ok(plans)
    }

    pub fn read(path: &Path, deployment: &Deployment) -> Result<Self, Error> {
        match path.is_dir() {
            true => Err(Error::bad_input(format!("{} is a folder; only `matrix` takes several plans", path.display()))),
            false => Ok(Self::read_all(&[path.into()], deployment)?.remove(0)),
        }
    }

    pub fn with_seed(&self, seed: u64) -> Self {
        let mut seeded = self.clone();
        (seeded.plan.seed, seeded.draft.seed) = (Some(seed), Some(seed));
        seeded
    }
}

impl CommandRun<'_> {
    pub async fn run(&self, context: &CellContext<'_>) -> CellResult {
        let started = tokio::select! {
            started = self.target.start(context.journal.clone(), Some(&context.folder)) => started,
            _ = context.suite.signals.interrupted() => Err("interrupted".into()),
        };
        let concluded = match started {
            Ok(running) => self.run_on(running, context).await,
            Err(reason) => Err(reason),
        };
        let mut conclusion = concluded.unwrap_or_else(CellResult::could_not_run);
        match (conclusion.verdict, self.faults) {
            (Verdict::Failed, None) => {
                conclusion.verdict = Verdict::CouldNotRun;
                conclusion.reason.insert_str(0, "even without faults, ");
            }
            (Verdict::Failed, Some(faults)) if !self.rerun.is_empty() => {
                conclusion.repro = Some(self.repro(faults, context))
            }
            _ => {}
        }
        conclusion
    }

    fn repro(&self, faults: &NamedPlan, context: &CellContext) -> Repro {
        let exact = context
            .hits(&faults.name)
            .map(|hits| faults.draft.without_unfired(&hits).pinned(&hits, |rule| rule.when.probability.is_some()));
        // With its seed, the plan itself is the next best thing.
        let text = exact.filter(|exact| exact.plan().is_ok()).as_ref().unwrap_or(&faults.draft).text();
        Repro { text, rerun: self.rerun.into() }
    }

    async fn run_on(&self, running: RunningTarget, context: &CellContext<'_>) -> Result<CellResult, String> {
        self.reset(&running, context).await?;
        let control = running.proxy().control().clone();
        let admin = Admin::bind(&AdminConfig::at("127.0.0.1:0")).await.map_err(|error| error.to_string())?;
        let calls = control.injector.tally(Match::of_api());
        if let Some(NamedPlan { name, plan, .. }) = self.faults {
            control.load_for_first_call(name, plan.clone()).await.map_err(|error| error.to_string())?;
        }
        let (program, arguments) = self.test.command.split_first().ok_or("there is no command")?;
        let mut command = running.command(program, &running.kubeconfig);
        command.args(arguments).env("KUBEFAULT_ADMIN", &admin.address).env("KUBEFAULT_CELL", self.name);
        let log = (!self.test.is_attached).then(|| File::create(context.folder.join(COMMAND_LOG))).transpose();
        let log = log.map_err(|error| format!("cannot write {COMMAND_LOG}: {error}"))?;
        let started = Instant::now();
        let ended = tokio::select! {
            ended = supervise::run(command, log, self.test.limit, &context.suite.signals) => ended.map_err(explain)?,
            never = admin.serve(control.clone(), Default::default()) => match never {},
        };
        let held = ended.ending == Ending::Exited(0);
        context.journal.write(Record::Step {
            step: 1,
            action: "run",
            names: &[],
            held,
            duration_ms: started.elapsed(),
        });
        let trouble = match self.target {
            Target::Cluster(cluster) if !held && ended.ending != Ending::Interrupted => {
                cluster.accepts_user().await.err()
            }
            _ => running.exited_component(),
        };
        // Once for a matrix, with its baseline.
        let remark = running.remark().filter(|_| self.faults.is_none() || self.test.is_attached);
        drop(running);
        // A test may have loaded plans of its own through the control API.
        let rules =
            control.statuses().into_iter().flat_map(|status| match self.faults.filter(|own| own.name == status.name) {
                Some(own) => RuleResult::of_plan(&own.plan, &status.rules),
                None => RuleResult::of_status(&status),
            });
        let made_calls = calls.load(std::sync::atomic::Ordering::Relaxed) > 0;
        let mut conclusion = self.judge(&ended, rules.collect(), made_calls, context);
        conclusion.reason.extend(remark.map(|remark| format!("\n{remark}")));
        Ok(match trouble {
            Some(trouble) => {
                CellResult::new(Verdict::CouldNotRun, format!("{trouble}\n{}", conclusion.reason), conclusion.rules)
            }
            None => conclusion,
        })
    }

    async fn reset(&self, running: &RunningTarget, context: &CellContext<'_>) -> Result<(), String> {
        let Some(script) = &self.test.reset else { return Ok(()) };
        let mut command = running.command("sh", &running.direct_kubeconfig);
        let path = context.folder.join(RESET_LOG);
        command.args(["-c", script]).env("KUBEFAULT_CELL", self.name);
        let log = File::create(&path).map_err(|error| format!("cannot write {RESET_LOG}: {error}"))?;
        match supervise::run(command, Some(log), self.test.limit, &context.suite.signals).await.map_err(explain)?.ending
        {
            Ending::Exited(0) => Ok(()),
            ending => Err(format!("the --reset command {ending}\n{}", log_tail(&path, SHOWN_LINES))),
        }
    }

    fn advice_on_no_calls(&self) -> &'static str {
        match self.target {
            Target::Lab(..) => "the command made no call through the proxy; does it use $KUBECONFIG?",
            Target::Cluster(_) => {
                "the command made no call through the proxy; does it use $KUBECONFIG? An envtest suite needs --lab"
            }
        }
    }

    fn judge(&self, ended: &Ended, mut rules: Vec<RuleResult>, made_calls: bool, context: &CellContext) -> CellResult {
        let is_idle = self.faults.is_some() && rules.iter().all(|rule| rule.fired == 0);
        if is_idle && self.faults.is_some_and(|faults| faults.is_offered) {
            rules.iter_mut().for_each(|rule| rule.never_fired = false);
        }
        let verdict = match ended.ending {
            Ending::Exited(0) if is_idle && rules.iter().all(|rule| !rule.never_fired) => Verdict::NotApplicable,
            Ending::Exited(0) => Verdict::Passed,
            Ending::Exited(code) if NOT_RUNNABLE.contains(&code) => Verdict::CouldNotRun,
            Ending::Interrupted => Verdict::CouldNotRun,
            _ => Verdict::Failed,
        };
        let has_failed = ended.ending != Ending::Exited(0);
        let has_log = has_failed && !self.test.is_attached;
        let lines = [
            (verdict == Verdict::NotApplicable).then(|| "the command gave no rule a chance to fire".into()),
            has_failed.then(|| format!("the command {}", ended.ending)),
            has_log.then(|| log_tail(&context.folder.join(COMMAND_LOG), SHOWN_LINES)),
            has_log.then(|| context.point_to(COMMAND_LOG)),
            (!made_calls).then(|| self.advice_on_no_calls().into()),
            (made_calls && is_idle && verdict == Verdict::Failed)
                .then(|| "no fault had fired, so the cause lies elsewhere".into()),
            (!ended.left_behind.is_empty()).then(|| {
                format!("the command left processes running, and they were ended: {}", ended.left_behind.join(", "))
            }),
        ];
        let reason =
            lines.into_iter().flatten().filter(|line: &String| !line.is_empty()).collect::<Vec<_>>().join("\n");
        CellResult::new(verdict, reason, rules).require_rules_fired("the command passed")
    }
}

fn explain(error: io::Error) -> String {
    let hint = if error.kind() == io::ErrorKind::NotFound { "; the command was not found" } else { "" };
    format!("{error}{hint}")
}
