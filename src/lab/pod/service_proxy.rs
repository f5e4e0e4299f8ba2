//! Stands in for kube-proxy: the apiservers reach Services, programs' pods and the simulated node through it, as their `HTTPS_PROXY`.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::header::PROXY_AUTHORIZATION;
use http::{Request, Response, StatusCode};
use http_body_util::Empty;
use hyper::body::Incoming;
use hyper::ext::ReasonPhrase;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use serde_json::Value;
use subtle::ConstantTimeEq;
use tokio::net::{TcpListener, TcpStream, ToSocketAddrs};
use tokio::sync::Semaphore;
use tokio_rustls::TlsAcceptor;

use super::endpoints::{Connection, Endpoints, PodPort, connect_to_any};
use super::listeners::PodListeners;
use crate::lab::LabSpec;
use crate::lab::api::{API_SERVICES, Api, items, text};
use crate::lab::port_forward::accept_with_retry;
use crate::lab::simulation::{NODE_ADDRESS, NODE_HOSTNAME, serve_kubelet_api};
use crate::lab::stubs::host_of;
use crate::lab::topology::Topology;
use crate::proxy::{ServerTls, Thread, http1_acceptor};
use crate::rules::model::Link;

/// Of those that have not been admitted yet.
const MAX_WAITING: usize = 256;
const HEADER_TIMEOUT: Duration = Duration::from_secs(10);

pub struct ServiceProxy {
    /// With the password that keeps the host's other users out.
    pub url: String,
    pub endpoints: Endpoints,
    _thread: Thread,
}

struct Router {
    api: Api,
    endpoints: Endpoints,
    authorization: String,
    kubelet_tls: TlsAcceptor,
    /// The listener for each of the lab's own servers, by its host.
    stubs: HashMap<String, SocketAddr>,
    pod_listeners: PodListeners,
    /// How many connections each Service has had, by its host and port.
    turns: RefCell<HashMap<(String, u16), usize>>,
}

impl ServiceProxy {
    pub fn start(api: Api, spec: &LabSpec, topology: &Topology) -> io::Result<Self> {
        let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        let address: SocketAddr = listener.local_addr()?;
        let user = format!("apiserver:{}", hex::encode(rand::random::<[u8; 16]>()));
        let endpoints = Endpoints::default();
        let url = format!("http://{user}@{address}");
        let stub = |name: &String| {
            let listener =
                [Link::Webhook, Link::Aggregated].into_iter().find_map(|link| topology.listener_of(link, name));
            Some((host_of(name), listener?))
        };
        let kubelet = ServerTls { identity: topology.kubernetes.server.clone(), client_ca: None };
        let router = Router {
            api,
            endpoints: endpoints.clone(),
            authorization: format!("Basic {}", BASE64_STANDARD.encode(&user)),
            kubelet_tls: http1_acceptor(&kubelet).map_err(io::Error::other)?,
            stubs: spec.stub_names().filter_map(stub).collect(),
            pod_listeners: PodListeners::new(topology.proxy.opener.clone(), topology.front_proxy.clone(), url.clone()),
            turns: RefCell::default(),
        };
        let thread = Thread::spawn("services", move || serve(listener, Rc::new(router)))?;
        Ok(Self { url, endpoints, _thread: thread })
    }
}

async fn serve(listener: std::net::TcpListener, router: Rc<Router>) {
    let Ok(listener) = TcpListener::from_std(listener) else { return };
    let room = Arc::new(Semaphore::new(MAX_WAITING));
    while let Ok(permit) = room.clone().acquire_owned().await {
        let (stream, _) = accept_with_retry(|| listener.accept()).await;
        stream.set_nodelay(true).ok();
        let router = router.clone();
        tokio::task::spawn_local(async move {
            let service = service_fn(|request| async { Ok::<_, Infallible>(router.answer(request).await) });
            let mut server = hyper::server::conn::http1::Builder::new();
            server.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT);
            server.serve_connection(TokioIo::new(stream), service).with_upgrades().await.ok();
            drop(permit);
        });
    }
}

impl Router {
    async fn answer(&self, request: Request<Incoming>) -> Response<Empty<Bytes>> {
        let mut response = Response::default();
        let shown = request.headers().get(PROXY_AUTHORIZATION).map_or(&[][..], |value| value.as_bytes());
        if !bool::from(shown.ct_eq(self.authorization.as_bytes())) {
            *response.status_mut() = StatusCode::PROXY_AUTHENTICATION_REQUIRED;
            return response;
        }
        let host = request.uri().host().unwrap_or_default().trim_matches(['[', ']']);
        if [NODE_HOSTNAME, NODE_ADDRESS].contains(&host) {
            tokio::task::spawn_local(answer_as_kubelet(request, self.kubelet_tls.clone()));
            return response;
        }
        match self.connect(host, request.uri().port_u16().unwrap_or_default()).await {
            Ok(server) => drop(tokio::task::spawn_local(tunnel(request, server))),
            Err(error) => {
                *response.status_mut() = StatusCode::BAD_GATEWAY;
                // Go gives this as the whole error.
                let reason = format!("dial tcp {}: {error}", request.uri());
                ReasonPhrase::try_from(reason)
                    .into_iter()
                    .for_each(|reason| drop(response.extensions_mut().insert(reason)));
            }
        }
        response
    }

    async fn connect(&self, host: &str, port: u16) -> io::Result<Connection> {
        if let Some(pod) =
            self.endpoints.running().into_iter().find(|endpoint| endpoint.manifest.address.to_string() == host)
        {
            return Ok(connect_to_any(&[(pod, port)]).await?.0);
        }
        if let Some(listener) = self.stubs.get(host) {
            return connect_directly(listener).await;
        }
        let services = self.api.list("/api/v1/services").await.map_err(io::Error::other)?;
        let is_meant = |service: &&Value| {
            host.trim_end_matches(".cluster.local") == name_of(&service["metadata"])
                || service["spec"]["clusterIP"] == host
        };
        let service = match services.iter().find(is_meant) {
            Some(service) => service,
            None if host.ends_with(".svc") => return Err(io::Error::other("there is no such Service")),
            // A webhook at a URL is reached as it would be without this proxy.
            None => return connect_directly((host, port)).await,
        };
        let target = items(&service["spec"]["ports"]).find(|it| it["port"] == port).map(|it| &it["targetPort"]);
        let selected =
            self.endpoints.running().into_iter().filter(|endpoint| endpoint.manifest.is_selected_by(service));
        let ports = selected.filter_map(|endpoint| Some((endpoint.clone(), endpoint.manifest.port(target?)?)));
        let mut ports: Vec<PodPort> = ports.collect();
        let name = name_of(&service["metadata"]);
        let first = self.next_turn(&name, port, &services) % ports.len().max(1);
        ports.rotate_left(first);
        self.connect_through_listener(&name, port, &ports).await
    }

    /// Services take turns apart from each other. Those that are no longer among `services` are forgotten.
    fn next_turn(&self, host: &str, port: u16, services: &[Value]) -> usize {
        let existing: HashSet<String> = services.iter().map(|service| name_of(&service["metadata"])).collect();
        let mut turns = self.turns.borrow_mut();
        turns.retain(|(host, _), _| existing.contains(host));
        *turns.entry((host.into(), port)).and_modify(|turn| *turn += 1).or_default()
    }

    async fn connect_through_listener(&self, host: &str, port: u16, ports: &[PodPort]) -> io::Result<Connection> {
        let registered = self.api.list(API_SERVICES).await.map_err(io::Error::other)?;
        let mut references = registered.iter().map(|api_service| &api_service["spec"]["service"]);
        let is_aggregated = references.any(|service| name_of(service) == host && service["port"] == port);
        let link = if is_aggregated { Link::Aggregated } else { Link::Webhook };
        let (Connection { stream: probe, until_unready }, pod_port) = connect_to_any(ports).await?;
        match self.pod_listeners.in_front_of(pod_port, link, host, probe).await {
            Ok(listener) => Ok(Connection { until_unready, ..connect_directly(listener).await? }),
            Err(cause) => {
                self.pod_listeners.explain_absence(pod_port, link, &cause);
                Ok(connect_to_any(ports).await?.0)
            }
        }
    }
}

/// The host name of a Service, from anything that has its `name` and `namespace`.
fn name_of(service: &Value) -> String {
    format!("{}.{}.svc", text(&service["name"]), text(&service["namespace"]))
}

async fn connect_directly(address: impl ToSocketAddrs) -> io::Result<Connection> {
    Ok(Connection { stream: TcpStream::connect(address).await?, until_unready: Default::default() })
}

async fn tunnel(request: Request<Incoming>, Connection { stream: mut server, until_unready }: Connection) {
    if let Ok(client) = hyper::upgrade::on(request).await {
        server.set_nodelay(true).ok();
        until_unready.run_until_cancelled(tokio::io::copy_bidirectional(&mut TokioIo::new(client), &mut server)).await;
    }
}

async fn answer_as_kubelet(request: Request<Incoming>, tls: TlsAcceptor) {
    if let Ok(client) = hyper::upgrade::on(request).await {
        serve_kubelet_api(TokioIo::new(client), tls).await;
    }
}
