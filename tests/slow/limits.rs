//! Limits that take a while to reach.

use std::io::{Read, Write};

use crate::support::api::Http;
use crate::support::cluster::Cluster;
use crate::support::proxy::Proxy;
use crate::support::{DEFAULT_ETCD, connect, wait_until};

#[tokio::test]
async fn a_client_that_stalls_before_its_first_request_is_dropped_alone() {
    let cluster = Cluster::start(DEFAULT_ETCD, &[]);
    let proxy = cluster.proxy();
    let client = |http| cluster.connect(proxy.address, http, Some(&cluster.admin));
    let mut in_handshake = connect(proxy.address);
    let mut in_headers = client(Http::One);
    let mut healthy = client(Http::Two);
    in_handshake.write_all(&[0x16, 3, 1]).unwrap();
    in_headers.raw().get_mut().write_all(b"GET /version HT").unwrap();
    healthy.get("/version").is(200);

    assert_eq!(in_handshake.read(&mut [0]).unwrap(), 0);
    assert_eq!(in_headers.head(), None);
    proxy.has_noted("did not begin within 30s").await;
    healthy.get("/version").is(200);
}

#[test]
fn a_control_request_has_limits_on_its_size_and_time() {
    let proxy = Proxy::in_front_of("http://127.0.0.1:1", &[]);
    let send = |start: &str| {
        let mut socket = connect(proxy.listener("admin"));
        socket.write_all(start.as_bytes()).ok();
        socket
    };
    let status = |socket: &mut std::net::TcpStream| {
        let mut start = [0; 12];
        socket.read_exact(&mut start).ok().map(|()| String::from_utf8_lossy(&start[9..]).into_owned())
    };
    let stalled = ["PUT /v1/plans/a", "POST /v1/plans/a/check"];
    let stalled =
        stalled.map(|line| send(&format!("{line} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\nkind")));
    let mut mute = send("GET /v1/pl");
    assert_ne!(
        status(&mut send(&format!("GET /healthz HTTP/1.1\r\nHost: localhost\r\nA: {}\r\n\r\n", "a".repeat(200_000))))
            .as_deref(),
        Some("200")
    );

    let mut readers: Vec<_> = (0..33).map(|_| send("GET /v1/events HTTP/1.1\r\nHost: localhost\r\n\r\n")).collect();
    assert_eq!(readers.iter_mut().filter_map(status).filter(|status| status == "429").count(), 1);
    drop(readers);
    assert_eq!(stalled.map(|mut socket| status(&mut socket).unwrap()), ["408"; 2]);
    assert_eq!(mute.read(&mut [0]).unwrap(), 0);
    wait_until("readers that left are forgotten", || {
        status(&mut send("GET /v1/events HTTP/1.1\r\nHost: localhost\r\n\r\n")).as_deref() == Some("200")
    });
}
