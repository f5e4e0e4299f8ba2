//! The apiserver's audit log keeps a caller's address.

use std::net::SocketAddr;

use serde_json::{Value, json};
use socket2::{Domain, Socket, Type};

use crate::support::api::{Api, Http};
use crate::support::cluster::{Cluster, Mode};
use crate::support::process::Folder;
use crate::support::{DEFAULT_ETCD, wait_until};

const POLICY: &str = "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: Metadata, users: [admin]}]";

#[test]
fn the_proxys_address_only_follows_those_of_a_direct_call() {
    let folder = Folder::new();
    let flags = [
        format!("--audit-policy-file={}", folder.write("policy", POLICY)),
        format!("--audit-log-path={}", folder.join("log")),
    ];
    let cluster = Cluster::start(DEFAULT_ETCD, &flags.each_ref().map(String::as_str));
    let mut calls = 0;
    let mut audited = |server: SocketAddr, source: [u8; 4], http: Http, claim: Option<&str>| {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.bind(&SocketAddr::from((source, 0)).into()).unwrap();
        socket.connect(&server.into()).unwrap();
        let api = Api::over(socket.into(), http, |alpn| cluster.ca.client_config(Some(&cluster.admin), alpn));
        calls += 1;
        let path = format!("/version?call={calls}.");
        claim.into_iter().fold(api, |api, claim| api.with("x-forwarded-for", claim)).get(&path).is(200);
        let event = || {
            folder
                .read("log")
                .lines()
                .filter(|line| line.contains(&path))
                .find_map(|line| serde_json::from_str::<Value>(line).ok())
        };
        wait_until("the call is audited", || event().is_some());
        event().unwrap()["sourceIPs"].take()
    };
    let (own, other) = ([127, 0, 0, 1], [127, 0, 9, 9]);
    assert_eq!(audited(cluster.address, other, Http::Two, Some("192.0.2.7")), json!(["192.0.2.7", "127.0.9.9"]));
    for (mode, http) in [(Mode::Reissue, Http::Two), (Mode::FrontProxy, Http::One)] {
        let proxy = cluster.proxy_with(mode, &format!("https://{}", cluster.address), &[]);
        assert_eq!(audited(proxy.address, other, http, None), json!(["127.0.9.9", "127.0.0.1"]));
        assert_eq!(
            audited(proxy.address, other, http, Some("192.0.2.7")),
            json!(["192.0.2.7", "127.0.9.9", "127.0.0.1"])
        );
        assert_eq!(audited(proxy.address, own, http, None), json!(["127.0.0.1"]));
    }
}
