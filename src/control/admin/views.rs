//! The routes that show what the proxy is doing.

use std::sync::Arc;

use futures_util::StreamExt;
use http::StatusCode;
use http_body_util::{Full, StreamBody};
use hyper::body::Frame;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;
use serde_json::{Value, json};

use super::Service;
use super::answer::{Answer, Refusal, typed};
use crate::control::guard::Guard;
use crate::report::journal::{Feed, MAX_FEEDS};
use crate::rules::engine::{PlanState, PlanStatus};

/// Those of active plans come first.
const MAX_RULES_IN_METRICS: usize = 2000;

type Labelled<M> = Family<Vec<(&'static str, String)>, M>;

/// They end when the token changes, since whoever had the old one could else read on for good.
pub fn events(Service { control, access, .. }: &Service, faults_only: bool) -> Result<Answer, Refusal> {
    let full = || {
        Refusal::new(StatusCode::TOO_MANY_REQUESTS, format!("the events have {MAX_FEEDS} readers, which is the limit"))
    };
    let feed = Feed::open(&control.injector.journal(), !faults_only).ok_or_else(full)?;
    let batches =
        futures_util::stream::unfold(feed, |feed| async { Some((Ok(Frame::data(feed.next().await.into())), feed)) });
    let (token, first) = (access.token.clone(), access.token.as_ref().map(|token| token.get()));
    let batches = batches.take_while(move |_| std::future::ready(token.as_ref().map(|token| token.get()) == first));
    Ok(typed("application/x-ndjson", StreamBody::new(batches)))
}

pub fn history(Service { control, .. }: &Service) -> Answer {
    let lines = control.injector.journal().history();
    typed("application/x-ndjson", StreamBody::new(futures_util::stream::iter(lines).map(|line| Ok(Frame::data(line)))))
}

pub fn status(Service { control, health, .. }: &Service) -> Value {
    let listener = |((name, address), shape): (&(Arc<str>, _), &crate::rules::plan::ListenerShape)| {
        let [connections, watches] = control.injector.metrics.open_on(name);
        json!({"name": name, "link": shape.link, "address": address, "connections": connections, "watches": watches})
    };
    json!({
        "name": control.injector.journal().proxy,
        "version": env!("CARGO_PKG_VERSION"),
        "time": jiff::Timestamp::now(),
        "dryRun": control.injector.with_engine(|engine, _| engine.is_dry_run()),
        "draining": control.injector.is_draining(),
        "listeners": control.addresses.iter().zip(&control.deployment.listeners).map(listener).collect::<Vec<_>>(),
        "guards": health.guards.iter().map(Guard::status).collect::<Vec<_>>(),
        "limits": control.deployment.limits.in_words(),
        "held": control.injector.held_calls.status(),
        "problems": health.reloads().problems.values().cloned().chain(control.injector.journal().problems()).collect::<Vec<_>>(),
        "plans": control.statuses().iter().map(in_detail).collect::<Vec<_>>(),
    })
}

fn in_detail(plan: &PlanStatus) -> Value {
    let mut shown = json!(plan);
    for (shown, status) in shown["rules"].as_array_mut().into_iter().flatten().zip(&plan.rules) {
        shown["on"] = status.loaded.rule.selection_in_words().into();
        shown["does"] = status.loaded.rule.effect_in_words().into();
        if let Some(idle) = status.idle.filter(|_| plan.state == PlanState::Active) {
            shown["idle"] = json!(idle);
        }
        shown["neverFired"] = status.never_fired().into();
    }
    shown
}

fn counters(label: &'static str, values: [(&str, u64); 2]) -> Labelled<Counter> {
    let family = Labelled::<Counter>::default();
    for (value, count) in values {
        family.get_or_create(&vec![(label, value.into())]).inc_by(count);
    }
    family
}

pub fn metrics(Service { control, health, .. }: &Service) -> Answer {
    let mut registry = Registry::with_prefix("kubefault");
    let injector = &control.injector;
    let reloads = health.reloads().clone();
    injector.metrics.register(&mut registry);
    register_plans(&mut registry, control.statuses());
    registry.register("held_bytes", "What faults hold in memory", ConstGauge::new(injector.held_memory.bytes() as i64));
    registry.register("unread_bytes", "What waits for its receiver", ConstGauge::new(control.unread_bytes() as i64));
    let (by_files, by_readers) = injector.journal().losses();
    let dropped = counters("output", [("journal", by_files), ("events", by_readers)]);
    registry.register("journal_dropped_records", "Records that an output was too slow or too full for", dropped);
    registry.register(
        "reloads",
        "Edits of plans, certificates and the token that were taken in",
        ConstCounter::new(reloads.done),
    );
    registry.register("reload_failures", "Edits that were refused", ConstCounter::new(reloads.refused));
    registry.register(
        "broken_files",
        "Files whose newest edit is not in force",
        ConstGauge::new(reloads.problems.len() as i64),
    );
    let tripped = Labelled::<Gauge>::default();
    for guard in health.guards.iter().map(Guard::status) {
        tripped.get_or_create(&vec![("guard", guard.name)]).set(guard.tripped.into());
    }
    registry.register("guard_tripped", "1 while a guard keeps every fault lifted", tripped);
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry).ok();
    typed("application/openmetrics-text; version=1.0.0; charset=utf-8", Full::from(text))
}

fn register_plans(registry: &mut Registry, mut plans: Vec<PlanStatus>) {
    plans.sort_by_key(|plan| plan.state != PlanState::Active);
    let faults = Labelled::<Counter>::default();
    let open = Labelled::<Gauge>::default();
    for (plan, rule) in
        plans.iter().flat_map(|plan| plan.rules.iter().map(move |rule| (plan, rule))).take(MAX_RULES_IN_METRICS)
    {
        let labels = vec![
            ("plan", plan.name.clone()),
            ("rule", rule.name.clone()),
            ("fault", rule.loaded.rule.fault.key().into()),
        ];
        open.get_or_create(&labels).set(rule.open.into());
        for (outcome, count) in
            [(if plan.dry_run { "would-fire" } else { "fired" }, rule.fired), ("skipped", rule.skipped)]
        {
            faults.get_or_create(&[&labels[..], &[("outcome", outcome.into())]].concat()).inc_by(count);
        }
    }
    let active = plans.iter().filter(|plan| plan.state == PlanState::Active && !plan.dry_run).count();
    registry.register("active_plans", "Plans in force", ConstGauge::new(active as i64));
    registry.register("faults", "What became of the units that a rule chose", faults);
    registry.register("rule_open", "1 while a rule's window is open", open);
}
