//! One run of the user's command through the proxy, under one plan.

mod armed;
mod cluster;
mod credentials;
pub mod envtest;
mod error;
mod go;
mod named_plan;
mod supervise;
mod target;
mod verdict;

use std::convert::Infallible;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use armed::{ArmedProxy, Traffic};
pub use cluster::Cluster;
use envtest::{ControlPlanes, Envtest};
pub use error::ClusterError;
pub use named_plan::NamedPlan;
use supervise::Ended;
pub use target::{RunningTarget, SelectedTarget, Target};
use verdict::Evidence;
pub use verdict::has_failed_without_faults;

use crate::control::admin::{Admin, AdminConfig};
use crate::inject::injector::Aim;
use crate::lab::{Ending, Pool, log_tail};
use crate::report::CellId;
use crate::report::journal::{Record, Verdict};
use crate::runner::suite::{CellContext, CellResult, Repro};

/// How the reason of a baseline starts if the command ran, and failed.
pub const FAILS_WITHOUT_FAULTS: &str = "even without faults, ";
const COMMAND_LOG: &str = "command.log";
const RESET_LOG: &str = "reset.log";
const FRESH_LAB: &str = "fresh-lab";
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

pub struct CommandRun<'a> {
    pub test: &'a UserCommand,
    pub target: &'a Target,
    /// `None` for a baseline, or for an `exec` that leaves the faults to the command.
    pub faults: Option<&'a NamedPlan>,
    /// What the command sees as `KUBEFAULT_CELL`.
    pub name: &'a str,
    /// The arguments that would run a reproducer. With none, it leaves no reproducer.
    pub rerun: &'a [String],
    /// Without it, a lab is a fresh one.
    pub labs: Option<&'a Arc<Pool>>,
}

impl CommandRun<'_> {
    pub async fn run(&self, context: &CellContext<'_>) -> CellResult {
        let mut conclusion = self.start_and_run(context).await.unwrap_or_else(CellResult::could_not_run);
        match (conclusion.verdict, self.faults) {
            (Verdict::Failed, None) if self.is_baseline() => {
                conclusion.verdict = Verdict::CouldNotRun;
                conclusion.reason.insert_str(0, FAILS_WITHOUT_FAULTS);
            }
            (Verdict::Failed, Some(faults)) if !self.rerun.is_empty() => {
                conclusion.repro = Some(self.repro(faults, context))
            }
            _ => {}
        }
        conclusion
    }

    fn is_baseline(&self) -> bool {
        self.faults.is_none() && !self.test.is_attached
    }

    fn repro(&self, faults: &NamedPlan, context: &CellContext) -> Repro {
        let exact = context.hits(&faults.name).map(|hits| {
            let (draft, hits) = self.target.locate(&faults.draft, hits);
            draft.without_unfired(&hits).pinned(&hits, |rule| rule.when.probability.is_some())
        });
        // With its seed, the plan itself is the next best thing.
        let text = exact.filter(|exact| exact.plan().is_ok()).as_ref().unwrap_or(&faults.draft).text();
        Repro { text, rerun: self.rerun.into() }
    }

    async fn start_and_run(&self, context: &CellContext<'_>) -> Result<CellResult, String> {
        let journal = context.journal.clone();
        let running = match self.target {
            Target::Lab(spec, store) => {
                let starting = RunningTarget::lab(spec, store, journal, Some(&context.folder), self.labs);
                unless_interrupted(context, starting).await?
            }
            Target::Cluster(cluster) => unless_interrupted(context, RunningTarget::cluster(cluster, journal)).await?,
            Target::Envtest(envtest) => return self.run_suite(envtest, context).await,
        };
        let is_reused_lab = running.is_reused_lab();
        let conclusion = self.run_on(running, context).await?;
        Ok(if is_reused_lab && conclusion.verdict == Verdict::Failed {
            self.confirm(conclusion, context).await
        } else {
            conclusion
        })
    }

    /// A failure counts once it has shown where no earlier run can have left anything.
    async fn confirm(&self, failure: CellResult, context: &CellContext<'_>) -> CellResult {
        let place = CellId { name: format!("{} in a fresh lab", self.name), ..context.place_inside(FRESH_LAB) };
        let on_fresh_lab = CommandRun { labs: None, rerun: &[], ..*self };
        let again = context.suite.run_cell(&place, async |context| Box::pin(on_fresh_lab.run(context)).await).await;
        if again.verdict == Verdict::Failed {
            return failure;
        }
        let advice = "It fails by chance, or over something that an earlier cell has left; --fresh-labs tells which";
        let reason = format!(
            "it failed in a reused lab, and in a fresh one the verdict was: {}\n{advice}\n{}",
            again.verdict, failure.reason
        );
        CellResult::new(again.verdict.max(Verdict::Inconclusive), reason, failure.rules)
    }

    async fn run_on(&self, running: RunningTarget, context: &CellContext<'_>) -> Result<CellResult, String> {
        self.reset(&running, context).await?;
        let control = running.proxy().control().clone();
        let admin = Admin::bind(&AdminConfig::at("127.0.0.1:0")).await.map_err(|error| error.to_string())?;
        let armed = ArmedProxy::new(&control, self.faults, Aim::AllCalls).await?;
        let mut command = running.command(self.program()?, &running.kubeconfig);
        command.env("KUBEFAULT_ADMIN", &admin.address);
        let ended = self.supervise(command, admin.serve(control, Default::default()), context).await?;
        let trouble = match (self.target, ended.ending) {
            (Target::Cluster(_), Ending::Exited(0) | Ending::Interrupted) => None,
            (Target::Cluster(cluster), _) => cluster.accepts_user().await.err(),
            _ => running.exited_component(),
        };
        // Once for a matrix, with its baseline.
        let remark = running.remark().filter(|_| self.faults.is_none() || self.test.is_attached);
        // The proxy of a pool's lab is another cell's once it is dropped.
        let traffic = armed.traffic();
        drop(running);
        let mut conclusion = self.judge(&ended, Aim::AllCalls, traffic, context);
        conclusion.reason.extend(remark.map(|remark| format!("\n{remark}")));
        Ok(match trouble {
            Some(trouble) => {
                CellResult::new(Verdict::CouldNotRun, format!("{trouble}\n{}", conclusion.reason), conclusion.rules)
            }
            None => conclusion,
        })
    }

    async fn run_suite(&self, envtest: &Envtest, context: &CellContext<'_>) -> Result<CellResult, String> {
        let aim = match envtest.aim {
            // A test that sets off its own faults also sets the pace.
            Aim::Controller if self.faults.is_none() && !self.is_baseline() => Aim::ControllerWithoutPauses,
            aim => aim,
        };
        let starting = ControlPlanes::new(envtest, context.journal.clone(), self.faults, aim);
        let planes = unless_interrupted(context, starting).await?;
        let ended = self.supervise(planes.command(self.program()?), planes.serve(), context).await?;
        match planes.finish(ended.ending) {
            Ok(traffic) => Ok(self.judge(&ended, aim, traffic, context)),
            Err(trouble) => {
                let output = self.output(context).unwrap_or_default();
                Err(format!("{trouble}\nthe command {}\n{output}", ended.ending))
            }
        }
    }

    fn program(&self) -> Result<&OsStr, String> {
        Ok(self.test.command.first().ok_or("there is no command")?)
    }

    /// Runs the command to its end, and `serve` for as long.
    async fn supervise(
        &self,
        mut command: Command,
        serve: impl Future<Output = Infallible>,
        context: &CellContext<'_>,
    ) -> Result<Ended, String> {
        command.args(self.test.command.iter().skip(1)).env("KUBEFAULT_CELL", self.name);
        go::disable_test_cache(&mut command);
        let log = (!self.test.is_attached).then(|| File::create(context.folder.join(COMMAND_LOG))).transpose();
        let log = log.map_err(|error| format!("cannot write {COMMAND_LOG}: {error}"))?;
        let started = Instant::now();
        let ended = tokio::select! {
            ended = supervise::run(command, log, self.test.limit, &context.suite.signals) => ended.map_err(explain)?,
            never = serve => match never {},
        };
        let held = ended.ending == Ending::Exited(0);
        context.journal.write(Record::Step {
            step: 1,
            action: "run",
            names: &[],
            held,
            duration_ms: started.elapsed(),
        });
        Ok(ended)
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

    fn output(&self, context: &CellContext) -> Option<String> {
        let tail = || log_tail(&context.folder.join(COMMAND_LOG), SHOWN_LINES);
        (!self.test.is_attached)
            .then(|| format!("{}\n{}", tail(), context.point_to(COMMAND_LOG)).trim_start_matches('\n').into())
    }

    fn judge(&self, ended: &Ended, aim: Aim, traffic: Traffic, context: &CellContext) -> CellResult {
        let failed_under = self.faults.filter(|_| ended.ending != Ending::Exited(0));
        let hits = failed_under.and_then(|faults| context.hits(&faults.name)).unwrap_or_default();
        Evidence { ended, faults: self.faults, aim, traffic, hits, output: self.output(context) }.judge()
    }
}

async fn unless_interrupted<T>(
    context: &CellContext<'_>,
    start: impl Future<Output = Result<T, String>>,
) -> Result<T, String> {
    tokio::select! {
        started = start => started,
        _ = context.suite.signals.interrupted() => Err("interrupted".into()),
    }
}

fn explain(error: io::Error) -> String {
    let hint = if error.kind() == io::ErrorKind::NotFound { "; the command was not found" } else { "" };
    format!("{error}{hint}")
}
