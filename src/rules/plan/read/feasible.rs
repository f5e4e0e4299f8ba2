//! Refuses rules that are well formed but could never fire.

use crate::rules::document::{Field, Fields, Parsed, suggest};
use crate::rules::model::{Link, MemberRole, Word, resources, shapes};
use crate::rules::plan::coverage::Coverage;
use crate::rules::plan::matcher::CallMatch;
use crate::rules::plan::{Commit, Limits, Match, Rule, Trigger, Unit};

/// The proxy that a plan is meant for.
#[derive(Clone, Debug, Default)]
pub struct Deployment {
    pub listeners: Vec<ListenerShape>,
    /// The names of etcd's members, if they are known before any traffic.
    pub members: Option<Vec<String>>,
    pub allow_destructive: bool,
    pub limits: Limits,
    /// What to do about a rule that no listener fits.
    pub advice: Option<&'static str>,
}

#[derive(Clone, Debug)]
pub struct ListenerShape {
    pub name: String,
    pub link: Link,
    pub upstreams: Vec<String>,
    /// Without a client CA no caller has a name.
    pub verifies_clients: bool,
}

impl ListenerShape {
    /// For listeners that are opened later, under names that nobody knows yet.
    pub const ANY_NAME: &str = "*";
}

/// Takes a field out of a match.
type Clear = fn(&mut CallMatch);

/// The fields that can contradict others, each with the calls that have it.
const DEPENDENT_FIELDS: [(&str, Clear, &str); 11] = [
    ("user", |call| call.user.clear(), "a conversion is made for no user"),
    ("review", |call| call.review.clear(), "a conversion has no verb, resource or subresource; match its `group`"),
    ("event", |call| call.event.clear(), "only a watch has events"),
    ("serializable", |call| call.serializable.clear(), "only a read has it"),
    ("key", |call| call.key.clear(), "calls of this `method` have no key"),
    ("subresource", |call| call.subresource.clear(), "only a call on one object has a subresource"),
    ("name", |call| call.name.clear(), "these calls name no object"),
    ("namespace", |call| call.namespace.clear(), "these calls are in no namespace"),
    ("group", |call| call.group.clear(), "these calls are about no resource of this group"),
    ("resource", |call| call.resource.clear(), "these calls are about no such resource"),
    ("verb", |call| call.verb.clear(), "no call of this `method` has this verb"),
];

fn can_match(matcher: &Match) -> bool {
    let coverage = Coverage::of(matcher);
    let needs_event = matcher.asks_about_events();
    match shapes::of(matcher.link) {
        [] => coverage.includes_a_connection(),
        all => all.iter().any(|shape| (shape.event.is_some() || !needs_event) && coverage.includes(shape)),
    }
}

/// Points at the field without which the match could hold.
fn explain_contradiction(matcher: &Match, fields: &Fields) -> Parsed<()> {
    let without_exclusions = Match { not: Vec::new(), ..matcher.clone() };
    if can_match(&without_exclusions) {
        fields.forbid(&["not"], "leaves out all that the rest selects")?;
    }
    for (key, clear, reason) in DEPENDENT_FIELDS {
        let mut relaxed = without_exclusions.clone();
        clear(&mut relaxed.call);
        if can_match(&relaxed) {
            fields.forbid(&[key], &format!("can never match, since {reason}"))?;
        }
    }
    Err(fields.whole.problem(format!("no call on the {} link has all of these fields", matcher.link)))
}

/// Contradictions among the fields of one match.
pub fn check_match(matcher: &Match, fields: &Fields) -> Parsed<()> {
    if !can_match(matcher) {
        return explain_contradiction(matcher, fields);
    }
    if let ([from], [to]) = (&matcher.connection.from[..], &matcher.connection.to[..])
        && from == to
        && !from.as_str().contains('*')
    {
        fields.forbid(&["to"], "can never match, since it is the same member as `from`")?;
    }
    let call = &matcher.call;
    let cluster_scoped = |name: &str| {
        // To an apiserver, a Namespace counts as being inside itself.
        let in_itself = name == "namespaces" && !matcher.link.has_keys();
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

/// Contradictions between a rule's match and its fault, and with the proxy that it is for.
pub fn check_rule(rule: &Rule, fields: &Fields, deployment: Option<&Deployment>) -> Parsed<()> {
    let matcher = fields.required("match")?;
    let fault = fields.required("fault")?;
    let key = rule.fault.key();
    match rule.unit() {
        Unit::Listener => {
            only_keys(matcher, &["listener"], "`refuse` closes the listening socket, so it matches only `listener`")?
        }
        Unit::Connection => {
            let reason = format!(
                "`{key}` acts on whole connections, which have no such field; to start it at a call, use `when.trigger`"
            );
            only_keys(matcher, &["listener", "upstream", "source", "client", "userAgent", "from", "to"], &reason)?;
        }
        Unit::Watch | Unit::Event => check_targets(rule, fault)?,
        Unit::Call => {
            let reason = format!(
                "`{key}` acts on calls, and `event` selects events; use a `watch` fault, or put the event in `when.trigger`"
            );
            matcher.require(!rule.matcher.asks_about_events(), reason)?;
            check_targets(rule, fault)?;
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

fn check_targets(rule: &Rule, fault: &Field) -> Parsed<()> {
    let kind = rule.fault.kind();
    let needs_write = rule.fault.commit() != Commit::No;
    let needed = match needs_write {
        true => "`commit` is about writes".into(),
        false => format!("`{}` acts on {}", rule.fault.key(), kind.acts_on()),
    };
    let can_act = rule.targets().any(|call| call.effects.writes || !needs_write);
    fault.require(can_act, format!("{needed}, and this match selects none"))?;
    kind.check(rule).map_err(|reason| fault.problem(reason))
}

fn check_deployment(rule: &Rule, fields: &Fields, deployment: &Deployment) -> Parsed<()> {
    deployment.limits.check_rule(rule, fields)?;
    if !deployment.allow_destructive
        && let Some(change) = rule.lasting_change()
    {
        let harmless = rule.fault.kind().harmless_match(rule.matcher.link);
        let advice = harmless.map(|fields| format!(", or match only {fields}")).unwrap_or_default();
        let reason = format!("{change}; run kubefault with --allow-destructive to permit that{advice}");
        return Err(fields.required("fault")?.problem(reason));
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
        let name = Some(&*shape.name).filter(|name| *name != ListenerShape::ANY_NAME);
        shape.upstreams.iter().any(|upstream| matcher.reaches(shape.link, name, upstream))
    };
    let reached: Vec<_> = deployment.listeners.iter().filter(reaches).collect();
    if reached.is_empty() {
        let show = |shape: &ListenerShape| {
            format!("{} ({} link, upstream {})", shape.name, shape.link, shape.upstreams.join(" or "))
        };
        let listeners: Vec<String> = deployment.listeners.iter().map(show).collect();
        let advice = deployment.advice.map(|advice| format!(". {advice}")).unwrap_or_default();
        let listeners = listeners.join(", ");
        return Err(field.problem(format!("no listener fits, so it could never match; there is {listeners}{advice}")));
    }
    if let Some(members) = &deployment.members {
        let known: Vec<&str> = members.iter().map(String::as_str).chain(MemberRole::names()).collect();
        for wanted in matcher.member_patterns() {
            let unknown = format!("etcd has no member `{}`; {}", wanted.as_str(), suggest(wanted.as_str(), &known));
            field.require(known.iter().any(|name| wanted.matches(name)), unknown)?;
        }
    }
    let can_know_client = matcher.connection.client.is_empty() || reached.iter().any(|shape| shape.verifies_clients);
    field.require(
        can_know_client,
        "`client` is the name in a client certificate, and the listener has no client CA to check one",
    )
}
