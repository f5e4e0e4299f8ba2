//! The steps that start, stop and maintain a lab's components. Each returns what there is to tell.

use std::time::Duration;

use super::failure::StepFailure;
use super::session::Session;
use super::{Cycle, CycleOptions, Maintenance};
use crate::lab::{LabError, Role};
use crate::rules::model::units::show_duration;
use crate::rules::model::{MemberRole, Word};

/// Between SIGTERM and SIGKILL. A server with open watches may otherwise wait a minute for them.
const GRACE_PERIOD: Duration = Duration::from_secs(10);

async fn within<T>(limit: Duration, work: impl Future<Output = Result<T, StepFailure>>) -> Result<T, StepFailure> {
    let late =
        |_| StepFailure::failed(format!("etcd had no leader, or gave no answer, within {}", show_duration(limit)));
    tokio::time::timeout(limit, work).await.map_err(late)?
}

fn refused(error: std::io::Error) -> StepFailure {
    StepFailure::failed(format!("etcd has refused: {error}"))
}

impl Session<'_> {
    fn role_called(&self, name: &str) -> Option<MemberRole> {
        MemberRole::parse(name).filter(|_| self.case.lab.components.iter().all(|component| component.name != name))
    }

    /// Puts each role's holder in its place.
    async fn resolve(&self, names: &[String]) -> Result<Vec<String>, StepFailure> {
        if names.iter().any(|name| self.role_called(name).is_some()) {
            let roles = Box::pin(self.lab.etcd_roles()).await;
            let named = names.iter().filter_map(|name| self.role_called(name));
            self.last_holders
                .borrow_mut()
                .extend(named.filter_map(|role| Some((role, roles.holder(role)?.to_string()))));
        }
        self.resolve_as_before(names)
    }

    /// A member that has been stopped or paused has lost its role, and is still meant by it.
    fn resolve_as_before(&self, names: &[String]) -> Result<Vec<String>, StepFailure> {
        let resolve =
            |name: &String| match self.role_called(name) {
                Some(role) => self.last_holders.borrow().get(&role).cloned().ok_or_else(|| {
                    StepFailure::could_not_run(format!("no earlier step has stopped or paused the {role}"))
                }),
                None => Ok(name.clone()),
            };
        names.iter().map(resolve).collect()
    }

    pub(super) async fn cycle(
        &self,
        cycle: Cycle,
        given: &[String],
        options: CycleOptions,
    ) -> Result<String, StepFailure> {
        let names = match cycle {
            Cycle::Start | Cycle::Resume => self.resolve_as_before(given)?,
            _ => within(options.timeout, self.resolve(given)).await?,
        };
        let mut remarks = Vec::from_iter((names != given).then(|| names.join(", ")));
        match cycle {
            Cycle::Start => {}
            Cycle::Stop | Cycle::Restart => self.lab.stop_members(&names, options.timeout.min(GRACE_PERIOD)).await,
            Cycle::Kill => self.lab.stop_members(&names, Duration::ZERO).await,
            Cycle::Pause => self.lab.pause_members(&names).map_err(|error| StepFailure::failed(error.to_string()))?,
            Cycle::Resume => self.lab.resume_members(&names),
        }
        options.version.into_iter().for_each(|version| self.lab.switch_version(&names, version));
        if options.may_fail {
            let failures = self.lab.try_to_start_members(&names, options.timeout).await;
            for failure in failures.map_err(StepFailure::could_not_run)? {
                if let LabError::NotReady { name, problem, .. } = failure {
                    remarks.push(format!("{name} {problem}"));
                }
            }
        } else if matches!(cycle, Cycle::Start | Cycle::Restart) {
            self.start(&names, options.timeout).await?;
        }
        Ok(remarks.join("; "))
    }

    /// A start that fails is the case's failure if a fault can be the cause, and otherwise the lab's.
    async fn start(&self, names: &[String], limit: Duration) -> Result<(), StepFailure> {
        let firings = || self.rules().iter().map(|rule| rule.fired).sum::<u64>();
        let earlier_firings = firings();
        let restarted: Vec<&String> = names.iter().filter(|name| self.lab.termination_of(name).is_some()).collect();
        self.lab.start_members(names, limit).await.map_err(|error| match &error {
            LabError::NotReady { name, .. }
                if firings() > earlier_firings || (earlier_firings > 0 && restarted.contains(&name)) =>
            {
                StepFailure::failed(error.to_string())
            }
            _ => StepFailure::could_not_run(error),
        })
    }

    pub(super) async fn maintain(
        &self,
        step: usize,
        maintenance: &Maintenance,
        limit: Duration,
    ) -> Result<String, StepFailure> {
        within(limit, Box::pin(self.maintain_without_limit(step, maintenance))).await
    }

    async fn maintain_without_limit(&self, step: usize, maintenance: &Maintenance) -> Result<String, StepFailure> {
        let lab = &self.lab;
        match maintenance {
            Maintenance::Compact => {
                self.read_history().await?;
                Ok(format!("up to revision {}", lab.compact_etcd().await.map_err(refused)?))
            }
            Maintenance::Defragment(names) => {
                let names = self.resolve(names).await?;
                for member in &names {
                    lab.defragment(member).await.map_err(refused)?;
                }
                Ok(names.join(", "))
            }
            Maintenance::MoveLeader(name) => {
                let member = self.resolve(std::slice::from_ref(name)).await?.concat();
                lab.move_leader(&member).await.map_err(refused)?;
                Ok(format!("{member} leads"))
            }
            Maintenance::Snapshot(name) => lab.save_etcd(name).await.map(|()| String::new()).map_err(refused),
            Maintenance::Restore { snapshot, flags } => {
                // A restore is what mends an etcd that no longer answers.
                let mut mirror = self.mirror.lock().await;
                mirror.catch_up(lab, Duration::ZERO).await.ok();
                let log = lab.log(&format!("step-{step}"));
                lab.restore_etcd(snapshot, flags, &log).await.map_err(StepFailure::could_not_run)?;
                let revision = lab.etcd_revision().await.map_err(refused)?;
                mirror.start_over_at(revision);
                Ok(format!("it is at revision {revision}"))
            }
        }
    }

    /// While it is still there. Later output is searched for the Secrets in it.
    async fn read_history(&self) -> Result<(), StepFailure> {
        if self.case.lab.all(Role::Apiserver).count() > 0 { self.mirror().await.map(drop) } else { Ok(()) }
    }
}
