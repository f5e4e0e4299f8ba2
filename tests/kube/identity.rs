//! A caller arrives as itself, or not at all: in both modes, and over both HTTP versions.

use std::net::SocketAddr;
use std::time::{Duration, SystemTime};

use rcgen::{DnType, DnValue};
use serde_json::{Value, json};

use super::CLUSTER;
use crate::support::api::{Api, BOTH, Http};
use crate::support::cluster::{Cluster, Mode};
use crate::support::pki::{Authority, Identity};
use crate::support::{DEFAULT_ETCD, wait_until};

const REVIEW: &str = "POST /apis/authentication.k8s.io/v1/selfsubjectreviews";

fn in_each_way(test: impl Fn(SocketAddr, Http)) {
    for mode in [Mode::Reissue, Mode::FrontProxy] {
        let proxy = CLUSTER.proxy_with(mode, &format!("https://{}", CLUSTER.address), &[]);
        for http in BOTH {
            eprintln!("{mode:?} over {http:?}");
            test(proxy.address, http);
        }
    }
}

/// The name and groups that the apiserver sees, or its refusal.
fn who(api: &mut Api) -> Value {
    let answer = api.send(REVIEW, "{}").json();
    let user = &answer["status"]["userInfo"];
    if user.is_null() { answer["message"].clone() } else { json!([user["username"], user["groups"]]) }
}

fn assert_as_direct(
    address: SocketAddr,
    http: Http,
    identity: Option<&Identity>,
    headers: &[(&str, &str)],
    expected: &str,
) {
    let [direct, through] = [CLUSTER.address, address].map(|address| {
        who(&mut headers
            .iter()
            .fold(CLUSTER.connect(address, http, identity), |api, (name, value)| api.with(name, value)))
    });
    assert_eq!(through, direct);
    assert!(through.to_string().contains(expected), "{through}");
}

#[test]
fn a_kubelet_stays_its_node_also_after_its_certificate_rotates() {
    let node = |name: &str| json!({"metadata": {"name": name}}).to_string();
    ["worker-1", "worker-2"]
        .into_iter()
        .for_each(|name| drop(CLUSTER.direct().send("POST /api/v1/nodes", node(name)).is(201)));
    in_each_way(|address, http| {
        for rotated in [(); 2].map(|()| CLUSTER.user("system:node:worker-1", "system:nodes")) {
            let mut api = CLUSTER.connect(address, http, Some(&rotated));
            assert_eq!(who(&mut api), json!(["system:node:worker-1", ["system:nodes", "system:authenticated"]]));
            api.send("PATCH /api/v1/nodes/worker-1/status", "{}").is(200);
            let refusal = api.send("PATCH /api/v1/nodes/worker-2/status", "{}").is(403).text();
            assert!(refusal.contains("is not allowed to modify node"), "{refusal}");
            api.get("/api/v1/secrets").is(403);
        }
    });
}

#[test]
fn every_group_of_a_certificate_arrives() {
    // To rcgen these are two attributes. In the certificate, both are an organization.
    let in_two_groups = CLUSTER.ca.issue_with("ünï", |params| {
        params.distinguished_name.push(DnType::OrganizationName, "first");
        params
            .distinguished_name
            .push(DnType::CustomDnType(vec![2, 5, 4, 10]), DnValue::Utf8String("second, too".into()));
    });
    in_each_way(|address, http| assert_as_direct(address, http, Some(&in_two_groups), &[], r#""first","second, too""#));
}

#[test]
fn token_and_anonymous_callers_stay_themselves() {
    in_each_way(|address, http| {
        assert_as_direct(address, http, None, &[("authorization", "Bearer bob-token")], "bob");
        assert_as_direct(address, http, None, &[("authorization", "Bearer wrong")], "Unauthorized");
        assert_as_direct(address, http, None, &[], "system:anonymous");
        assert_as_direct(address, http, Some(&CLUSTER.admin), &[("impersonate-user", "carol")], "carol");
    });
}

#[test]
fn a_callers_own_remote_headers_gain_nothing() {
    let claims = [("x-remote-user", "admin"), ("x-remote-group", "system:masters")];
    let dave = CLUSTER.user("dave", "guests");
    let nameless = CLUSTER.user("", "system:masters");
    in_each_way(|address, http| {
        assert_as_direct(address, http, Some(&dave), &claims, "guests");
        assert_as_direct(address, http, None, &claims, "system:anonymous");
        assert_as_direct(address, http, Some(&nameless), &claims, "Unauthorized");
    });
}

#[test]
fn an_expired_or_foreign_certificate_gets_the_apiservers_own_refusal() {
    let impostor = Authority::new("kubernetes");
    let bad = [CLUSTER.ca.issue_expired("admin"), impostor.issue("admin")];
    in_each_way(|address, http| {
        for identity in &bad {
            assert_as_direct(address, http, Some(identity), &[("x-remote-user", "admin")], "Unauthorized");
            assert_as_direct(address, http, Some(identity), &[("authorization", "Bearer bob-token")], "bob");
        }
    });
}

#[test]
fn a_certificate_that_expires_on_an_open_connection_stops_working() {
    let proxies = [Mode::Reissue, Mode::FrontProxy]
        .map(|mode| CLUSTER.proxy_with(mode, &format!("https://{}", CLUSTER.address), &[]));
    let end = SystemTime::now() + Duration::from_secs(5);
    let brief = CLUSTER.ca.issue_with("brief", |params| params.not_after = end.into());
    let mut open = proxies.each_ref().map(|proxy| CLUSTER.connect(proxy.address, Http::One, Some(&brief)));
    open.iter_mut().for_each(|api| assert_eq!(who(api)[0], "brief"));
    open.iter_mut().for_each(|api| wait_until("it is refused", || who(api) == "Unauthorized"));
}

#[test]
fn a_name_that_a_header_would_change_is_never_taken_for_another() {
    let proxy = CLUSTER.proxy_with(Mode::FrontProxy, &format!("https://{}", CLUSTER.address), &[]);
    for identity in
        [CLUSTER.user(" admin", "guests"), CLUSTER.user("eve", "system:masters\t"), CLUSTER.user("a\r\nb: c", "guests")]
    {
        assert_eq!(who(&mut CLUSTER.connect(proxy.address, Http::One, Some(&identity))), "Unauthorized");
    }
}

#[test]
fn a_refused_upgrade_opens_no_way_around_the_check_of_headers() {
    let proxy = CLUSTER.proxy_with(Mode::FrontProxy, &format!("https://{}", CLUSTER.address), &[]);
    let api = CLUSTER.connect(proxy.address, Http::One, Some(&CLUSTER.user("dave", "guests")));
    let mut api =
        api.with("connection", "Upgrade").with("upgrade", "SPDY/3.1").with("x-remote-group", "system:masters");
    api.get("/version").is(200);
    assert_eq!(who(&mut api), json!(["dave", ["guests", "system:authenticated"]]));
}

#[test]
fn no_header_that_the_apiserver_trusts_is_taken_from_a_caller() {
    let flags = [
        "--requestheader-username-headers=X-Login",
        "--requestheader-group-headers=X-Forwarded-Groups",
        "--requestheader-extra-headers-prefix=X-More-",
        "--cors-allowed-origins=//example.com$",
    ];
    let cluster = Cluster::start(DEFAULT_ETCD, &flags);
    let claiming = |address, http, identity: &Identity| {
        let api = cluster.connect(address, http, Some(identity)).with("origin", "https://example.com");
        api.with("x-login", "admin").with("x-forwarded-groups", "system:masters").with("x-more-scopes", "all")
    };
    let front_proxy = cluster.front_proxy_ca.issue("front-proxy-client");
    let believed = claiming(cluster.address, Http::Two, &front_proxy).send(REVIEW, "{}").text();
    assert!(["admin", "system:masters", "scopes"].iter().all(|claim| believed.contains(claim)), "{believed}");

    let proxy = cluster.proxy_with(Mode::FrontProxy, &format!("https://{}", cluster.address), &[]);
    let dave = cluster.user("dave", "guests");
    for http in BOTH {
        let mut api = claiming(proxy.address, http, &dave);
        wait_until("a header that it does not trust passes", || {
            let review = api.send(REVIEW, "{}");
            assert_eq!(who(&mut api), json!(["dave", ["guests", "system:authenticated"]]));
            assert!(!review.text().contains("scopes"));
            review.header("access-control-allow-origin") == "https://example.com"
        });
    }
}
