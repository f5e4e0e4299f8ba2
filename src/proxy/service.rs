//! The protocol that a listener's calls are read in.

use std::rc::Rc;

use futures_util::future::Either;
use http::Request;

use super::config::ListenerConfig;
use crate::exchange::{Body, Reply, Scope, Upstream};
use crate::model::Link;
use crate::{etcd, kube};

#[derive(Clone)]
pub enum Service {
    Etcd(etcd::Service),
    Kube(kube::Service),
}

impl Service {
    /// The tcp link has no calls.
    pub fn new(config: &ListenerConfig) -> Option<Self> {
        match config.link {
            Link::Etcd => Some(Self::Etcd(etcd::Service::new(&config.etcd_prefix))),
            Link::Kube => Some(Self::Kube(kube::Service::default())),
            Link::Tcp => None,
        }
    }

    pub fn serve<U: Upstream>(
        &self,
        scope: &Rc<Scope>,
        upstream: &U,
        request: Request<Body>,
    ) -> impl Future<Output = Reply> {
        match self {
            Self::Etcd(service) => Either::Left(service.serve(scope, upstream, request)),
            // Boxed, so that etcd's calls keep a small future.
            Self::Kube(service) => Either::Right(Box::pin(service.serve(scope, upstream, request))),
        }
    }
}
