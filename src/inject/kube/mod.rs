//! The kube and aggregated links: what a request to an API server means, and how each fault is carried out on it.

mod attribution;
mod conflict;
mod describe;
mod encoding;
mod errors;
mod event_format;
mod learn;
mod lists;
mod presets;
#[cfg(test)]
pub mod samples;
mod selector;
mod stale;
mod status;
mod watch;

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
pub(super) use encoding::json_at;
use encoding::{Document, Encoding};
use errors::FlowSchemas;
use http::header::{ACCEPT_ENCODING, UPGRADE};
use http::{HeaderMap, Method, Request, Response, Uri, Version};
use lists::Lists;
use parking_lot::Mutex;
use stale::Copies;
use watch::Initial;

use crate::inject::exchange::faults::{self, Attempt, Protocol};
use crate::inject::exchange::watch::{Target, WatchId};
use crate::inject::exchange::{Body, History, Observed, Reply, Scope, Upstream};
use crate::inject::injector::Firing;
use crate::rules::engine::Offer;
use crate::rules::model::{Call, Preset, Subject, Verb, fingerprint, resources};
use crate::rules::plan::{Failure, Past};

/// The apiserver refuses more than 3 MiB.
const MAX_BODY_BYTES: usize = 4 << 20;
/// The starts of headers that say nothing about a caller. Any other may: a token can even come as a WebSocket protocol.
const NO_CREDENTIALS: [&str; 9] = [
    "accept",
    "content-",
    "transfer-encoding",
    "host",
    "connection",
    "user-agent",
    "audit-id",
    "kubectl-",
    "traceparent",
];
pub const REMOTE_USER: &str = "x-remote-user";
const MAX_STORES: usize = 1024;

/// What a listener has learnt about its cluster.
#[derive(Default)]
struct Cluster {
    copies: Copies,
    flows: FlowSchemas,
    /// See [`RequestHead::store`].
    other_stores: Mutex<HashMap<String, Arc<History>>>,
}

#[derive(Clone, Default)]
pub struct Service(Arc<Cluster>);

/// A request without its body.
struct RequestHead {
    cluster: Arc<Cluster>,
    /// Its history is that of the call's own store.
    scope: Rc<Scope>,
    call: Rc<Call>,
    headers: Rc<HeaderMap>,
    uri: Uri,
    version: Version,
    method: Method,
    /// Stands for all that the server could know the caller by.
    caller: [u8; 32],
}

impl Service {
    /// Forgets the objects and revisions that it has seen.
    pub fn reset(&self) {
        self.0.copies.clear();
        self.0.other_stores.lock().clear();
    }

    pub async fn serve<U: Upstream>(&self, scope: &Rc<Scope>, upstream: &U, mut request: Request<Body>) -> Reply {
        let scope = scope.for_request(request.headers());
        let needs_description = scope.needs_description();
        let mut call = describe::request(request.method(), request.uri());
        call.effects.writes &= !request.headers().contains_key(UPGRADE);
        // From any other client, the header is only a claim, and is removed.
        if scope.peer.link.comes_from_front_proxy() && scope.peer.client.is_some() {
            call.user = request.headers().get(REMOTE_USER).map(|user| String::from_utf8_lossy(user.as_bytes()).into());
        }
        if call.streaming_list {
            // From 1.37 on it would be compressed for all its life, and no later fault could act on it.
            request.headers_mut().remove(ACCEPT_ENCODING);
        }
        let mut body = Bytes::new();
        if needs_description && call.effects.writes && !call.is_long_running() {
            // Read whole: over HTTP/1.1, a caller that leaves is noticed only after its body.
            body = request.body_mut().peek(MAX_BODY_BYTES).await.clone();
            call.object.name = call.object.name.or_else(|| name_in(request.headers(), &body));
        }
        let attributed = attribution::attribute(&scope, &call, request.headers(), &body);
        let scope = scope.initiated_by(attributed.as_ref().and_then(|attributed| attributed.initiator));
        let head = Rc::new(self.ask(scope, call, &request));
        let RequestHead { scope, call, .. } = &*head;
        let firings: Rc<[Firing]> = scope.injector.decide(Offer::Call, &head.subject_of_rules(), None).into();
        let mut observed = (needs_description || scope.injector.metrics.measures_calls())
            .then(|| Observed::new(scope.clone(), learn::Outcome::new(call.clone(), needs_description)));
        observed
            .iter_mut()
            .filter(|_| needs_description)
            .for_each(|observed| observed.describe(call.clone(), firings.clone()));
        let lists = Lists { head: &head, upstream };
        let initial = if call.verb == Some(Verb::Watch) { Some(Box::pin(Initial::of(&lists)).await) } else { None };
        let reply = if firings.is_empty() {
            drop(body);
            let reply = upstream.send(request).await;
            let answered = reply.as_ref().ok().filter(|response| response.status().is_success());
            answered.inspect(|response| self.0.flows.learn(head.caller, response.headers()));
            reply
        } else {
            Box::pin(faults::inject_faults(&Exchange { lists, body }, &firings, request)).await
        };
        if scope.watches.awaits_lists()
            && gives_current_state(call)
            && reply.as_ref().is_ok_and(|response| response.status().is_success())
        {
            scope.watches.listed(&head.watch_id());
        }
        let reply = reply.map(|response| match initial {
            Some(initial) => watch::follow(&head, upstream, initial, response),
            None => learn::from(&head, response),
        });
        let reply = match attributed {
            Some(attributed) => attribution::deliver(&scope.injector, attributed, reply).await,
            None => reply,
        };
        match observed {
            Some(observed) => observed.follow(reply),
            None => reply,
        }
    }

    fn ask(&self, scope: Rc<Scope>, call: Call, request: &Request<Body>) -> RequestHead {
        let is_credential = |name: &str| !NO_CREDENTIALS.iter().any(|start| name.starts_with(start));
        let credentials = request.headers().iter().filter(|(name, _)| is_credential(name.as_str()));
        let mut credentials: Vec<_> = credentials.map(|(name, value)| [name.as_ref(), value.as_bytes()]).collect();
        // Go sends headers in a new order each time.
        credentials.sort_by_key(|[name, _]| *name);
        let mut head = RequestHead {
            cluster: self.0.clone(),
            caller: fingerprint([&scope.certificate[..]].into_iter().chain(credentials.into_iter().flatten())),
            scope,
            call: Rc::new(call),
            headers: Rc::new(request.headers().clone()),
            uri: request.uri().clone(),
            version: request.version(),
            method: request.method().clone(),
        };
        if !head.store().is_empty() {
            head.scope = Rc::new(Scope { history: self.0.history_of(head.store()), ..Scope::clone(&head.scope) });
        }
        head
    }
}

/// Whether its caller can rebuild a cache from it.
fn gives_current_state(call: &Call) -> bool {
    match call.verb {
        Some(Verb::List) => !call.from_snapshot,
        Some(Verb::Watch) => watch::begins_with_state(call),
        _ => false,
    }
}

fn name_in(headers: &HeaderMap, body: &[u8]) -> Option<String> {
    match Encoding::of_body(headers) {
        Some(Encoding::Yaml) => {
            Some(serde_yaml::from_slice::<serde_json::Value>(body).ok()?["metadata"]["name"].as_str()?.into())
        }
        _ => Document::of(body).name(),
    }
}

impl Cluster {
    fn history_of(&self, store: &str) -> Arc<History> {
        let mut stores = self.other_stores.lock();
        if let Some(history) = stores.get(store) {
            return history.clone();
        }
        if stores.len() >= MAX_STORES {
            stores.retain(|_, history| history.latest().is_some());
        }
        let has_room = stores.len() < MAX_STORES && store.len() <= 253;
        if has_room { stores.entry(store.into()).or_default().clone() } else { Arc::default() }
    }
}

impl RequestHead {
    /// Names the revisions that the call's own can be compared with; `""` is the cluster's etcd. Events often have
    /// another etcd, and any other API group may have a server of its own.
    fn store(&self) -> &str {
        match (self.call.object.group.as_deref(), self.call.object.resource.as_deref()) {
            (_, Some("events")) => "events",
            (Some(group), _) if !resources::is_built_in(&self.call.object) => group,
            _ => "",
        }
    }

    /// Stands for the objects that the call selects.
    fn selection(&self) -> [u8; 32] {
        let object = &self.call.object;
        let words = [&object.group, &object.resource, &object.namespace, &object.name].map(Option::as_deref);
        let selectors = ["labelSelector", "fieldSelector", "shardSelector"].map(|name| self.call.parameter(name));
        fingerprint(words.into_iter().chain(selectors).map(|part| part.unwrap_or_default().as_bytes()))
    }

    fn watch_id(&self) -> WatchId {
        WatchId::new(&self.scope.peer, &self.headers, Target::new(&self.selection(), &[]))
    }

    fn subject_of_rules(&self) -> Subject<'_> {
        Subject::call(&self.scope.peer, &self.call, &self.headers)
    }

    /// Lets the rules that would have acted say why they did not.
    fn skip(&self, offer: Offer, reason: &str) {
        self.scope
            .injector
            .decide(offer, &self.subject_of_rules(), None)
            .iter()
            .for_each(|firing| firing.skipped(reason));
    }
}

/// One call that a fault was chosen for.
struct Exchange<'a, U> {
    lists: Lists<'a, U>,
    body: Bytes,
}

impl<U: Upstream> Protocol for Exchange<'_, U> {
    type Upstream = U;

    fn upstream(&self) -> &U {
        self.lists.upstream
    }

    fn call(&self) -> &Call {
        &self.lists.head.call
    }

    fn error(&self, failure: &Failure) -> Response<Body> {
        self.lists.head.error(failure)
    }

    fn timeout(&self, after: Option<Duration>) -> (Duration, Response<Body>) {
        self.lists.head.timeout(after)
    }

    async fn was_applied(&self, response: &mut Response<Body>) -> bool {
        response.status().is_success()
    }

    async fn serve_past(&self, firing: &Firing, past: Past) -> Attempt {
        stale::serve(&self.lists, firing, past).await
    }

    async fn lose_race(&self) -> Result<Option<Response<Body>>, String> {
        match conflict::names_version(self.call().verb, Encoding::of_body(&self.lists.head.headers), &self.body) {
            true => Ok(Some(self.error(&Failure::of(Preset::Conflict, 409)))),
            false => Err("the write names no resourceVersion".into()),
        }
    }
}
