//! A rule is refused exactly if it can act on nothing that the data path describes.

use std::collections::BTreeSet;
use std::sync::LazyLock;
use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;

use crate::inject::{etcd, kube};
use crate::rules::document::Source;
use crate::rules::engine::{Engine, LoadOptions, Offer};
use crate::rules::model::shapes::{self, ANY};
use crate::rules::model::{Call, Link, Peer, Subject};
use crate::rules::plan::{Commit, Plan};

/// Each field with its values. The samples have a value that none of a field's patterns match, apart from `*`.
type Vocabulary = [(&'static str, &'static [&'static str])];

const FIELDS: &Vocabulary = &[
    ("verb", &["get", "list", "watch", "create", "update", "delete", "read", "write", "[get, watch]"]),
    ("group", &["a.example", "'*'"]),
    ("resource", &["widgets", "widgets.a.example", "'*'"]),
    ("namespace", &["a", "'*'"]),
    ("name", &["a", "b", "'a*'", "[a, b]", "'*'"]),
    ("event", &["ADDED", "[MODIFIED, DELETED]"]),
];
const ETCD_FIELDS: &Vocabulary = &[
    ("method", &["Range", "RangeStream", "Put", "Txn", "Watch", "Status", "'Lease*'", "[Put, Range]"]),
    ("key", &["'*'"]),
    ("serializable", &["true", "false"]),
];
const KUBE_FIELDS: &Vocabulary = &[
    ("subresource", &["''", "status", "scale", "'*'"]),
    ("query", &["{resourceVersion: '0'}", "{resourceVersion: ''}", "{resourceVersion: '*'}"]),
];
const FAULTS: &[&str] =
    &["hang", "{hang: {commit: true}}", "{stale: frozen}", "conflict", "{watch: hold}", "{watch: drop}"];
const ETCD_FAULTS: &[&str] = &["{rewind: frozen}", "{watch: stripPrevKv}"];

/// For each sample, whether something holds for it.
type Selection = Vec<bool>;

struct Condition {
    key: &'static str,
    text: String,
    matches: Selection,
}

struct Samples {
    link: Link,
    is_event: Selection,
    conditions: Vec<Condition>,
    /// Each fault, with the samples that it alters.
    faults: Vec<(&'static str, Selection)>,
}

fn rule(link: Link, matcher: &str, fault: &str) -> String {
    format!("- {{name: it, match: {{link: {link}, {matcher}}}, when: {{probability: 0.999999}}, fault: {fault}}}")
}

impl Samples {
    fn new(link: Link, calls: &[Call], fields: &Vocabulary, faults: &[&'static str]) -> Self {
        let peer = Peer::listener(link, "it".into());
        let headers = HeaderMap::new();
        let subjects: Vec<Subject> = calls.iter().map(|call| Subject::call(&peer, call, &headers)).collect();
        let condition = |key, value| {
            let text = format!("{key}: {value}");
            let fault = if key == "event" { "{watch: drop}" } else { "hang" };
            let matcher = Plan::of(&rule(link, &text, fault)).rules.remove(0).matcher;
            Condition { key, text, matches: subjects.iter().map(|subject| matcher.matches(subject)).collect() }
        };
        let fields = FIELDS.iter().chain(fields);
        Self {
            link,
            is_event: calls.iter().map(|call| call.event.is_some()).collect(),
            conditions: fields.flat_map(|(key, values)| values.iter().map(|value| condition(*key, value))).collect(),
            faults: FAULTS.iter().chain(faults).map(|fault| (*fault, altered_by(link, fault, &subjects))).collect(),
        }
    }

    /// One condition for each key that is picked, as text and as the samples that meet them all.
    fn pick(&self, picks: &[Index]) -> (String, Selection) {
        let mut conditions: Vec<&Condition> = picks.iter().map(|pick| pick.get(&self.conditions)).collect();
        conditions.sort_by_key(|condition| condition.key);
        conditions.dedup_by_key(|condition| condition.key);
        let text: String = conditions.iter().map(|condition| format!("{}, ", condition.text)).collect();
        let meets_all = |sample| conditions.iter().all(|condition| condition.matches[sample]);
        (text, (0..self.is_event.len()).map(meets_all).collect())
    }
}

/// Offers each sample to the engine as the data path does.
fn altered_by(link: Link, fault: &str, subjects: &[Subject]) -> Selection {
    let mut engine = Engine::default();
    engine.load("plan", Plan::of(&rule(link, "", fault)), LoadOptions::default(), Duration::ZERO).unwrap();
    let is_altered = |subject: &Subject| {
        let call = subject.call.unwrap();
        let as_unit = if call.event.is_some() { Offer::Event } else { Offer::Call };
        let offers = [as_unit].into_iter().chain(call.is_watch().then_some(Offer::Watch));
        let mut choices = offers.flat_map(|offer| engine.decide(offer, subject, None, Duration::ZERO));
        choices.any(|choice| {
            let rule = &choice.rule.rule;
            rule.obstacle(call).is_none() && (call.effects.writes || rule.fault.commit() == Commit::No)
        })
    };
    subjects.iter().map(is_altered).collect()
}

fn shape_of(call: &Call) -> String {
    let mut shape = call.clone();
    let object = &mut shape.object;
    for text in [&mut object.group, &mut object.resource, &mut object.namespace, &mut object.name, &mut shape.path] {
        text.iter_mut().for_each(|text| *text = ANY.into());
    }
    object.subresource.iter_mut().filter(|name| *name != "status").for_each(|name| *name = ANY.into());
    shape.keys = Vec::from_iter(call.keys.first().map(|_| Bytes::from_static(ANY.as_bytes())));
    shape.query.retain(|(name, _)| name == "resourceVersion");
    shape.query.iter_mut().filter(|(_, value)| !value.is_empty()).for_each(|(_, value)| *value = ANY.into());
    format!("{shape:?}")
}

#[test]
fn the_shapes_are_those_of_the_calls_that_the_data_path_describes() {
    for (link, calls) in [(Link::Etcd, etcd::samples::calls()), (Link::Kube, kube::samples::calls())] {
        let described: BTreeSet<String> = calls.iter().map(shape_of).collect();
        let listed: BTreeSet<String> = shapes::of(link).iter().map(|shape| format!("{shape:?}")).collect();
        assert_eq!(described.difference(&listed).next(), None, "a shape is missing");
        assert_eq!(listed.difference(&described).next(), None, "no request has this shape");
    }
}

static SAMPLES: LazyLock<[Samples; 2]> = LazyLock::new(|| {
    [
        Samples::new(Link::Etcd, &etcd::samples::calls(), ETCD_FIELDS, ETCD_FAULTS),
        Samples::new(Link::Kube, &kube::samples::calls(), KUBE_FIELDS, &[]),
    ]
});

proptest! {
    #![proptest_config(ProptestConfig { cases: 1500, ..crate::testing::seeded() })]

    #[test]
    fn a_rule_is_refused_exactly_if_it_can_act_on_nothing(
        link in 0..2usize,
        wanted in vec(any::<Index>(), 0..4),
        excluded in vec(vec(any::<Index>(), 1..3), 0..4),
        fault in any::<Index>(),
    ) {
        let samples = &SAMPLES[link];
        let (fault, altered) = fault.get(&samples.faults);
        let (mut matcher, matching) = samples.pick(&wanted);
        let excluded: Vec<(String, Selection)> = excluded.iter().map(|picks| samples.pick(picks)).collect();
        if !excluded.is_empty() {
            let clauses: Vec<String> = excluded.iter().map(|(text, _)| format!("{{{text}}}")).collect();
            matcher += &format!("not: [{}]", clauses.join(", "));
        }
        // A match that speaks of events is tried on events alone.
        let needs_event = matcher.contains("event:");
        let can_act = (0..altered.len()).any(|sample| {
            altered[sample]
                && matching[sample]
                && (samples.is_event[sample] || !needs_event)
                && !excluded.iter().any(|(_, selection)| selection[sample])
        });
        let has_idle_exclusion = excluded.iter().any(|(_, selection)| !selection.contains(&true));

        let text = format!("apiVersion: kubefault/v1\nkind: Plan\nrules:\n{}", rule(samples.link, &matcher, fault));
        let plan = Plan::from_source(&Source::from_bytes("plan", text.as_bytes()).unwrap(), None);
        prop_assert_eq!(plan.is_ok(), can_act && !has_idle_exclusion, "{}\n{:?}", text, plan.err());
    }
}
