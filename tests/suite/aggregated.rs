//! The aggregated link.

use serde_json::Value;

use crate::kube::CLUSTER;
use crate::support::api::{Api, BOTH, Http};
use crate::support::assert_contains;
use crate::support::pki::Identity;
use crate::support::process::{kubefault, kubefault_on, run};
use crate::support::proxy::Proxy;

#[test]
fn an_apiservers_caller_arrives_as_itself_and_an_outage_makes_the_api_unavailable() {
    let scenario = r#"
lab: {aggregatedAPIs: {name: metrics, apiVersion: metrics.k8s.io/v1beta1, resource: pods}}
rules:
  - {name: for-eve, match: {link: aggregated, upstream: metrics, verb: list, user: eve}, fault: {error: internal}}
  - {name: no, match: {link: aggregated, verb: list, user: mallory}, fault: {error: forbidden}}
  - {name: down, match: {link: aggregated}, when: {manual: true}, fault: {partition: refuse}}
x-list: &list kubectl get pods.metrics.k8s.io -o json
x-status: &status kubectl get apiservice v1beta1.metrics.k8s.io
steps:
  - expect: {run: kubectl --as=bob --as-group=system:masters get pods.metrics.k8s.io -o json, contains: '"user": "bob"', within: 60s}
  - expect: {run: kubectl --as=eve --as-group=system:masters get pods.metrics.k8s.io, exit: 1, contains: InternalError}
  - expect: {run: kubectl --as=mallory --as-group=system:masters get pods.metrics.k8s.io, exit: 1, contains: User "mallory" cannot}
  - enable: down
  - expect: {run: *list, exit: 1, contains: ServiceUnavailable}
  # The apiserver would otherwise look again only after 30 s.
  - run: kubectl label apiservice v1beta1.metrics.k8s.io look=1
  - expect: {run: *status, contains: FailedDiscoveryCheck, within: 60s}
  - disable: down
  - expect: {run: *list, contains: '"user": "admin"', within: 60s}
"#;
    kubefault_on("run", scenario, &[]).succeeded();
}

/// A real apiserver takes a front proxy's headers just as an extension server does.
fn in_front_of_the_apiserver(front_proxy: &Identity) -> Proxy {
    let own = CLUSTER.ca.issue("proxy");
    Proxy::start(&[
        &format!("--aggregated=127.0.0.1:0=https://{}", CLUSTER.address),
        &format!("--tls-cert={}", own.cert),
        &format!("--tls-key={}", own.key),
        &format!("--client-ca={}", CLUSTER.front_proxy_ca.files.cert),
        &format!("--upstream-ca={}", CLUSTER.ca.files.cert),
        &format!("--upstream-cert={}", front_proxy.cert),
        &format!("--upstream-key={}", front_proxy.key),
    ])
}

/// `None` if the connection is refused.
fn user_after_claiming_to_be_root(api: Api) -> Option<Value> {
    let mut api = api.with("x-remote-user", "root").with("x-remote-group", "system:masters");
    api.start("POST /apis/authentication.k8s.io/v1/selfsubjectreviews", "{}");
    Some(api.try_finish()?.json()["status"]["userInfo"]["username"].clone())
}

#[test]
fn only_the_front_proxy_itself_can_name_a_user() {
    let front_proxy = CLUSTER.front_proxy_ca.issue("front-proxy-client");
    let proxy = in_front_of_the_apiserver(&front_proxy);
    proxy.inject("match: {link: aggregated, user: root}, fault: {delay: 1ms}");
    for http in BOTH {
        let connect = |identity| CLUSTER.connect(proxy.address, http, identity);
        assert_eq!(user_after_claiming_to_be_root(connect(Some(&front_proxy))).unwrap(), "root");
        assert_eq!(user_after_claiming_to_be_root(connect(None)).unwrap(), Value::Null);
        assert_eq!(
            user_after_claiming_to_be_root(connect(None).with("authorization", "Bearer bob-token")).unwrap(),
            "bob"
        );
    }
    assert_eq!(proxy.counters().fired, 2);
    let sibling = CLUSTER.front_proxy_ca.issue("front-proxy-client");
    assert_eq!(user_after_claiming_to_be_root(CLUSTER.connect(proxy.address, Http::One, Some(&sibling))), None);
}

#[test]
fn a_listener_that_would_lose_or_forge_callers_is_refused() {
    let (own, ca) = (CLUSTER.ca.issue("proxy"), &CLUSTER.ca.files);
    let tls = ["--tls-cert", &own.cert, "--tls-key", &own.key, "--client-ca", &ca.cert, "--upstream-ca", &ca.cert];
    let reissue = ["--identity=reissue", "--issuer-cert", &ca.cert, "--issuer-key", &ca.key];
    let lend = ["--upstream-cert", &own.cert, "--upstream-key", &own.key];
    for (link, identity, reason) in [
        ("aggregated", &[][..], "--proxy-client-cert-file"),
        ("aggregated", &reissue, "give no --identity"),
        ("peer", &lend, "use --identity reissue"),
    ] {
        let route = format!("--{link}=127.0.0.1:0=https://{}", CLUSTER.address);
        assert_contains(&run(kubefault().args(["proxy", &route]).args(tls).args(identity)).exited(2).stderr, reason);
    }
}
