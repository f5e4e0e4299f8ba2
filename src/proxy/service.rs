//! The protocol that a listener's calls are read in.

use std::net::SocketAddr;
use std::rc::Rc;

use futures_util::future::Either;
use http::Request;

use super::config::ListenerConfig;
use crate::inject::exchange::{Body, Reply, Scope, Upstream};
use crate::inject::{etcd, kube, webhook};
use crate::rules::model::Link;

#[derive(Clone)]
pub enum Service {
    Etcd(etcd::Service),
    Kube(kube::Service),
    Webhook,
}

impl Service {
    /// `None` for a link without calls. `all` has each of the proxy's listeners, with the address that it got.
    pub fn new(config: &ListenerConfig, all: &[(&ListenerConfig, SocketAddr)]) -> Option<Self> {
        match config.link {
            Link::Etcd => Some(Self::Etcd(etcd::Service::new(&config.etcd_prefix, member_urls(config, all)))),
            Link::Kube | Link::Aggregated => Some(Self::Kube(kube::Service::default())),
            Link::Webhook => Some(Self::Webhook),
            Link::Peer | Link::Tcp => None,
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
            Self::Kube(service) => Either::Right(Either::Left(Box::pin(service.serve(scope, upstream, request)))),
            Self::Webhook => Either::Right(Either::Right(Box::pin(webhook::serve(scope, upstream, request)))),
        }
    }
}

fn member_urls(config: &ListenerConfig, all: &[(&ListenerConfig, SocketAddr)]) -> Option<etcd::MemberUrls> {
    let on_etcd = all.iter().filter(|(listener, _)| listener.link == config.link);
    let entrances = on_etcd.map(|&(listener, address)| {
        // A listener that intercepts is reached at its target, and does not admit everybody at its own address.
        let target =
            listener.targets().ok().filter(|_| !listener.exposes_upstream).and_then(|all| all.first().copied());
        (listener, etcd::ProxyAddress { secure: listener.tls.is_some(), address: target.unwrap_or(address) })
    });
    let (_, own) = entrances.clone().find(|(listener, _)| listener.name == config.name)?;
    let fronted = entrances.flat_map(|(listener, entrance)| {
        listener.upstreams.iter().map(move |upstream| (upstream.endpoint.url(), entrance))
    });
    Some(etcd::MemberUrls { given: config.rewrite_members.clone()?, fronted: fronted.collect(), own })
}
