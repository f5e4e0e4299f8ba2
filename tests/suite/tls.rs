//! TLS on either leg of the etcd link, and who gets through.

use crate::support::etcd::{Etcd, etcdctl};
use crate::support::messages::{Put, put, range};
use crate::support::pki::{Authority, Identity};
use crate::support::process::{Folder, kubefault, run};
use crate::support::proxy::Proxy;
use crate::support::wire::{Frame, Wire};
use crate::support::{DEFAULT_ETCD, assert_contains};

fn serving(own: &Identity) -> [&str; 4] {
    ["--tls-cert", &own.cert, "--tls-key", &own.key]
}

/// It shows etcd the certificate `lent`.
fn sharing(authority: &Authority, url: &str, lent: &Identity, flags: &[&str]) -> Proxy {
    let own = authority.issue("proxy");
    let ca = &authority.files.cert;
    let upstream = ["--client-ca", ca, "--upstream-ca", ca, "--upstream-cert", &lent.cert, "--upstream-key", &lent.key];
    Proxy::in_front_of(url, &[&serving(&own)[..], &upstream, flags].concat())
}

fn reissuing(authority: &Authority, url: &str) -> Proxy {
    let own = authority.issue("proxy");
    let ca = &authority.files;
    let reissue = ["--identity=reissue", "--issuer-cert", &ca.cert, "--issuer-key", &ca.key, "--allow-destructive"];
    let authorities = ["--client-ca", &ca.cert, "--upstream-ca", &ca.cert];
    Proxy::in_front_of(url, &[&serving(&own)[..], &reissue, &authorities].concat())
}

/// Its users are root and guest, who has no rights.
fn etcd_with_auth(authority: &Authority, root: &Identity) -> Etcd {
    let etcd = Etcd::secure(DEFAULT_ETCD, authority, &[]);
    for command in ["user add root:pw", "user add guest:pw", "user grant-role root root", "auth enable"] {
        let tls = ["--cacert", &authority.files.cert, "--cert", &root.cert, "--key", &root.key];
        etcdctl(DEFAULT_ETCD, &etcd.url, &tls.into_iter().chain(command.split(' ')).collect::<Vec<_>>()).succeeded();
    }
    etcd
}

fn connect(proxy: &Proxy, authority: &Authority, identity: Option<&Identity>) -> Wire {
    Wire::connect_tls(proxy.address, authority.client_config(identity, "h2"))
}

fn writes(mut wire: Wire) -> bool {
    wire.call("KV/Put", &put("k", "v")).field("grpc-status") == "0"
}

#[test]
fn a_rule_tells_callers_apart_by_their_certificates() {
    let authority = Authority::new("ca");
    let etcd = Etcd::secure(DEFAULT_ETCD, &authority, &[]);
    let [first, second] = ["apiserver-1", "apiserver-2"].map(|name| authority.issue(name));
    let proxy = sharing(&authority, &etcd.url, &first, &["--allow-client-cert", &second.cert]);
    proxy.inject("match: {link: etcd, client: apiserver-1}, fault: {error: no-space}");
    assert!(!writes(connect(&proxy, &authority, Some(&first))));
    assert!(writes(connect(&proxy, &authority, Some(&second))));

    proxy.inject("match: {link: etcd, client: apiserver-2}, fault: {partition: reset}");
    assert!(writes(connect(&proxy, &authority, Some(&first))));
    assert_eq!(connect(&proxy, &authority, Some(&second)).next(), Frame::Closed);
}

#[test]
fn an_injected_error_has_the_frames_of_an_etcd_that_serves_tls() {
    let authority = Authority::new("ca");
    let etcd = Etcd::secure(DEFAULT_ETCD, &authority, &[]);
    let caller = authority.issue("caller");
    let proxy = sharing(&authority, &etcd.url, &caller, &["--allow-destructive"]);
    let mut direct = Wire::connect_tls(etcd.address, authority.client_config(Some(&caller), "h2"));
    let real = direct.call("KV/Put", &Put { lease: 99, ..put("k", "v") });
    proxy.inject("match: {link: etcd}, fault: {error: lease-not-found}");
    assert_eq!(connect(&proxy, &authority, Some(&caller)).call("KV/Put", &put("k", "v")), real);
}

#[tokio::test]
async fn nobody_borrows_the_proxys_certificate_without_one_of_their_own() {
    let authority = Authority::new("ca");
    let etcd = Etcd::secure(DEFAULT_ETCD, &authority, &[]);
    let proxy = sharing(&authority, &etcd.url, authority.client(), &[]);
    let impostor = Authority::new("ca");
    for (identity, cause) in [
        (None, "it presented no certificate"),
        (Some(impostor.issue("caller")), "was not signed by a CA in"),
        (Some(authority.issue_expired("caller")), "expired"),
    ] {
        assert_eq!(connect(&proxy, &authority, identity.as_ref()).next(), Frame::Closed);
        proxy.has_noted(cause).await;
    }
    assert_eq!(Wire::connect(proxy.address).until(|frame| *frame == Frame::Closed), Frame::Closed);
    proxy.has_noted("it does not speak TLS").await;
    assert!(writes(connect(&proxy, &authority, Some(authority.client()))));
}

#[test]
fn either_leg_can_have_tls_alone() {
    let authority = Authority::new("ca");
    let own = authority.issue("server");
    let plain = Etcd::start(DEFAULT_ETCD, &[]);
    assert!(writes(connect(&Proxy::in_front_of(&plain.url, &serving(&own)), &authority, None)));

    let secure = Etcd::cluster(DEFAULT_ETCD, 1, "https", &["--cert-file", &own.cert, "--key-file", &own.key]);
    let proxy = Proxy::in_front_of(&secure[0].url, &["--upstream-ca", &authority.files.cert]);
    assert!(writes(Wire::connect(proxy.address)));
}

#[tokio::test]
async fn a_wrong_upstream_ca_or_certificate_is_named() {
    let authority = Authority::new("ca");
    let other = Authority::new("other");
    let etcd = Etcd::secure(DEFAULT_ETCD, &authority, &[]);
    let own = authority.issue("proxy");
    let stranger = other.issue("proxy");
    let ca = &authority.files.cert;
    let lent = ["--upstream-cert", &stranger.cert, "--upstream-key", &stranger.key, "--allow-client-cert", &own.cert];
    let with_wrong_certificate = [&["--client-ca", ca, "--upstream-ca", ca][..], &lent].concat();
    for (flags, cause) in [
        (&["--upstream-ca", &other.files.cert][..], format!("not signed by a CA in {}", other.files.cert)),
        (&["--upstream-ca", ca], "it wants a client certificate".into()),
        (&with_wrong_certificate, format!("does not accept the certificate in {}", stranger.cert)),
    ] {
        let proxy = Proxy::in_front_of(&etcd.url, &[&serving(&own), flags].concat());
        assert_eq!(connect(&proxy, &authority, Some(&own)).next(), Frame::Closed);
        proxy.has_noted(&cause).await;
    }
}

#[test]
fn a_wrong_file_is_named_with_its_cause_at_the_start() {
    let authority = Authority::new("ca");
    let folder = Folder::new();
    let own = authority.issue("a");
    let other = authority.issue("b");
    let expired = authority.issue_expired("c");
    let absent = folder.join("absent");
    let text = folder.write("text", "hello");
    let ca = &authority.files.cert;
    let locked = folder.write("locked", "-----BEGIN ENCRYPTED PRIVATE KEY-----\n");
    for ([cert, key, ca], blamed, cause) in [
        ([&absent, &own.key, ca], &absent, "cannot be read"),
        ([&text, &own.key, ca], &text, "holds no certificate"),
        ([&own.key, &own.cert, ca], &own.key, "holds a private key, where a certificate is needed"),
        ([&own.cert, &own.cert, ca], &own.cert, "holds a certificate, where a private key is needed"),
        ([&own.cert, &other.key, ca], &other.key, "is not the key of the first certificate"),
        ([&own.cert, &locked, ca], &locked, "is encrypted"),
        ([&expired.cert, &expired.key, ca], &expired.cert, "expired on"),
        ([&own.cert, &own.key, &other.cert], &other.cert, "holds no CA certificate"),
    ] {
        let flags = ["--tls-cert", cert, "--tls-key", key, "--client-ca", ca];
        let refused = run(kubefault().args(["proxy", "--etcd=127.0.0.1:0=http://127.0.0.1:1"]).args(flags)).exited(2);
        assert_contains(&refused.stderr, &format!("{blamed}: {cause}"));
    }
}

#[test]
fn an_upstream_certificate_without_a_client_ca_is_refused() {
    let authority = Authority::new("ca");
    let own = authority.issue("proxy");
    let flags = ["--upstream-ca", &authority.files.cert, "--upstream-cert", &own.cert, "--upstream-key", &own.key];
    let refused = run(kubefault().args(["proxy", "--etcd=127.0.0.1:0=https://127.0.0.1:1"]).args(flags)).exited(2);
    assert_contains(&refused.stderr, "--upstream-cert needs --client-ca");
}

#[test]
fn with_reissue_etcds_own_auth_tells_callers_apart() {
    let authority = Authority::new("ca");
    let root = authority.issue("root");
    let etcd = etcd_with_auth(&authority, &root);
    let proxy = reissuing(&authority, &etcd.url);

    assert!(writes(connect(&proxy, &authority, Some(&root))));
    assert!(!writes(connect(&proxy, &authority, Some(&authority.issue("guest")))));
    assert_eq!(connect(&proxy, &authority, None).next(), Frame::Closed);

    proxy.inject("match: {link: etcd}, fault: {stale: frozen}");
    let mut wire = connect(&proxy, &authority, Some(&root));
    wire.call("KV/Put", &put("k", "newer"));
    assert!(!String::from_utf8_lossy(&wire.call("KV/Range", &range("k")).data).contains("newer"));
}

#[tokio::test]
async fn another_certificate_of_the_same_ca_does_not_gain_the_upstream_certificates_rights() {
    let authority = Authority::new("ca");
    let root = authority.issue("root");
    let etcd = etcd_with_auth(&authority, &root);
    let proxy = sharing(&authority, &etcd.url, &root, &[]);
    assert!(writes(connect(&proxy, &authority, Some(&root))));
    assert_eq!(connect(&proxy, &authority, Some(&authority.issue("guest"))).next(), Frame::Closed);
    proxy.has_noted("the certificate of `guest` is not the upstream certificate").await;
}

#[test]
fn a_certificate_that_etcd_has_revoked_does_not_get_in() {
    let authority = Authority::new("ca");
    // The second has the top bit set, which DER pads.
    let serials = [vec![0x12, 0x34], vec![0xfe; 16]];
    let revoked =
        serials.clone().map(|it| authority.issue_with("apiserver", |params| params.serial_number = Some(it.into())));
    let replacement = authority.issue("apiserver");
    let etcd = Etcd::secure(DEFAULT_ETCD, &authority, &["--client-crl-file", &authority.revoke(&serials)]);
    let proxies = [sharing(&authority, &etcd.url, &replacement, &[]), reissuing(&authority, &etcd.url)];
    for address in [etcd.address, proxies[0].address, proxies[1].address] {
        let connect = |identity| Wire::connect_tls(address, authority.client_config(Some(identity), "h2"));
        assert!(writes(connect(&replacement)));
        for identity in &revoked {
            let mut wire = connect(identity);
            wire.start("KV/Put", &put("k", "v"));
            assert_eq!(wire.next(), Frame::Closed);
        }
    }
}
