//! An entry of `limits.protect`: callers or objects that no fault touches. What might be one of them counts as one.

use std::fmt::{self, Display, Formatter};

use crate::rules::model::{Call, Link, Stage, Subject, Verb, resources};
use crate::rules::plan::coverage::Coverage;
use crate::rules::plan::matcher::{CallMatch, allows, is_resource};
use crate::rules::plan::{Match, Pattern, Rule, Unit};

/// Of one field of a rule, so that no plan keeps the proxy busy.
const MAX_ALTERNATIVES: usize = 16;

/// The fields in which a rule can name something that is protected.
const NAMING_FIELDS: [fn(&mut Match) -> &mut Vec<Pattern>; 5] = [
    |matcher| &mut matcher.call.resource,
    |matcher| &mut matcher.call.namespace,
    |matcher| &mut matcher.call.name,
    |matcher| &mut matcher.connection.client,
    |matcher| &mut matcher.connection.user_agent,
];

#[derive(Clone, Debug)]
pub struct Protected {
    pub matcher: Match,
    pub is_for_every_link: bool,
}

impl Protected {
    fn is_for(&self, link: Link) -> bool {
        self.is_for_every_link || self.matcher.link == link
    }

    pub fn stage_on(&self, link: Link) -> Stage {
        if self.is_for(link) && link.ends_tls() { self.matcher.stage() } else { Stage::Accepted }
    }

    /// The connections that can carry its calls. Where TLS is not ended, no caller has a name.
    fn connections_on(&self, link: Link) -> Match {
        let mut connection = self.matcher.connection.clone();
        if !link.ends_tls() {
            connection.client.clear();
            connection.user_agent.clear();
        }
        Match { link, connection, ..Match::of_api() }
    }

    pub fn covers(&self, subject: &Subject) -> bool {
        let link = subject.peer.link;
        match subject.call {
            _ if !self.is_for(link) => false,
            Some(call) => could_be_about(&self.matcher.call, call) && self.matcher.connection.holds(subject),
            None => self.connections_on(link).connection.holds(subject),
        }
    }

    /// Whether the rule, or one of the alternatives that it lists, could hit nothing else. A broader one passes it by.
    pub fn is_target_of(&self, rule: &Rule) -> bool {
        if !self.is_for(rule.matcher.link) {
            return false;
        }
        let (mut own, mut whole) = (self.matcher.clone(), rule.matcher.clone());
        let mut narrowed = Vec::new();
        for field in NAMING_FIELDS {
            let protected = field(&mut own);
            let is_protected = |named: &&Pattern| protected.iter().any(|pattern| pattern.matches(named.as_str()));
            for named in field(&mut whole).iter().filter(is_protected).take(MAX_ALTERNATIVES) {
                let mut matcher = rule.matcher.clone();
                *field(&mut matcher) = vec![named.clone()];
                narrowed.push(matcher);
            }
        }
        narrowed.into_iter().chain([whole]).any(|matcher| self.leaves_nothing_of(Rule { matcher, ..rule.clone() }))
    }

    fn leaves_nothing_of(&self, mut rule: Rule) -> bool {
        let link = rule.matcher.link;
        match rule.unit() {
            // A closed socket turns every caller away.
            Unit::Listener => {
                let listener = self.matcher.connection.listener.clone();
                let named = &rule.matcher.connection.listener;
                let may_be_one = |name: &Pattern| name.as_str().contains('*') || allows(&listener, [name.as_str()]);
                named.is_empty() || named.iter().any(may_be_one)
            }
            Unit::Connection => {
                rule.matcher.not.push(self.connections_on(link));
                !Coverage::of(&rule.matcher).includes_a_connection()
            }
            Unit::Call | Unit::Watch | Unit::Event => {
                rule.matcher.not.push(Match { link, ..self.matcher.clone() });
                rule.targets().next().is_none()
            }
        }
    }

    pub fn refusal_of(&self, rule: &Rule) -> String {
        let cause = match rule.unit() {
            Unit::Connection | Unit::Listener => format!("`{}` would hit connections that carry", rule.fault.key()),
            Unit::Call | Unit::Watch | Unit::Event => "this asks for".into(),
        };
        format!("{cause} what the proxy's `limits.protect` keeps faults from: {self}")
    }
}

/// A list or a watch of more than one object or namespace is about each that it can return.
fn could_be_about(wanted: &CallMatch, call: &Call) -> bool {
    let object = &call.object;
    let asks_for_objects =
        [&wanted.group, &wanted.resource, &wanted.namespace, &wanted.name].iter().any(|it| !it.is_empty());
    // On etcd, a range can be wider than a resource, and a transaction is described by one of its keys.
    let is_range = matches!(call.verb, Some(Verb::List | Verb::Watch | Verb::Delete)) && call.event.is_none();
    let has_unknown_keys = call
        .keys
        .first()
        .is_some_and(|first| (is_range && object.resource.is_none()) || call.keys.iter().any(|key| key != first));
    if has_unknown_keys {
        return true;
    }
    // A conversion names its group, and not its resource.
    let fits_resource = |pattern: &Pattern| match object.resource {
        Some(_) => is_resource(pattern, object),
        None => resources::by_any_name(pattern.as_str()).is_none(),
    };
    let is_on_many = call.verb.is_none_or(|verb| matches!(verb, Verb::List | Verb::Watch | Verb::DeleteCollection));
    let known = resources::of_object(object);
    let spans_namespaces =
        object.namespace.is_none() && is_on_many && call.event.is_none() && known.is_none_or(|it| it.namespaced);
    (object.group.is_some() || object.resource.is_some() || !asks_for_objects)
        && allows(&wanted.group, &object.group)
        && (wanted.resource.is_empty() || wanted.resource.iter().any(fits_resource))
        && (spans_namespaces || allows(&wanted.namespace, &object.namespace))
        && (object.name.is_none() || allows(&wanted.name, &object.name))
        && allows(&wanted.user, &call.user)
}

impl Display for Protected {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.is_for_every_link {
            true => write!(f, "calls with {}", self.matcher.conditions()),
            false => write!(f, "{}", self.matcher.in_words("calls")),
        }
    }
}
