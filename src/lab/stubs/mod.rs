//! The webhooks and extension API servers that a lab supplies, so that showing an outage takes no server of one's own.

mod answers;
mod register;

use std::collections::HashMap;
use std::convert::Infallible;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
pub use register::register;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio_rustls::TlsAcceptor;

use super::pki::Authority;
use super::port_forward::accept_with_retry;
use super::spec::StubApi;
use super::{LabError, LabSpec};
use crate::proxy::{CertifiedKeyFiles, ServerTls, Thread, http1_acceptor};

/// Of the Services that stand for them.
const NAMESPACE: &str = "kube-system";
const MAX_CONNECTIONS: usize = 1024;

/// They serve until it is dropped.
pub struct Stubs {
    /// It is good for all of them.
    pub certificate: CertifiedKeyFiles,
    pub addresses: HashMap<String, SocketAddr>,
    _threads: Vec<Thread>,
}

/// The name by which an apiserver calls one.
pub fn host_of(name: &str) -> String {
    format!("{name}.{NAMESPACE}.svc")
}

impl Stubs {
    pub fn start(spec: &LabSpec, authority: &Authority, front_proxy_ca: &Path) -> Result<Self, LabError> {
        let certificate = authority.server_for("stubs", spec.stub_names().map(|name| host_of(name)))?;
        let mut stubs = Self { certificate, addresses: HashMap::new(), _threads: Vec::new() };
        for name in spec.stub_names() {
            let api = spec.aggregated_apis.iter().find(|api| api.name == *name).cloned();
            let client_ca = api.is_some().then(|| front_proxy_ca.into());
            let tls = http1_acceptor(&ServerTls { identity: stubs.certificate.clone(), client_ca });
            let tls = tls.map_err(io::Error::other)?;
            let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
            listener.set_nonblocking(true)?;
            stubs.addresses.insert(name.clone(), listener.local_addr()?);
            stubs._threads.push(Thread::spawn("stub", move || serve(listener, tls, Rc::new(api)))?);
        }
        Ok(stubs)
    }
}

/// Without an `api`, it is a webhook.
async fn serve(listener: std::net::TcpListener, tls: TlsAcceptor, api: Rc<Option<StubApi>>) {
    let Ok(listener) = TcpListener::from_std(listener) else { return };
    let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(permit) = room.clone().acquire_owned().await {
        let (stream, _) = accept_with_retry(|| listener.accept()).await;
        stream.set_nodelay(true).ok();
        let handshake = tls.accept(stream);
        let api = api.clone();
        tokio::task::spawn_local(async move {
            let Ok(stream) = handshake.await else { return };
            let service = service_fn(|request| async {
                Ok::<_, Infallible>(match &*api {
                    Some(api) => answers::of_api(api, request),
                    None => answers::of_webhook(request).await,
                })
            });
            hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service).await.ok();
            drop(permit);
        });
    }
}
