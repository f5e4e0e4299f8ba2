//! What the links with calls share: bodies, the way to the server, and the faults that are alike on all.
//!
//! `History` and `WatchMemory` outlast connections, and have locks. All else belongs to one connection and stays on its thread.

mod body;
pub mod faults;
mod history;
mod observed;
mod pace;
pub mod past;
pub mod watch;
pub mod websocket;

use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;

pub use body::{Body, Frame, Source};
pub use history::History;
use http::{HeaderMap, Request, Response};
pub use observed::{Observed, OutcomeReader};
pub use pace::Pace;
use watch::WatchMemory;

use crate::inject::injector::Injector;
use crate::rules::model::{Call, Initiator, Peer};

/// How a call ends without a complete answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Abort {
    /// RST_STREAM with this code.
    Reset(u32),
    /// The other connection is gone, so this one must go too.
    Disconnected,
}

pub type Reply = Result<Response<Body>, Abort>;

pub type BodyFilter = Box<dyn FnOnce(Body) -> Body>;

/// The server, reached as the caller: over the caller's own upstream connection, which a clone keeps open.
pub trait Upstream: Clone + 'static {
    /// The call may start before the future is polled. Dropping the future or the response's body cancels the call.
    fn send(&self, request: Request<Body>) -> impl Future<Output = Reply>;

    /// After a 101, has all that the server sends pass through this. Only HTTP/1.1 has upgrades.
    fn filter_upgraded(&self, _: BodyFilter) {}

    /// Whether the client is spoken to over TLS.
    fn is_secure(&self) -> bool;
}

/// The surroundings of a connection's calls.
#[derive(Clone)]
pub struct Scope {
    pub injector: Arc<Injector>,
    pub watches: Arc<WatchMemory>,
    /// Of the listener's cluster.
    pub history: Arc<History>,
    pub peer: Peer,
    /// The proxy's end of the connection.
    pub local: IpAddr,
    /// Stands for the verified certificate that the client showed, or for none.
    pub certificate: [u8; 32],
}

impl Scope {
    /// Whether anything would look at a description of a call.
    pub fn needs_description(&self) -> bool {
        self.injector.is_armed() || self.injector.journal().wants_traffic() || self.watches.awaits_lists()
    }

    /// Clients in one process can share a connection and still differ in their user agent.
    pub fn for_request(self: &Rc<Self>, headers: &HeaderMap) -> Rc<Self> {
        let named = headers.get(http::header::USER_AGENT).map(|value| value.as_bytes());
        if named == self.peer.user_agent.as_deref().map(str::as_bytes) {
            return self.clone();
        }
        Rc::new(Self { peer: Peer { user_agent: named.map(user_agent), ..self.peer.clone() }, ..Self::clone(self) })
    }

    pub fn initiated_by(self: Rc<Self>, initiator: Option<Initiator>) -> Rc<Self> {
        if initiator == self.peer.initiator {
            return self;
        }
        Rc::new(Self { peer: Peer { initiator, ..self.peer.clone() }, ..Self::clone(&self) })
    }

    pub fn note(&self, call: Option<&Call>, message: &str) {
        self.injector.note(&self.peer, call, message);
    }
}

pub fn user_agent(header: &[u8]) -> Arc<str> {
    String::from_utf8_lossy(header).into()
}
