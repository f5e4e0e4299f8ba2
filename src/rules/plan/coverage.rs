//! Finds out which kinds of call a match can select, by trying it on examples.
//!
//! An example fills each `*` of a pattern with a character that no pattern holds. If a pattern under `not` matches that
//! text, it matches all that the first pattern does, so one example for each alternative settles the question.
//!
//! In doubt the answer is yes: no working rule is refused, and no harmful one is taken for harmless.

use std::cell::Cell;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use http::header::USER_AGENT;
use http::{HeaderMap, HeaderName, HeaderValue};
use ipnet::IpNet;

use super::matcher::CallMatch;
use super::{Match, Pattern};
use crate::rules::model::shapes::ANY;
use crate::rules::model::{Call, Link, Peer, Subject, resources};

/// A character for private use.
const FILLER: &str = "\u{e000}";
/// Combinations of alternatives that are tried for one match, over all shapes.
const MAX_COMBINATIONS: usize = 4096;
const MAX_GROUP_RESOURCES: usize = 1024;

pub struct Coverage {
    /// Selects all that the real match does, and at times more.
    matcher: Match,
    without_exclusions: Match,
    combinations_left: Cell<usize>,
}

/// The value of one field of an example.
enum Value {
    Listener(String),
    Upstream(String),
    Source(IpAddr),
    Client(String),
    UserAgent(String),
    Header(HeaderName, String),
    From(String),
    To(String),
    User(String),
    Group(String),
    GroupResource { group: String, resource: String },
    Subresource(String),
    Namespace(String),
    Name(String),
    Key(String),
    Path(String),
    Query(String, String),
}

struct Example {
    peer: Peer,
    call: Option<Call>,
    headers: HeaderMap,
}

impl Coverage {
    pub fn of(matcher: &Match) -> Self {
        let mut matcher = matcher.clone();
        matcher.not.retain(is_settled_by_examples);
        let CallMatch { group, resource, .. } = &mut matcher.call;
        // In `*.apps` the star may stand for a part of the group too.
        let is_ambiguous = |pattern: &Pattern| pattern.as_str().contains('*') && pattern.as_str().contains('.');
        if resource.iter().any(is_ambiguous) || group.len() * resource.len() > MAX_GROUP_RESOURCES {
            *resource = vec![Pattern::new("*")];
        }
        let without_exclusions = Match { not: Vec::new(), ..matcher.clone() };
        Self { matcher, without_exclusions, combinations_left: Cell::new(MAX_COMBINATIONS) }
    }

    /// Whether some call of this [shape](crate::rules::model::shapes) matches.
    pub fn includes(&self, shape: &Call) -> bool {
        self.has_example(Some(shape), [self.connection_values(), self.call_values(shape)].into_iter().flatten())
    }

    pub fn includes_a_connection(&self) -> bool {
        self.has_example(None, self.connection_values().into_iter())
    }

    /// Each field comes as its alternatives, all of which fit the match apart from its `not`.
    fn has_example(&self, shape: Option<&Call>, fields: impl Iterator<Item = Vec<Value>>) -> bool {
        let fields: Vec<Vec<Value>> = fields.collect();
        let combinations = fields.iter().fold(1, |count: usize, values| count.saturating_mul(values.len()));
        for combination in 0..combinations {
            let mut example = Example::new(self.matcher.link, shape);
            let mut rest = combination;
            for values in &fields {
                example.set(&values[rest % values.len()]);
                rest /= values.len();
            }
            if combination == 0 && !self.without_exclusions.matches(&example.subject()) {
                return false;
            }
            if self.matcher.matches(&example.subject()) {
                return true;
            }
            if combination > 0 {
                let Some(left) = self.combinations_left.get().checked_sub(1) else { return true };
                self.combinations_left.set(left);
            }
        }
        false
    }

    /// An example of each alternative that `is_valid` accepts. One is enough if no exclusion looks at the field.
    fn texts(&self, field: impl Fn(&Match) -> &[Pattern], is_valid: impl Fn(&str) -> bool) -> Vec<String> {
        let is_excluded_by = self.matcher.not.iter().any(|excluded| !field(excluded).is_empty());
        let valid = examples_of(field(&self.matcher)).filter(|text| is_valid(text));
        valid.take(if is_excluded_by { usize::MAX } else { 1 }).collect()
    }

    fn values(&self, field: impl Fn(&Match) -> &[Pattern], value: impl Fn(String) -> Value) -> Vec<Value> {
        self.texts(field, |_| true).into_iter().map(value).collect()
    }

    /// What the match does not ask for is left out where it can be, since no exclusion matches a missing field.
    fn connection_values(&self) -> Vec<Vec<Value>> {
        let connection = &self.matcher.connection;
        let mut fields = vec![
            self.values(|matcher| &matcher.connection.listener, Value::Listener),
            self.values(|matcher| &matcher.connection.upstream, Value::Upstream),
            self.sources(),
        ];
        if !connection.client.is_empty() {
            fields.push(self.values(|matcher| &matcher.connection.client, Value::Client));
        }
        if self.matcher.link.is_between_members() {
            fields.push(self.values(|matcher| &matcher.connection.from, Value::From));
            fields.push(self.values(|matcher| &matcher.connection.to, Value::To));
        }
        if !connection.user_agent.is_empty() {
            let agents = self.texts(|matcher| &matcher.connection.user_agent, is_header_value);
            fields.push(agents.into_iter().map(Value::UserAgent).collect());
        }
        fields
    }

    /// The lowest address that is not excluded starts a network, or follows an excluded one.
    fn sources(&self) -> Vec<Value> {
        let wanted = &self.matcher.connection.source;
        let lowest = [IpAddr::from(Ipv4Addr::UNSPECIFIED), IpAddr::from(Ipv6Addr::UNSPECIFIED)];
        let excluded: Vec<&IpNet> = self.matcher.not.iter().flat_map(|not| &not.connection.source).collect();
        let after_excluded = excluded.iter().map(|network| match network.broadcast() {
            IpAddr::V4(last) => IpAddr::from(Ipv4Addr::from_bits(last.to_bits().wrapping_add(1))),
            IpAddr::V6(last) => IpAddr::from(Ipv6Addr::from_bits(last.to_bits().wrapping_add(1))),
        });
        let is_wanted = |address: &IpAddr| {
            wanted.is_empty() || wanted.iter().any(|network| network.contains(&address.to_canonical()))
        };
        let addresses = wanted.iter().map(IpNet::network).chain(lowest).chain(after_excluded).filter(is_wanted);
        addresses.take(if excluded.is_empty() { 1 } else { usize::MAX }).map(Value::Source).collect()
    }

    fn call_values(&self, shape: &Call) -> Vec<Vec<Value>> {
        let is_open = |text: &Option<String>| text.as_deref() == Some(ANY);
        let mut fields = Vec::new();
        if is_open(&shape.object.resource) {
            fields.push(self.group_resources());
        } else if is_open(&shape.object.group) {
            fields.push(self.values(|matcher| &matcher.call.group, Value::Group));
        }
        if is_open(&shape.user) {
            fields.push(self.values(|matcher| &matcher.call.user, Value::User));
        }
        if is_open(&shape.object.subresource) {
            let others = self.texts(|matcher| &matcher.call.subresource, |name| !matches!(name, "" | "status"));
            fields.push(others.into_iter().map(Value::Subresource).collect());
        }
        if is_open(&shape.object.namespace) {
            fields.push(self.values(|matcher| &matcher.call.namespace, Value::Namespace));
        }
        if is_open(&shape.object.name) {
            fields.push(self.values(|matcher| &matcher.call.name, Value::Name));
        }
        if is_open(&shape.path) {
            fields.push(self.values(|matcher| &matcher.call.path, Value::Path));
        }
        if !shape.keys.is_empty() {
            fields.push(self.values(|matcher| &matcher.call.key, Value::Key));
        }
        for (name, _) in &self.matcher.call.header {
            let values = self.texts(|matcher| entry(&matcher.call.header, name), is_header_value);
            fields.push(values.into_iter().map(|value| Value::Header(name.clone(), value)).collect());
        }
        // The shape says whether there is a resourceVersion, and whether it is empty.
        let open_parameters = shape.query.iter().filter(|(_, value)| value == ANY).map(|(name, _)| name);
        let other_parameters = self.matcher.call.query.iter().map(|(name, _)| name).filter(|name| !is_version(name));
        for name in open_parameters.chain(other_parameters) {
            let is_valid = |value: &str| !is_version(name) || !value.is_empty();
            let values = self.texts(|matcher| entry(&matcher.call.query, name), is_valid);
            fields.push(values.into_iter().map(|value| Value::Query(name.clone(), value)).collect());
        }
        fields
    }

    /// The two go together, since `deployments.apps` names both.
    fn group_resources(&self) -> Vec<Value> {
        let CallMatch { group: groups, resource: resources, .. } = &self.matcher.call;
        let mut pairs = Vec::new();
        for resource in examples_of(resources) {
            match resource.split_once('.') {
                Some((_, group)) if !groups.is_empty() && !groups.iter().any(|wanted| wanted.matches(group)) => {}
                Some((resource, group)) => pairs.push((group.to_owned(), resource.to_owned())),
                None => pairs.extend(examples_of(groups).map(|group| (group, resource.clone()))),
            }
        }
        if self.matcher.link.has_keys() {
            let is_open = |text: &str| text.contains(FILLER);
            pairs.retain(|(group, resource)| {
                is_open(group) || is_open(resource) || resources::can_be_stored(group, resource)
            });
        }
        if self.matcher.not.iter().all(|not| not.call.group.is_empty() && not.call.resource.is_empty()) {
            pairs.truncate(1);
        }
        pairs.into_iter().map(|(group, resource)| Value::GroupResource { group, resource }).collect()
    }
}

fn examples_of(patterns: &[Pattern]) -> impl Iterator<Item = String> {
    let anything = patterns.is_empty().then(|| FILLER.to_owned());
    patterns.iter().map(|pattern| pattern.as_str().replace('*', FILLER)).chain(anything)
}

fn entry<'a, K: PartialEq>(map: &'a [(K, Vec<Pattern>)], key: &K) -> &'a [Pattern] {
    map.iter().find(|(known, _)| known == key).map_or(&[], |(_, patterns)| patterns)
}

fn is_version(parameter: &str) -> bool {
    parameter == "resourceVersion"
}

fn is_header_value(text: &str) -> bool {
    HeaderValue::from_bytes(text.as_bytes()).is_ok()
}

/// A `not` within a `not` lets text back in, which the examples would miss.
fn is_settled_by_examples(excluded: &Match) -> bool {
    !excluded.text_patterns().any(|pattern| pattern.as_str().contains(FILLER))
        && excluded.not.iter().all(asks_only_about_shape)
}

fn asks_only_about_shape(matcher: &Match) -> bool {
    matcher.text_patterns().next().is_none()
        && matcher.connection.source.is_empty()
        && matcher.not.iter().all(asks_only_about_shape)
}

impl Example {
    fn new(link: Link, shape: Option<&Call>) -> Self {
        let mut call = shape.cloned();
        if let Some(call) = &mut call {
            call.query.retain(|(_, value)| value != ANY);
        }
        Self { peer: Peer::listener(link, FILLER.into()), call, headers: HeaderMap::new() }
    }

    fn subject(&self) -> Subject<'_> {
        match &self.call {
            Some(call) => Subject::call(&self.peer, call, &self.headers),
            None => Subject::connection(&self.peer),
        }
    }

    fn add_header(&mut self, name: HeaderName, text: &str) {
        if let Ok(value) = HeaderValue::from_bytes(text.as_bytes()) {
            self.headers.append(name, value);
        }
    }

    fn set(&mut self, value: &Value) {
        match (value, &mut self.call) {
            (Value::Listener(name), _) => self.peer.listener = name.as_str().into(),
            (Value::Upstream(name), _) => self.peer.upstream = Some(name.as_str().into()),
            (Value::Source(address), _) => self.peer.source = Some((*address, 0).into()),
            (Value::Client(name), _) => self.peer.client = Some(name.as_str().into()),
            (Value::UserAgent(agent), _) => {
                self.peer.user_agent = Some(agent.as_str().into());
                self.add_header(USER_AGENT, agent);
            }
            (Value::From(name), _) => self.peer.members.get_or_insert_default().from = Some(name.as_str().into()),
            (Value::To(name), _) => self.peer.members.get_or_insert_default().to = Some(name.as_str().into()),
            (Value::User(name), Some(call)) => call.user = Some(name.clone()),
            (Value::Group(group), Some(call)) => call.object.group = Some(group.clone()),
            (Value::Header(name, text), _) => self.add_header(name.clone(), text),
            (Value::GroupResource { group, resource }, Some(call)) => {
                call.object.group = Some(group.clone());
                call.object.resource = Some(resource.clone());
            }
            (Value::Subresource(name), Some(call)) => call.object.subresource = Some(name.clone()),
            (Value::Namespace(name), Some(call)) => call.object.namespace = Some(name.clone()),
            (Value::Name(name), Some(call)) => call.object.name = Some(name.clone()),
            (Value::Key(key), Some(call)) => call.keys = vec![key.clone().into()],
            (Value::Path(path), Some(call)) => call.path = Some(path.clone()),
            (Value::Query(name, text), Some(call)) => call.query.push((name.clone(), text.clone())),
            (_, None) => {}
        }
    }
}
