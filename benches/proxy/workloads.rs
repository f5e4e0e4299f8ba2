//! The traffic that contenders are measured on. Every answer is checked.

use std::net::SocketAddr;
use std::time::Instant;

use bytes::Bytes;
use futures_util::future::try_join_all;

use crate::client::{Connection, Result, Tls, read_some};
use crate::contenders::Contender::{self, *};
use crate::support::messages::{Range, put, range, watch_from};
use crate::support::wire::framed;

pub const RANGE: &str = "POST /etcdserverpb.KV/Range";
pub const SMALL: &str = "/registry/configmaps/default/small";
const PUT: &str = "POST /etcdserverpb.KV/Put";
const LARGE: &str = "/registry/secrets/";
const KIB: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    SmallRead,
    LargeRead,
    Write,
    /// Each stream watches one key, which is written around the proxy.
    Watch,
}

#[derive(Clone, Copy)]
pub struct Workload {
    pub name: &'static str,
    pub title: &'static str,
    pub kind: Kind,
    pub connections: usize,
    pub streams: usize,
    /// Calls or events, on each stream.
    pub each: usize,
    pub is_secure: bool,
    pub contenders: &'static [Contender],
}

const L7: &[Contender] = &[Kubefault, Haproxy, Nginx, Nghttpx, GrpcProxy];
const ALL: &[Contender] =
    &[Kubefault, WithRules, WithJournal, WithMetrics, Haproxy, Nginx, Nghttpx, GrpcProxy, Tcp, HaproxyTcp, Toxiproxy];
const A: Workload = Workload {
    name: "a",
    title: "1 KiB reads, one at a time",
    kind: Kind::SmallRead,
    connections: 1,
    streams: 1,
    each: 4000,
    is_secure: false,
    contenders: ALL,
};
pub const B: Workload = Workload {
    name: "b",
    title: "1 KiB reads on 8 connections with 32 streams each",
    connections: 8,
    streams: 32,
    each: 100,
    ..A
};
const C: Workload = Workload {
    name: "c",
    title: "4 MiB reads",
    kind: Kind::LargeRead,
    each: 100,
    contenders: &[Kubefault, Haproxy, Nginx, Nghttpx, GrpcProxy, Tcp, HaproxyTcp, Toxiproxy],
    ..A
};

const fn secure(name: &'static str, plain: Workload) -> Workload {
    Workload { name, is_secure: true, contenders: &[Kubefault, Haproxy], ..plain }
}

pub const WORKLOADS: [Workload; 8] = [
    A,
    B,
    C,
    secure("a-tls", A),
    secure("b-tls", Workload { each: 50, ..B }),
    secure("c-tls", C),
    Workload {
        name: "writes",
        title: "1 KiB writes on 8 connections with 32 streams each",
        kind: Kind::Write,
        each: 40,
        contenders: L7,
        ..B
    },
    Workload {
        name: "watches",
        title: "1 KiB events to 8 connections with 32 watches each",
        kind: Kind::Watch,
        contenders: L7,
        ..B
    },
];

pub async fn fill(etcd: &Connection) {
    let large = (0..256).map(|number| (format!("{LARGE}default/{number}"), 16 * KIB));
    for (key, size) in large.chain([(SMALL.into(), KIB)]) {
        etcd.grpc(PUT, framed(&put(&key, &"x".repeat(size))).into()).await.unwrap();
    }
}

impl Workload {
    pub fn units(&self) -> usize {
        self.connections * self.streams * self.each
    }

    pub async fn connect(&self, address: SocketAddr, tls: &Tls) -> Result<Vec<Connection>> {
        try_join_all((0..self.connections).map(|_| Connection::open(address, tls))).await
    }

    /// Gives each call's latency in µs, or for watches that of each write's last event.
    pub async fn run(&self, connections: &[Connection], etcd: &Connection, serializable: bool) -> Result<Vec<f64>> {
        let read = |key| framed(&Range { serializable, ..range(key) });
        let (line, message, least) = match self.kind {
            Kind::SmallRead => (RANGE, read(SMALL), KIB),
            Kind::LargeRead => (RANGE, read(LARGE), 4096 * KIB),
            Kind::Write => (PUT, framed(&put("/registry/leases/default/written", &"x".repeat(KIB))), 1),
            Kind::Watch => return self.fan_out(connections, etcd).await,
        };
        let message = Bytes::from(message);
        let each = self.each;
        let stream = |connection: &Connection| {
            let connection = connection.clone();
            let message = message.clone();
            tokio::spawn(async move {
                let mut latencies = Vec::new();
                for _ in 0..each {
                    let began = Instant::now();
                    assert!(connection.grpc(line, message.clone()).await? >= least);
                    latencies.push(began.elapsed().as_secs_f64() * 1e6);
                }
                Result::Ok(latencies)
            })
        };
        let streams =
            connections.iter().flat_map(|connection| std::iter::repeat_n(connection, self.streams)).map(stream);
        Ok(try_join_all(streams).await?.into_iter().collect::<Result<Vec<_>>>()?.concat())
    }

    async fn fan_out(&self, connections: &[Connection], etcd: &Connection) -> Result<Vec<f64>> {
        const KEY: &str = "/registry/pods/default/watched";
        let mut create = watch_from(KEY, 0);
        create.create.iter_mut().for_each(|create| create.prev_kv = false);
        let open = async |connection: &Connection| {
            let mut stream = connection
                .start("POST /etcdserverpb.Watch/Watch", "application/grpc", framed(&create).into(), false)
                .await?;
            read_some(&mut stream.0).await.map(|_| stream)
        };
        let all = connections.iter().flat_map(|connection| std::iter::repeat_n(connection, self.streams));
        let mut watches = try_join_all(all.map(open)).await?;
        let mut latencies = Vec::new();
        for _ in 0..self.each {
            let began = Instant::now();
            etcd.grpc(PUT, framed(&put(KEY, &"x".repeat(KIB))).into()).await?;
            for (events, _) in &mut watches {
                let mut received = 0;
                while received < KIB {
                    received += read_some(events).await?.ok_or("a watch has ended")?;
                }
            }
            latencies.push(began.elapsed().as_secs_f64() * 1e6);
        }
        Ok(latencies)
    }
}
