//! A proxy that would be its clients' outage does not intercept, or stops doing so.

use std::process::Command;

use rustix::process::Signal;

use super::{FULL, OtherHost, PROGRAMS, address, is_faulted, with_etcd};
use crate::network::{in_own_network, sh};
use crate::support::client::Client;
use crate::support::etcd::{Etcd, etcdctl};
use crate::support::pki::{Authority, Identity};
use crate::support::process::{Folder, kubefault, run};
use crate::support::proxy::Proxy;
use crate::support::{assert_contains, eventually};

const VERSION: &str = "3.4.16";

/// A secure etcd, and settings for a proxy in front of it, which are right until a test changes them.
struct Site {
    etcd: Etcd,
    authority: Authority,
    files: Folder,
}

impl Site {
    fn start() -> Self {
        let authority = Authority::new("etcd");
        let site = Self { etcd: Etcd::secure(VERSION, &authority, &[]), authority, files: Folder::new() };
        site.set_right();
        site
    }

    fn install(&self, name: &str, identity: &Identity) {
        std::fs::copy(&identity.cert, self.files.join(&format!("{name}.crt"))).unwrap();
        std::fs::copy(&identity.key, self.files.join(&format!("{name}.key"))).unwrap();
    }

    fn set_right(&self) {
        self.install("tls", &self.authority.issue("proxy"));
        self.install("upstream", self.authority.client());
        self.install("client-ca", &self.authority.files);
        self.install("upstream-ca", &self.authority.files);
    }

    fn command(&self) -> Command {
        let mut command = kubefault();
        command.current_dir(self.files.path());
        command.args(["proxy", "--intercept", "--admin=127.0.0.1:0", &format!("--etcd=127.0.0.1:0={}", self.etcd.url)]);
        command.args(["--tls-cert=tls.crt", "--tls-key=tls.key", "--client-ca=client-ca.crt"]);
        command.args(["--upstream-cert=upstream.crt", "--upstream-key=upstream.key", "--upstream-ca=upstream-ca.crt"]);
        command
    }

    /// etcdctl keeps dialing until it is served.
    fn write_as(&self, client: &Identity) {
        let tls = ["--cacert", &self.authority.files.cert, "--cert", &client.cert, "--key", &client.key];
        let put = ["--dial-timeout=60s", "--command-timeout=60s", "put", "k", "v"];
        etcdctl(VERSION, &self.etcd.url, &[&tls[..], &put].concat()).succeeded();
    }
}

#[test]
fn a_listener_that_fails_its_self_test_intercepts_nothing() {
    in_own_network(&PROGRAMS, || {
        let site = Site::start();
        let other = Authority::new("other");
        let for_one_name = site.authority.issue_with("proxy", |params| drop(params.subject_alt_names.remove(0)));
        for (file, wrong, cause) in [
            ("upstream-ca", &other.files, "not signed by a CA in upstream-ca.crt"),
            ("upstream", other.client(), "does not accept the certificate in upstream.crt"),
            ("client-ca", &other.files, "client-ca.crt holds the CA `CN=other`"),
            ("tls", &other.issue("proxy"), "would refuse tls.crt"),
            ("tls", &for_one_name, "it lacks the names localhost"),
        ] {
            site.install(file, wrong);
            let refused = run(site.command().arg("--intercept-existing")).exited(2);
            assert_contains(&refused.stderr, cause);
            assert!(!refused.stderr.contains("steered") && !refused.stderr.contains("kubefault ready"));
            site.set_right();
        }
        let plain = format!("--etcd=127.0.0.1:0=http://{}", site.etcd.address);
        assert_contains(&run(kubefault().args(["proxy", "--intercept", &plain])).stderr, "fails its self-test");
        let absent = run(kubefault().args(["proxy", "--intercept", "--tcp=127.0.0.1:0=127.0.0.1:1"])).exited(4);
        assert_contains(&absent.stderr, "cannot reach 127.0.0.1:1");

        let _proxy = Proxy::of(&mut site.command());
        site.write_as(site.authority.client());
    });
}

#[test]
fn it_withdraws_when_a_reloaded_file_cuts_its_clients_off() {
    in_own_network(&PROGRAMS, || {
        let site = Site::start();
        let mut proxy = Proxy::of(&mut site.command());
        site.install("upstream-ca", &Authority::new("other").files);
        crate::support::wait_until("it is in force", || proxy.metric("reloads_total") == 1.0);
        site.write_as(site.authority.client());
        assert_eq!(proxy.process.exit_code(), Some(4));
        assert_contains(
            &proxy.process.log(),
            "the interception is withdrawn: listener etcd-1 cannot serve its clients",
        );
    });
}

#[test]
fn it_withdraws_when_it_cannot_vouch_for_a_client() {
    in_own_network(&PROGRAMS, || {
        let site = Site::start();
        let mut proxy = Proxy::of(&mut site.command());
        site.write_as(&site.authority.issue("backup"));
        assert_eq!(proxy.process.exit_code(), Some(4));
        assert_contains(&proxy.process.log(), "the certificate of `backup` is not the upstream certificate");
    });
}

#[test]
fn it_stays_through_a_stranger_and_the_servers_own_restart() {
    in_own_network(&PROGRAMS, || {
        let mut site = Site::start();
        // etcd calls itself as it starts.
        let mut proxy = Proxy::of(site.command().arg("--allow-client-cert").arg(site.etcd.certificate()));
        let knock = format!("curl --silent --insecure {}/version", site.etcd.url);
        assert_ne!(sh(&knock).code, Some(0));
        site.etcd.process.end_with(Signal::KILL);
        assert_ne!(sh(&knock).code, Some(0));
        site.etcd.restart();
        site.write_as(site.authority.client());
        assert_eq!(proxy.process.end_with(Signal::TERM), Some(0));
    });
}

#[test]
fn the_clients_of_a_frozen_proxy_reach_the_server() {
    with_etcd(async || {
        let _far = OtherHost::start();
        let elsewhere = format!("{}:2379", OtherHost::ADDRESS);
        let route = "--etcd=127.0.0.1:0=http://127.0.0.1:2379";
        let mut proxy = Proxy::start(&[route, "--intercept", &format!("127.0.0.1:2379,{elsewhere}")]);
        proxy.inject(FULL);
        let [connected, through_nat] = ["127.0.0.1", OtherHost::ADDRESS].map(|host| Client::new(address(host)));
        assert!(is_faulted(&connected).await && is_faulted(&through_nat).await);

        proxy.process.freeze();
        let mut lease = async || !sh("nft list ruleset").succeeded().stdout.contains("expires");
        assert!(!lease().await);
        eventually("the lease has expired", &mut lease).await;
        Client::new(address("127.0.0.1")).put("k", "new").await;
        eventually("a client that was connected is served", async || connected.try_put("k", "old").await.is_ok()).await;
        through_nat.try_put("k", "is reset, and does not hang").await.unwrap_err();

        proxy.process.signal(Signal::CONT);
        assert_eq!(proxy.process.exit_code(), Some(4));
        assert_contains(&proxy.process.log(), "the proxy stood still for 5s or more");
    });
}
