//! One run of the user's command through the proxy, under one plan.

mod cluster;
mod command;
mod credentials;
mod error;
mod stage;

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use cluster::Cluster;
use command::Ended;
pub use error::ClusterError;
pub use stage::{Chosen, Stage, Target};

use crate::Error;
use crate::control::admin::{Admin, AdminConfig};
use crate::lab::{Ending, NOT_RUNNABLE, log_tail};
use crate::report::journal::{Record, RuleResult, Verdict};
use crate::rules::files;
use crate::rules::plan::{Deployment, Draft, Match, Plan, name_after};
use crate::runner::suite::{Bench, Conclusion, Repro};

const COMMAND_LOG: &str = "command.log";
const RESET_LOG: &str = "reset.log";
const SHOWN_LINES: usize = 15;

/// What the user wants run, whatever the plan.
pub struct Test {
    /// A program and its arguments.
    pub command: Vec<OsString>,
    pub limit: Option<Duration>,
    /// A shell command that is run first, around the proxy.
    pub reset: Option<String>,
    /// It gets kubefault's own streams, terminal and signals, in place of a log.
    pub is_attached: bool,
}

#[derive(Clone)]
pub struct Faults {
    pub name: String,
    pub plan: Plan,
    pub draft: Draft,
    /// A test need not give it a chance to fire, since the user did not ask for this very plan.
    pub is_offered: bool,
}

pub struct TestRun<'a> {
    pub test: &'a Test,
    pub target: &'a Target,
    /// `None` for a baseline.
    pub faults: Option<&'a Faults>,
    /// What the command sees as `KUBEFAULT_CELL`.
    pub name: &'a str,
    /// The arguments that would run a reproducer. With none, it leaves no reproducer.
    pub rerun: &'a [String],
}

impl Faults {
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

impl TestRun<'_> {
    pub async fn run(&self, bench: &Bench<'_>) -> Conclusion {
        let started = tokio::select! {
            started = self.target.start(bench.journal.clone(), Some(&bench.folder)) => started,
            _ = bench.suite.signals.interrupted() => Err("interrupted".into()),
        };
        let concluded = match started {
            Ok(stage) => self.run_on(stage, bench).await,
            Err(reason) => Err(reason),
        };
        let mut conclusion = concluded.unwrap_or_else(Conclusion::could_not_run);
        match (conclusion.verdict, self.faults) {
            (Verdict::Failed, None) => {
                conclusion.verdict = Verdict::CouldNotRun;
                conclusion.reason.insert_str(0, "even without faults, ");
            }
            (Verdict::Failed, Some(faults)) if !self.rerun.is_empty() => {
                conclusion.repro = Some(self.repro(faults, bench))
            }
            _ => {}
        }
        conclusion
    }

    fn repro(&self, faults: &Faults, bench: &Bench) -> Repro {
        let exact = bench
            .hits(&faults.name)
            .map(|hits| faults.draft.without_unfired(&hits).pinned(&hits, |rule| rule.when.probability.is_some()));
        // With its seed, the plan itself is the next best thing.
        let text = exact.filter(|exact| exact.plan().is_ok()).as_ref().unwrap_or(&faults.draft).text();
        Repro { text, rerun: self.rerun.into() }
    }

    async fn run_on(&self, stage: Stage, bench: &Bench<'_>) -> Result<Conclusion, String> {
        self.reset(&stage, bench).await?;
        let control = stage.proxy().control().clone();
        let admin = Admin::bind(&AdminConfig::at("127.0.0.1:0")).await.map_err(|error| error.to_string())?;
        let calls = control.board.tally(Match::of_api());
        if let Some(Faults { name, plan, .. }) = self.faults {
            control.load_for_first_call(name, plan.clone()).await.map_err(|error| error.to_string())?;
        }
        let (program, arguments) = self.test.command.split_first().ok_or("there is no command")?;
        let mut command = stage.command(program, &stage.kubeconfig);
        command.args(arguments).env("KUBEFAULT_ADMIN", &admin.address).env("KUBEFAULT_CELL", self.name);
        let log = (!self.test.is_attached).then(|| File::create(bench.folder.join(COMMAND_LOG))).transpose();
        let log = log.map_err(|error| format!("cannot write {COMMAND_LOG}: {error}"))?;
        let started = Instant::now();
        let ended = tokio::select! {
            ended = command::run(command, log, self.test.limit, &bench.suite.signals) => ended.map_err(explain)?,
            never = admin.serve(control.clone(), Default::default()) => match never {},
        };
        let held = ended.ending == Ending::Exited(0);
        bench.journal.write(Record::Step { step: 1, action: "run", names: &[], held, duration_ms: started.elapsed() });
        let trouble = match self.target {
            Target::Cluster(cluster) if !held && ended.ending != Ending::Interrupted => {
                cluster.accepts_user().await.err()
            }
            _ => stage.casualty(),
        };
        // Once for a matrix, with its baseline.
        let remark = stage.remark().filter(|_| self.faults.is_none() || self.test.is_attached);
        drop(stage);
        // A test may have loaded plans of its own through the control API.
        let rules =
            control.statuses().into_iter().flat_map(|status| match self.faults.filter(|own| own.name == status.name) {
                Some(own) => RuleResult::of_plan(&own.plan, &status.rules),
                None => RuleResult::of_status(&status),
            });
        let made_calls = calls.load(std::sync::atomic::Ordering::Relaxed) > 0;
        let mut conclusion = self.judge(&ended, rules.collect(), made_calls, bench);
        conclusion.reason.extend(remark.map(|remark| format!("\n{remark}")));
        Ok(match trouble {
            Some(trouble) => {
                Conclusion::new(Verdict::CouldNotRun, format!("{trouble}\n{}", conclusion.reason), conclusion.rules)
            }
            None => conclusion,
        })
    }

    async fn reset(&self, stage: &Stage, bench: &Bench<'_>) -> Result<(), String> {
        let Some(script) = &self.test.reset else { return Ok(()) };
        let mut command = stage.command("sh", &stage.direct_kubeconfig);
        let path = bench.folder.join(RESET_LOG);
        command.args(["-c", script]).env("KUBEFAULT_CELL", self.name);
        let log = File::create(&path).map_err(|error| format!("cannot write {RESET_LOG}: {error}"))?;
        match command::run(command, Some(log), self.test.limit, &bench.suite.signals).await.map_err(explain)?.ending {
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

    fn judge(&self, ended: &Ended, mut rules: Vec<RuleResult>, made_calls: bool, bench: &Bench) -> Conclusion {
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
            has_log.then(|| log_tail(&bench.folder.join(COMMAND_LOG), SHOWN_LINES)),
            has_log.then(|| bench.point_to(COMMAND_LOG)),
            (!made_calls).then(|| self.advice_on_no_calls().into()),
            (made_calls && is_idle && verdict == Verdict::Failed)
                .then(|| "no fault had fired, so the cause lies elsewhere".into()),
            (!ended.left_behind.is_empty()).then(|| {
                format!("the command left processes running, and they were ended: {}", ended.left_behind.join(", "))
            }),
        ];
        let reason =
            lines.into_iter().flatten().filter(|line: &String| !line.is_empty()).collect::<Vec<_>>().join("\n");
        Conclusion::new(verdict, reason, rules).mind_silent_rules("the command passed")
    }
}

fn explain(error: io::Error) -> String {
    let hint = if error.kind() == io::ErrorKind::NotFound { "; the command was not found" } else { "" };
    format!("{error}{hint}")
}
