//! A guard probes a URL as a client would. No plan starts while that fails, and too many failures in a row lift every fault.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http::header::USER_AGENT;
use http::{HeaderValue, Request};
use parking_lot::Mutex;
use serde::Serialize;
use tokio::time::{Instant, MissedTickBehavior};

use crate::proxy::reloadable::Reloadable;
use crate::proxy::{Control, Destination, Endpoint, HttpClient, TlsError, UpstreamTls};
use crate::rules::model::units::show_duration;

#[derive(Clone, Debug)]
pub struct GuardConfig {
    pub name: String,
    pub endpoint: Endpoint,
    /// With its query.
    pub path: String,
    pub tls: UpstreamTls,
    pub user_agent: HeaderValue,
    /// Its probe is not intercepted.
    pub bypasses_proxy: bool,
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
    #[serde(skip)]
    has_ever_held: bool,
}

pub struct Guard {
    config: GuardConfig,
    pub client: Arc<Reloadable<HttpClient>>,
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
        let endpoint = config.endpoint.clone();
        let destination =
            if config.bypasses_proxy { Destination::Network(endpoint) } else { Destination::Intercepted(endpoint) };
        let tls = config.tls.clone();
        let subject = format!("the certificates of guard {}", config.name);
        Ok(Self {
            client: Reloadable::new(subject, tls.files(), move || HttpClient::new(destination.clone(), &tls))?,
            status: Mutex::new(GuardStatus { name: config.name.clone(), ..GuardStatus::default() }),
            config: config.clone(),
        })
    }

    pub fn status(&self) -> GuardStatus {
        self.status.lock().clone()
    }

    /// For after the first [`Self::check`].
    pub async fn keep_watch(&self, control: &Control) -> Infallible {
        let mut ticks = tokio::time::interval_at(Instant::now() + self.config.every, self.config.every);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            self.check(control).await;
        }
    }

    /// Probes once, and acts on the result.
    pub async fn check(&self, control: &Control) {
        let status = match self.probe().await {
            Ok(()) => self.hold(control),
            Err(problem) => self.fail(control, problem),
        };
        *self.status.lock() = status;
    }

    /// What it has lifted stays lifted.
    fn hold(&self, control: &Control) -> GuardStatus {
        let name = &self.config.name;
        control.failing_guards().remove(name);
        if self.status().tripped {
            control.injector.with_engine(|engine, _| engine.unbar(name));
            control.injector.journal().notice(&format!("guard {name} holds again"));
        }
        GuardStatus { name: name.clone(), has_ever_held: true, ..GuardStatus::default() }
    }

    fn fail(&self, control: &Control, problem: String) -> GuardStatus {
        let GuardConfig { name, failures: limit, .. } = &self.config;
        let url = self.config.url();
        let before = self.status();
        let failures = before.failures.saturating_add(1);
        let failing = format!("guard {name} does not hold: {url} failed ({problem})");
        control.failing_guards().insert(name.clone(), failing.as_str().into());
        if failures == *limit {
            let reason = format!("guard {name} has tripped: {url} failed {limit} times in a row ({problem})");
            control.injector.journal().warn(&reason);
            // Otherwise there is nothing to lift, and the plans that wait for it go on waiting.
            if before.has_ever_held {
                control.injector.with_engine(|engine, now| engine.bar(name, &reason, now));
            }
        } else if failures == 1 && !before.has_ever_held {
            control.injector.journal().warn(&format!("{failing}; no plan starts until it does"));
        }
        GuardStatus { tripped: failures >= *limit, failures, problem: Some(problem), ..before }
    }

    async fn probe(&self) -> Result<(), String> {
        let request = Request::get(&self.config.path).header(USER_AGENT, &self.config.user_agent);
        let request = request.body(Default::default()).map_err(|error| error.to_string())?;
        let client = self.client.get();
        let exchange = async {
            let mut answer = client.send(request).await?;
            // A client is not served until it has the whole answer.
            while answer.status.is_success() && answer.chunk().await?.is_some() {}
            Ok::<_, String>(answer.status)
        };
        let status = tokio::time::timeout(self.config.timeout, exchange).await;
        match status.map_err(|_| format!("no answer in {}", show_duration(self.config.timeout)))?? {
            status if status.is_success() => Ok(()),
            status => Err(format!("it answered {status}")),
        }
    }
}
