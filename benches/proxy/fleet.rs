//! Thousands of clients like kubelets on the kube link, in front of a real apiserver.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::future::select_all;
use tokio::task::JoinSet;

use crate::client::{Connection, Result, Tls, read_to_end};
use crate::statistics::{MIB, heading};
use crate::support::cluster::{Cluster, KUBERNETES};
use crate::support::etcd::Etcd;
use crate::support::proxy::Proxy;

const WATCHED: [&str; 5] = ["nodes", "pods", "services", "configmaps", "secrets"];
const HEARTBEAT: Duration = Duration::from_secs(10);
const REDIAL: Duration = Duration::from_millis(500);
const PATIENCE: Duration = Duration::from_secs(180);
/// On etcd 3.4 this apiserver fails a watch that begins with the current state.
pub const ETCD: &str = "3.5.16";

/// Counts for all nodes.
#[derive(Default)]
pub struct Tally {
    pub online: AtomicUsize,
    pub heartbeats: AtomicUsize,
}

pub struct Node {
    name: String,
    tls: Tls,
    heartbeat: Duration,
    /// Makes its Lease larger.
    ballast: String,
}

impl Node {
    /// As an administrator, so that the apiserver neither queues nor checks much: it has the same cores.
    pub fn new(cluster: &Cluster, number: usize, heartbeat: Duration, ballast: usize) -> Self {
        let name = format!("node-{number}");
        let identity = cluster.user(&format!("system:node:{name}"), "system:masters");
        Self {
            name,
            tls: Some(cluster.ca.client_config(Some(&identity), "h2")),
            heartbeat,
            ballast: "x".repeat(ballast),
        }
    }

    pub async fn live(self, address: SocketAddr, tally: Arc<Tally>) {
        loop {
            self.session(address, &tally).await.ok();
            tokio::time::sleep(REDIAL).await;
        }
    }

    /// Until a watch ends or a call fails.
    async fn session(&self, address: SocketAddr, tally: &Tally) -> Result<()> {
        let connection = Connection::open(address, &self.tls).await?;
        let mut watches = Vec::new();
        for resource in WATCHED {
            let line = format!(
                "GET /api/v1/{resource}?watch=1&resourceVersion=0&allowWatchBookmarks=true&fieldSelector=metadata.name%3D{}",
                self.name
            );
            watches.push(connection.start(&line, "application/json", Bytes::new(), true).await?.0);
        }
        tally.online.fetch_add(1, Relaxed);
        let ended = tokio::select! {
            (ended, ..) = select_all(watches.iter_mut().map(|events| Box::pin(read_to_end(events)))) => ended.map(drop),
            failed = self.keep_beating(&connection, tally) => failed,
        };
        tally.online.fetch_sub(1, Relaxed);
        ended
    }

    async fn keep_beating(&self, connection: &Connection, tally: &Tally) -> Result<()> {
        let line = format!(
            "PATCH /apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/{}?fieldManager=kubelet",
            self.name
        );
        tokio::time::sleep(self.heartbeat.mul_f64(rand::random())).await;
        loop {
            let spec =
                serde_json::json!({"holderIdentity": self.name, "renewTime": format!("{:.6}", jiff::Timestamp::now())});
            let metadata = serde_json::json!({"name": self.name, "annotations": {"ballast": self.ballast}});
            let lease = serde_json::json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec});
            read_to_end(
                &mut connection.start(&line, "application/apply-patch+yaml", lease.to_string().into(), true).await?.0,
            )
            .await?;
            tally.heartbeats.fetch_add(1, Relaxed);
            tokio::time::sleep(self.heartbeat).await;
        }
    }
}

async fn until(what: &str, holds: impl Fn() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < PATIENCE, "waited in vain until {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// How long it took, and the proxy's CPU seconds for it.
async fn cost(proxy: &Proxy, work: impl Future<Output = ()>) -> (f64, f64) {
    let began = Instant::now();
    let before = proxy.process.cpu_seconds();
    work.await;
    (began.elapsed().as_secs_f64(), proxy.process.cpu_seconds() - before)
}

pub async fn run(sizes: &[usize]) {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    rustix::process::setrlimit(
        rustix::process::Resource::Nofile,
        rustix::process::Rlimit { current: limit.maximum, ..limit },
    )
    .unwrap();
    let columns = [
        "Clients",
        "KiB each",
        "CPU to connect, ms each",
        "CPU a heartbeat, µs",
        "All back after, s",
        "CPU for that, ms each",
        "Peak KiB each",
    ];
    heading(
        &format!("fleet: clients with a certificate, five watches and a heartbeat, on kube-apiserver {KUBERNETES}"),
        &columns,
    );
    for &count in sizes {
        let etcd = Etcd::start(ETCD, &["--unsafe-no-fsync"]);
        let url = etcd.url.clone();
        let tally = Arc::new(Tally::default());
        let mut nodes = JoinSet::new();
        let cluster = Cluster::on(etcd, &url, &[]);
        let proxy = cluster.proxy();
        let waiting = (0..count).map(|number| Node::new(&cluster, number, HEARTBEAT, 0)).collect::<Vec<_>>();
        let idle = proxy.process.memory();
        let online = || tally.online.load(Relaxed);
        let beats = || tally.heartbeats.load(Relaxed);
        let (_, to_connect) = cost(&proxy, async {
            for (number, node) in waiting.into_iter().enumerate() {
                until("most are online", || online() + 100 > number).await;
                nodes.spawn(node.live(proxy.address, tally.clone()));
            }
            until("all are online", || online() == count).await;
        })
        .await;
        let before = beats();
        let (_, to_beat) = cost(&proxy, until("each has had its turn", || beats() >= before + count)).await;
        let beaten = beats() - before;
        let steady = proxy.process.memory();

        proxy.inject("match: {link: kube}, fault: {partition: refuse}");
        until("all are cut off", || online() == 0).await;
        proxy.lift();
        let (back_after, to_return) = cost(&proxy, until("all are back", || online() == count)).await;
        let kib_each = |bytes: usize| (bytes - idle) as f64 / MIB * 1024.0 / count as f64;
        let [to_connect, to_return] = [to_connect, to_return].map(|seconds| seconds * 1e3 / count as f64);
        let to_beat = to_beat * 1e6 / beaten as f64;
        let peak = kib_each(proxy.process.peak_memory());
        println!(
            "| {count} | {:.0} | {to_connect:.2} | {to_beat:.0} | {back_after:.1} | {to_return:.2} | {peak:.0} |",
            kib_each(steady)
        );
    }
}
