//! `kind: Proxy` files, and the settings that would lend out the proxy's identity.

use serde_json::json;

use crate::support::api::Http;
use crate::support::cluster::Cluster;
use crate::support::etcd::Etcd;
use crate::support::messages::put;
use crate::support::pki::Authority;
use crate::support::process::{Folder, kubefault, run};
use crate::support::proxy::Proxy;
use crate::support::wire::Wire;
use crate::support::{DEFAULT_ETCD, assert_contains, plan};

#[tokio::test]
async fn one_file_serves_both_links_with_their_own_cas() {
    let cluster = Cluster::start(DEFAULT_ETCD, &[]);
    let etcd_ca = Authority::new("etcd");
    let folder = Folder::new();
    let etcd = Etcd::secure(DEFAULT_ETCD, &etcd_ca, &[]);
    let listener = |link: &str, url: &str, authority: &Authority| {
        let own = authority.issue("proxy");
        let ca = &authority.files;
        json!({"name": link, "link": link, "listen": "127.0.0.1:0", "upstreams": [{"name": "local", "url": url}],
            "tls": {"cert": own.cert, "key": own.key, "clientCA": ca.cert}, "upstreamTLS": {"ca": ca.cert, "serverName": "localhost"},
            "identity": {"mode": "reissue", "issuerCert": ca.cert, "issuerKey": ca.key}})
    };
    let listeners =
        [listener("etcd", &etcd.url, &etcd_ca), listener("kube", &format!("https://{}", cluster.address), &cluster.ca)];
    let file = json!({"apiVersion": "kubefault/v1", "kind": "Proxy", "name": "cp1", "plans": ["plans/"], "listeners": listeners});
    folder.write("plans/both.yaml", plan(
        "- {name: a, match: {link: etcd, upstream: local}, when: {trigger: {link: kube, verb: delete}}, fault: {error: no-space}}",
    ));
    let proxy = Proxy::start(&["--config", &folder.write("proxy.json", file.to_string())]);

    let mut store =
        Wire::connect_tls(proxy.listener("etcd"), etcd_ca.client_config(Some(&etcd_ca.issue("caller")), "h2"));
    assert_eq!(store.call("KV/Put", &put("k", "v")).field("grpc-status"), "0");
    cluster
        .connect(proxy.listener("kube"), Http::Two, Some(&cluster.admin))
        .send("DELETE /api/v1/nodes/absent", "")
        .is(404);
    assert_eq!(store.call("KV/Put", &put("k", "v")).field("grpc-status"), "8");
    cluster.connect(proxy.listener("kube"), Http::Two, Some(&etcd_ca.issue("admin"))).get("/api/v1/nodes").is(401);
    proxy.record(json!({"type": "fault", "proxy": "cp1", "listener": "etcd", "client": "caller"})).await;
}

#[test]
fn a_mistake_in_a_file_is_named_in_the_files_own_words() {
    let folder = Folder::new();
    let sample = include_str!("../samples/proxy-v1.yaml");
    for (right, wrong, cause) in [
        ("upstreamTLS: {ca: etcd", "upstreamTls: {ca: etcd", "did you mean `upstreamTLS`?"),
        (", clientCA: etcd/ca.crt", "", "listeners[0]: `upstreamTLS.cert` needs `tls.clientCA`"),
        ("    identity: {mode: front-proxy}\n", "", "goes only with `identity` front-proxy"),
        (", issuerKey: ca.key", "", "`issuerKey` is missing"),
        ("name: etcd", "name: kube-1", "also called `kube-1`"),
        ("127.0.0.1:2380", "http://127.0.0.1:2380", "is not HOST:PORT"),
    ] {
        let file = folder.write("proxy.yaml", sample.replace(right, wrong));
        assert_contains(&run(kubefault().args(["check", &file])).exited(2).stderr, cause);
    }
}

#[test]
fn a_guard_or_interception_that_cannot_work_is_refused() {
    let folder = Folder::new();
    let sample = include_str!("../samples/proxy-staging-v1.yaml");
    for (right, wrong, cause) in [
        ("failures: 4", "userAgent: \"a\\nb\"", "cannot be sent in a header"),
        ("http://127.0.0.1:2381", "127.0.0.1:2381", "is not a URL"),
        ("https://127.0.0.1:6443", "http://127.0.0.1:6443", "`tls` has no use"),
        ("failures: 4", "failures: 0", "a whole number from 1"),
        ("name: apiserver", "name: guard-1", "also called `guard-1`"),
        (r#""http://127.0.0.1:2379""#, r#"["http://a:1", "http://b:1"]"#, "`intercept` would balance"),
        (r#"["10.0.0.2:2379""#, r#"["etcd:2379""#, "is not an IP address"),
    ] {
        let file = folder.write("proxy.yaml", sample.replace(right, wrong));
        assert_contains(&run(kubefault().args(["check", &file])).exited(2).stderr, cause);
    }
}

#[test]
fn flags_that_would_lend_out_the_proxys_identity_are_refused() {
    let authority = Authority::new("ca");
    let own = authority.issue("admin");
    let ca = &authority.files;
    let kube = ["--kube=127.0.0.1:0=https://127.0.0.1:1"];
    let etcd = ["--etcd=127.0.0.1:0=https://127.0.0.1:1"];
    let tls = ["--tls-cert", &own.cert, "--tls-key", &own.key, "--upstream-ca", &ca.cert];
    let clients = ["--client-ca", &ca.cert];
    let lent = ["--upstream-cert", &own.cert, "--upstream-key", &own.key];
    let front = ["--identity=front-proxy"];
    let reissue = ["--identity=reissue", "--issuer-cert", &ca.cert, "--issuer-key", &ca.key];
    for (flags, cause) in [
        (&[&kube[..], &lent][..], "--upstream-cert needs --client-ca"),
        (&[&kube, &reissue], "--identity needs --client-ca"),
        (&[&kube, &clients], "--client-ca needs --identity"),
        (&[&kube, &clients, &lent], "goes only with --identity front-proxy"),
        (&[&kube, &clients, &lent, &reissue], "goes only with --identity front-proxy"),
        (&[&kube, &clients, &front], "needs --upstream-cert"),
        (&[&kube, &clients, &front, &lent], "is an ordinary client certificate"),
        (&[&kube, &clients, &["--identity=reissue"]], "needs --issuer-cert"),
        (&[&kube, &clients, &["--identity=reissue", "--issuer-cert", &own.cert, "--issuer-key", &own.key]], "is no CA"),
        (&[&etcd, &clients, &front, &lent], "use --identity reissue"),
        (
            &[&kube, &clients, &front, &lent, &["--allow-client-cert", &own.cert]],
            "goes only with --upstream-cert alone",
        ),
        (&[&etcd, &clients, &lent, &["--allow-client-cert", &ca.cert]], "holds only CA certificates"),
        (&[&etcd, &kube], "use --config"),
        (&[&["--tcp=127.0.0.1:0=127.0.0.1:1"]], "takes no TLS flags"),
    ] {
        assert_contains(&run(kubefault().arg("proxy").args(tls).args(flags.concat())).exited(2).stderr, cause);
    }
}

#[test]
fn the_tcp_link_takes_no_server_name() {
    let flags = ["proxy", "--tcp=127.0.0.1:0=127.0.0.1:1", "--upstream-server-name=etcd"];
    assert_contains(&run(kubefault().args(flags)).exited(2).stderr, "takes no TLS flags");
}

#[test]
fn a_server_on_loopback_is_not_opened_to_the_network() {
    for route in [
        "--etcd=0.0.0.0:0=http://127.0.0.1:1",
        "--kube=[::]:0=http://localhost:1",
        "--tcp=0.0.0.0:0=0.0.0.0:1",
        "--tcp=0.0.0.0:0=[::ffff:127.0.0.1]:1",
    ] {
        assert_contains(&run(kubefault().args(["proxy", route])).exited(2).stderr, "--expose-upstream");
    }
    // A client CA keeps nobody out on the kube link, where a token will do.
    let ca = Authority::new("cluster");
    let own = ca.issue("proxy");
    let flags = [
        "--kube=0.0.0.0:0=https://127.0.0.1:1",
        "--identity=reissue",
        &format!("--tls-cert={}", own.cert),
        &format!("--tls-key={}", own.key),
        &format!("--client-ca={}", ca.files.cert),
        &format!("--upstream-ca={}", ca.files.cert),
        &format!("--issuer-cert={}", ca.files.cert),
        &format!("--issuer-key={}", ca.files.key),
    ];
    assert_contains(&run(kubefault().arg("proxy").args(flags)).exited(2).stderr, "--expose-upstream");
}

#[test]
fn a_built_in_plan_is_found_however_the_file_is_named_and_a_file_comes_first() {
    let folder = Folder::new();
    let listener = json!({"link": "etcd", "listen": "127.0.0.1:0", "upstreams": "http://127.0.0.1:1"});
    let file = json!({"apiVersion": "kubefault/v1", "kind": "Proxy", "plans": ["slow-disk"], "listeners": [listener]});
    let whole_path = folder.write("proxy.yaml", file.to_string());
    let first_rule = |path: &str| {
        let flags = ["proxy", "--admin=127.0.0.1:0", "--config", path];
        let proxy = Proxy::of(kubefault().current_dir(folder.path()).args(flags));
        proxy.admin("GET", "/v1/plans/slow-disk", "").1["rules"][0]["name"].take()
    };
    let paths = ["proxy.yaml", "./proxy.yaml", &whole_path];
    assert_eq!(paths.map(first_rule), ["slow-writes"; 3]);
    folder.write("slow-disk", plan("- {name: own, match: {link: etcd}, fault: hang}"));
    assert_eq!(paths.map(first_rule), ["own"; 3]);
}
