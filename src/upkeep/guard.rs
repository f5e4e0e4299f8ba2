//! A guard probes a URL, and lifts every fault when that has failed too often in a row.

use std::convert::Infallible;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use http::Request;
use serde::Serialize;
use tokio::time::MissedTickBehavior;

use crate::model::units::show_duration;
use crate::proxy::{Endpoint, Site, TlsError, UpstreamTls, WebClient};
use crate::renewable::Renewable;
use crate::switchboard::Switchboard;

#[derive(Clone, Debug)]
pub struct GuardConfig {
    pub name: String,
    pub endpoint: Endpoint,
    /// With its query.
    pub path: String,
    pub tls: UpstreamTls,
    pub every: Duration,
    pub timeout: Duration,
    pub failures: u64,
}

#[derive(Clone, Default, Serialize)]
pub struct GuardStatus {
    pub name: String,
    pub tripped: bool,
    /// In a row, up to now.
    pub failures: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
}

pub struct Guard {
    config: GuardConfig,
    pub client: Arc<Renewable<WebClient>>,
    status: Mutex<GuardStatus>,
}

impl GuardConfig {
    /// Without the query, which can hold a secret.
    pub fn url(&self) -> String {
        format!("{}{}", self.endpoint.url(), self.path.split('?').next().unwrap_or_default())
    }
}

impl Guard {
    pub fn new(config: &GuardConfig) -> Result<Self, TlsError> {
        let (site, tls) = (Site::Network(config.endpoint.clone()), config.tls.clone());
        let subject = format!("the certificates of guard {}", config.name);
        Ok(Self {
            client: Renewable::new(subject, tls.files(), move || WebClient::new(site.clone(), &tls))?,
            status: Mutex::new(GuardStatus { name: config.name.clone(), ..GuardStatus::default() }),
            config: config.clone(),
        })
    }

    pub fn status(&self) -> GuardStatus {
        self.status.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// While it is tripped no plan can be loaded. What it has lifted stays lifted.
    pub async fn keep_watch(&self, board: &Switchboard) -> Infallible {
        let (GuardConfig { name, every, failures: limit, .. }, url) = (&self.config, self.config.url());
        let mut ticks = tokio::time::interval(*every);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            let (before, problem) = (self.status(), self.probe().await.err());
            let failures = if problem.is_some() { before.failures.saturating_add(1) } else { 0 };
            if let Some(problem) = problem.as_ref().filter(|_| failures == *limit) {
                let reason = format!("guard {name} has tripped: {url} failed {limit} times in a row ({problem})");
                board.journal.warn(&reason);
                board.with_engine(|engine, now| engine.bar(name, &reason, now));
            } else if problem.is_none() && before.tripped {
                board.with_engine(|engine, _| engine.unbar(name));
                board.journal.notice(&format!("guard {name} holds again"));
            }
            let status = GuardStatus { tripped: failures >= *limit, failures, problem, ..before };
            *self.status.lock().unwrap_or_else(PoisonError::into_inner) = status;
        }
    }

    async fn probe(&self) -> Result<(), String> {
        let request = Request::get(&self.config.path).body(Default::default()).map_err(|error| error.to_string())?;
        let answer = tokio::time::timeout(self.config.timeout, self.client.get().send(request)).await;
        match answer.map_err(|_| format!("no answer in {}", show_duration(self.config.timeout)))??.status {
            status if status.is_success() => Ok(()),
            status => Err(format!("it answered {status}")),
        }
    }
}
