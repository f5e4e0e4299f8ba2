//! No host and no user gets further through the proxy than it would by itself.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::Command;

use super::{FULL, OtherHost, PROGRAMS, etcd, with_etcd};
use crate::network::{NODE, in_own_network_as_root, sh};
use crate::support::process::{Finished, Folder, run};
use crate::support::proxy::Proxy;
use crate::support::{assert_contains, connect, plan, wait_until};

const NOBODY: u32 = 65534;
const RESET: &str = "match: {link: etcd}, fault: {partition: reset}";

fn curl_as(uid: u32, arguments: &[&str]) -> Finished {
    run(Command::new("curl").env_clear().args(["--silent", "--max-time", "30"]).args(arguments).uid(uid).gid(uid))
}

fn gets_through(uid: u32, address: &str) -> bool {
    curl_as(uid, &[&format!("http://{address}/version")]).stdout.contains("etcdserver")
}

#[test]
fn the_firewall_judges_a_steered_connection_by_the_port_that_was_dialed() {
    with_etcd(async || {
        let far = OtherHost::start();
        let proxy = Proxy::start(&[&format!("--etcd={NODE}:0=http://{NODE}:2379"), "--intercept"]);
        let firewall = |rules: &str| {
            let chain = format!("chain input {{ type filter hook input priority filter; iif lo accept; {rules}; }}");
            sh(&format!("nft 'table ip firewall; delete table ip firewall; table ip firewall {{ {chain}; }}'"))
                .succeeded()
        };
        let [target, listener] = [2379, proxy.address.port()].map(|port| format!("{NODE}:{port}"));

        firewall("tcp dport 2379 reject with tcp reset");
        assert!(!far.gets_through(&target));
        assert!(!far.gets_through(&listener));
        proxy.has_noted("only the proxy's own user on this host").await;

        firewall("tcp dport 2379 accept; meta l4proto tcp reject with tcp reset");
        assert!(far.gets_through(&target));
        proxy.inject(FULL);
        assert_contains(&far.put(&target).stderr, "space exceeded");
    });
}

#[test]
fn another_user_is_still_kept_out_by_a_rule_on_its_uid() {
    in_own_network_as_root(&PROGRAMS, || {
        let data = Folder::new();
        let _etcd = etcd(&data);
        let proxy = Proxy::start(&["--etcd=127.0.0.1:0=http://127.0.0.1:2379", "--intercept"]);
        assert!(gets_through(NOBODY, "127.0.0.1:2379"));
        proxy.inject(RESET);
        assert!(!gets_through(NOBODY, "127.0.0.1:2379"));
        proxy.lift();

        let rule = format!("meta skuid {NOBODY} tcp dport 2379 reject with tcp reset");
        sh(&format!("nft 'table ip firewall {{ chain out {{ type filter hook output priority filter; {rule}; }}; }}'"))
            .succeeded();
        for address in ["127.0.0.1:2379", &proxy.address.to_string()] {
            assert_eq!([0, NOBODY].map(|uid| gets_through(uid, address)), [true, false], "{address}");
        }
    });
}

#[test]
fn another_hosts_address_is_steered_for_other_users_only_on_request() {
    in_own_network_as_root(&PROGRAMS, || {
        let data = Folder::new();
        let _etcd = etcd(&data);
        let _far = OtherHost::start();
        // Nothing listens there, so only a client that is steered gets an answer.
        let target = format!("{}:2379", OtherHost::ADDRESS);
        let flags = ["--etcd=127.0.0.1:0=http://127.0.0.1:2379", "--intercept", &target, "--expose-upstream"];
        for (flags, is_steered) in [(&flags[..3], false), (&flags, true)] {
            let _proxy = Proxy::start(flags);
            assert_eq!([0, NOBODY].map(|uid| gets_through(uid, &target)), [true, is_steered]);
        }
    });
}

#[test]
fn without_a_token_the_control_api_admits_no_other_user() {
    in_own_network_as_root(&[], || {
        let proxy = Proxy::in_front_of("http://127.0.0.1:1", &[]);
        let admin = proxy.listener("admin");
        let url = |path: &str| format!("http://{admin}{path}");
        let body = plan(&format!("- {{name: it, {FULL}}}"));
        for request in
            [&["-X", "PUT", "-d", &body, &url("/v1/plans/test")][..], &[&url("/v1/events")], &[&url("/metrics")]]
        {
            assert_contains(&curl_as(NOBODY, request).stdout, "only the proxy's own user is admitted");
        }
        assert_contains(&curl_as(NOBODY, &[&url("/healthz")]).stdout, "ok");
        assert_contains(&curl_as(0, &[&url("/v1/plans")]).stdout, r#"{"plans":[]}"#);

        // The kernel shows a socket that has been closed as root's.
        let idle = proxy.process.open_descriptors();
        proxy.process.freeze();
        let head = format!("PUT /v1/plans/test HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}\r\n\r\n", body.len());
        connect(admin).write_all((head + &body).as_bytes()).unwrap();
        proxy.process.signal(rustix::process::Signal::CONT);
        proxy.admin("GET", "/healthz", "");
        wait_until("both requests are over", || proxy.process.open_descriptors() <= idle);
        assert_eq!(proxy.admin("GET", "/v1/plans/test", "").0, 404);
    });
}

#[test]
fn with_a_token_the_control_api_admits_any_user_who_has_it() {
    in_own_network_as_root(&[], || {
        let folder = Folder::new();
        let proxy = Proxy::in_front_of("http://127.0.0.1:1", &["--admin-token-file", &folder.write("token", "sesame")]);
        let url = format!("http://{}/v1/plans", proxy.listener("admin"));
        assert_contains(&curl_as(NOBODY, &["--oauth2-bearer", "sesame", &url]).stdout, r#"{"plans":[]}"#);
    });
}
