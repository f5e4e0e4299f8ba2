//! Writers, readers and watchers on a real etcd, and a check of all that they saw against etcd's own history.

mod history;
mod traffic;

use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng;
pub use traffic::Traffic;

/// Each match and fault. A correct server or network could cause them all.
const FAULTS: &[(&str, &str)] = &[
    ("", "{delay: {p50: 5ms, p99: 100ms}}"),
    ("", "{delay: {duration: 20ms, jitter: 20ms, phase: response}}"),
    ("verb: write", "{error: {preset: request-timed-out, commit: true}}"),
    ("verb: write", "{timeout: {after: 30ms, commit: true}}"),
    ("verb: write", "{timeout: {after: 10ms, commit: {after: 60ms}}}"),
    ("verb: write", "{hang: {commit: true}}"),
    ("verb: write", "{hang: {commit: {after: 50ms}}}"),
    ("verb: write", "{reset: {commit: true}}"),
    ("", "{error: leader-changed}"),
    ("", "hang"),
    ("", "reset"),
    ("", "{bandwidth: 16KiB/s}"),
    ("", "{watch: hold}"),
    ("", "{watch: {lag: 80ms}}"),
    ("", "{watch: close}"),
    ("", "{watch: expire}"),
    ("", "{partition: blackhole}"),
    ("", "{partition: {direction: response, heal: reset}}"),
    ("", "{partition: reset}"),
    ("", "{goaway: graceful}"),
];

#[allow(dead_code, reason = "the benchmark has one member")]
pub fn random_peer_rule(random: &mut ChaCha8Rng) -> String {
    let members = ["from: leader", "from: follower", "from: leader, to: follower", "from: m0, to: m2", "to: m1"];
    let faults = [
        "partition",
        "{partition: {direction: request}}",
        "{partition: {direction: response, heal: reset}}",
        "{partition: reset}",
        "{delay: {duration: 100ms, jitter: 80ms}}",
        "{bandwidth: 4KiB/s}",
    ];
    let (members, fault) = (members.choose(random).unwrap(), faults.choose(random).unwrap());
    let lasts = random.random_range(100..900);
    format!("- {{name: peers, match: {{link: peer, {members}}}, when: {{for: {lasts}ms}}, fault: {fault}}}\n")
}

pub fn random_rules(random: &mut ChaCha8Rng) -> String {
    let rule = |number| {
        let (matcher, fault) = FAULTS.choose(random).unwrap();
        let chance = random.random_range(2..=8);
        let lasts = random.random_range(50..400);
        format!(
            "- {{name: r{number}, match: {{link: etcd, {matcher}}}, when: {{probability: 0.{chance}, for: {lasts}ms}}, fault: {fault}}}\n"
        )
    };
    (0..3).map(rule).collect()
}
