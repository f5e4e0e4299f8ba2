//! Every kind of call that the data path can describe, so that a rule can be judged before any traffic comes.
//!
//! A shape is a [`Call`] whose free text is [`ANY`]. A test compares the shapes with descriptions of real requests.

use std::sync::LazyLock;

use bytes::Bytes;

use super::{Access, Call, ETCD_METHODS, Effects, EventType, Link, Object, Review, Verb, Word};

/// Stands for any text that no other shape spells out in the same place.
pub const ANY: &str = "*";

const BOTH: [bool; 2] = [false, true];

/// Calls, watches and events.
pub fn of(link: Link) -> &'static [Call] {
    static ETCD: LazyLock<Vec<Call>> = LazyLock::new(etcd);
    static KUBE: LazyLock<Vec<Call>> = LazyLock::new(kube);
    static WEBHOOK: LazyLock<Vec<Call>> = LazyLock::new(webhook);
    static AGGREGATED: LazyLock<Vec<Call>> = LazyLock::new(aggregated);
    match link {
        Link::Etcd => &ETCD,
        Link::Kube => &KUBE,
        Link::Webhook => &WEBHOOK,
        Link::Aggregated => &AGGREGATED,
        Link::Peer | Link::Tcp => &[],
    }
}

fn any_if(is_present: bool) -> Option<String> {
    is_present.then(|| ANY.into())
}

/// With a namespace, and without.
fn objects(has_name: bool, subresource: Option<&str>) -> [Object; 2] {
    BOTH.map(|has_namespace| Object {
        group: any_if(true),
        resource: any_if(true),
        subresource: subresource.map(String::from),
        namespace: any_if(has_namespace),
        name: any_if(has_name),
    })
}

fn events_of(watch: &Call) -> impl Iterator<Item = Call> {
    EventType::ALL.iter().map(|event| Call { event: Some(*event), ..watch.clone() })
}

fn etcd() -> Vec<Call> {
    let mut shapes = Vec::new();
    // Only the method is known of a call without a key, and of one that cannot be decoded.
    for (method, access) in ETCD_METHODS {
        let effects = Effects { writes: *access == Access::Write, ..Effects::default() };
        shapes.push(Call { method: Some(method.to_string()), effects, ..Call::default() });
    }
    for method in ["Range", "RangeStream", "Txn"] {
        let reads = [on_keys(method, Verb::Get, true), on_keys(method, Verb::List, false)].concat();
        for (serializable, from_snapshot) in BOTH.into_iter().flat_map(|first| BOTH.map(|second| (first, second))) {
            let effects = Effects { reads_latest: !from_snapshot, ..Effects::default() };
            let serializable = Some(serializable);
            shapes.extend(reads.iter().map(|read| Call { serializable, from_snapshot, effects, ..read.clone() }));
        }
    }
    for (method, verb, conditional) in [
        ("Put", Verb::Update, false),
        ("DeleteRange", Verb::Delete, false),
        ("Txn", Verb::Create, true),
        ("Txn", Verb::Update, true),
        ("Txn", Verb::Update, false),
        ("Txn", Verb::Delete, true),
        ("Txn", Verb::Delete, false),
    ] {
        let effects = Effects { writes: true, reads_latest: false, conditional };
        let mut writes = on_keys(method, verb, true);
        if verb == Verb::Delete {
            writes.extend(on_keys(method, verb, false));
        }
        shapes.extend(writes.into_iter().map(|write| Call { effects, ..write }));
    }
    let only_compares = Effects { reads_latest: true, ..Effects::default() };
    shapes.push(Call { effects: only_compares, ..housekeeping("Txn") });
    let watches_of_one_key = on_keys("Watch", Verb::Watch, true);
    shapes.extend(watches_of_one_key.iter().flat_map(events_of));
    shapes.extend(watches_of_one_key);
    shapes.extend(on_keys("Watch", Verb::Watch, false));
    shapes
}

fn housekeeping(method: &str) -> Call {
    Call { method: Some(method.into()), keys: vec![Bytes::from_static(ANY.as_bytes())], ..Call::default() }
}

/// A call on the apiserver's housekeeping, on keys that hold no objects, and on objects.
fn on_keys(method: &str, verb: Verb, is_one_key: bool) -> Vec<Call> {
    let objects = [Object::default()].into_iter().chain(objects(is_one_key, None));
    let with_verb = objects.map(|object| Call { verb: Some(verb), object, ..housekeeping(method) });
    with_verb.chain([housekeeping(method)]).collect()
}

fn kube() -> Vec<Call> {
    let mut shapes = Vec::new();
    for verb in Verb::ALL.iter().copied().map(Some).chain([None]) {
        for object in kube_objects(verb) {
            let plain = Call { verb, object, path: any_if(true), ..Call::default() };
            let mut variants = vec![plain.clone()];
            if verb == Some(Verb::List) {
                variants.push(Call { from_snapshot: true, ..plain });
            } else if verb == Some(Verb::Watch) {
                variants.push(Call { streaming_list: true, ..plain });
            }
            for variant in variants {
                for version in [None, Some(""), Some(ANY)] {
                    let query = Vec::from_iter(version.map(|version| ("resourceVersion".into(), version.into())));
                    shapes.push(Call { query, effects: Effects::on_kube(&variant), ..variant.clone() });
                }
            }
        }
    }
    let named_watches = shapes.iter().filter(|shape| shape.is_watch() && shape.object.name.is_some());
    let events: Vec<Call> = named_watches.flat_map(events_of).collect();
    [shapes, events].concat()
}

fn kube_objects(verb: Option<Verb>) -> Vec<Object> {
    let unnamed = objects(false, None).to_vec();
    let named = objects(true, None).to_vec();
    let subresources = [objects(true, Some("status")), objects(true, Some(ANY))].concat();
    let no_resource = vec![Object::default()];
    match verb {
        Some(Verb::List | Verb::Watch) => [unnamed, named].concat(),
        Some(Verb::DeleteCollection) => unnamed,
        Some(Verb::Get | Verb::Delete) => [named, subresources, no_resource].concat(),
        Some(Verb::Create | Verb::Update | Verb::Patch) | None => [unnamed, named, subresources, no_resource].concat(),
    }
}

fn aggregated() -> Vec<Call> {
    let with_user = |shape: Call| BOTH.map(|has_user| Call { user: any_if(has_user), ..shape.clone() });
    kube().into_iter().flat_map(with_user).collect()
}

fn webhook() -> Vec<Call> {
    let undecodable = Call { path: any_if(true), ..Call::default() };
    let mut shapes = vec![undecodable.clone()];
    for object in [objects(false, None), objects(true, None)].concat() {
        // A conversion names the kind, and not the resource.
        let object = Object { resource: None, ..object };
        shapes.push(Call { review: Some(Review::Conversion), object, ..undecodable.clone() });
    }
    let admission = Call { review: Some(Review::Admission), user: any_if(true), ..undecodable };
    for verb in [Verb::Create, Verb::Update, Verb::Delete] {
        let reviewed = kube_objects(Some(Verb::Create)).into_iter().filter(|object| object.resource.is_some());
        shapes.extend(reviewed.map(|object| Call { verb: Some(verb), object, ..admission.clone() }));
    }
    shapes
}
