//! How exactly a delay is kept while 10,000 calls are held, and how soon they all go on when it is lifted.

use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::future::try_join_all;

use crate::client::Connection;
use crate::statistics::{MIB, heading, percentile};
use crate::support::messages::{Range, range};
use crate::support::rig::Rig;
use crate::support::wire::framed;
use crate::support::{DEFAULT_ETCD, eventually};
use crate::workloads::{B, RANGE, SMALL};

const HELD: u32 = 10_000;
const DELAY: Duration = Duration::from_secs(10);

pub async fn run() {
    let rig = Rig::start(DEFAULT_ETCD);
    let message = Bytes::from(framed(&Range { serializable: true, ..range(SMALL) }));
    let connections = B.connect(rig.proxy.address, &None).await.unwrap();
    let start = |number: u32, at: Instant| {
        let connection: Connection = connections[number as usize % connections.len()].clone();
        let message = message.clone();
        tokio::spawn(async move {
            tokio::time::sleep_until(at.into()).await;
            let began = Instant::now();
            connection.grpc(RANGE, message).await.unwrap();
            began.elapsed()
        })
    };
    let paced = async |count: u32, delay: Duration| {
        let began = Instant::now();
        let took = try_join_all((0..count).map(|number| start(number, began + DELAY * number / HELD))).await.unwrap();
        took.iter().map(|took| (took.as_secs_f64() - delay.as_secs_f64()) * 1e3).collect::<Vec<_>>()
    };
    let plain = paced(HELD / 2, Duration::ZERO).await;
    rig.proxy.inject(&format!("match: {{link: etcd}}, fault: {{delay: {}s}}", DELAY.as_secs()));
    // The second half keeps that many held while the first is let go.
    let seen = paced(2 * HELD, DELAY).await;
    let injected = rig.proxy.journal().into_iter().filter_map(|record| record["injectedMs"].as_f64());
    let injected: Vec<f64> = injected.map(|held| held - DELAY.as_secs_f64() * 1e3).take(HELD as usize).collect();
    heading(&format!("delays: 1,000 calls a second, each held for {DELAY:?}"), &["ms", "least", "p50", "p99"]);
    for (name, values) in [
        ("the hold, less the delay", &injected[..]),
        ("the call as its client saw it, less the delay", &seen[..HELD as usize]),
        ("a call without a fault", &plain),
    ] {
        println!(
            "| {name} | {} |",
            [0.0, 0.5, 0.99].map(|share| format!("{:.2}", percentile(values, share))).join(" | ")
        );
    }

    rig.proxy.inject("match: {link: etcd}, fault: hang");
    let hung = try_join_all((0..HELD).map(|number| start(number, Instant::now())));
    eventually("all hang", async || rig.proxy.counters().fired == u64::from(HELD)).await;
    let lifted = Instant::now();
    let by_the_clock = jiff::Timestamp::now();
    rig.proxy.lift();
    hung.await.unwrap();
    let answered = lifted.elapsed();
    let let_go_after = |record: serde_json::Value| {
        let ended = record["time"].as_str()?.parse::<jiff::Timestamp>().ok()?.duration_since(by_the_clock);
        let upstream = record["durationMs"].as_f64()? - record["injectedMs"].as_f64()?;
        (record["faults"][0]["fault"] == "hang").then_some(ended.as_secs_f64() * 1e3 - upstream)
    };
    let releases = || rig.proxy.journal().into_iter().filter_map(let_go_after).collect::<Vec<_>>();
    eventually("the journal has them all", async || releases().len() == HELD as usize).await;
    println!(
        "\nlifting {HELD} hung calls: the last went on after {:.0} ms, and etcd had answered all after {answered:.1?}",
        percentile(&releases(), 1.0)
    );
    println!("peak memory: {:.0} MiB", rig.proxy.process.peak_memory() as f64 / MIB);
}
