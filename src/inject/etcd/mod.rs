//! The etcd link: what a gRPC call means, and how each fault is carried out on it.

mod client;
mod conflict;
mod describe;
mod direct;
mod grpc;
mod grpc_client;
mod keys;
mod members;
mod messages;
mod past;
mod rewind;
#[cfg(test)]
pub mod samples;
mod stale;
mod watch;

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use client::Client;
use describe::{Described, Operation};
pub use direct::{DirectClient, Entry, Follower, Written};
use futures_util::FutureExt;
use futures_util::future::Either;
pub use grpc::is_grpc;
pub use grpc_client::GrpcClient;
use http::{Request, Response};
use keys::Layout;
pub use members::{MemberUrls, ProxyAddress};

use crate::inject::exchange::faults::{self, Attempt, Protocol};
use crate::inject::exchange::watch::{Target, WatchId};
use crate::inject::exchange::{Body, Observed, Reply, Scope, Upstream};
use crate::inject::injector::Firing;
use crate::inject::protobuf;
use crate::rules::engine::Offer;
use crate::rules::model::{Call, GrpcCode, Preset, Subject};
use crate::rules::plan::{Failure, Past, Timeout};

#[derive(Clone)]
pub struct Service {
    layout: Arc<Layout>,
    members: Option<Arc<MemberUrls>>,
}

impl Service {
    /// `prefix` is the apiserver's `--etcd-prefix`.
    pub fn new(prefix: &str, members: Option<MemberUrls>) -> Self {
        Self { layout: Arc::new(Layout::new(prefix)), members: members.map(Arc::new) }
    }

    pub fn serve<U: Upstream>(
        &self,
        scope: &Rc<Scope>,
        upstream: &U,
        request: Request<Body>,
    ) -> impl Future<Output = Reply> {
        let path = request.uri().path();
        let is_grpc = is_grpc(request.headers());
        let observed = Observed::new(scope.clone(), grpc::Outcome::new(if is_grpc { path } else { "" }));
        if is_grpc && (path == messages::WATCH || path == messages::MEMBER_LIST || scope.needs_description()) {
            // Boxed, so that the calls which need none of this keep a small future.
            Either::Left(Box::pin(self.serve_with_rules(scope, upstream, request, observed)))
        } else {
            Either::Right(upstream.send(request).map(|reply| observed.follow(reply)))
        }
    }

    async fn serve_with_rules<U: Upstream>(
        &self,
        scope: &Rc<Scope>,
        upstream: &U,
        mut request: Request<Body>,
        mut observed: Observed<grpc::Outcome>,
    ) -> Reply {
        let scope = scope.for_request(request.headers());
        let Described { call, operation, message } = describe::request(&self.layout, &scope, &mut request).await;
        let initiator = scope.injector.attribution.get().and_then(|attribution| attribution.of_etcd_call(&call));
        let scope = scope.initiated_by(initiator);
        observed.move_to(scope.clone());
        let list = match &operation {
            Operation::Range(range) | Operation::RangeStream(range)
                if scope.watches.awaits_lists() && range.has_values() && !call.from_snapshot =>
            {
                Some(WatchId::new(&scope.peer, request.headers(), Target::new(&range.key, &range.range_end)))
            }
            _ => None,
        };
        // An apiserver tries it on an older etcd too, and then lists by Range. The fault is for that list.
        let is_unserved = matches!(operation, Operation::RangeStream(_))
            && scope.injector.is_armed()
            && Box::pin(async { Client::in_place_of(upstream, &request).lacks_range_stream().await }).await;
        let firings = match is_unserved {
            true => Vec::new(),
            false => scope.injector.decide(Offer::Call, &Subject::call(&scope.peer, &call, request.headers()), None),
        };
        let watches =
            (request.uri().path() == messages::WATCH).then(|| watch::follow(&self.layout, &scope, &call, &mut request));
        let members = self.members.as_ref().filter(|_| request.uri().path() == messages::MEMBER_LIST);
        let mut reply = if firings.is_empty() {
            drop((operation, message));
            if let Some(call) = Some(call).filter(|_| watches.is_some() || scope.injector.journal().wants_traffic()) {
                observed.describe(Rc::new(call), Rc::default());
            }
            upstream.send(request).await
        } else {
            let call = Rc::new(call);
            let firings: Rc<[Firing]> = firings.into();
            observed.describe(call.clone(), firings.clone());
            // Boxed, so that a call which meets no fault does not carry room for all of them.
            Box::pin(async {
                let client = Client::in_place_of(upstream, &request);
                faults::inject_faults(
                    &Exchange { scope: &scope, client, call: &call, operation, message },
                    &firings,
                    request,
                )
                .await
            })
            .await
        };
        if let (Some(list), Ok(response)) = (list, &mut reply)
            && Box::pin(grpc::first_bytes(response)).await.is_ok()
        {
            scope.watches.listed(&list);
        }
        if let (Some(members), Ok(response)) = (members, &mut reply) {
            Box::pin(members.rewrite(&scope, response)).await;
        }
        observed.follow(match watches {
            Some(watches) => reply.map(|response| watches.filter(response)),
            None => reply,
        })
    }
}

/// One call that a fault was chosen for.
struct Exchange<'a, U> {
    scope: &'a Scope,
    client: Client<'a, U>,
    call: &'a Call,
    operation: Operation,
    /// The request's message as it came.
    message: Bytes,
}

fn status_of(failure: &Failure) -> grpc::Status {
    grpc::Status { code: failure.code, message: failure.etcd_text().into() }
}

fn preset_status(preset: Preset) -> grpc::Status {
    status_of(&Failure::of(preset, preset.on_etcd().map_or(GrpcCode::Unknown, |(code, _)| code).number()))
}

impl<U: Upstream> Protocol for Exchange<'_, U> {
    type Upstream = U;

    fn upstream(&self) -> &U {
        self.client.upstream
    }

    fn call(&self) -> &Call {
        self.call
    }

    fn error(&self, failure: &Failure) -> Response<Body> {
        status_of(failure).into_response(self.upstream().is_secure())
    }

    fn timeout(&self, after: Option<Duration>) -> (Duration, Response<Body>) {
        let after = after.unwrap_or(Timeout::OF_ETCD).min(self.client.deadline().unwrap_or(Duration::MAX));
        (after, preset_status(Preset::RequestTimedOut).into_response(self.upstream().is_secure()))
    }

    async fn was_applied(&self, response: &mut Response<Body>) -> bool {
        let Ok(start) = grpc::first_bytes(response).await else { return false };
        let Operation::Txn(txn) = &self.operation else { return true };
        let succeeded = protobuf::find(&start, &[messages::TXN_SUCCEEDED]).is_some_and(|field| field.integer != 0);
        messages::writes(if succeeded { &txn.success } else { &txn.failure })
    }

    async fn serve_past(&self, firing: &Firing, past: Past) -> Attempt {
        match &self.operation {
            Operation::Range(range) | Operation::RangeStream(range) => stale::serve(self, firing, past, range).await,
            Operation::Txn(txn) => rewind::serve(self, firing, past, txn).await,
            Operation::Other => Err("this method cannot be answered from history".into()),
        }
    }

    async fn lose_race(&self) -> Result<Option<Response<Body>>, String> {
        conflict::rewrite_key(self).await.map(|()| None)
    }
}
