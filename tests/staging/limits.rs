//! What runs out, and what that costs.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Command;

use rustix::process::{Resource, Rlimit, prlimit};
use serde_json::json;

use super::{FULL, HANG};
use crate::support::client::Client;
use crate::support::etcd::Etcd;
use crate::support::process::{kubefault, run};
use crate::support::proxy::{Counters, Proxy};
use crate::support::{DEFAULT_ETCD, assert_contains, connect, eventually, wait_until};

fn is_refused(mut socket: TcpStream) -> bool {
    socket.read(&mut [0]).is_err_and(|error| error.kind() == std::io::ErrorKind::ConnectionReset)
}

#[tokio::test]
async fn clients_past_the_descriptors_are_refused_and_a_fault_can_still_be_lifted() {
    let etcd = Etcd::start(DEFAULT_ETCD, &[]);
    let script = format!("ulimit -n 256; exec \"$0\" proxy --admin 127.0.0.1:0 --etcd 127.0.0.1:0={}", etcd.url);
    let proxy = Proxy::of(Command::new("sh").args(["-c", &script]).arg(kubefault().get_program()));
    proxy.inject("match: {link: etcd}, fault: {partition: {direction: response}}");
    let crowd: Vec<_> = (0..200).filter_map(|_| TcpStream::connect(proxy.address).ok()).collect();
    assert!(TcpStream::connect(proxy.address).map_or(true, is_refused));
    assert!(proxy.metric(r#"refused_connections_total{listener="etcd-1"}"#) > 100.0);
    proxy.lift();
    drop(crowd);
    eventually("it has recovered", async || Client::new(proxy.address).try_put("k", "v").await.is_ok()).await;
}

#[tokio::test]
async fn with_no_descriptor_left_at_all_it_refuses_can_be_controlled_and_recovers() {
    let etcd = Etcd::start(DEFAULT_ETCD, &[]);
    let proxy = Proxy::in_front_of(&etcd.url, &[]);
    let client = Client::new(proxy.address);
    let idle = proxy.process.open_descriptors();
    client.put("k", "v").await;
    proxy.inject(HANG);
    let hung = client.put_in_background("k", "v");
    proxy.has_fired(1).await;

    let limit = |count| {
        prlimit(Some(proxy.process.id()), Resource::Nofile, Rlimit { current: Some(count), maximum: Some(1024) })
    };
    wait_until("the control connections have ended", || proxy.process.open_descriptors() == idle + 2);
    limit(idle as u64).unwrap();
    assert!((0..3).all(|_| TcpStream::connect(proxy.address).map_or(true, is_refused)));
    proxy.lift();
    hung.await.unwrap().unwrap();
    limit(1024).unwrap();
    Client::new(proxy.address).put("k", "v").await;
}

#[tokio::test]
async fn idle_control_connections_cannot_keep_out_a_lift() {
    let proxy = Proxy::in_front_of("http://127.0.0.1:1", &[]);
    proxy.load(FULL);
    let mut oldest = connect(proxy.listener("admin"));
    oldest.write_all(b"GET /v1/events HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
    let _crowd: Vec<_> = (0..300).map(|_| connect(proxy.listener("admin"))).collect();
    proxy.lift();
    oldest.read_to_end(&mut Vec::new()).ok();
    assert_eq!(proxy.rule(0)["open"], false);
}

#[tokio::test]
async fn a_full_disk_and_a_stalled_reader_cost_records_and_no_traffic() {
    let etcd = Etcd::start(DEFAULT_ETCD, &[]);
    let proxy = Proxy::of(
        kubefault()
            .args(["proxy", "--admin=127.0.0.1:0", "--journal=/dev/full"])
            .arg(format!("--etcd=127.0.0.1:0={}", etcd.url)),
    );
    let client = Client::new(proxy.address);
    let mut reader = BufReader::new(connect(proxy.listener("admin")));
    reader.get_mut().write_all(b"GET /v1/events HTTP/1.0\r\nHost: localhost\r\n\r\n").unwrap();
    reader.read_line(&mut String::new()).unwrap();
    let dropped = |output| proxy.metric(&format!(r#"journal_dropped_records_total{{output="{output}"}}"#));
    let key = "k".repeat(200_000);
    eventually("both have lost records", async || {
        client.get(&key).await.is_ok() && dropped("events") > 0.0 && dropped("journal") > 0.0
    })
    .await;
    assert!(reader.lines().any(|line| line.unwrap().contains(r#""type":"dropped""#)));

    let cause = "records so far: No space left on device";
    wait_until("the log says so", || proxy.process.log().contains(cause));
    let status = run(kubefault().args(["ctl", &format!("--admin={}", proxy.listener("admin")), "status"]));
    assert_contains(&status.succeeded().stdout, cause);
}

#[tokio::test]
async fn past_the_limit_on_what_is_held_calls_pass_and_watches_expire() {
    let etcd = Etcd::start(DEFAULT_ETCD, &[]);
    let large = &*"x".repeat(400_000).leak();
    let proxy = Proxy::in_front_of(&etcd.url, &["--max-held=1MiB"]);
    let client = Client::new(proxy.address);
    let direct = Client::new(etcd.address);
    proxy.inject(HANG);
    let hung = client.put_in_background("first", large);
    proxy.has_fired(1).await;
    client.put("second", large).await;
    proxy.has_skipped("faults hold 1MiB in all, which is the limit").await;
    assert_eq!(proxy.counters(), Counters { matched: 2, fired: 1, skipped: 1 });

    proxy.inject("match: {link: etcd, verb: watch}, fault: {watch: hold}");
    hung.await.unwrap().unwrap();
    let mut watch = client.watch("k/").await;
    for key in ["k/1", "k/2", "k/3"] {
        direct.put(key, large).await;
    }
    watch.expect_compaction(0).await;

    proxy.inject("match: {link: etcd, verb: list}, fault: {delay: {duration: 1h, phase: response}}");
    assert_eq!(client.values("k/").await, [large; 3]);
    proxy.record(json!({"type": "note", "message": "the answer is let go early"})).await;
    eventually("all is given back", async || proxy.metric("held_bytes") == 0.0).await;
}
