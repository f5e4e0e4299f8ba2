//! Loads, switches and lifts plans. Each action is in force when it returns.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::{Mutex, MutexGuard};

use super::config::ProxyConfig;
use super::listener::Listener;
use super::revision_poller;
use crate::inject::injector::Injector;
use crate::rules::engine::{EngineError, LoadOptions, PlanState, PlanStatus};
use crate::rules::plan::{Deployment, IndexedPlan, Plan};

/// How long an action waits for an upstream's revision, or for a listener to close or reopen.
const PATIENCE: Duration = Duration::from_secs(1);
const FIRST_ANSWER_TIMEOUT: Duration = Duration::from_secs(5);
const DRAIN_CHECK: Duration = Duration::from_millis(10);

#[derive(Clone)]
pub struct Control {
    pub injector: Arc<Injector>,
    pub deployment: Arc<Deployment>,
    /// Each listener's name and address, in the order of the config.
    pub addresses: Arc<[(Arc<str>, SocketAddr)]>,
    pub(super) listeners: Arc<[Arc<Listener>]>,
    seed: Option<u64>,
    /// Why each guard that does not hold now does not, by its name.
    failing_guards: Arc<Mutex<BTreeMap<String, Arc<str>>>>,
}

impl Control {
    pub(super) fn new(injector: Arc<Injector>, config: &ProxyConfig, listeners: Vec<Arc<Listener>>) -> Self {
        let deployment = Arc::new(config.deployment());
        let addresses = listeners.iter().map(|listener| (listener.name.clone(), listener.address)).collect();
        Self {
            injector,
            deployment,
            addresses,
            listeners: listeners.into(),
            seed: config.seed,
            failing_guards: Arc::default(),
        }
    }

    /// Starts serving clients. It is a step of its own, so that no call slips in before the first plans.
    pub async fn open(&self) {
        let asked = self.listeners.iter().map(|listener| listener.has_asked_for_trusted_headers());
        tokio::time::timeout(FIRST_ANSWER_TIMEOUT, join_all(asked)).await.ok();
        self.listeners.iter().for_each(|listener| listener.opened.cancel());
        self.settle().await;
    }

    /// Serves one listener's clients ahead of the others'.
    pub fn open_listener(&self, name: &str) {
        self.listeners.iter().filter(|listener| &*listener.name == name).for_each(|listener| listener.opened.cancel());
    }

    /// No plan starts while a guard is in here. Those that are in force stay.
    pub fn failing_guards(&self) -> MutexGuard<'_, BTreeMap<String, Arc<str>>> {
        self.failing_guards.lock()
    }

    /// Whether [`Self::load`] would take this plan now.
    pub fn check_load(&self, name: &str, plan: &Plan) -> Result<(), EngineError> {
        self.injector.with_engine(|engine, _| engine.check_room_for(name))?;
        let is_renewal = |status: PlanStatus| {
            status.state == PlanState::Active && status.rules.iter().map(|rule| &rule.loaded.rule).eq(&plan.rules)
        };
        let failing = self.failing_guards().values().next().cloned();
        match failing {
            Some(reason) if !self.status(name).is_ok_and(is_renewal) => Err(EngineError::Barred(reason)),
            _ => Ok(()),
        }
    }

    pub async fn load(&self, name: &str, plan: Plan) -> Result<PlanStatus, EngineError> {
        self.load_with(name, plan, LoadOptions::default()).await
    }

    /// Its clocks wait for the first call on the kube link.
    pub async fn load_for_first_call(&self, name: &str, plan: Plan) -> Result<PlanStatus, EngineError> {
        self.load_with(name, plan, LoadOptions { awaits_first_call: true, ..LoadOptions::default() }).await
    }

    pub async fn load_with(&self, name: &str, plan: Plan, options: LoadOptions) -> Result<PlanStatus, EngineError> {
        let asked_at = options.asked_at.or(Some(self.injector.now()));
        if plan.rules.iter().any(revision_poller::is_needed_for) {
            self.learn_revisions().await;
        }
        self.check_load(name, &plan)?;
        // Before the engine is locked, since every call waits for that.
        let plan = IndexedPlan::from(plan);
        // Small enough for any JSON reader to keep exact.
        let options = LoadOptions { seed: self.seed, fallback_seed: rand::random::<u32>().into(), asked_at, ..options };
        self.injector.with_engine(|engine, now| engine.load(name, plan, options, now))?;
        self.settle().await;
        self.status(name)
    }

    pub async fn switch(&self, plan: &str, rule: &str, on: bool) -> Result<(), EngineError> {
        let is_about_history = |engine: &crate::rules::engine::Engine| {
            engine.active_rules().any(|it| it.name == rule && revision_poller::is_needed_for(it))
        };
        let asked_at = self.injector.now();
        if on && self.injector.with_engine(|engine, _| is_about_history(engine)) {
            self.learn_revisions().await;
        }
        self.injector.with_engine(|engine, now| {
            if on {
                engine.check_not_disabled_since(plan, rule, asked_at)?;
            }
            engine.switch(plan, rule, on, now)
        })?;
        self.settle().await;
        Ok(())
    }

    pub async fn delete(&self, plan: &str) -> Result<(), EngineError> {
        self.delete_held(plan, None).await
    }

    pub async fn delete_held(&self, plan: &str, holder: Option<u64>) -> Result<(), EngineError> {
        self.injector.with_engine(|engine, now| engine.delete(plan, holder, now))?;
        self.settle().await;
        Ok(())
    }

    pub async fn delete_all(&self) {
        self.injector.with_engine(|engine, now| engine.delete_all(now));
        self.settle().await;
    }

    /// Readies the proxy for new clients, to whom nothing before this revision ever happened.
    pub async fn reset(&self, revision: i64, client_names: &[(IpAddr, String)]) {
        self.injector.reset(revision);
        self.listeners.iter().for_each(|listener| listener.reset(client_names));
        self.settle().await;
    }

    /// For an etcd that has been restored, and gives its revisions to other writes now.
    pub fn forget_history(&self) {
        self.listeners.iter().for_each(|listener| listener.forget_history());
    }

    /// Whether the peer link has seen this member lead.
    pub fn knows_as_leader(&self, member: &str) -> bool {
        self.listeners.first().is_some_and(|any| any.clusters.leaders().iter().any(|leader| **leader == *member))
    }

    pub async fn abort(&self, reason: &str) {
        self.injector.with_engine(|engine, now| engine.abort(reason, now));
        self.settle().await;
    }

    /// Lifts every fault, stops listening, asks clients to leave, and returns once all have.
    pub async fn drain(&self, reason: &str) {
        self.injector.drain(reason);
        self.settle().await;
        while self.open_connections() > 0 {
            tokio::time::sleep(DRAIN_CHECK).await;
        }
    }

    /// Each open connection finishes its calls, and sends its client to a new one as soon as that is heard from.
    pub fn retire_connections(&self) {
        for listener in self.listeners.iter() {
            listener.gate.retirements.fetch_add(1, Ordering::AcqRel);
        }
    }

    /// What waits in the proxy for its receivers.
    pub fn unread_bytes(&self) -> usize {
        self.listeners.first().map_or(0, |listener| listener.unread.total())
    }

    pub fn open_connections(&self) -> i64 {
        self.addresses.iter().map(|(name, _)| self.injector.metrics.open_on(name)[0]).sum()
    }

    pub fn has_api_clients(&self) -> bool {
        let mut on_api = self.listeners.iter().filter(|listener| listener.link.is_kubernetes_api());
        on_api.any(|listener| self.injector.metrics.open_on(&listener.name)[0] > 0)
    }

    pub fn status(&self, plan: &str) -> Result<PlanStatus, EngineError> {
        self.injector.with_engine(|engine, now| engine.status(plan, now))
    }

    pub fn statuses(&self) -> Vec<PlanStatus> {
        self.injector.with_engine(|engine, now| engine.statuses(now))
    }

    /// So that `frozen` is exact, even for writes that bypassed the proxy.
    async fn learn_revisions(&self) {
        let with_revisions = self.listeners.iter().filter(|listener| listener.link.has_keys());
        let samples = with_revisions.map(|listener| listener.samples.take_one());
        tokio::time::timeout(PATIENCE, join_all(samples)).await.ok();
    }

    /// Connections and watches look at the rules before each step, but a listening socket has to be closed.
    async fn settle(&self) {
        let generation = self.injector.generation();
        let opened = self.listeners.iter().filter(|listener| listener.opened.is_cancelled());
        tokio::time::timeout(PATIENCE, join_all(opened.map(|listener| listener.has_caught_up(generation)))).await.ok();
    }
}
