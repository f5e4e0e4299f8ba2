//! One call on a link, from the request to the end of its answer, against a server that says whatever the input does.
//!
//! An input is one byte that picks the fault or none, one for the size of chunks, and then parts with [`BORDER`] between them:
//! the method and path, the request's body, and the body of each answer in turn.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use futures_util::FutureExt;
use http::{Request, Response};
use tokio::time::Instant;

use crate::inject::exchange::{Abort, Body, Frame, Reply, Scope, Source, Upstream};
use crate::inject::injector::{Injector, MemoryBudget};
use crate::inject::{etcd, kube, webhook};
use crate::report::journal::Journal;
use crate::rules::engine::LoadOptions;
use crate::rules::model::{Link, Peer};
use crate::rules::plan::Plan;

const BORDER: &[u8] = b"\n--\n";
/// The first never fires, and under it every byte has to pass as it came.
const FAULTS: [&str; 12] = [
    "{delay: 1s}, when: {nth: 1000000}",
    "{stale: frozen}",
    "{stale: {versions: 2}}",
    "conflict, when: {count: 1}",
    "{error: {preset: too-many-requests, commit: true}}",
    "{watch: drop}, when: {nth: 2}",
    "{watch: duplicate}",
    "{watch: hold}",
    "{watch: expire}, when: {trigger: {event: DELETED}}",
    "{rewind: {versions: 1}}",
    "{watch: stripPrevKv}",
    "{rewind: frozen}",
];
const ONLY_ON_ETCD: usize = 3;

fn plans(link: Link, faults: &[&str]) -> Vec<Plan> {
    faults.iter().map(|fault| Plan::of(&format!("- {{name: a, match: {{link: {link}}}, fault: {fault}}}"))).collect()
}

struct Chunks(Bytes, usize);

impl Source for Chunks {
    fn poll_frame(&mut self, _: &mut Context<'_>) -> Poll<Frame> {
        Poll::Ready(if self.0.is_empty() {
            Frame::End(None)
        } else {
            Frame::Data(self.0.split_to(self.1.min(self.0.len())))
        })
    }
}

/// Up to its end, or to where it would have to wait.
fn read(mut body: Body) -> Vec<u8> {
    let mut bytes = Vec::new();
    while let Poll::Ready(Frame::Data(data)) = body.poll_frame(&mut Context::from_waker(Waker::noop())) {
        bytes.extend(data);
    }
    bytes
}

fn content_type(link: Link, body: &[u8]) -> &'static str {
    match body {
        _ if link == Link::Etcd => "application/grpc",
        [b'k', b'8', ..] | [0, ..] => "application/vnd.kubernetes.protobuf",
        [b'-', ..] => "application/yaml",
        _ => "application/json",
    }
}

#[derive(Clone)]
struct Server {
    link: Link,
    chunk: usize,
    answers: Rc<RefCell<VecDeque<Bytes>>>,
    /// The last request's body, and its answer's.
    last: Rc<RefCell<(Vec<u8>, Bytes)>>,
}

impl Upstream for Server {
    async fn send(&self, request: Request<Body>) -> Reply {
        let answer = self.answers.borrow_mut().pop_front().ok_or(Abort::Disconnected)?;
        self.last.replace((read(request.into_body()), answer.clone()));
        let head = Response::builder().header("content-type", content_type(self.link, &answer));
        Ok(head.body(Body::streaming(Chunks(answer, self.chunk))).unwrap())
    }

    fn is_secure(&self) -> bool {
        false
    }
}

fn call(
    link: Link,
    plans: &[Plan],
    input: &[u8],
    serve: impl AsyncFnOnce(&Rc<Scope>, &Server, Request<Body>) -> Reply,
) -> Option<()> {
    static RUNTIME: LazyLock<tokio::runtime::Runtime> =
        LazyLock::new(|| tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap());
    let _inside = RUNTIME.enter();
    let (&[fault, chunk], input) = input.split_first_chunk()?;
    // With no plan, the proxy reads less of a call and does so in other code.
    let fault = usize::from(fault) % (plans.len() + 1);
    let plan = plans.get(fault);
    let chunk = usize::from(chunk).pow(2) + 1;
    let mut start = 0;
    let ends = memchr::memmem::find_iter(input, BORDER).chain([input.len()]);
    let mut parts: VecDeque<_> = ends
        .map(|end| Bytes::copy_from_slice(&input[std::mem::replace(&mut start, end + BORDER.len())..end]))
        .collect();
    let line = parts.pop_front()?;
    let body = parts.pop_front()?;
    let (method, path) = str::from_utf8(&line).ok()?.split_once(' ')?;
    let request = Request::builder().method(method).uri(path).header("content-type", content_type(link, &body));
    let request = request
        .header("accept", content_type(link, parts.back()?))
        .body(Body::streaming(Chunks(body.clone(), chunk)))
        .ok()?;

    let injector = Injector::new(Arc::new(Journal::new("fuzz")), Default::default(), MemoryBudget::new(None));
    let history = Arc::<crate::inject::exchange::History>::default();
    history.observe(5, Instant::now());
    if let Some(plan) = plan {
        injector.with_engine(|engine, now| engine.load("plan", plan.clone(), LoadOptions::default(), now)).unwrap();
    }
    let peer = Peer::listener(link, "fuzz".into());
    let local = [127, 0, 0, 1].into();
    let scope = Rc::new(Scope { injector, watches: Arc::default(), history, peer, local, certificate: [0; 32] });
    let server = Server { link, chunk, answers: Rc::new(parts.into()), last: Rc::default() };
    let delivered = read(serve(&scope, &server, request).now_or_never()?.ok()?.into_body());
    let (sent, answer) = server.last.take();
    // A watch's initial events and etcd's own replies may overtake others, and a member list is rewritten.
    let is_whole = path.to_lowercase().contains("watch")
        || path.contains(['%', '?'])
        || path.ends_with("MemberList")
        || delivered == answer;
    let can_fire = fault != 0 && plan.is_some();
    assert!(can_fire || (sent == body && is_whole));
    Some(())
}

pub fn etcd(input: &[u8]) {
    static PLANS: LazyLock<Vec<Plan>> = LazyLock::new(|| plans(Link::Etcd, &FAULTS));
    let own = etcd::ProxyAddress { secure: false, address: ([0, 0, 0, 0], 1).into() };
    let service =
        etcd::Service::new("/registry", Some(etcd::MemberUrls { given: Vec::new(), fronted: Vec::new(), own }));
    call(Link::Etcd, &PLANS, input, async |scope, server, request| service.serve(scope, server, request).await);
}

pub fn kube(input: &[u8]) {
    static PLANS: LazyLock<Vec<Plan>> = LazyLock::new(|| plans(Link::Kube, &FAULTS[..FAULTS.len() - ONLY_ON_ETCD]));
    call(Link::Kube, &PLANS, input, async |scope, server, request| {
        kube::Service::default().serve(scope, server, request).await
    });
}

pub fn webhook(input: &[u8]) {
    static PLANS: LazyLock<Vec<Plan>> =
        LazyLock::new(|| plans(Link::Webhook, &[FAULTS[0], "{error: denied}", "{error: internal}", "{truncate: 50%}"]));
    call(Link::Webhook, &PLANS, input, async |scope, server, request| webhook::serve(scope, server, request).await);
}
