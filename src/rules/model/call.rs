//! What is known about a piece of traffic, in the words that rules match on.

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use http::HeaderMap;
use serde::{Serialize, Serializer};

use super::{Link, Members, words};

words! {
    pub enum Verb {
        Get = "get",
        List = "list",
        Watch = "watch",
        Create = "create",
        Update = "update",
        Patch = "patch",
        Delete = "delete",
        DeleteCollection = "deletecollection",
    }
}

impl Verb {
    pub const READS: &[Verb] = &[Verb::Get, Verb::List];
    pub const WRITES: &[Verb] = &[Verb::Create, Verb::Update, Verb::Patch, Verb::Delete, Verb::DeleteCollection];
}

words! {
    pub enum EventType { Added = "ADDED", Modified = "MODIFIED", Deleted = "DELETED" }
}

words! {
    /// What an apiserver asks a webhook for.
    pub enum Review { Admission = "admission", Conversion = "conversion" }
}

/// How much of a connection has been seen. A rule waits for the stage that shows what it asks about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Accepted,
    Handshaken,
    Requested,
}

words! {
    /// Which part of a test suite made a call.
    pub enum Initiator {
        Controller = "controller",
        /// Also a call or connection that could be the test's.
        Test = "test",
        SetUp = "set-up",
        /// It meets faults, but a failure under them is not laid on the controller.
        Unknown = "unknown",
    }
}

/// One client connection.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Peer {
    pub link: Link,
    pub listener: Arc<str>,
    pub connection: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<SocketAddr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub upstream: Option<Arc<str>>,
    /// The common name of a verified client certificate, or the name of a lab's program.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client: Option<Arc<str>>,
    /// Of the call, or of a connection's first request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user_agent: Option<Arc<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub initiator: Option<Initiator>,
    /// On the peer link.
    #[serde(flatten)]
    pub members: Option<Box<Members>>,
}

impl Peer {
    /// A listener by itself, before any client is known.
    pub fn listener(link: Link, listener: Arc<str>) -> Self {
        Self {
            link,
            listener,
            connection: 0,
            source: None,
            upstream: None,
            client: None,
            user_agent: None,
            initiator: None,
            members: None,
        }
    }

    /// No rule sees it.
    pub fn is_spared(&self) -> bool {
        matches!(self.initiator, Some(Initiator::Test | Initiator::SetUp))
    }
}

/// The Kubernetes object or collection that a call is about.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize)]
pub struct Object {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resource: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subresource: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}

/// What a call does to the store, which decides the faults that can apply to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Effects {
    /// It may change something, so `commit` has a meaning.
    pub writes: bool,
    /// It only reads, and names no snapshot.
    pub reads_latest: bool,
    /// It compares or reads stored state before it writes.
    pub conditional: bool,
}

impl Effects {
    pub fn on_kube(call: &Call) -> Self {
        let reads_latest = match call.verb {
            Some(Verb::Get) => call.is_about_whole_objects(),
            Some(Verb::List) => !call.from_snapshot,
            _ => call.streaming_list,
        };
        Self { writes: call.verb.is_some_and(|verb| Verb::WRITES.contains(&verb)), reads_latest, conditional: false }
    }
}

/// A call, a watch, or one event of a watch. It holds no stored value, so the journal may keep it.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Call {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verb: Option<Verb>,
    #[serde(flatten)]
    pub object: Object,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub event: Option<EventType>,
    /// The gRPC method on the etcd link.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub method: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty", serialize_with = "keys_as_text")]
    pub keys: Vec<Bytes>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub serializable: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// `None` on the webhook link if the request cannot be decoded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub review: Option<Review>,
    /// For whom an apiserver makes the call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// The journal gets only its `resourceVersion`: `exec` carries its command line here.
    #[serde(rename = "resourceVersion", skip_serializing_if = "names_no_revision", serialize_with = "only_revision")]
    pub query: Vec<(String, String)>,
    /// A watch that starts with the current state, and so also counts as a list.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub streaming_list: bool,
    /// A read that names its snapshot, as each later page of a list does. An old answer to it is not stale.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub from_snapshot: bool,
    #[serde(skip)]
    pub health_probe: bool,
    #[serde(skip)]
    pub effects: Effects,
    /// Whether it is among the calls that faults may hit, under a limit on their share. A watch's events go by its draw.
    #[serde(skip)]
    pub is_within_share: OnceLock<bool>,
}

/// What calls have in common from one run of a program to the next. Names and namespaces are often made up anew.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CallKind<'a> {
    /// A watch counts as a list, since a streaming list is both.
    pub verb: Verb,
    pub group: &'a str,
    pub resource: &'a str,
    pub subresource: Option<&'a str>,
}

impl Call {
    /// It has no deadline, and its bodies may never end.
    pub fn is_long_running(&self) -> bool {
        self.verb == Some(Verb::Watch)
            || matches!(self.object.subresource.as_deref(), Some("attach" | "exec" | "proxy" | "log" | "portforward"))
            || matches!(self.method.as_deref(), Some("Watch" | "LeaseKeepAlive" | "Observe"))
    }

    pub fn kind(&self) -> Option<CallKind<'_>> {
        let Object { group, resource, subresource, .. } = &self.object;
        Some(CallKind {
            verb: self.verb.map(|verb| if verb == Verb::Watch { Verb::List } else { verb })?,
            group: group.as_deref()?,
            resource: resource.as_deref()?,
            subresource: subresource.as_deref(),
        })
    }

    /// A watch or one of its events. On etcd, a watch of the apiserver's housekeeping has no verb.
    pub fn is_watch(&self) -> bool {
        self.verb == Some(Verb::Watch) || (self.method.as_deref() == Some("Watch") && !self.keys.is_empty())
    }

    /// Whether its answer holds stored objects, and not a log, a token or a scale.
    pub fn is_about_whole_objects(&self) -> bool {
        self.object.resource.is_some() && self.object.subresource.as_deref().is_none_or(|name| name == "status")
    }

    /// The names that a rule's `method` can know it by. A `RangeStream` is a `Range` in several messages.
    pub fn methods(&self) -> impl Iterator<Item = &str> {
        let own = self.method.as_deref();
        own.into_iter().chain((own == Some("RangeStream")).then_some("Range"))
    }

    /// The first value of a query parameter, unless it is empty.
    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.query
            .iter()
            .find(|(key, _)| key == name)
            .map(|(_, value)| value.as_str())
            .filter(|value| !value.is_empty())
    }

    /// Whether a correct server may answer this read with less than the newest data.
    pub fn accepts_old_data(&self) -> bool {
        self.serializable == Some(true) || self.parameter("resourceVersion").is_some()
    }

    /// The record of a fault on a whole connection has an empty call.
    pub fn in_words_or_connection(&self) -> String {
        Some(self.in_words()).filter(|words| !words.is_empty()).unwrap_or("a connection".into())
    }

    /// Such as "update nodes worker-1".
    pub fn in_words(&self) -> String {
        let object = &self.object;
        let action = self.event.map(|event| event.to_string()).or(self.verb.map(|verb| verb.to_string()));
        let action = action.or(self.review.map(|review| review.to_string()));
        let joined = |first: &Option<String>, second: &Option<String>| {
            [first, second].into_iter().flatten().cloned().collect::<Vec<_>>().join("/")
        };
        let subject = match (&object.resource, self.keys.first()) {
            (Some(_), _) => {
                format!("{} {}", joined(&object.resource, &object.subresource), joined(&object.namespace, &object.name))
            }
            (None, Some(key)) => String::from_utf8_lossy(key).into(),
            (None, None) => self.path.clone().unwrap_or_default(),
        };
        format!("{} {subject}", action.or(self.method.clone()).unwrap_or_default()).trim().into()
    }
}

fn keys_as_text<S: Serializer>(keys: &[Bytes], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(keys.iter().map(|key| String::from_utf8_lossy(key)))
}

fn revision_in(query: &[(String, String)]) -> Option<u64> {
    query.iter().find(|(name, _)| name == "resourceVersion")?.1.parse().ok()
}

fn names_no_revision(query: &[(String, String)]) -> bool {
    revision_in(query).is_none()
}

fn only_revision<S: Serializer>(query: &[(String, String)], serializer: S) -> Result<S::Ok, S::Error> {
    revision_in(query).serialize(serializer)
}

/// What a match is tried on. A connection has no call.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub peer: &'a Peer,
    pub call: Option<&'a Call>,
    pub headers: Option<&'a HeaderMap>,
}

impl<'a> Subject<'a> {
    pub fn connection(peer: &'a Peer) -> Self {
        Self { peer, call: None, headers: None }
    }

    pub fn call(peer: &'a Peer, call: &'a Call, headers: &'a HeaderMap) -> Self {
        Self { peer, call: Some(call), headers: Some(headers) }
    }
}
