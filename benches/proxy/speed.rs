//! CPU, added latency and memory of each contender, in interleaved rounds.

use std::path::Path;

use crate::Arguments;
use crate::client::{Connection, Tls};
use crate::contenders::Contender;
use crate::statistics::{MIB, heading, percentile, summary};
use crate::support::etcd::Etcd;
use crate::support::pki::Authority;
use crate::support::{DEFAULT_ETCD, in_time};
use crate::workloads::{B, Kind, WORKLOADS, Workload, fill};

struct Store {
    etcd: Etcd,
    direct: Connection,
    authority: Option<Authority>,
    tls: Tls,
}

struct Sample {
    /// In µs a call or event, or in seconds a GiB.
    cpu: f64,
    /// At p50 and p99, in µs.
    added: [f64; 2],
    memory: f64,
}

impl Store {
    async fn start(is_secure: bool) -> Self {
        // The disk is not what is measured.
        let authority = is_secure.then(|| Authority::new("ca"));
        let flags = ["--unsafe-no-fsync"];
        let etcd = authority
            .as_ref()
            .map_or_else(|| Etcd::start(DEFAULT_ETCD, &flags), |ca| Etcd::secure(DEFAULT_ETCD, ca, &flags));
        let tls = authority.as_ref().map(|ca| ca.client_config(Some(ca.client()), "h2"));
        let direct = Connection::open(etcd.address, &tls).await.unwrap();
        fill(&direct).await;
        Self { etcd, direct, authority, tls }
    }

    async fn latencies(&self, load: &Workload, connections: &[Connection], serializable: bool) -> [f64; 2] {
        let latencies = in_time(load.run(connections, &self.direct, serializable)).await.unwrap();
        [0.5, 0.99].map(|share| percentile(&latencies, share))
    }

    async fn warmed_up(&self, load: &Workload, address: std::net::SocketAddr, serializable: bool) -> Vec<Connection> {
        let connections = load.connect(address, &self.tls).await.unwrap();
        self.latencies(&Workload { each: load.each / 10, ..*load }, &connections, serializable).await;
        connections
    }

    async fn round(
        &self,
        load: &Workload,
        contenders: &[Contender],
        number: usize,
        toxiproxy: Option<&Path>,
    ) -> Vec<Sample> {
        let mut baselines = [None; 2];
        let mut samples = Vec::new();
        // Each takes every place in the order, since the first and the last need not fare alike.
        for contender in contenders.iter().cycle().skip(number).take(contenders.len()) {
            // grpc-proxy would answer serializable reads from its cache.
            let serializable = *contender != Contender::GrpcProxy;
            if baselines[usize::from(serializable)].is_none() {
                let connections = self.warmed_up(load, self.etcd.address, serializable).await;
                baselines[usize::from(serializable)] = Some(self.latencies(load, &connections, serializable).await);
            }
            let proxy = contender.start(self.etcd.address, self.authority.as_ref(), toxiproxy);
            let connections = self.warmed_up(load, proxy.address, serializable).await;
            let before = proxy.process.cpu_seconds();
            let latencies = self.latencies(load, &connections, serializable).await;
            let scale = if load.kind == Kind::LargeRead { 256.0 } else { 1e6 };
            let cpu = (proxy.process.cpu_seconds() - before) / load.units() as f64 * scale;
            let added = [0, 1].map(|index| latencies[index] - baselines[usize::from(serializable)].unwrap()[index]);
            samples.push(Sample { cpu, added, memory: proxy.process.peak_memory() as f64 / MIB });
        }
        samples.rotate_right(number % contenders.len());
        samples
    }
}

pub async fn run(Arguments { rounds, only, loads, toxiproxy, .. }: &Arguments) {
    let is_among = |names: &[String], name: &str| names.is_empty() || names.iter().any(|wanted| wanted == name);
    for load in WORKLOADS.iter().filter(|load| is_among(loads, load.name)) {
        let mut contenders = load.contenders.to_vec();
        contenders.retain(|it| is_among(only, it.name()) && (*it != Contender::Toxiproxy || toxiproxy.is_some()));
        assert!(!contenders.is_empty(), "{} has none of these contenders", load.name);
        let store = Store::start(load.is_secure).await;
        let mut results = Vec::new();
        for number in 0..usize::from(*rounds) {
            results.push(store.round(load, &contenders, number, toxiproxy.as_deref()).await);
        }
        show(load, &contenders, &results);
    }
    if is_among(loads, "threads") {
        spread_over_threads().await;
    }
}

fn show(load: &Workload, contenders: &[Contender], rounds: &[Vec<Sample>]) {
    let unit = match load.kind {
        Kind::LargeRead => "CPU, s a GiB",
        Kind::Watch => "CPU, µs an event",
        _ => "CPU, µs a call",
    };
    let title =
        format!("{}: {}{}", load.name, load.title, if load.is_secure { ", with mutual TLS on both legs" } else { "" });
    heading(&title, &["", unit, "Ratio", "Added at p50, µs", "Added at p99, µs", "Peak MiB"]);
    let median_cpu = |index: &usize| percentile(&rounds.iter().map(|round| round[*index].cpu).collect::<Vec<_>>(), 0.5);
    for (index, contender) in contenders.iter().enumerate() {
        let of = |figure: fn(&Sample) -> f64| summary(rounds.iter().map(|round| figure(&round[index])));
        let rivals = (0..contenders.len()).filter(|other| contender.rivals().contains(&contenders[*other]));
        let ratio = rivals
            .min_by(|a, b| median_cpu(a).total_cmp(&median_cpu(b)))
            .map(|rival| format!("{:.2} of {}", median_cpu(&index) / median_cpu(&rival), contenders[rival].name()));
        let cells = [
            of(|it| it.cpu),
            ratio.unwrap_or_default(),
            of(|it| it.added[0]),
            of(|it| it.added[1]),
            of(|it| it.memory),
        ];
        println!("| {} | {} |", contender.name(), cells.join(" | "));
    }
}

async fn spread_over_threads() {
    let store = Store::start(false).await;
    let load = Workload { connections: 64, streams: 4, ..B };
    let proxy = Contender::Kubefault.start(store.etcd.address, None, None);
    store.latencies(&load, &load.connect(proxy.address, &None).await.unwrap(), true).await;
    let threads = proxy.process.cpu_seconds_by_thread();
    let total = proxy.process.cpu_seconds();
    let shares: Vec<_> = threads
        .iter()
        .filter(|part| **part > total / 50.0)
        .map(|part| format!("{:.0}%", part / total * 100.0))
        .collect();
    println!("\nthreads: with 64 connections, the work is shared as {}", shares.join(", "));
}
