//! What the data path counts for Prometheus. No label takes its value from a client.

use std::borrow::Cow;
use std::fmt::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use prometheus_client::encoding::{EncodeLabelSet, EncodeLabelValue, LabelValueEncoder};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

const BUCKETS: [f64; 16] =
    [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0];

/// A gRPC method on the etcd link, and a verb on the kube link.
#[derive(Clone, Copy)]
pub struct Operation {
    pub name: &'static str,
    /// It lasts as long as its caller likes, so its length is no latency.
    pub is_stream: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Name(Arc<str>);

impl EncodeLabelValue for Name {
    fn encode(&self, encoder: &mut LabelValueEncoder) -> std::fmt::Result {
        encoder.write_str(&self.0)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct ByListener {
    listener: Name,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct ByOperation {
    listener: Name,
    operation: &'static str,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct ByOutcome {
    listener: Name,
    operation: &'static str,
    outcome: Cow<'static, str>,
}

struct Latencies(Family<ByOperation, Histogram>);

impl Default for Latencies {
    fn default() -> Self {
        Self(Family::new_with_constructor(|| Histogram::new(BUCKETS)))
    }
}

#[derive(Default)]
pub struct Metrics {
    measures_calls: AtomicBool,
    calls: Family<ByOutcome, Counter>,
    as_seen: Latencies,
    uninjected: Latencies,
    connections: Family<ByListener, Gauge>,
    refused: Family<ByListener, Counter>,
    watches: Family<ByListener, Gauge>,
}

/// Counts as open until it is dropped.
pub struct Open(Gauge);

impl Open {
    fn new(gauge: Gauge) -> Self {
        gauge.inc();
        Self(gauge)
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        self.0.dec();
    }
}

fn by(listener: &Arc<str>) -> ByListener {
    ByListener { listener: Name(listener.clone()) }
}

impl Metrics {
    /// Calls are measured only once somebody could ask.
    pub fn begin_measuring_calls(&self) {
        self.measures_calls.store(true, Ordering::Relaxed);
    }

    pub fn measures_calls(&self) -> bool {
        self.measures_calls.load(Ordering::Relaxed)
    }

    /// So that its series exist before its first client.
    pub fn add_listener(&self, listener: &Arc<str>) {
        drop((self.connections.get_or_create(&by(listener)), self.watches.get_or_create(&by(listener))));
        drop(self.refused.get_or_create(&by(listener)));
    }

    pub fn count_call(
        &self,
        listener: &Arc<str>,
        operation: Operation,
        outcome: Cow<'static, str>,
        took: Duration,
        injected: Duration,
    ) {
        let labels = ByOutcome { listener: Name(listener.clone()), operation: operation.name, outcome };
        self.calls.get_or_create(&labels).inc();
        if !operation.is_stream {
            let labels = ByOperation { listener: labels.listener, operation: operation.name };
            self.as_seen.0.get_or_create(&labels).observe(took.as_secs_f64());
            self.uninjected.0.get_or_create(&labels).observe(took.saturating_sub(injected).as_secs_f64());
        }
    }

    pub fn count_refusal(&self, listener: &Arc<str>) {
        self.refused.get_or_create(&by(listener)).inc();
    }

    pub fn open_connection(&self, listener: &Arc<str>) -> Open {
        Open::new(self.connections.get_or_create_owned(&by(listener)))
    }

    pub fn open_watch(&self, listener: &Arc<str>) -> Open {
        Open::new(self.watches.get_or_create_owned(&by(listener)))
    }

    /// Its open connections and watches.
    pub fn open_on(&self, listener: &Arc<str>) -> [i64; 2] {
        [&self.connections, &self.watches].map(|family| family.get_or_create(&by(listener)).get())
    }

    pub fn register(&self, registry: &mut Registry) {
        registry.register("calls", "Calls that have ended, by what their callers saw", self.calls.clone());
        registry.register("call_duration_seconds", "How long callers waited", self.as_seen.0.clone());
        let help = "The same, less the time for which a call's own faults held it";
        registry.register("call_uninjected_duration_seconds", help, self.uninjected.0.clone());
        registry.register("open_connections", "Connections of clients", self.connections.clone());
        registry.register("refused_connections", "Connections turned away for lack of room", self.refused.clone());
        registry.register("open_watches", "Watches", self.watches.clone());
    }
}
