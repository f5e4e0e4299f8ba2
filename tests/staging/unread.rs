//! Clients that stop reading cost a bounded amount of memory, lose nothing, and hold up nobody else.

use std::net::SocketAddr;

use crate::support::client::Client;
use crate::support::etcd::Etcd;
use crate::support::messages::watch_from;
use crate::support::proxy::Proxy;
use crate::support::wire::{Frame, Wire, framed};
use crate::support::{DEFAULT_ETCD, eventually};

const MIB: usize = 1 << 20;
const VALUE_SIZE: usize = 100_000;
const SETTINGS_INITIAL_WINDOW_SIZE: [u8; 2] = [0, 4];

/// With a small window its streams stall, and with a large one its socket does.
fn stalled_client(address: SocketAddr, watches: usize, window: u32) -> Wire {
    let mut wire = Wire::connect(address);
    wire.keeps_up = false;
    wire.frame(4, 0, 0, &[&SETTINGS_INITIAL_WINDOW_SIZE[..], &window.to_be_bytes()].concat());
    wire.grant(0, 1 << 30);
    for _ in 0..watches {
        let stream = wire.open("Watch/Watch", &[]);
        wire.data(stream, &framed(&watch_from("k", 0)), false);
    }
    for _ in 0..watches {
        wire.until(|frame| matches!(frame, Frame::Data { .. }));
    }
    wire
}

/// Each write has to reach a watcher that does read.
async fn write_and_watch(address: SocketAddr, writes: usize) {
    let client = Client::new(address);
    let mut watch = client.watch("k").await;
    let value = "#".repeat(VALUE_SIZE);
    for _ in 0..writes {
        client.put("k", &value).await;
        watch.expect(&[&value]).await;
    }
}

fn read_values(wire: &mut Wire, mut missing: usize) {
    while missing > 0 {
        if let Frame::Data { bytes, .. } = wire.until(|frame| matches!(frame, Frame::Data { .. })) {
            // A byte of a message's framing can look the same, so this is at most a little early.
            missing = missing.saturating_sub(memchr::memchr_iter(b'#', &bytes).count());
        }
    }
}

#[tokio::test]
async fn stalled_watches_stay_within_the_limit_and_get_everything_later() {
    let watches = 60;
    let writes = 15;
    for window in [1 << 16, 1 << 30] {
        let etcd = Etcd::start(DEFAULT_ETCD, &[]);
        let proxy = Proxy::in_front_of(&etcd.url, &["--max-held=64MiB"]);
        let mut clients = [(); 3].map(|()| stalled_client(proxy.address, watches, window));
        let before = proxy.process.peak_memory();
        write_and_watch(proxy.address, writes).await;
        eventually("data waits", async || proxy.metric("unread_bytes") > MIB as f64).await;

        for wire in &mut clients {
            (0..watches as u32).for_each(|index| wire.grant(2 * index + 1, 1 << 29));
            read_values(wire, watches * writes * VALUE_SIZE);
        }
        let taken = proxy.process.peak_memory() - before;
        assert!(taken < 96 * MIB, "{} MiB with a window of {window}", taken / MIB);
        drop(clients);
        eventually("all is given back", async || proxy.metric("unread_bytes") == 0.0).await;
    }
}

#[tokio::test]
async fn a_large_event_for_many_watches_is_not_put_together_for_all_at_once() {
    let watches = 250;
    let size = 1_000_000;
    let etcd = Etcd::start(DEFAULT_ETCD, &[]);
    let proxy = Proxy::in_front_of(&etcd.url, &["--max-held=16MiB"]);
    let mut wire = stalled_client(proxy.address, watches, 1 << 30);
    let before = proxy.process.peak_memory();
    Client::new(etcd.address).put("k", &"#".repeat(size)).await;
    read_values(&mut wire, watches * size);
    let taken = proxy.process.peak_memory() - before;
    assert!(taken < 96 * MIB, "{} MiB", taken / MIB);
}

#[tokio::test]
async fn past_the_limit_stalled_connections_are_closed_until_it_holds() {
    let etcd = Etcd::start(DEFAULT_ETCD, &[]);
    let proxy = Proxy::in_front_of(&etcd.url, &["--max-held=32MiB"]);
    let _clients = [(); 30].map(|()| stalled_client(proxy.address, 1, 1 << 16));
    write_and_watch(proxy.address, 20).await;
    proxy.has_noted("wait unread and the limit for all is 16MiB").await;
    eventually("it is within the limit", async || proxy.metric("unread_bytes") <= (16 * MIB) as f64).await;
    assert!(proxy.metric(r#"open_connections{listener="etcd-1"}"#) >= 5.0);
    write_and_watch(proxy.address, 1).await;
}

#[tokio::test]
async fn memory_does_not_grow_with_the_number_of_stalled_connections() {
    let etcd = Etcd::start(DEFAULT_ETCD, &[]);
    let proxy = Proxy::in_front_of(&etcd.url, &["--max-held=32MiB"]);
    let _clients = [(); 250].map(|()| stalled_client(proxy.address, 1, 1 << 16));
    let before = proxy.process.peak_memory();
    write_and_watch(proxy.address, 15).await;
    let taken = proxy.process.peak_memory() - before;
    assert!(taken < 128 * MIB, "{} MiB", taken / MIB);
}
