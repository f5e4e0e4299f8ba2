//! Carries out the faults of one call. What differs between protocols is behind [`Protocol`].

mod bandwidth;
mod commit;
mod delay;
mod substitute;
mod truncate;

use std::rc::Rc;
use std::time::Duration;

use http::{Request, Response};
use substitute::Substitute;

use super::{Abort, Body, Reply, Upstream};
use crate::inject::injector::Firing;
use crate::rules::model::Call;
use crate::rules::plan::{Failure, Fault, Past, Rewind, Stale};

/// What a held call takes beside its body: its state, and the read buffer that its headers lie in.
const CALL_COST: usize = 16 << 10;

/// An answer, or the reason why the fault has to be skipped.
pub type Attempt = Result<Reply, String>;

/// One call, as its protocol sees it.
pub trait Protocol {
    type Upstream: Upstream;

    fn upstream(&self) -> &Self::Upstream;

    fn call(&self) -> &Call;

    /// The answer that the real server gives for this failure.
    fn error(&self, failure: &Failure) -> Response<Body>;

    /// When the real server would give up, and what it would say.
    fn timeout(&self, after: Option<Duration>) -> (Duration, Response<Body>);

    /// Whether the upstream's answer says that the write took effect.
    fn was_applied(&self, response: &mut Response<Body>) -> impl Future<Output = bool>;

    /// Answers from the past. It reports the firing as fired itself, since it knows the revision.
    fn serve_past(&self, firing: &Firing, past: Past) -> impl Future<Output = Attempt>;

    /// Makes the write lose a race. With `None`, sending it on is now enough for that.
    fn lose_race(&self) -> impl Future<Output = Result<Option<Response<Body>>, String>>;
}

pub async fn inject_faults<P: Protocol>(protocol: &P, firings: &Rc<[Firing]>, request: Request<Body>) -> Reply {
    delay::hold_request(firings, &request).await;
    match inject_first(protocol, firings, request).await {
        Err(Abort::Disconnected) => Err(Abort::Disconnected),
        reply => delay::hold_reply(firings, reply).await,
    }
}

/// A fault that is skipped leaves the call to the next.
async fn inject_first<P: Protocol>(protocol: &P, firings: &Rc<[Firing]>, request: Request<Body>) -> Reply {
    let has_its_turn = |firing: &Firing| !matches!(firing.fault(), Fault::Delay(_)) && firing.claim();
    for (index, firing) in firings.iter().enumerate().filter(|(_, firing)| has_its_turn(firing)) {
        let late = (!firing.window.is_open()).then_some("the window closed while the call was delayed");
        if let Some(reason) = late.or_else(|| firing.obstacle()) {
            firing.skipped(reason);
            continue;
        }
        let substitute = match firing.fault() {
            Fault::Error(error) => Ok(Substitute::Error(&error.failure)),
            Fault::Reset(reset) => Ok(Substitute::Reset(reset.code)),
            Fault::Timeout(timeout) => Ok(Substitute::Timeout(timeout.after)),
            Fault::Hang(_) => Ok(Substitute::Silence),
            Fault::Stale(Stale(past)) | Fault::Rewind(Rewind(past)) => match protocol.serve_past(firing, *past).await {
                Ok(reply) => return reply,
                Err(reason) => Err(reason),
            },
            Fault::Conflict(_) => match protocol.lose_race().await.inspect(|_| firing.fired()) {
                Ok(Some(refusal)) => return Ok(refusal),
                Ok(None) => break,
                Err(reason) => Err(reason),
            },
            Fault::Bandwidth(limit) => {
                let response = protocol.upstream().send(request).await?;
                return Ok(response.map(|body| bandwidth::throttle(body, limit.bytes_per_second, firings, index)));
            }
            Fault::Truncate(amount) => {
                return truncate::send(protocol.upstream(), request, *amount, firings, index).await;
            }
            Fault::Delay(_) | Fault::Watch(_) | Fault::Partition(_) | Fault::GoAway(_) => {
                Err("it does not act on a call's answer".into())
            }
        };
        match substitute.and_then(|substitute| Ok((substitute.reserve(firing, &request)?, substitute))) {
            Ok((room, substitute)) => return substitute.answer(protocol, firing, request, room).await,
            Err(reason) => firing.skipped(&reason),
        }
    }
    protocol.upstream().send(request).await
}
