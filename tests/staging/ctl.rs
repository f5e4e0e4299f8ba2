//! `kubefault ctl`.

use std::fs::File;
use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{FULL, proxy_with};
use crate::support::client::Client;
use crate::support::etcd::Etcd;
use crate::support::pki::Authority;
use crate::support::process::{Folder, Running, kubefault, run};
use crate::support::proxy::Proxy;
use crate::support::rig::Rig;
use crate::support::{DEFAULT_ETCD, assert_contains, eventually, plan, wait_until};

fn ctl(proxies: &[&Proxy], arguments: &str) -> Command {
    let mut command = kubefault();
    command.args(["ctl", "--admin"]).args(proxies.iter().map(|proxy| proxy.listener("admin").to_string()));
    command.args(arguments.split(' '));
    command
}

async fn take_writes<const N: usize>(proxies: [&Proxy; N]) -> [bool; N] {
    let tries = proxies.map(async |proxy| Client::new(proxy.address).try_put("k", "v").await.is_ok());
    futures_util::future::join_all(tries).await.try_into().unwrap()
}

fn holding(proxies: &[&Proxy], arguments: &str) -> Running {
    let held = Running::start(ctl(proxies, &format!("apply --hold {arguments}")).stdout(std::process::Stdio::null()));
    wait_until("it holds", || held.log().contains("is in force"));
    held
}

#[tokio::test]
async fn a_game_day_across_three_proxies() {
    let members = Etcd::cluster(DEFAULT_ETCD, 3, "http", &[]);
    let mut canary = Etcd::start(DEFAULT_ETCD, &[]);
    let folder = Folder::new();
    let guard = json!({"name": "canary", "url": format!("{}/version", canary.url), "every": "50ms", "timeout": "1m"});
    let [a, b, c] = [0, 1, 2].map(|index| {
        proxy_with(
            &members[index].url,
            json!({"name": format!("cp{index}"), "guards": (index == 1).then_some(&guard).as_slice()}),
            &[],
        )
    });
    let all = [&a, &b, &c];
    let disk = folder.write("disk.yaml", plan(FULL));
    let other = folder.write("other.yaml", plan(FULL));
    assert_eq!(take_writes(all).await, [true; 3]);

    run(&mut ctl(&all, &format!("apply {disk}"))).succeeded();
    assert_eq!(take_writes(all).await, [false; 3]);
    let table = run(&mut ctl(&all, "status")).succeeded().stdout;
    assert_eq!(
        regex::Regex::new(r"disk/full +open +in 1[45]m\S* +1 +1 +0\n?").unwrap().find_iter(&table).count(),
        3,
        "{table}"
    );
    assert_contains(&table, "canary holds");

    // One is out of reach.
    c.process.freeze();
    let lost = format!("1 of 3 proxies:\n  {}: cannot be reached: no answer in 2s", c.listener("admin"));
    assert_contains(&run(&mut ctl(&all, &format!("apply {other} --timeout=2s"))).exited(4).stderr, &lost);
    assert_eq!(a.admin("GET", "/v1/plans/other", "").0, 404);
    assert_contains(
        &run(&mut ctl(&all, "clear --timeout=2s")).exited(4).stderr,
        &format!("may still be in force on {lost}"),
    );
    assert_eq!(take_writes([&a, &b]).await, [true; 2]);
    c.process.signal(Signal::CONT);
    run(&mut ctl(&all, "clear")).succeeded();

    // One guard ends it for all.
    let mut held = holding(&all, &disk);
    assert_eq!(take_writes(all).await, [false; 3]);
    canary.process.end_with(Signal::KILL);
    assert_eq!(held.exit_code(), Some(1));
    assert_contains(&held.log(), "guard canary has tripped");
    assert_eq!(take_writes(all).await, [true; 3]);
    assert_contains(&run(&mut ctl(&all, &format!("apply {disk}"))).exited(4).stderr, "nothing was applied");
    canary.restart();
    b.record(json!({"message": "holds again"})).await;

    // The laptop is closed.
    let mut held = holding(&all, &format!("{disk} --ttl=4s"));
    let left = || a.admin("GET", "/v1/plans/disk", "").1["expiresInMs"].as_u64().unwrap();
    let mut before = left();
    wait_until("the ttl has been renewed", || std::mem::replace(&mut before, left()) < before);
    held.end_with(Signal::KILL);
    for proxy in all {
        proxy.record(json!({"type": "plan", "state": "expired"})).await;
    }
    assert_eq!(take_writes(all).await, [true; 3]);
}

#[tokio::test]
async fn a_put_that_fails_after_the_check_is_rolled_back_everywhere() {
    let rig = Rig::start(DEFAULT_ETCD);
    let folder = Folder::new();
    let far = Proxy::in_front_of(&rig.etcd.url, &[]);
    let way = Proxy::start(&[&format!("--tcp=127.0.0.1:0={}", far.listener("admin"))]);
    way.inject("match: {link: tcp}, when: {nth: 2}, fault: {partition: reset}");
    let arguments = format!("{} apply {}", way.address, folder.write("disk.yaml", plan(FULL)));
    assert_contains(&run(&mut ctl(&[&rig.proxy], &arguments)).exited(4).stderr, "rolled back");
    assert_eq!(rig.proxy.admin("GET", "/v1/plans/disk", "").1["state"], "deleted");
    assert_eq!(take_writes([&rig.proxy, &far]).await, [true; 2]);

    run(&mut ctl(&[&rig.proxy], &arguments)).succeeded();
    assert_eq!(take_writes([&rig.proxy, &far]).await, [false; 2]);
}

#[tokio::test]
async fn no_clock_or_trigger_runs_before_the_common_start() {
    let rig = Rig::start(DEFAULT_ETCD);
    let rules =
        format!("{FULL}\n- {{name: b, match: {{link: etcd}}, when: {{trigger: {{verb: write}}}}, fault: reset}}");
    assert_eq!(rig.proxy.admin("PUT", "/v1/plans/later?startIn=1h", &plan(&rules)).0, 200);
    rig.client.put("k", "v").await;
    rig.proxy.admin("PUT", "/v1/plans/sooner?startIn=50ms", &plan(FULL));
    eventually("it has started", async || rig.client.try_put("k", "v").await.is_err()).await;
}

#[tokio::test]
async fn a_held_plan_that_never_fired_is_inconclusive() {
    let rig = Rig::start(DEFAULT_ETCD);
    let folder = Folder::new();
    let disk = folder.write("disk.yaml", plan(FULL));
    let mut idle = holding(&[&rig.proxy], &disk);
    assert_eq!(idle.end_with(Signal::INT), Some(3));
    assert_contains(&idle.log(), "never fired on any proxy: full");

    let mut busy = holding(&[&rig.proxy], &disk);
    rig.client.try_put("k", "v").await.unwrap_err();
    assert_eq!(busy.end_with(Signal::INT), Some(0));
    rig.client.put("k", "v").await;
}

#[tokio::test]
async fn it_works_over_tls_with_a_token_and_over_a_unix_socket() {
    let etcd = Etcd::start(DEFAULT_ETCD, &[]);
    let ca = Authority::new("ca");
    let folder = Folder::new();
    let own = ca.issue("proxy");
    let token = folder.write("token", "sesame");
    let socket = format!("unix:{}", folder.join("socket"));
    let secure = Proxy::in_front_of(
        &etcd.url,
        &["--admin-token-file", &token, "--admin-tls-cert", &own.cert, "--admin-tls-key", &own.key],
    );
    let local = Proxy::of(kubefault().args(["proxy", &format!("--etcd=127.0.0.1:0={}", etcd.url), "--admin", &socket]));
    let both = |arguments: &str| {
        run(&mut ctl(
            &[&secure],
            &format!("{socket} {arguments} --admin-ca={} --admin-token-file={token}", ca.files.cert),
        ))
    };

    both(&format!("apply {}", folder.write("disk.yaml", plan(FULL)))).succeeded();
    both("disable disk/full").succeeded();
    assert_eq!(take_writes([&secure, &local]).await, [true; 2]);
    both("enable disk/full").succeeded();
    assert_eq!(take_writes([&secure, &local]).await, [false; 2]);
    let status: Value = serde_json::from_str(&both("status -o json").succeeded().stdout).unwrap();
    assert_eq!(
        (&status["proxies"][1]["address"], &status["proxies"][1]["status"]["plans"][0]["rules"][0]["fired"]),
        (&json!(socket), &json!(1))
    );

    assert_contains(&both("enable disk/absent").exited(2).stderr, "has no rule called `absent`");
    assert_contains(&both("clear dsik").exited(2).stderr, "no plan called `dsik`");
    assert_contains(&both("apply overloaded-apiserver").exited(2).stderr, "no listener fits");
    let stranger = Authority::new("other");
    for (flags, cause) in [
        (format!("--admin-ca={}", ca.files.cert), "needs its token"),
        (format!("--admin-ca={}", stranger.files.cert), "not signed by a CA"),
    ] {
        assert_contains(&run(&mut ctl(&[&secure], &format!("clear {flags}"))).exited(4).stderr, cause);
    }
    assert_eq!(take_writes([&secure]).await, [false]);
}

#[tokio::test]
async fn events_follow_the_traffic_in_kubernetes_words() {
    let etcd = Etcd::start(DEFAULT_ETCD, &[]);
    let folder = Folder::new();
    let mut proxy =
        Proxy::of(kubefault().args(["proxy", &format!("--etcd=127.0.0.1:0={}", etcd.url), "--admin=127.0.0.1:0"]));
    let mut events = Running::start(ctl(&[&proxy], "events").stdout(File::create(folder.join("out")).unwrap()));
    let client = Client::new(proxy.address);
    eventually("a read is shown", async || {
        client.get("/registry/minions/a").await.is_ok() && folder.read("out").contains("get nodes a from")
    })
    .await;
    proxy.load(FULL);
    client.try_put("/registry/pods/x/evil\x1b[2J", "v").await.unwrap_err();
    eventually("the fault is shown", async || folder.read("out").contains("ResourceExhausted")).await;
    assert_contains(&folder.read("out"), r"fired   test/full  etcd: update pods x/evil\u{1b}[2J from 127.0.0.1:");

    proxy.process.end_with(Signal::KILL);
    assert_eq!(events.exit_code(), Some(4));
}

#[tokio::test]
async fn a_second_apply_starts_anew_and_the_first_ones_holder_leaves_it_alone() {
    let rig = Rig::start(DEFAULT_ETCD);
    let folder = Folder::new();
    let once = folder.write("once.yaml", plan(&FULL.replace("fault:", "when: {count: 1}, fault:")));
    let mut held = holding(&[&rig.proxy], &once);
    rig.client.try_put("k", "v").await.unwrap_err();
    run(kubefault().args(["ctl", "apply", "--admin", &rig.proxy.listener("admin").to_string(), &once])).succeeded();
    assert_eq!(held.exit_code(), Some(1));
    assert_contains(&held.log(), "has been lifted (replaced)");
    rig.client.try_put("k", "v").await.unwrap_err();
}

#[tokio::test]
async fn a_mistyped_address_keeps_no_other_proxy_from_being_cleared() {
    let rig = Rig::start(DEFAULT_ETCD);
    rig.proxy.load(FULL);
    assert_contains(&run(&mut ctl(&[&rig.proxy], "cp2 clear")).exited(2).stderr, "`cp2` is not HOST:PORT");
    rig.client.put("k", "v").await;
}

#[tokio::test]
async fn a_dry_run_shows_what_it_would_hit_and_leaves_the_plans_in_force_alone() {
    let rig = Rig::start(DEFAULT_ETCD);
    let folder = Folder::new();
    let file = folder.write("a.yaml", plan(FULL));
    // It comes after the dry run, in the order of names.
    rig.proxy.inject("match: {link: etcd, resource: secrets}, fault: {error: no-leader}");
    let mut command = ctl(&[&rig.proxy], &format!("apply {file} --dry-run --hold -o json"));
    let mut watching = Running::start(command.stdout(File::create(folder.join("hits")).unwrap()));
    wait_until("it watches", || watching.log().contains("until Ctrl-C"));
    for name in ["one", "two"] {
        rig.client.put(&format!("/registry/pods/shop/{name}"), "v").await;
    }
    assert_contains(rig.client.try_put("/registry/secrets/shop/a", "v").await.unwrap_err().message(), "no leader");

    assert_eq!(watching.end_with(Signal::INT), Some(0));
    let shown: Value = serde_json::from_str(&folder.read("hits")).unwrap();
    let hits = shown["hits"].as_array().unwrap().iter().map(|hit| json!([hit["rule"], hit["call"], hit["count"]]));
    assert_eq!(Value::from_iter(hits), json!([["full", "update pods shop", 2], ["full", "update secrets shop", 1]]));
    assert_eq!(rig.proxy.admin("GET", "/v1/plans/test", "").1["state"], "active");

    let idle = run(&mut ctl(&[&rig.proxy], &format!("apply {file} --dry-run --ttl 2s"))).exited(3);
    assert_contains(&idle.stderr, "never fired on any proxy: full");
}
