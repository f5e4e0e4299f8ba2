//! No fault that a correct server could cause makes a real etcd look inconsistent.

use std::time::Duration;

use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use rustix::process::Signal;

use crate::endurance::{Traffic, random_peer_rule, random_rules};
use crate::support::client::Client;
use crate::support::etcd::Etcd;
use crate::support::process::{Folder, Port, kubefault, run};
use crate::support::proxy::Proxy;
use crate::support::rig::Rig;
use crate::support::{DEFAULT_ETCD, plan};

const PAUSE: Duration = Duration::from_millis(3);

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn under_random_plans_restarts_and_kills_nothing_is_lost_repeated_or_reordered() {
    let seed = setting("CONSISTENCY_SEED", 1);
    let steps = setting("CONSISTENCY_STEPS", 40);
    let timers = ["--heartbeat-interval=30", "--election-timeout=300"];
    let (mut members, between_members) = Etcd::cluster_with_proxied_peers(DEFAULT_ETCD, 3, "peer", &timers);
    let port = Port::reserve();
    let folder = Folder::new();
    let route =
        format!("--etcd={}={}", port.address, members.iter().map(|member| &*member.url).collect::<Vec<_>>().join(","));
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let mut proxy = Proxy::start(&[&route]);
    let traffic = Traffic::start(port.address, PAUSE);
    for step in 1..=steps {
        let rules = random_rules(&mut random);
        let verdict = run(kubefault().args(["check", &folder.write("plan.yaml", plan(&rules))])).succeeded().stdout;
        assert_eq!(verdict.matches("a correct server could cause this").count(), 3, "{verdict}");
        proxy.load(&rules);
        if step % 3 == 0 {
            between_members.load(&random_peer_rule(&mut random));
        }
        traffic.has_made(12).await;
        match step % 10 {
            3 | 7 => {
                let member = &mut members[step as usize % 3];
                member.process.end_with(Signal::KILL);
                member.restart();
            }
            5 | 0 => {
                proxy.process.end_with(if step % 10 == 0 { Signal::KILL } else { Signal::TERM });
                proxy = Proxy::start(&[&route]);
            }
            1 | 8 => proxy.lift(),
            _ => continue,
        }
        traffic.has_recovered().await;
    }
    proxy.lift();
    between_members.lift();
    between_members.record(serde_json::json!({"type": "fault", "outcome": "fired"})).await;
    let history = traffic.finish(&Client::new(members[0].address)).await;
    println!("{history}");
    assert_eq!(history.violations(), [""; 0], "with seed {seed}");
    assert!(
        history.unanswered > 0
            && history.truth.len() > history.acknowledged.len()
            && history.events() > history.truth.len(),
        "{history}"
    );
}

#[tokio::test]
async fn the_check_fails_under_faults_that_only_a_buggy_server_could_cause() {
    for (rule, violation) in [
        ("match: {link: etcd}, when: {nth: 5}, fault: {watch: drop}", "gap, repeat"),
        ("match: {link: etcd}, when: {nth: 5}, fault: {watch: duplicate}", "gap, repeat"),
        ("match: {link: etcd, verb: list}, when: {skip: 20}, fault: {stale: frozen}", "stale read"),
    ] {
        let rig = Rig::start(DEFAULT_ETCD);
        let traffic = Traffic::start(rig.proxy.address, PAUSE);
        traffic.has_recovered().await;
        rig.proxy.inject(rule);
        rig.proxy.has_fired(1).await;
        traffic.has_recovered().await;
        traffic.has_recovered().await;
        rig.proxy.lift();
        let violations = traffic.finish(&rig.direct).await.violations();
        assert!(
            !violations.is_empty() && violations.iter().all(|found| found.starts_with(violation)),
            "{rule}: {violations:?}"
        );
    }
}

#[tokio::test]
async fn the_check_finds_a_write_that_was_lost_or_applied_twice() {
    let rig = Rig::start(DEFAULT_ETCD);
    let traffic = Traffic::start(rig.proxy.address, PAUSE);
    traffic.has_made(20).await;
    rig.direct.put("/registry/configmaps/default/c0", "0-0").await;
    let mut history = traffic.finish(&rig.direct).await;
    history.acknowledged.push(("never sent".into(), 3));
    let violations = history.violations();
    assert!(
        ["applied twice: 0-0", "lost write: never sent at 3"]
            .iter()
            .all(|wanted| violations.contains(&wanted.to_string())),
        "{violations:?}"
    );
}
