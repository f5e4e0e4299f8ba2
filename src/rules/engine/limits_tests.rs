//! How limits refuse plans, and how the engine keeps to them.

use std::time::Duration;

use http::HeaderMap;

use crate::rules::document::{Field, Source};
use crate::rules::engine::{Engine, LoadOptions, Offer, PlanState, Seen};
use crate::rules::model::{Call, EventType, Link, Object, Peer, Stage, Subject, Verb};
use crate::rules::plan::{Deployment, ListenerShape, Plan, read_limits};

fn deployment(limits: &str) -> Result<Deployment, String> {
    let listener = |link: Link| ListenerShape {
        name: link.to_string(),
        link,
        upstreams: vec!["server".into()],
        verifies_clients: link.is_kubernetes_api(),
    };
    let listeners = [Link::Kube, Link::Etcd, Link::Tcp].map(listener).into();
    let unlimited = Deployment { listeners, allow_destructive: true, ..Deployment::default() };
    let source = Source::from_bytes("limits", limits.as_bytes()).unwrap();
    let limits = read_limits(&Field::root(&source.documents()[0]), &unlimited).map_err(|problem| problem.message)?;
    Ok(Deployment { limits, ..unlimited })
}

fn refusal(limits: &str, rule: &str) -> Option<String> {
    let text = format!("{{apiVersion: kubefault/v1, kind: Plan, rules: [{{name: it, {rule}}}]}}");
    let source = Source::from_bytes("plan", text.as_bytes()).unwrap();
    assert!(Plan::from_source(&source, Some(&deployment("{}").unwrap())).is_ok(), "{rule}");
    Plan::from_source(&source, Some(&deployment(limits).unwrap())).err().map(|invalid| invalid.to_string())
}

fn engine(limits: &str, rules: &str) -> Engine {
    let mut engine = Engine::new(false, deployment(limits).unwrap().limits);
    engine.load("plan", Plan::of(rules), LoadOptions::default(), Duration::ZERO).unwrap();
    engine
}

/// Of `resource`, `resource/namespace` or `resource/namespace/name`.
fn call(verb: Verb, path: &str) -> Call {
    let mut parts = path.split('/').map(|part| Some(part.to_owned()).filter(|part| !part.is_empty()));
    let [resource, namespace, name] = [(); 3].map(|()| parts.next().flatten());
    let object = Object { group: Some(String::new()), resource, subresource: None, namespace, name };
    Call { verb: Some(verb), object, ..Call::default() }
}

fn hits(engine: &mut Engine, offer: Offer, call: &Call, seen: Option<&mut Seen>) -> usize {
    let peer = Peer::listener(Link::Kube, "kube".into());
    engine.decide(offer, &Subject::call(&peer, call, &HeaderMap::new()), seen, Duration::ZERO).len()
}

#[test]
fn a_rule_that_asks_for_more_is_refused_with_the_name_of_the_limit() {
    let leases = "protect: {resource: leases}";
    let scheduler = "protect: {client: scheduler}";
    for (limits, rule) in [
        ("faults: [delay]", "match: {link: kube}, fault: hang"),
        ("maxShare: 0.2", "match: {link: kube}, fault: hang"),
        ("maxShare: 0.2", "match: {link: kube}, when: {probability: 0.21}, fault: hang"),
        ("maxShare: 0.2", "match: {link: kube}, when: {probability: 0.1}, fault: partition"),
        (leases, "match: {link: etcd, resource: leases}, fault: hang"),
        (leases, "match: {link: kube, resource: [pods, leases]}, fault: hang"),
        (leases, "match: {link: kube, client: node}, fault: partition"),
        (leases, "match: {link: tcp}, fault: {delay: 1s}"),
        (scheduler, "match: {link: kube, client: [node, scheduler]}, fault: partition"),
        (scheduler, "match: {link: kube}, fault: {partition: refuse}"),
        (scheduler, "match: {link: tcp}, fault: partition"),
        ("protect: {namespace: kube-*}", "match: {link: kube, namespace: kube-system}, fault: {watch: hold}"),
    ] {
        let name = format!("`limits.{}`", limits.split(':').next().unwrap());
        assert!(refusal(limits, rule).is_some_and(|refusal| refusal.contains(&name)), "{limits}: {rule}");
    }
    for (limits, rule) in [
        ("faults: [delay]", "match: {link: kube}, fault: {delay: 1s}"),
        ("maxShare: 0.2", "match: {link: kube}, when: {probability: 0.2}, fault: hang"),
        ("maxShare: 1", "match: {link: kube}, fault: partition"),
        (leases, "match: {link: kube, verb: write}, fault: hang"),
        (scheduler, "match: {link: kube}, fault: partition"),
        ("protect: {link: etcd, resource: leases}", "match: {link: kube, resource: leases}, fault: hang"),
        ("protect: {resource: leases, namespace: a}", "match: {link: kube, resource: leases}, fault: hang"),
    ] {
        assert_eq!(refusal(limits, rule), None, "{limits}: {rule}");
    }
}

#[test]
fn an_entry_that_could_protect_nothing_is_refused() {
    for entry in ["{link: etcd, client: a}", "{link: webhook}", "{listener: absent}", "{user: a}", "{}", "{verb: get}"]
    {
        assert!(deployment(&format!("protect: {entry}")).is_err(), "{entry}");
    }
}

#[test]
fn a_broad_rule_spares_each_call_that_could_be_about_a_protected_object() {
    let limits = "protect: [{resource: leases, namespace: a, name: lock}, {namespace: system}]";
    let mut engine = engine(limits, "- {name: all, match: {link: kube}, fault: hang}");
    let mut is_hit = |verb, path| hits(&mut engine, Offer::Call, &call(verb, path), None) == 1;
    assert!(!is_hit(Verb::Update, "leases/a/lock") && !is_hit(Verb::List, "leases/a"));
    assert!(!is_hit(Verb::Get, "pods/system/dns") && !is_hit(Verb::List, "pods") && !is_hit(Verb::Watch, "widgets"));
    assert!(is_hit(Verb::Update, "leases/a/other") && is_hit(Verb::List, "leases/b"));
    assert!(is_hit(Verb::List, "nodes") && is_hit(Verb::Get, "widgets//one") && is_hit(Verb::List, "pods/a"));
}

#[test]
fn a_custom_resource_can_be_in_a_protected_namespace_whatever_its_name() {
    let mut engine = engine("protect: {namespace: system}", "- {name: all, match: {link: kube}, fault: hang}");
    let mut list = call(Verb::List, "nodes");
    assert_eq!(hits(&mut engine, Offer::Call, &list, None), 1);
    list.object.group = Some("longhorn.io".into());
    assert_eq!(hits(&mut engine, Offer::Call, &list, None), 0);
}

#[test]
fn a_watch_with_protected_objects_is_not_held_at_the_event_of_another() {
    let event = Call { event: Some(EventType::Added), ..call(Verb::Watch, "pods/a/web") };
    for (watch, expected) in [("pods", 0), ("pods/a", 1)] {
        let rules = "- {name: hold, match: {link: kube, name: web}, fault: {watch: hold}}";
        let mut engine = engine("protect: {namespace: system}", rules);
        let mut seen = Seen::default();
        assert_eq!(hits(&mut engine, Offer::Watch, &call(Verb::Watch, watch), Some(&mut seen)), 0);
        assert_eq!(hits(&mut engine, Offer::Watch, &event, Some(&mut seen)), expected);
    }
}

#[test]
fn a_partition_waits_until_it_knows_the_caller() {
    let mut engine = engine("protect: {client: scheduler}", "- {name: cut, match: {link: kube}, fault: partition}");
    let mut is_cut = |stage, client: Option<&str>| {
        let peer = Peer { client: client.map(Into::into), ..Peer::listener(Link::Kube, "kube".into()) };
        let offer = Offer::Connection { stage, opened_at: Duration::ZERO };
        !engine.decide(offer, &Subject::connection(&peer), Some(&mut Seen::default()), Duration::ZERO).is_empty()
    };
    assert!(!is_cut(Stage::Accepted, None) && !is_cut(Stage::Handshaken, Some("scheduler")));
    assert!(is_cut(Stage::Handshaken, Some("node")));
}

#[test]
fn rules_keep_their_own_probability_and_together_stay_within_the_share() {
    let rule = |name| {
        format!("- {{name: r{name}, match: {{link: kube}}, when: {{probability: 0.1}}, fault: {{delay: 1s}}}}\n")
    };
    let rules: String = (0..20).map(rule).collect();
    let calls_and_firings = |limits| {
        let mut engine = engine(limits, &rules);
        let counts: Vec<usize> =
            (0..2000).map(|_| hits(&mut engine, Offer::Call, &call(Verb::Get, "pods/a/b"), None)).collect();
        (counts.iter().filter(|count| **count > 0).count(), counts.iter().sum::<usize>())
    };
    assert!(matches!(calls_and_firings("{}"), (1700..1820, 3600..4400)));
    assert!(matches!(calls_and_firings("maxShare: 0.2"), (350..450, 3500..4500)));
}

#[test]
fn a_plan_without_a_ttl_gets_the_longest() {
    let mut engine = engine("maxTTL: 1m", "- {name: all, match: {link: kube}, fault: hang}");
    let mut state_at = |seconds| {
        engine.advance(Duration::from_secs(seconds));
        engine.status("plan", Duration::from_secs(seconds)).unwrap().state
    };
    assert_eq!([state_at(59), state_at(60)], [PlanState::Active, PlanState::Expired]);
}
