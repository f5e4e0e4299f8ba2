//! `error`, `reset`, `timeout` and `hang`: the caller gets something else in place of the real answer.

use std::time::Duration;

use http::Request;

use super::commit::Withheld;
use super::{CALL_COST, Protocol};
use crate::inject::exchange::{Abort, Body, Reply};
use crate::inject::injector::{Firing, Reservation};
use crate::rules::model::Http2Code;
use crate::rules::plan::{Commit, Failure};

pub enum Substitute<'a> {
    Error(&'a Failure),
    Reset(Http2Code),
    Timeout(Option<Duration>),
    Silence,
}

impl Substitute<'_> {
    /// The memory for a call that has to be kept. The error is the reason to skip the fault.
    pub fn reserve(&self, firing: &Firing, request: &Request<Body>) -> Result<Option<Reservation>, String> {
        let is_immediate = matches!(self, Self::Error(_) | Self::Reset(_));
        if is_immediate && !matches!(firing.fault().commit(), Commit::After(_)) {
            return Ok(None);
        }
        // A write that is committed is answered with about as much again.
        firing.room_for(CALL_COST + 2 * request.body().peeked()).map(Some)
    }

    pub async fn answer<P: Protocol>(
        self,
        protocol: &P,
        firing: &Firing,
        request: Request<Body>,
        mut room: Option<Reservation>,
    ) -> Reply {
        let started = tokio::time::Instant::now();
        let withheld = match Withheld::begin(protocol, firing, request, &mut room).await {
            Ok(withheld) => withheld,
            Err(real) => return *real,
        };
        firing.fired();
        match self {
            Self::Error(failure) => return Ok(protocol.error(&firing.window.failure_now(failure))),
            Self::Reset(code) => return Err(Abort::Reset(code.number())),
            Self::Timeout(after) => {
                let (after, answer) = protocol.timeout(after);
                if firing.keep_waiting(firing.window.wait(after.saturating_sub(started.elapsed()))).await {
                    return Ok(answer);
                }
                firing.note("the fault stopped before its timeout was due, so the call was only held");
            }
            Self::Silence => firing.keep_waiting(firing.window.closed()).await,
        }
        withheld.release(protocol.upstream()).await
    }
}
