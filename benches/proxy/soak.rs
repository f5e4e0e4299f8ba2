//! Both links under plans that keep changing. It fails unless memory and descriptors stay flat, and the history is consistent.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rand::SeedableRng;
use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng;
use tokio::task::JoinSet;

use crate::endurance::{Traffic, random_rules};
use crate::fleet::{ETCD, Node, Tally};
use crate::statistics::{MIB, heading, percentile};
use crate::support::cluster::{Cluster, Mode};
use crate::support::process::kubefault;
use crate::support::rig::Rig;
use crate::support::{DEFAULT_ETCD, eventually, plan, process};

const STEP: Duration = Duration::from_millis(500);
const PERIODS: u32 = 10;
/// So that the kube link's 32 MiB of old copies are full within the first minutes, and do not pass for a leak.
const BALLAST: usize = 12 << 10;

pub async fn run(minutes: u64) {
    let rig = Rig::start(DEFAULT_ETCD);
    let cluster = Cluster::start(ETCD, &[]);
    let kube =
        cluster.proxy_with(Mode::Reissue, &format!("https://{}", cluster.address), &["--journal-max-size=10MiB"]);
    let proxies = [&rig.proxy, &kube];
    let tally = Arc::new(Tally::default());
    let mut nodes = JoinSet::new();
    let idle = proxies.map(|proxy| proxy.process.open_descriptors());
    let traffic = Traffic::start(rig.proxy.address, Duration::from_millis(50));
    (0..20).for_each(|number| {
        drop(
            nodes.spawn(Node::new(&cluster, number, Duration::from_secs(1), BALLAST).live(kube.address, tally.clone())),
        )
    });
    let built_in = [
        "slow-calls",
        "lost-replies",
        "stale-reads",
        "brief-outage",
        "closed-watches",
        "expired-watches",
        "late-events",
        "failed-writes",
    ];
    let kube_plans = built_in.map(|name| process::run(kubefault().args(["show", name])).succeeded().stdout);

    heading(
        "soak: medians of each tenth",
        &["Minute", "etcd link, MiB", "descriptors", "kube link, MiB", "descriptors"],
    );
    let mut random = ChaCha8Rng::seed_from_u64(1);
    let mut loaded = 0;
    let mut periods = Vec::new();
    let began = Instant::now();
    for period in 1..=PERIODS {
        let mut samples = Vec::new();
        while began.elapsed() < Duration::from_secs(minutes * 60) * period / PERIODS {
            for (proxy, text) in
                proxies.iter().zip([&plan(&random_rules(&mut random)), kube_plans.choose(&mut random).unwrap()])
            {
                // Ever new names, so that lifted plans pile up.
                assert_eq!(proxy.admin("PUT", &format!("/v1/plans/p{loaded}?ttl=700ms"), text).0, 200);
            }
            loaded += 1;
            tokio::time::sleep(STEP).await;
            samples.push(
                proxies
                    .map(|proxy| [proxy.process.memory() as f64 / MIB, proxy.process.open_descriptors() as f64])
                    .concat(),
            );
        }
        let medians =
            [0, 1, 2, 3].map(|index| percentile(&samples.iter().map(|sample| sample[index]).collect::<Vec<_>>(), 0.5));
        println!(
            "| {:.0} | {} |",
            began.elapsed().as_secs_f64() / 60.0,
            medians.map(|median| format!("{median:.1}")).join(" | ")
        );
        periods.push(medians);
    }
    proxies.iter().for_each(|proxy| proxy.lift());
    nodes.shutdown().await;
    let history = traffic.finish(&rig.direct).await;
    println!("\n{loaded} plans on each link, {} heartbeats, {history}", tally.heartbeats.load(Relaxed));
    assert_eq!(history.violations(), [""; 0]);
    for (proxy, idle) in proxies.iter().zip(idle) {
        eventually("every descriptor is given back", async || {
            proxy.process.open_descriptors() <= idle && proxy.metric("held_bytes") == 0.0
        })
        .await;
    }
    for index in [0, 2] {
        assert!(periods[9][index] < periods[4][index] * 1.1, "memory has grown in the second half");
    }
}
