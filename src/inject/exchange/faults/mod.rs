//! Carries out the faults of one call. What differs between protocols is behind [`Protocol`].

mod bandwidth;
mod commit;
mod delay;

use std::time::Duration;

use commit::Withheld;
use http::{Request, Response};

use super::{Abort, Body, Reply, Upstream};
use crate::inject::switchboard::{Firing, Share};
use crate::rules::model::Call;
use crate::rules::plan::{Commit, Failure, Fault, Past};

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

pub async fn carry_out<P: Protocol>(protocol: &P, firings: &[Firing], request: Request<Body>) -> Reply {
    delay::hold_request(firings, &request).await;
    match inject_first(protocol, firings, request).await {
        Err(Abort::Disconnected) => Err(Abort::Disconnected),
        reply => delay::hold_reply(firings, reply).await,
    }
}

/// A fault that is skipped leaves the call to the next.
async fn inject_first<P: Protocol>(protocol: &P, firings: &[Firing], request: Request<Body>) -> Reply {
    for firing in firings.iter().filter(|firing| !matches!(firing.fault(), Fault::Delay(_)) && firing.claim()) {
        let reason = match firing.fault() {
            _ if !firing.window.is_open() => "the window closed while the call was delayed".into(),
            _ if let Some(obstacle) = firing.obstacle() => obstacle.into(),
            Fault::Stale(past) | Fault::Rewind(past) => match protocol.serve_past(firing, *past).await {
                Ok(reply) => return reply,
                Err(reason) => reason,
            },
            Fault::Conflict => match protocol.lose_race().await.inspect(|_| firing.fired()) {
                Ok(Some(refusal)) => return Ok(refusal),
                Ok(None) => break,
                Err(reason) => reason,
            },
            Fault::Bandwidth(rate) => {
                let response = protocol.upstream().send(request).await?;
                return Ok(response.map(|body| bandwidth::throttle(body, *rate, firing)));
            }
            Fault::Error { commit: Commit::No | Commit::Now, .. }
            | Fault::Reset { commit: Commit::No | Commit::Now, .. } => {
                return withhold(protocol, firing, request, None).await;
            }
            // A write that is committed is answered with about as much again.
            _ => match firing.room_for(CALL_COST + 2 * request.body().peeked()) {
                Ok(room) => return withhold(protocol, firing, request, Some(room)).await,
                Err(reason) => reason,
            },
        };
        firing.skipped(&reason);
    }
    protocol.upstream().send(request).await
}

/// The faults that keep the real answer from the caller.
async fn withhold<P: Protocol>(
    protocol: &P,
    firing: &Firing,
    request: Request<Body>,
    mut room: Option<Share>,
) -> Reply {
    let started = tokio::time::Instant::now();
    let withheld = match Withheld::begin(protocol, firing, request, &mut room).await {
        Ok(withheld) => withheld,
        Err(real) => return *real,
    };
    firing.fired();
    match firing.fault() {
        Fault::Error { failure, .. } => return Ok(protocol.error(&firing.window.failure_now(failure))),
        Fault::Reset { code, .. } => return Err(Abort::Reset(code.number())),
        Fault::Timeout { after, .. } => {
            let (after, answer) = protocol.timeout(*after);
            if firing.keep_waiting(firing.window.wait(after.saturating_sub(started.elapsed()))).await {
                return Ok(answer);
            }
            firing.note("the fault stopped before its timeout was due, so the call was only held");
        }
        _ => firing.keep_waiting(firing.window.closed()).await,
    }
    withheld.release(protocol.upstream()).await
}
