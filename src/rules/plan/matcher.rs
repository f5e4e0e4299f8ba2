//! A rule's `match`, and whether it holds for a piece of traffic.

use std::sync::Arc;

use http::HeaderName;
use ipnet::IpNet;

use super::pattern::Pattern;
use crate::rules::model::{Call, EventType, Link, MemberRole, Members, Object, Review, Stage, Subject, Verb, Word};

/// Each field is a list of alternatives; an empty list asks for nothing.
#[derive(Clone, Debug, PartialEq)]
pub struct Match {
    pub link: Link,
    pub connection: ConnectionMatch,
    pub call: CallMatch,
    pub not: Vec<Match>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ConnectionMatch {
    pub listener: Vec<Pattern>,
    pub upstream: Vec<Pattern>,
    pub source: Vec<IpNet>,
    pub client: Vec<Pattern>,
    pub user_agent: Vec<Pattern>,
    pub from: Vec<Pattern>,
    pub to: Vec<Pattern>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct CallMatch {
    pub header: Vec<(HeaderName, Vec<Pattern>)>,
    pub verb: Vec<Verb>,
    pub group: Vec<Pattern>,
    pub resource: Vec<Pattern>,
    pub subresource: Vec<Pattern>,
    pub namespace: Vec<Pattern>,
    pub name: Vec<Pattern>,
    pub event: Vec<EventType>,
    pub method: Vec<Pattern>,
    pub key: Vec<Pattern>,
    pub serializable: Vec<bool>,
    pub path: Vec<Pattern>,
    pub query: Vec<(String, Vec<Pattern>)>,
    pub review: Vec<Review>,
    pub user: Vec<Pattern>,
}

/// Picks stored objects by `group`, `resource`, `namespace` and `name`, as a match picks calls. The default takes all.
#[derive(Clone, Debug, Default)]
pub struct Objects(pub(super) Box<CallMatch>);

impl Objects {
    /// An empty namespace or name asks for nothing.
    pub fn like(group: &str, resource: &str, namespace: &str, name: &str) -> Self {
        let [namespace, name] =
            [namespace, name].map(|text| Vec::from_iter((!text.is_empty()).then(|| Pattern::new(text))));
        let [group, resource] = [group, resource].map(|text| vec![Pattern::new(text)]);
        Self(Box::new(CallMatch { group, resource, namespace, name, ..CallMatch::default() }))
    }

    pub fn include(&self, object: &Object) -> bool {
        self.0.is_about(object)
    }

    /// Its resources as kubectl takes them. `None` if one is a pattern.
    pub fn resource_names(&self) -> Option<Vec<String>> {
        let group = only_literal(&self.0.group).filter(|group| !group.is_empty());
        let name = |resource: &Pattern| match (resource.as_str(), group) {
            (resource, _) if resource.contains('*') => None,
            (resource, Some(group)) if !resource.contains('.') => Some(format!("{resource}.{group}")),
            (resource, _) => Some(resource.into()),
        };
        self.0.resource.iter().map(name).collect()
    }

    pub fn only_namespace(&self) -> Option<&str> {
        only_literal(&self.0.namespace)
    }
}

fn only_literal(patterns: &[Pattern]) -> Option<&str> {
    if let [only] = patterns { Some(only.as_str()).filter(|text| !text.contains('*')) } else { None }
}

/// True if nothing is asked for, or if a value matches an alternative.
pub(super) fn allows<V: AsRef<[u8]>>(patterns: &[Pattern], values: impl IntoIterator<Item = V>) -> bool {
    patterns.is_empty() || values.into_iter().any(|value| patterns.iter().any(|pattern| pattern.matches(&value)))
}

fn among<T: PartialEq>(wanted: &[T], value: Option<T>) -> bool {
    wanted.is_empty() || value.is_some_and(|value| wanted.contains(&value))
}

impl Match {
    /// Every call on the kube link.
    pub fn of_api() -> Self {
        Self { link: Link::Kube, connection: Default::default(), call: Default::default(), not: Vec::new() }
    }

    /// Every streaming list.
    pub fn of_streaming_lists() -> Self {
        let query = vec![("sendInitialEvents".into(), vec![Pattern::new("true")])];
        Self { call: CallMatch { query, ..CallMatch::default() }, ..Self::of_api() }
    }

    /// A client's calls on the kube link, or only those for one subresource.
    pub fn of_client(name: &str, subresource: Option<&str>) -> Self {
        let connection = ConnectionMatch { client: vec![Pattern::new(name)], ..ConnectionMatch::default() };
        let call =
            CallMatch { subresource: subresource.map(Pattern::new).into_iter().collect(), ..CallMatch::default() };
        Self { connection, call, ..Self::of_api() }
    }

    pub fn matches(&self, subject: &Subject) -> bool {
        let spared_probe = subject.call.is_some_and(|call| call.health_probe && !self.call.names_a_probe(call));
        self.link == subject.peer.link && !spared_probe && self.holds(subject)
    }

    fn holds(&self, subject: &Subject) -> bool {
        let call_holds = match subject.call {
            Some(call) => self.call.holds(call, subject),
            None => self.call == CallMatch::default(),
        };
        call_holds && self.connection.holds(subject) && !self.not.iter().any(|excluded| excluded.holds(subject))
    }

    /// Whether it holds, as far as that depends on who calls and by which way.
    pub fn admits_caller(&self, subject: &Subject) -> bool {
        self.link == subject.peer.link
            && self.connection.holds(subject)
            && self.call.has_headers(subject)
            && !self.not.iter().any(|excluded| excluded.holds(subject))
    }

    /// Its own patterns for free text. Methods are a closed set.
    pub(super) fn text_patterns(&self) -> impl Iterator<Item = &Pattern> {
        let ConnectionMatch { listener, upstream, source: _, client, user_agent, from, to } = &self.connection;
        let CallMatch { header, group, resource, subresource, namespace, name, key, path, query, user, .. } =
            &self.call;
        let plain = [listener, upstream, client, user_agent, from, to].into_iter();
        let plain = plain.chain([group, resource, subresource, namespace, name, key, path, user]);
        let headers = header.iter().map(|(_, patterns)| patterns);
        let parameters = query.iter().map(|(_, patterns)| patterns);
        plain.chain(headers).chain(parameters).flatten()
    }

    /// The earliest stage at which a connection shows all that is asked about, also under `not`.
    pub fn stage(&self) -> Stage {
        let own = match &self.connection {
            fields if !fields.user_agent.is_empty() || self.link.is_between_members() => Stage::Requested,
            fields if !fields.client.is_empty() => Stage::Handshaken,
            _ => Stage::Accepted,
        };
        self.not.iter().map(Match::stage).fold(own, Stage::max)
    }

    /// Its `from` and `to`, also under `not`.
    pub fn member_patterns(&self) -> Vec<&Pattern> {
        let own = self.connection.from.iter().chain(&self.connection.to);
        own.chain(self.not.iter().flat_map(Match::member_patterns)).collect()
    }

    /// Until then, a `not` would let in the very member that it is meant to spare.
    pub fn knows_enough_of(&self, members: &Members) -> bool {
        let patterns = self.member_patterns();
        let names_a_role = patterns.iter().any(|pattern| MemberRole::names().contains(&pattern.as_str()));
        patterns.is_empty()
            || (members.from.is_some() && members.to.is_some() && (members.roles.is_some() || !names_a_role))
    }

    /// Whether it asks about a header or a parameter, also under `not`, other than those that clients set by themselves.
    pub(super) fn may_name_a_credential(&self) -> bool {
        const PLAIN: [&str; 8] = [
            "accept",
            "content-type",
            "user-agent",
            "hasleader",
            "resourceVersion",
            "watch",
            "limit",
            "sendInitialEvents",
        ];
        let headers = self.call.header.iter().map(|(name, _)| name.as_str());
        let mut names = headers.chain(self.call.query.iter().map(|(name, _)| name.as_str()));
        names.any(|name| !PLAIN.contains(&name)) || self.not.iter().any(Match::may_name_a_credential)
    }

    /// Whether it asks about more of a call than the journal has.
    pub fn asks_beyond_journal(&self) -> bool {
        let asks_itself = !self.call.header.is_empty() || !self.call.query.is_empty() || !self.call.event.is_empty();
        asks_itself || self.not.iter().any(Match::asks_beyond_journal)
    }

    /// Whether it picks out certain events, so that a watch is judged by its events alone.
    pub fn asks_about_events(&self) -> bool {
        !self.call.event.is_empty() || self.not.iter().any(Match::asks_about_events)
    }

    /// Whether traffic of this listener and upstream can ever match.
    pub fn reaches(&self, link: Link, listener: Option<&str>, upstream: &str) -> bool {
        self.link == link
            && listener.is_none_or(|name| allows(&self.connection.listener, [name]))
            && allows(&self.connection.upstream, [upstream])
    }
}

impl ConnectionMatch {
    pub(super) fn holds(&self, subject: &Subject) -> bool {
        let peer = subject.peer;
        let user_agent = || match subject.headers {
            Some(headers) => headers.get(http::header::USER_AGENT).map(|value| value.as_bytes()),
            None => peer.user_agent.as_deref().map(str::as_bytes),
        };
        let in_network =
            |network: &IpNet| peer.source.is_some_and(|source| network.contains(&source.ip().to_canonical()));
        allows(&self.listener, [&*peer.listener])
            && allows(&self.upstream, peer.upstream.as_deref())
            && allows(&self.client, peer.client.as_deref())
            && (self.source.is_empty() || self.source.iter().any(in_network))
            && (self.user_agent.is_empty() || allows(&self.user_agent, user_agent()))
            && peer.members.as_ref().is_none_or(|members| {
                allows(&self.from, names_of(&members.from, members)) && allows(&self.to, names_of(&members.to, members))
            })
    }
}

/// A member's own name, and its role if it has one.
fn names_of<'a>(member: &'a Option<Arc<str>>, members: &'a Members) -> impl Iterator<Item = &'a str> {
    let holder = |role: &MemberRole| members.roles.as_ref()?.holder(*role);
    let roles = MemberRole::ALL.iter().filter(move |role| member.is_some() && holder(role) == member.as_ref());
    member.as_deref().into_iter().chain(roles.map(|role| role.as_str()))
}

impl CallMatch {
    fn holds(&self, call: &Call, subject: &Subject) -> bool {
        let object = &call.object;
        let has_parameter = |(name, patterns): &(String, Vec<Pattern>)| {
            let values = call.query.iter().filter(|(key, _)| key == name).map(|(_, value)| value);
            // The server goes by the first resourceVersion, and that decides whether a stale answer is true.
            allows(patterns, values.take(if name == "resourceVersion" { 1 } else { usize::MAX }))
        };
        // A request for a resource without a subresource has the empty one.
        let subresource = object.resource.as_ref().map(|_| object.subresource.as_deref().unwrap_or_default());
        (among(&self.verb, call.verb) || (call.streaming_list && self.verb.contains(&Verb::List)))
            && self.is_about(object)
            && allows(&self.subresource, subresource)
            && among(&self.event, call.event)
            && allows(&self.method, call.methods())
            && allows(&self.key, &call.keys)
            && among(&self.serializable, call.serializable)
            && allows(&self.path, &call.path)
            && among(&self.review, call.review)
            && allows(&self.user, &call.user)
            && self.has_headers(subject)
            && self.query.iter().all(has_parameter)
    }

    fn has_headers(&self, subject: &Subject) -> bool {
        let has_header = |(name, patterns): &(HeaderName, Vec<Pattern>)| {
            subject.headers.is_some_and(|headers| allows(patterns, headers.get_all(name)))
        };
        self.header.iter().all(has_header)
    }

    fn is_about(&self, object: &Object) -> bool {
        (self.resource.is_empty() || self.resource.iter().any(|pattern| is_resource(pattern, object)))
            && allows(&self.name, &object.name)
            && allows(&self.namespace, &object.namespace)
            && allows(&self.group, &object.group)
    }

    /// A pattern such as `/registry/*` is as broad as none, so it has to spell out the probe's name.
    fn names_a_probe(&self, call: &Call) -> bool {
        let explicit =
            |pattern: &&Pattern| ["health", "live", "ready"].iter().any(|word| pattern.as_str().contains(word));
        self.key.iter().filter(explicit).any(|pattern| call.keys.iter().any(|key| pattern.matches(key)))
            || self.path.iter().filter(explicit).any(|pattern| call.path.iter().any(|path| pattern.matches(path)))
    }
}

/// `deployments.apps` names the group too, as it does for kubectl.
pub(super) fn is_resource(pattern: &Pattern, object: &Object) -> bool {
    match (&object.resource, &object.group) {
        (Some(resource), Some(group)) if pattern.as_str().contains('.') => {
            pattern.matches(format!("{resource}.{group}"))
        }
        (Some(resource), _) => pattern.matches(resource),
        (None, _) => false,
    }
}
