//! The webhook link, with a real apiserver as its client.

use crate::kube::CLUSTER;
use crate::support::api::{BOTH, Http};
use crate::support::process::{Folder, kubefault, kubefault_on, run};
use crate::support::proxy::Proxy;
use crate::support::{assert_contains, below, plan};

#[test]
fn each_failure_policy_decides_what_becomes_of_a_write_whose_webhook_fails() {
    let failures = [
        ("{error: internal}", "an error on the server"),
        ("hang", "deadline exceeded|Timeout"),
        ("timeout", "deadline exceeded|Timeout"),
        ("reset", "EOF|reset"),
        ("{truncate: 50%}", "EOF|reset"),
    ];
    let mut rules = String::new();
    let mut steps = String::new();
    for (number, (fault, error)) in failures.iter().enumerate() {
        rules += &format!("  - {{name: r{number}, match: {{link: webhook, name: n{number}}}, fault: {fault}}}\n");
        steps += &format!(
            "  - expect: {{run: kubectl create configmap n{number}, exit: 1, matches: 'failed calling webhook \"strict.example.com\".*({error})'}}
  - run: kubectl create serviceaccount n{number}\n"
        );
    }
    let scenario = format!(
        "
lab:
  webhooks:
    - {{name: strict, resources: cm, timeout: 2s}}
    - {{name: lenient, resources: [serviceaccounts], timeout: 2s, failurePolicy: Ignore}}
rules:
{rules}
  - {{name: down, match: {{link: webhook}}, when: {{manual: true}}, fault: {{partition: refuse}}}}
steps:
  - run: kubectl create configmap spared
{steps}
  - enable: down
  - expect: {{run: kubectl create configmap late, exit: 1, matches: 'dial tcp .*refused'}}
  - run: kubectl create serviceaccount late
  - disable: down
  - run: kubectl create configmap late
"
    );
    kubefault_on("run", &scenario, &[]).succeeded();
}

#[test]
fn a_denial_hits_only_what_is_matched_whatever_the_policy_and_no_content_is_journaled() {
    let scenario = r#"
lab: {webhooks: {name: policy, resources: [secrets, namespaces/finalize], failurePolicy: Ignore}}
rules:
  - name: denies
    match: {link: webhook, upstream: policy, review: admission, verb: update, resource: secrets, namespace: default, name: db, user: eve}
    fault: {error: {preset: denied, message: 'not "today"'}}
steps:
  - run: for name in db other; do kubectl --as=eve --as-group=system:masters create secret generic $name --from-literal=pw=sesame; done
  - run: kubectl label secret db a=1 && kubectl --as=eve --as-group=system:masters label secret other a=1
  - expect:
      run: kubectl --as=eve --as-group=system:masters label secret db b=1
      exit: 1
      contains: '(Forbidden): admission webhook "policy.example.com" denied the request: not "today"'
  - expect: {fired: denies, atMost: 1, atLeast: 1}
"#;
    let out = Folder::new();
    kubefault_on("run", scenario, &["--out", &out.join("")]).succeeded();
    let journals = below(out.path().into()).into_iter().filter(|file| file.ends_with("journal.jsonl"));
    let journal: String = journals.map(|file| std::fs::read_to_string(file).unwrap()).collect();
    let denied = journal.lines().find(|line| line.contains(r#""outcome":"denied""#)).unwrap();
    assert_contains(denied, r#""review":"admission","user":"eve""#);
    assert!(!journal.contains("sesame") && !journal.contains("c2VzYW1l"));
}

#[test]
fn a_conversion_is_matched_by_its_group_and_can_fail() {
    let scenario = r#"
lab: {webhooks: [converter]}
rules:
  - {name: fails, match: {link: webhook, review: conversion, group: example.com, name: w}, when: {manual: true}, fault: {error: denied}}
x-read: &read kubectl get --raw /apis/example.com/v2/widgets/w
steps:
  - run: |
      kubectl create -f - <<END
      apiVersion: apiextensions.k8s.io/v1
      kind: CustomResourceDefinition
      metadata: {name: widgets.example.com}
      spec:
        group: example.com
        scope: Cluster
        names: {kind: Widget, plural: widgets}
        conversion:
          strategy: Webhook
          webhook: {conversionReviewVersions: [v1], clientConfig: {service: {namespace: kube-system, name: converter}}}
        versions:
          - {name: v1, served: true, storage: true, schema: &any {openAPIV3Schema: {type: object}}}
          - {name: v2, served: true, storage: false, schema: *any}
      END
  - expect:
      run: >-
        echo '{"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "w"}}' | kubectl create -f -
      within: 60s
  - expect: {run: *read, contains: example.com/v2, within: 60s}
  - enable: fails
  - expect: {run: *read, exit: 1, matches: "conversion webhook for .* failed: denied by policy"}
  - disable: fails
  - run: *read
"#;
    kubefault_on("run", scenario, &[]).succeeded();
}

/// An apiserver stands in for a webhook that knows its callers by their certificates.
fn in_front_of_the_apiserver(flags: &[&str]) -> Proxy {
    let (own, ca) = (CLUSTER.ca.issue("proxy"), &CLUSTER.ca.files.cert);
    let route = format!("--webhook=127.0.0.1:0=https://{}", CLUSTER.address);
    let tls = ["--tls-cert", &own.cert, "--tls-key", &own.key, "--client-ca", ca, "--upstream-ca", ca];
    Proxy::start(&[&[&*route][..], &tls, flags].concat())
}

#[test]
fn a_caller_arrives_with_its_own_certificate_or_none_and_what_is_no_review_passes() {
    let ca = &CLUSTER.ca.files;
    let proxy = in_front_of_the_apiserver(&["--identity=reissue", "--issuer-cert", &ca.cert, "--issuer-key", &ca.key]);
    proxy.inject("match: {link: webhook}, fault: {error: denied}");
    let who = "POST /apis/authentication.k8s.io/v1/selfsubjectreviews";
    for http in BOTH {
        let reply = CLUSTER.connect(proxy.address, http, Some(&CLUSTER.user("caller", "a"))).send(who, "{}");
        assert_eq!(reply.json()["status"]["userInfo"]["username"], "caller");
        assert_contains(&CLUSTER.connect(proxy.address, http, None).send(who, "{}").is(403).text(), "system:anonymous");
    }
    assert_eq!((proxy.counters().fired, proxy.counters().skipped), (0, 4));

    let lending =
        in_front_of_the_apiserver(&["--upstream-cert", &CLUSTER.admin.cert, "--upstream-key", &CLUSTER.admin.key]);
    CLUSTER.connect(lending.address, Http::One, Some(&CLUSTER.admin)).get("/api/v1/secrets").is(200);
    let mut other = CLUSTER.connect(lending.address, Http::One, Some(&CLUSTER.user("caller", "a")));
    other.start("GET /api/v1/secrets", "");
    assert!(other.try_finish().is_none());
}

#[test]
fn a_fault_that_could_let_objects_in_unreviewed_has_to_be_allowed() {
    let proxy = in_front_of_the_apiserver(&[]);
    let load = |rule: &str| proxy.admin("PUT", "/v1/plans/test", &plan(&format!("- {{name: it, {rule}}}")));
    for fault in ["hang", "partition", "{delay: 1s}", "{error: internal}", "{error: {preset: denied, code: 404}}"] {
        let (_, refusal) = load(&format!("match: {{link: webhook}}, fault: {fault}"));
        assert_contains(refusal["message"].as_str().unwrap(), "--allow-destructive");
    }
    assert_eq!(load("match: {link: webhook}, fault: {error: denied}").0, 200);
    assert_eq!(load("match: {link: webhook, review: conversion}, fault: hang").0, 200);
}

#[test]
fn a_rule_that_could_never_match_on_the_new_links_is_refused() {
    let folder = Folder::new();
    for (rule, reason) in [
        ("match: {link: webhook, verb: get}, fault: hang", "no read is reviewed"),
        ("match: {link: webhook, verb: patch}, fault: hang", "write `update`"),
        ("match: {link: webhook, review: conversion, resource: pods}, fault: hang", "match its `group`"),
        ("match: {link: webhook}, fault: {stale: frozen}", "exists only on the etcd or kube or aggregated link"),
        ("match: {link: kube}, fault: {error: denied}", "is not an error of the kube link"),
        ("match: {link: peer}, fault: hang", "it has `delay`, `bandwidth`, `partition`"),
        ("match: {link: peer, from: leader, to: Leader}, fault: partition", "the same member"),
        ("match: {link: peer, to: followers}, fault: partition", "is one member"),
        ("match: {link: etcd, from: leader}, fault: partition", "only on peer"),
    ] {
        let file = folder.write("plan.yaml", plan(&format!("- {{name: it, {rule}}}")));
        assert_contains(&run(kubefault().args(["check", &file])).exited(2).stderr, reason);
    }
    let rule = "rules: [{name: it, match: {link: peer, from: etcd-4}, fault: partition}]\nsteps: [{sleep: 1s}]";
    assert_contains(&kubefault_on("check", rule, &[]).exited(2).stderr, "with several etcd members");
    let refusal = kubefault_on("check", &format!("lab: {{etcd: [{{}}, {{}}]}}\n{rule}"), &[]).exited(2);
    assert_contains(&refusal.stderr, "etcd has no member `etcd-4`");
}
