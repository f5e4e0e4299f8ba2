//! The tcp link.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use crate::support::client::Client;
use crate::support::etcd::Etcd;
use crate::support::proxy::Proxy;
use crate::support::{DEFAULT_ETCD, PATIENCE, connect, eventually};

/// The proxy, and both ends of a connection through it.
fn connected() -> (Proxy, TcpStream, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let proxy = Proxy::start(&[&format!("--tcp=127.0.0.1:0={}", listener.local_addr().unwrap())]);
    let client = connect(proxy.address);
    let (server, _) = listener.accept().unwrap();
    server.set_read_timeout(Some(PATIENCE)).unwrap();
    (proxy, client, server)
}

fn pattern(length: usize) -> Vec<u8> {
    (0..length).map(|index| (index % 251) as u8).collect()
}

/// Sends bytes, checks that they arrive, and gives the time that this took.
fn transfer(from: &TcpStream, mut to: &TcpStream, length: usize) -> Duration {
    let started = Instant::now();
    let sent = pattern(length);
    let mut received = vec![0; length];
    std::thread::scope(|scope| {
        scope.spawn(|| (&mut &*from).write_all(&sent).unwrap());
        to.read_exact(&mut received).unwrap();
    });
    assert!(received == sent);
    started.elapsed()
}

#[test]
fn bytes_pass_both_ways_also_after_one_side_has_finished() {
    let (_proxy, client, mut server) = connected();
    transfer(&server, &client, 10);
    transfer(&client, &server, 20 << 20);
    client.shutdown(Shutdown::Write).unwrap();
    assert_eq!(server.read(&mut [0]).unwrap(), 0);
    transfer(&server, &client, 20 << 20);
}

#[test]
fn a_delay_acts_on_one_direction_of_an_open_connection() {
    let (proxy, client, mut server) = connected();
    proxy.inject("match: {link: tcp}, fault: {delay: {duration: 200ms, phase: response}}");
    assert!(transfer(&server, &client, 9 << 20) >= Duration::from_millis(200));

    proxy.inject("match: {link: tcp}, fault: {delay: 1h}");
    (&client).write_all(b"held").unwrap();
    client.shutdown(Shutdown::Write).unwrap();
    transfer(&server, &client, 1000);
    server.set_nonblocking(true).unwrap();
    assert_eq!(server.read(&mut [0]).unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
    server.set_nonblocking(false).unwrap();
    proxy.lift();
    assert_eq!(std::io::read_to_string(server).unwrap(), "held");
}

#[test]
fn bandwidth_slows_each_direction_until_it_is_lifted() {
    let (proxy, client, server) = connected();
    proxy.inject("match: {link: tcp}, fault: {bandwidth: 1MB/s}");
    for (from, to) in [(&client, &server), (&server, &client)] {
        assert!(transfer(from, to, 300_000) >= Duration::from_millis(250));
    }
    proxy.lift();
    // At that rate, this would outlast the tests' patience.
    transfer(&client, &server, 100 << 20);
}

#[tokio::test]
async fn it_can_cut_the_peer_links_of_an_etcd_cluster() {
    let (members, proxy) = Etcd::cluster_with_proxied_peers(DEFAULT_ETCD, 3, "tcp", &[]);
    let client = Client::new(members[0].address);
    client.put("k", "before").await;
    proxy.inject("match: {link: tcp}, fault: partition");
    assert!(client.try_put("k", "lost").await.unwrap_err().message().contains("request timed out"));
    proxy.lift();
    eventually("the cluster is back", async || client.try_put("k", "after").await.is_ok()).await;
    assert_eq!(Client::new(members[2].address).values("k").await, ["after"]);
}
