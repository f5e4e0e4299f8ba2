//! A case on a real cluster: its proxies are running, and take the rules as a plan that this process keeps alive.

mod objects;
mod traffic;

use std::cell::{Cell, RefCell};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use http::Method;
use serde_json::Value;
use traffic::Traffic;

use super::failure::StepFailure;
use super::{Case, Probe, Scenario};
use crate::control::admin::read_token;
use crate::control::admin_client::{AdminAccess, AdminClient};
use crate::control::fleet::plan::{FleetPlan, Trouble, Ttl};
use crate::control::fleet::{Answers, Fleet, items};
use crate::lab::kubeconfig::{self, Context, KubeconfigError};
use crate::lab::state::StoredObject;
use crate::lab::{Process, SCENARIO_DIR, Shell, TempFolder, environment, text};
use crate::report::journal::RuleResult;
use crate::report::terminal::printable;
use crate::rules::model::Word;
use crate::rules::plan::Objects;
use crate::runner::command::Cluster;
use crate::runner::suite::CellContext;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);

/// Its paths are relative to the scenario.
#[derive(Debug)]
pub struct ClusterSpec {
    pub context: String,
    pub kubeconfig: Option<PathBuf>,
    /// The addresses of their control APIs.
    pub proxies: Vec<String>,
    pub admin_token_file: Option<PathBuf>,
    pub admin_ca: Option<PathBuf>,
    /// For so long the faults outlast this process.
    pub ttl: Duration,
}

impl ClusterSpec {
    pub fn load_context(&self, folder: &Path) -> Result<Context, KubeconfigError> {
        kubeconfig::load(self.kubeconfig.as_ref().map(|file| folder.join(file)).as_deref(), Some(&self.context))
    }

    fn fleet(&self, folder: &Path) -> Result<Fleet, StepFailure> {
        let token = self.admin_token_file.as_ref().map(|file| read_token(&folder.join(file))).transpose();
        let ca = self.admin_ca.as_ref().map(|ca| folder.join(ca));
        let access = AdminAccess { token: token.map_err(StepFailure::could_not_run)?, ca, timeout: ANSWER_TIMEOUT };
        let client = |address: &String| match address.strip_prefix("unix:") {
            Some(path) => AdminClient::new(&format!("unix:{}", folder.join(path).display()), &access),
            None => AdminClient::new(address, &access),
        };
        Ok(Fleet { proxies: self.proxies.iter().map(client).collect() })
    }
}

pub struct ClusterSession<'a> {
    // Fields drop in this order: processes before the files that they use.
    pub commands: RefCell<Vec<Process>>,
    pub shell: Shell,
    pub scenario: &'a Scenario,
    pub logs: PathBuf,
    /// Such as "context staging at https://example.com, through cp1, cp2".
    pub summary: String,
    pub traffic: Traffic<'a>,
    case: &'a Case,
    fleet: Arc<Fleet>,
    ttl: Duration,
    holder: u64,
    progress: Cell<Progress>,
    /// It renews the kubeconfig's credentials.
    _cluster: Cluster,
    _scratch: TempFolder,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    NotLoaded,
    /// On some proxy at least, as far as anybody knows.
    Loaded,
    Lifted,
}

impl<'a> ClusterSession<'a> {
    /// Makes sure of all that can be known before the first fault. Without a seed, the faults are off.
    pub async fn connect(
        scenario: &'a Scenario,
        case: &'a Case,
        spec: &ClusterSpec,
        context: &CellContext<'_>,
        seed: Option<u64>,
    ) -> Result<Self, StepFailure> {
        let fleet = Arc::new(spec.fleet(&scenario.folder)?);
        let statuses = fleet.status(None).await;
        require_all(&statuses, "no fault was applied, because of")?;
        require_ready(&statuses, case)?;
        let kubeconfig = spec.load_context(&scenario.folder).map_err(StepFailure::could_not_run)?;
        let cluster = Cluster::new(kubeconfig).map_err(StepFailure::could_not_run)?;
        cluster.accepts_user().await.map_err(StepFailure::could_not_run)?;

        let scratch = TempFolder::in_temp_dir()?;
        let mut shell = Shell::new(scratch.path(), &[], vec![(SCENARIO_DIR, scenario.folder.clone().into())])?;
        let [_, direct] = shell.kubeconfigs();
        cluster.write_direct_kubeconfig(&direct)?;
        shell.variables.extend(environment::lab_kubeconfig(&direct));
        let session = Self {
            commands: RefCell::default(),
            shell,
            scenario,
            logs: context.folder.clone(),
            summary: format!("{}, through {}", cluster.summary(), spec.proxies.join(", ")),
            traffic: Traffic::open(fleet.clone(), case, context.journal.clone()).await?,
            case,
            fleet,
            ttl: spec.ttl,
            holder: rand::random(),
            progress: Cell::new(Progress::NotLoaded),
            _cluster: cluster,
            _scratch: scratch,
        };
        if let Some(seed) = seed {
            session.plan().check(&case.plan_text(seed).into()).await.map_err(StepFailure::could_not_run)?;
        }
        Ok(session)
    }

    fn plan(&self) -> FleetPlan<'_> {
        let (name, ttl) = (self.scenario.name.clone(), Ttl::Of(self.ttl));
        FleetPlan { fleet: &self.fleet, name, ttl, dry_run: false, holder: self.holder, on_event: &|_| () }
    }

    pub async fn load_rules(&self, seed: u64) -> Result<(), StepFailure> {
        self.progress.set(Progress::Loaded);
        self.plan().start(self.case.plan_text(seed).into()).await.map_err(StepFailure::could_not_run)
    }

    pub async fn keep_rules(&self) -> StepFailure {
        if self.progress.get() != Progress::Loaded {
            return std::future::pending().await;
        }
        self.plan().keep_alive(self.ttl).await.into()
    }

    /// A step may have held only because somebody had lifted them a moment before.
    pub async fn confirm_rules(&self) -> Result<(), StepFailure> {
        if self.progress.get() == Progress::Loaded { Ok(self.plan().confirm().await?) } else { Ok(()) }
    }

    pub async fn lift_rules(&self, is_abort: bool) -> Result<(), StepFailure> {
        if self.progress.get() != Progress::Loaded {
            return Ok(());
        }
        let lifted = match is_abort {
            true => self.fleet.lift(None).await.require_all("until their ttl is over, faults may be in force on"),
            false => self.plan().lift().await,
        };
        // Not before, since an interruption can drop this in the middle.
        self.progress.set(Progress::Lifted);
        lifted.map_err(StepFailure::could_not_run)
    }

    pub async fn switch(&self, rules: &[String], on: bool) -> Result<bool, StepFailure> {
        let has_faults = self.progress.get() == Progress::Loaded;
        let action = if on { "enable" } else { "disable" };
        for rule in rules.iter().filter(|_| has_faults) {
            let path = format!("/v1/plans/{}/rules/{rule}/{action}", self.scenario.name);
            let answers = self.fleet.ask(Method::POST, &path).await;
            if let Err(refusal) = require_all(&answers, &format!("{rule} is not {action}d on")) {
                return self.confirm_rules().await.and(Err(refusal));
            }
        }
        Ok(has_faults)
    }

    pub fn count_anew(&self) {
        self.case.steps.iter().for_each(|step| self.traffic.count_anew(step.number));
    }

    pub async fn times_fired(&self, rule: &str) -> Result<u64, StepFailure> {
        if self.progress.get() == Progress::NotLoaded {
            return Ok(0);
        }
        let statuses = self.fleet.status(Some(&self.scenario.name)).await;
        require_all(&statuses, "there are no counters from")?;
        Ok(sum_of(&statuses, rule).fired)
    }

    /// Of the proxies that still answer.
    pub async fn rule_results(&self) -> Vec<RuleResult> {
        if self.progress.get() == Progress::NotLoaded {
            return Vec::new();
        }
        let statuses = self.fleet.status(Some(&self.scenario.name)).await;
        self.case.plan.rules.iter().map(|rule| sum_of(&statuses, &rule.name).of_rule(rule)).collect()
    }

    /// The inner error says why the cluster has not listed them.
    pub async fn list(&self, objects: &Objects) -> Result<Result<Vec<StoredObject>, String>, StepFailure> {
        objects::list(&self.shell, objects).await
    }
}

impl From<Trouble> for StepFailure {
    fn from(trouble: Trouble) -> Self {
        match trouble {
            Trouble::Ended(cause) => Self::failed(cause),
            Trouble::Lost(cause) => Self::could_not_run(cause),
        }
    }
}

fn require_all(answers: &Answers, lead: &str) -> Result<(), StepFailure> {
    answers.require_all(lead).map_err(StepFailure::could_not_run)
}

/// Refuses proxies on which the case would show nothing, or something else than its own faults.
fn require_ready(statuses: &Answers, case: &Case) -> Result<(), StepFailure> {
    let refuse =
        |problem: String| Err(StepFailure::could_not_run(printable(&format!("no fault was applied, since {problem}"))));
    for (address, status) in statuses.0.iter().filter_map(|(address, status)| Some((address, status.as_ref().ok()?))) {
        if status["dryRun"] == true {
            return refuse(format!("{address} runs with --dry-run"));
        }
        if let Some(plan) = items(status, "plans").find(|plan| plan["state"] == "active" && plan["dryRun"] != true) {
            return refuse(format!(
                "the plan {} is in force on {address}; `kubefault ctl clear` lifts it",
                text(&plan["name"])
            ));
        }
    }
    let links =
        Vec::from_iter(statuses.values().flat_map(|status| items(status, "listeners")).map(|it| text(&it["link"])));
    for check in case.all_steps().filter_map(|step| step.action.check()) {
        if let Probe::Calls(matcher) = &check.probe
            && !links.contains(&matcher.link.as_str())
        {
            return refuse(format!("a check counts calls on the {} link, which no proxy has", matcher.link));
        }
    }
    Ok(())
}

/// A rule need not fire on every proxy: clients may all have been on one.
fn sum_of(statuses: &Answers, name: &str) -> RuleResult {
    let all = statuses.values().flat_map(|status| items(status, "plans")).flat_map(|plan| items(plan, "rules"));
    let own: Vec<&Value> = all.filter(|rule| rule["name"] == name).collect();
    let sum = |key: &str| own.iter().filter_map(|rule| rule[key].as_u64()).fold(0, u64::saturating_add);
    let never_fired = sum("fired") == 0 && own.iter().any(|rule| rule["neverFired"] == true);
    let (matched, fired, skipped) = (sum("matched"), sum("fired"), sum("skipped"));
    RuleResult { name: name.into(), matched, fired, skipped, never_fired, ..RuleResult::default() }
}
