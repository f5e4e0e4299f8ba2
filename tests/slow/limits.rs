//! Limits that take a while to reach.

use std::io::{Read, Write};

use crate::support::api::Http;
use crate::support::cluster::Cluster;
use crate::support::{DEFAULT_ETCD, connect};

#[tokio::test]
async fn a_client_that_stalls_before_its_first_request_is_dropped_alone() {
    let cluster = Cluster::start(DEFAULT_ETCD, &[]);
    let proxy = cluster.proxy();
    let client = |http| cluster.connect(proxy.address, http, Some(&cluster.admin));
    let (mut in_handshake, mut in_headers, mut healthy) =
        (connect(proxy.address), client(Http::One), client(Http::Two));
    in_handshake.write_all(&[0x16, 3, 1]).unwrap();
    in_headers.raw().get_mut().write_all(b"GET /version HT").unwrap();
    healthy.get("/version").is(200);

    assert_eq!(in_handshake.read(&mut [0]).unwrap(), 0);
    assert_eq!(in_headers.head(), None);
    proxy.has_noted("did not begin within 30s").await;
    healthy.get("/version").is(200);
}
