//! Watch faults on a gRPC stream that carries many watches.

mod creates;
mod events;
mod plain;
mod progress;
mod stream;

use std::rc::Rc;
use std::sync::{Arc, OnceLock};

use creates::Creates;
use http::{HeaderMap, Request, Response};

use super::keys::Layout;
use crate::inject::exchange::{Body, Scope};
use crate::rules::model::Call;

/// Every stream is followed from its start, since a window may open on it at any time.
pub struct Followed {
    layout: Arc<Layout>,
    scope: Rc<Scope>,
    headers: Rc<HeaderMap>,
    /// The stream's own, which its watches go by.
    is_within_share: OnceLock<bool>,
    creates: Creates,
}

pub fn follow(layout: &Arc<Layout>, scope: &Rc<Scope>, call: &Call, request: &mut Request<Body>) -> Rc<Followed> {
    let headers = Rc::new(request.headers().clone());
    let creates = Creates::default();
    let is_within_share = call.is_within_share.clone();
    let followed =
        Rc::new(Followed { layout: layout.clone(), scope: scope.clone(), headers, is_within_share, creates });
    *request.body_mut() = creates::tap(followed.clone(), std::mem::take(request.body_mut()));
    followed
}

impl Followed {
    pub fn filter(self: Rc<Self>, response: Response<Body>) -> Response<Body> {
        if response.body().is_over() {
            response
        } else {
            response.map(|body| Body::streaming(stream::Stream::new(self, body)))
        }
    }
}
