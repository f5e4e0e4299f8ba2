//! `commit`: whether and when the upstream gets a write whose answer is withheld.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use http::{Request, Response};
use tokio::sync::oneshot;

use super::Protocol;
use crate::inject::exchange::{Abort, Body, Reply, Upstream};
use crate::inject::injector::{Firing, Reservation};
use crate::rules::plan::Commit;

/// A write that is to land by itself must be here whole, since its caller may leave. Servers refuse far less.
const MAX_WRITE_BYTES: usize = 16 << 20;
/// A late commit keeps its connection open, so it must not wait for a frozen server forever.
const LATE_ANSWER_LIMIT: Duration = Duration::from_secs(60);

/// Whoever takes the request sends it, so that it is never sent twice.
type Unsent = Rc<Cell<Option<Request<Body>>>>;

pub enum Withheld {
    Unsent(Request<Body>),
    Answered(Response<Body>),
    Late { request: Unsent, answer: oneshot::Receiver<Reply> },
}

impl Withheld {
    /// The error is the real answer, which passes when the fault is skipped.
    pub async fn begin<P: Protocol>(
        protocol: &P,
        firing: &Firing,
        mut request: Request<Body>,
        room: &mut Option<Reservation>,
    ) -> Result<Self, Box<Reply>> {
        match firing.fault().commit() {
            Commit::Now if protocol.call().effects.writes => {
                let mut reply = protocol.upstream().send(request).await;
                if let Ok(response) = &mut reply
                    && protocol.was_applied(response).await
                {
                    return reply.map(Self::Answered).map_err(|abort| Box::new(Err(abort)));
                }
                firing.skipped("the write itself failed");
                Err(Box::new(reply))
            }
            Commit::After(after) if protocol.call().effects.writes => {
                if request.body_mut().peek(MAX_WRITE_BYTES).await.len() >= MAX_WRITE_BYTES {
                    firing.skipped("the write is too large to keep for later");
                    return Err(Box::new(protocol.upstream().send(request).await));
                }
                Ok(Self::send_late(protocol.upstream().clone(), firing, after, request, room.take()))
            }
            _ => Ok(Self::Unsent(request)),
        }
    }

    fn send_late(
        upstream: impl Upstream,
        firing: &Firing,
        after: Duration,
        request: Request<Body>,
        room: Option<Reservation>,
    ) -> Self {
        let request: Unsent = Rc::new(Cell::new(Some(request)));
        let (tell, answer) = oneshot::channel();
        let unsent = request.clone();
        let window = firing.window.clone();
        let note = firing.noter();
        tokio::task::spawn_local(async move {
            let _room = room;
            let was_lifted = tokio::time::timeout(after, window.lifted()).await.is_ok();
            if !was_lifted && let Some(request) = unsent.take() {
                let reply = tokio::time::timeout(LATE_ANSWER_LIMIT, upstream.send(request)).await;
                let reply = reply.unwrap_or(Err(Abort::Disconnected));
                note(match reply {
                    Ok(_) => "the late write was sent",
                    Err(_) => "the late write got no answer, and is lost if its connection ended first",
                });
                drop(tell.send(reply));
            }
        });
        Self::Late { request, answer }
    }

    /// The real answer, for a caller that still waits when the fault stops.
    pub async fn release(self, upstream: &impl Upstream) -> Reply {
        match self {
            Self::Unsent(request) => upstream.send(request).await,
            Self::Answered(response) => Ok(response),
            Self::Late { request, answer } => match request.take() {
                Some(request) => upstream.send(request).await,
                None => answer.await.unwrap_or(Err(Abort::Disconnected)),
            },
        }
    }
}
