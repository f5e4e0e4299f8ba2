//! Loads, switches and lifts plans. Each action is in force when it returns.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio_util::sync::CancellationToken;

use super::config::ProxyConfig;
use super::historian;
use super::listener::Listener;
use crate::engine::{EngineError, LoadOptions, PlanStatus};
use crate::plan::{Deployment, Plan};
use crate::switchboard::Switchboard;

/// How long an action waits for an upstream's revision, or for a listener to close or reopen.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Control {
    pub board: Arc<Switchboard>,
    pub deployment: Arc<Deployment>,
    listeners: Arc<[Arc<Listener>]>,
    seed: Option<u64>,
    opened: CancellationToken,
}

impl Control {
    pub(super) fn new(board: Arc<Switchboard>, config: &ProxyConfig, listeners: Vec<Arc<Listener>>) -> Self {
        let deployment = Arc::new(config.deployment());
        Self { board, deployment, listeners: listeners.into(), seed: config.seed, opened: CancellationToken::new() }
    }

    pub(super) fn opened(&self) -> CancellationToken {
        self.opened.clone()
    }

    /// Starts serving clients. It is a step of its own, so that no call slips in before the first plans.
    pub async fn open(&self) {
        self.opened.cancel();
        self.settle().await;
    }

    pub async fn load(&self, name: &str, plan: Plan, ttl: Option<Duration>) -> Result<PlanStatus, EngineError> {
        self.load_with(name, plan, LoadOptions { ttl, ..LoadOptions::default() }).await
    }

    /// Its clocks wait for the first call on the kube link.
    pub async fn load_for_first_call(&self, name: &str, plan: Plan) -> Result<PlanStatus, EngineError> {
        self.load_with(name, plan, LoadOptions { awaits_first_call: true, ..LoadOptions::default() }).await
    }

    async fn load_with(&self, name: &str, plan: Plan, options: LoadOptions) -> Result<PlanStatus, EngineError> {
        if plan.rules.iter().any(historian::is_needed_for) {
            self.learn_revisions().await;
        }
        // Small enough for any JSON reader to keep exact.
        let options = LoadOptions { seed: self.seed, fallback_seed: rand::random::<u32>().into(), ..options };
        self.board.with_engine(|engine, now| engine.load(name, plan, options, now))?;
        self.settle().await;
        self.status(name)
    }

    pub async fn switch(&self, plan: &str, rule: &str, on: bool) -> Result<(), EngineError> {
        let is_about_history = |engine: &crate::engine::Engine| {
            engine.active_rules().any(|it| it.name == rule && historian::is_needed_for(it))
        };
        if on && self.board.with_engine(|engine, _| is_about_history(engine)) {
            self.learn_revisions().await;
        }
        self.board.with_engine(|engine, now| engine.switch(plan, rule, on, now))?;
        self.settle().await;
        Ok(())
    }

    pub async fn delete(&self, plan: &str) -> Result<(), EngineError> {
        self.board.with_engine(|engine, now| engine.delete(plan, now))?;
        self.settle().await;
        Ok(())
    }

    pub async fn delete_all(&self) {
        self.board.with_engine(|engine, now| engine.delete_all(now));
        self.settle().await;
    }

    pub fn status(&self, plan: &str) -> Result<PlanStatus, EngineError> {
        self.board.with_engine(|engine, _| engine.status(plan))
    }

    pub fn statuses(&self) -> Vec<PlanStatus> {
        self.board.with_engine(|engine, _| engine.statuses())
    }

    /// So that `frozen` is exact, even for writes that went around the proxy.
    async fn learn_revisions(&self) {
        let samples = self.listeners.iter().map(|listener| listener.samples.take_one());
        tokio::time::timeout(PATIENCE, join_all(samples)).await.ok();
    }

    /// Connections and watches look at the rules before each step, but a listening socket has to be closed.
    async fn settle(&self) {
        if self.opened.is_cancelled() {
            let generation = self.board.generation();
            let listeners = self.listeners.iter().map(|listener| listener.has_caught_up(generation));
            tokio::time::timeout(PATIENCE, join_all(listeners)).await.ok();
        }
    }
}
