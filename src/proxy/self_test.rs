//! Proves that a listener can stand in for its upstreams, before their clients are steered to it.

use std::collections::BTreeSet;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, StatusCode};
use http_body_util::Full;
use rustls::pki_types::CertificateDer;
use rustls::sign::CertifiedKey;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::auth_config_watch;
use super::credentials::Credentials;
use super::dial;
use super::endpoint::Endpoint;
use super::listener::Listener;
use super::tls::{self, Caller, ClientCertificate, Connector};
use super::tls_config::{UpstreamTls, WithoutCa};
use super::transport::{Alpn, Transport};
use super::{http_client, http2};
use crate::proxy::address::canonical;
use crate::rules::model::Link;

const TIMEOUT: Duration = Duration::from_secs(10);
/// Between self-tests, while connections keep failing.
const RETEST_PAUSE: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub enum SelfTestError {
    /// Its clients would fare no better without the proxy.
    #[error("{0}")]
    NoAnswer(String),
    #[error("{0}")]
    Misconfigured(String),
}

use SelfTestError::{Misconfigured, NoAnswer};

type Tested<T = ()> = Result<T, SelfTestError>;

/// Bypasses the listener, and so meets no fault.
pub async fn test_upstreams(listener: &Listener) -> Tested {
    let credentials = listener.credentials.get();
    for upstream in listener.upstreams() {
        within_timeout(&upstream.endpoint, test_upstream(listener, &credentials, &upstream.endpoint)).await?;
    }
    Ok(())
}

/// Calls the listener as a client would.
pub async fn test_through(listener: &Listener) -> Tested {
    let credentials = listener.credentials.get();
    let mut certificate = credentials.identity.own_certificate().filter(|_| !listener.link.is_kubernetes_api());
    if let (Some(acceptor), Some(own)) = (&credentials.acceptor, &certificate) {
        match acceptor.judge(&own.cert) {
            Caller::Verified(_) => {}
            Caller::Anonymous => certificate = None,
            // Its issuer is a CA of its own, so the proxy has no certificate that would make it a client.
            Caller::Untrusted(_) if credentials.identity.is_reissue() => return Ok(()),
            Caller::Untrusted(cause) => {
                return Err(Misconfigured(format!("it would refuse the holder of the upstream certificate: {cause}")));
            }
        }
    }
    let scheme = if credentials.acceptor.is_some() { "https" } else { "http" };
    let endpoint: Endpoint = format!("{scheme}://{}", dialable(listener.address)).parse().map_err(Misconfigured)?;
    let any_server = UpstreamTls { without_ca: WithoutCa::TrustAny, ..UpstreamTls::default() };
    let connector = Connector::new(&any_server, None).map_err(|error| Misconfigured(error.to_string()))?;
    let call = async {
        let (transport, _) = open(&connector, &endpoint, listener.link, certificate).await?;
        call(transport, &connector, &endpoint, listener.link, version_request()).await
    };
    let called = within_timeout(&endpoint, call).await;
    called.map(drop).map_err(|error| Misconfigured(format!("a call through it failed: {error}")))
}

fn dialable(address: SocketAddr) -> SocketAddr {
    match address.ip() {
        IpAddr::V4(ip) if ip.is_unspecified() => (Ipv4Addr::LOCALHOST, address.port()).into(),
        IpAddr::V6(ip) if ip.is_unspecified() => (Ipv6Addr::LOCALHOST, address.port()).into(),
        _ => address,
    }
}

async fn within_timeout<T>(endpoint: &Endpoint, test: impl Future<Output = Tested<T>>) -> Tested<T> {
    let late = |_| NoAnswer(format!("{endpoint} gave no answer in {}s", TIMEOUT.as_secs()));
    tokio::time::timeout(TIMEOUT, test).await.map_err(late)?
}

fn version_request() -> Request<Full<Bytes>> {
    Request::get("/version").body(Full::default()).unwrap_or_default()
}

async fn test_upstream(listener: &Listener, credentials: &Credentials, endpoint: &Endpoint) -> Tested {
    let Credentials { identity, connector, .. } = credentials;
    let (transport, shown) = open(connector, endpoint, listener.link, identity.own_certificate()).await?;
    let real_certificate = transport.peer_certificate();
    let request = if identity.is_front_proxy() { auth_config_watch::watch_request() } else { version_request() };
    match call(transport, connector, endpoint, listener.link, request).await? {
        Some(status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)) if identity.is_front_proxy() => {
            return Err(Misconfigured(format!(
                "{endpoint} answered {status}: it does not take X-Remote-User and X-Remote-Group from the holder of \
                 the upstream certificate; see its --requestheader-* flags"
            )));
        }
        Some(StatusCode::UNAUTHORIZED) if identity.is_reissue() && listener.link.is_kubernetes_api() => {
            return Err(Misconfigured(format!("{endpoint} does not trust the issuer; see its --client-ca-file")));
        }
        Some(StatusCode::BAD_REQUEST) if !endpoint.is_secure() => {
            return Err(Misconfigured(format!("{endpoint} answered 400; does it want https?")));
        }
        _ => {}
    }
    shown.requested_authorities().map_or(Ok(()), |requested| check_client_ca(credentials, endpoint, &requested))?;
    // Of any other address, nobody knows what its clients expect.
    let mut addresses = tokio::net::lookup_host((endpoint.host(), endpoint.port())).await.into_iter().flatten();
    if addresses.any(|address| listener.targets.contains(&canonical(address))) {
        check_serving_certificate(credentials, endpoint, real_certificate)?;
    }
    Ok(())
}

fn classify(connector: &Connector, endpoint: &Endpoint, error: &io::Error) -> SelfTestError {
    let cause = connector.explain(endpoint, &error.to_string(), Some(error));
    if tls::is_tls_error(error) { Misconfigured(cause) } else { NoAnswer(cause) }
}

async fn open(
    connector: &Connector,
    endpoint: &Endpoint,
    link: Link,
    certificate: Option<Arc<CertifiedKey>>,
) -> Tested<(Transport, Arc<ClientCertificate>)> {
    let socket = dial::connect(endpoint, None).await;
    let socket = socket.map_err(|error| NoAnswer(format!("cannot reach {endpoint}: {error}")))?;
    let alpn = if link.is_grpc() { Alpn::Http2 } else { Alpn::Http1 };
    let shown = ClientCertificate::new(certificate);
    let transport = connector.handshake(socket, endpoint, alpn, shown.clone()).await;
    Ok((transport.map_err(|error| classify(connector, endpoint, &error))?, shown))
}

/// Gives the status of `request`. Of gRPC, the server's greeting is all that can be had.
async fn call(
    mut transport: Transport,
    connector: &Connector,
    endpoint: &Endpoint,
    link: Link,
    request: Request<Full<Bytes>>,
) -> Tested<Option<StatusCode>> {
    match link {
        Link::Kube | Link::Peer | Link::Webhook | Link::Aggregated => {
            let answer = http_client::exchange(transport, endpoint.authority.as_str(), request).await;
            Ok(Some(answer.map_err(|cause| NoAnswer(format!("{endpoint}: {cause}")))?.status))
        }
        Link::Etcd => {
            let mut head = [0; http2::FRAME_HEAD];
            let greet = async {
                // In TLS 1.3 a refused certificate shows only at the read, so that comes also after a failed write.
                transport.write_all(&http2::greeting()).await.and(transport.flush().await).ok();
                transport.read_exact(&mut head).await
            };
            greet.await.map_err(|error| classify(connector, endpoint, &error))?;
            let foreign = || Misconfigured(format!("{endpoint} does not speak HTTP/2, as etcd would"));
            http2::is_settings(&head).then_some(None).ok_or_else(foreign)
        }
        Link::Tcp => Ok(None),
    }
}

/// A server that asks for a certificate names the CAs that it trusts.
fn check_client_ca(credentials: &Credentials, endpoint: &Endpoint, requested: &[Vec<u8>]) -> Tested {
    let Some((file, authorities)) = credentials.acceptor.as_ref().and_then(|acceptor| acceptor.client_ca()) else {
        return Err(Misconfigured(format!(
            "{endpoint} takes client certificates, and they would be lost; give the listener a client CA and an identity"
        )));
    };
    let mut authorities = authorities.iter().filter_map(|der| tls::parse(der));
    match authorities.find(|ours| !requested.is_empty() && !requested.iter().any(|it| it == ours.subject().as_raw())) {
        Some(foreign) => Err(Misconfigured(format!(
            "{} holds the CA `{}`, which {endpoint} does not trust for clients",
            file.display(),
            foreign.subject()
        ))),
        None => Ok(()),
    }
}

/// Every client that accepts the real server has to accept the listener.
fn check_serving_certificate(credentials: &Credentials, endpoint: &Endpoint, real: Option<CertificateDer>) -> Tested {
    let (real, (file, chain)) = match (real, &credentials.acceptor) {
        (None, None) => return Ok(()),
        (Some(real), Some(acceptor)) => (real, acceptor.certificate()),
        (Some(_), None) => return Err(Misconfigured(format!("{endpoint} serves TLS, and the listener does not"))),
        (None, Some(_)) => return Err(Misconfigured(format!("the listener serves TLS, and {endpoint} does not"))),
    };
    let refused = |cause| Misconfigured(format!("clients of {endpoint} would refuse {}: {cause}", file.display()));
    credentials.connector.verify(chain, endpoint).map_err(refused)?;
    let ours: BTreeSet<String> = chain.first().map(|leaf| tls::alternative_names(leaf)).unwrap_or_default();
    let missing: Vec<String> = tls::alternative_names(&real).difference(&ours).cloned().collect();
    if missing.is_empty() { Ok(()) } else { Err(refused(format!("it lacks the names {}", missing.join(", ")))) }
}

/// Returns with the cause once the listener is its clients' outage.
pub async fn until_outage(listener: Arc<Listener>) -> String {
    let failed_self_test = async {
        loop {
            listener.health.connection_failed.notified().await;
            if let Err(SelfTestError::Misconfigured(cause)) = test_upstreams(&listener).await {
                return cause;
            }
            tokio::time::sleep(RETEST_PAUSE).await;
        }
    };
    let cause = tokio::select! {
        cause = failed_self_test => cause,
        cause = listener.health.turned_away.wait() => cause.clone(),
    };
    format!("listener {} cannot serve its clients: {cause}", listener.name)
}
