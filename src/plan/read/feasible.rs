//! Refuses rules that are well formed but could never fire.

use crate::document::{Field, Fields, Parsed};
use crate::model::{ETCD_METHODS, Link, Verb, resources};
use crate::plan::matcher::CallMatch;
use crate::plan::{Commit, Fault, Match, Rule, Trigger, Unit};

/// The proxy that a plan is meant for.
#[derive(Clone, Debug)]
pub struct Deployment {
    pub listeners: Vec<ListenerShape>,
    pub allow_destructive: bool,
}

#[derive(Clone, Debug)]
pub struct ListenerShape {
    pub name: String,
    pub link: Link,
    pub upstreams: Vec<String>,
    /// Without a client CA no caller has a name.
    pub verifies_clients: bool,
}

/// Contradictions among the fields of one match.
pub fn check_match(matcher: &Match, fields: &Fields) -> Parsed<()> {
    let call = &matcher.call;
    if !call.method.is_empty() {
        let verbs = verbs_of_methods(matcher);
        if verbs.is_empty() {
            let keyed = ["verb", "group", "resource", "namespace", "name", "key", "event", "serializable"];
            fields.forbid(&keyed, "can never match, since calls of this `method` have no key")?;
        }
        if !call.verb.iter().any(|verb| verbs.contains(verb)) {
            fields.forbid(&["verb"], "can never match a call of this `method`")?;
        }
    }
    let takes_all = |not: &Match| {
        let has_all_verbs = !call.verb.is_empty() && call.verb.iter().all(|verb| not.call.verb.contains(verb));
        let by_verb = CallMatch { verb: not.call.verb.clone(), ..CallMatch::default() };
        let is_as_wide = not.call == *call || (has_all_verbs && not.call == by_verb);
        is_as_wide
            && not.not.is_empty()
            && (not.connection == Default::default() || not.connection == matcher.connection)
    };
    if matcher.not.iter().any(takes_all) {
        fields.forbid(&["not"], "leaves out all that the rest selects")?;
    }
    if !can_be(matcher, &[Verb::Watch]) {
        fields.forbid(&["event"], "can never match, since only a watch has events")?;
    }
    if !can_be(matcher, Verb::READS) {
        fields.forbid(&["serializable"], "can never match, since only a read has it")?;
    }
    let cluster_scoped = |name: &str| {
        // On the kube link a Namespace counts as being inside itself.
        let in_itself = name == "namespaces" && matcher.link == Link::Kube;
        resources::by_any_name(name).is_some_and(|resource| !resource.namespaced) && !in_itself
    };
    if call.group.is_empty()
        && !call.resource.is_empty()
        && call.resource.iter().all(|name| cluster_scoped(name.as_str()))
    {
        fields.forbid(&["namespace"], "can never match, since this resource is not namespaced")?;
    }
    Ok(())
}

fn has_method(matcher: &Match, name: &str) -> bool {
    matcher.call.method.is_empty() || matcher.call.method.iter().any(|pattern| pattern.matches(name))
}

fn verbs_of_methods(matcher: &Match) -> Vec<Verb> {
    let methods = ETCD_METHODS.iter().filter(|(name, _)| has_method(matcher, name));
    methods.flat_map(|(_, verbs)| verbs.iter().copied()).collect()
}

/// Whether a matching call can have one of these verbs.
fn can_be(matcher: &Match, verbs: &[Verb]) -> bool {
    let (call, by_method) = (&matcher.call, verbs_of_methods(matcher));
    verbs.iter().any(|verb| {
        let as_streaming_list = matcher.link == Link::Kube && *verb == Verb::Watch && call.verb.contains(&Verb::List);
        (call.verb.is_empty() || call.verb.contains(verb) || as_streaming_list)
            && (call.method.is_empty() || by_method.contains(verb))
    })
}

/// Contradictions between a rule's match and its fault, and with the proxy that it is for.
pub fn check_rule(rule: &Rule, fields: &Fields, deployment: Option<&Deployment>) -> Parsed<()> {
    let (matcher, fault) = (fields.required("match")?, fields.required("fault")?);
    let key = rule.fault.key();
    match rule.unit() {
        Unit::Listener => {
            only_keys(matcher, &["listener"], "`refuse` closes the listening socket, so it matches only `listener`")?
        }
        Unit::Connection => {
            let reason = format!(
                "`{key}` acts on whole connections, which have no such field; to start it at a call, use `when.trigger`"
            );
            only_keys(matcher, &["listener", "upstream", "source", "client", "userAgent"], &reason)?;
        }
        Unit::Watch | Unit::Event => {
            let fits = can_be(&rule.matcher, &[Verb::Watch]) && rule.matcher.call.serializable.is_empty();
            fault.require(fits, "`watch` faults act on watches, and this match selects none")?;
        }
        Unit::Call => {
            let reason = format!(
                "`{key}` acts on calls, and `event` selects events; use a `watch` fault, or put the event in `when.trigger`"
            );
            matcher.require(!rule.matcher.asks_about_events(), reason)?;
            check_call_fault(rule, fault)?;
        }
    }
    deployment.map_or(Ok(()), |deployment| check_deployment(rule, fields, deployment))
}

fn only_keys(matcher: &Field, allowed: &[&str], reason: &str) -> Parsed<()> {
    matcher.entries()?.iter().try_for_each(|(key, value)| match *key {
        "link" => Ok(()),
        "not" => value.one_or_more(|excluded| only_keys(excluded, allowed, reason)).map(drop),
        _ => value.require(allowed.contains(key), reason),
    })
}

fn check_call_fault(rule: &Rule, fault: &Field) -> Parsed<()> {
    let (matcher, when) = (&rule.matcher, &rule.when);
    let on_etcd = matcher.link == Link::Etcd;
    match rule.fault {
        Fault::Stale(_) => {
            fault.require(can_be(matcher, Verb::READS), "`stale` acts on reads, and this match selects none")
        }
        Fault::Rewind(_) => {
            let fits = (has_method(matcher, "Range") || has_method(matcher, "Txn"))
                && can_be(matcher, &[Verb::READS, Verb::WRITES].concat());
            fault.require(fits, "`rewind` acts on reads and transactions, and this match selects none")
        }
        Fault::Conflict => {
            let fits = can_be(matcher, &[Verb::Update, Verb::Patch, Verb::Delete]) && has_method(matcher, "Txn");
            fault.require(fits, "`conflict` acts on conditional updates and deletes, and this match selects none")?;
            let bounded = when.count.is_some() || !when.nth.is_empty() || when.probability.is_some_and(|p| p < 1.0);
            let reason = "`conflict` on etcd needs `count`, `nth` or a `probability` below 1 in `when`, since the apiserver retries without limit";
            fault.require(!on_etcd || bounded, reason)
        }
        _ if rule.fault.commit() != Commit::No => {
            // Calls without a verb, such as LeaseGrant, can be writes too.
            let keyless = ETCD_METHODS.iter().any(|(name, verbs)| verbs.is_empty() && has_method(matcher, name));
            let fits = can_be(matcher, Verb::WRITES) || (keyless && matcher.call.verb.is_empty());
            fault.require(fits, "`commit` is about writes, and this match selects none")
        }
        _ => Ok(()),
    }
}

fn check_deployment(rule: &Rule, fields: &Fields, deployment: &Deployment) -> Parsed<()> {
    if let Some(change) = rule.lasting_change() {
        let reason = format!("{change}; start the proxy with --allow-destructive to permit that");
        fields.required("fault")?.require(deployment.allow_destructive, reason)?;
    }
    if rule.optional {
        return Ok(());
    }
    check_reach(&rule.matcher, fields.required("match")?, deployment)?;
    match &rule.when.trigger {
        Some(Trigger::Call(trigger)) => check_reach(trigger, fields.required("when")?, deployment),
        _ => Ok(()),
    }
}

pub fn check_reach(matcher: &Match, field: &Field, deployment: &Deployment) -> Parsed<()> {
    let reaches = |shape: &&ListenerShape| {
        shape.upstreams.iter().any(|upstream| matcher.reaches(shape.link, &shape.name, upstream))
    };
    let reached: Vec<_> = deployment.listeners.iter().filter(reaches).collect();
    if reached.is_empty() {
        let show = |shape: &ListenerShape| {
            format!("{} ({} link, upstream {})", shape.name, shape.link, shape.upstreams.join(" or "))
        };
        let listeners: Vec<String> = deployment.listeners.iter().map(show).collect();
        return Err(
            field.problem(format!("no listener fits, so it could never match; there is {}", listeners.join(", ")))
        );
    }
    let can_know_client = matcher.connection.client.is_empty() || reached.iter().any(|shape| shape.verifies_clients);
    field.require(
        can_know_client,
        "`client` is the name in a client certificate, and the listener has no client CA to check one",
    )
}
