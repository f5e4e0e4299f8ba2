//! The way from one client to its upstream, which the relays of both HTTP versions share.

use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use http::header::HOST;
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Uri};

use super::connection_faults::ConnectionFaults;
use super::credentials::Credentials;
use super::dial;
use super::endpoint::Endpoint;
use super::flow::Flow;
use super::identity::UpstreamIdentity;
use super::listener::Listener;
use super::service::Service;
use super::transport::{Alpn, Buffered, Socket};
use crate::inject::exchange::Scope;
use crate::rules::model::Link;

const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const DIAL_TIMEOUT: Duration = Duration::from_secs(30);

/// What a relay knows of its connection.
pub struct Route {
    pub listener: Arc<Listener>,
    pub service: Service,
    /// As they were when the connection began.
    pub credentials: Arc<Credentials>,
    pub faults: Rc<ConnectionFaults>,
    pub endpoint: Endpoint,
    pub upstream_identity: UpstreamIdentity,
    pub client_is_secure: bool,
    pub certificate: [u8; 32],
    pub local: IpAddr,
    /// The client's address, if the upstream is to be told.
    pub forwarded_for: Option<IpAddr>,
}

/// An apiserver's audit log has the addresses of `X-Forwarded-For`, and then the proxy's own. Where the client would
/// have come from that very address, there is nothing to add.
pub fn forwarded_for(link: Link, client: Option<SocketAddr>, own: Option<IpAddr>) -> Option<IpAddr> {
    let (client, own) = (client?.ip().to_canonical(), own?.to_canonical());
    let is_on_this_host = client == own || (client.is_loopback() && !own.is_loopback());
    (link.is_kubernetes_api() && !is_on_this_host).then_some(client)
}

/// An apiserver reads only the header's first line.
fn append_address(headers: &mut HeaderMap, address: IpAddr) {
    let earlier = headers.get(FORWARDED_FOR).map(|earlier| [earlier.as_bytes(), b", "].concat()).unwrap_or_default();
    if let Ok(all) = HeaderValue::from_bytes(&[earlier, address.to_string().into()].concat()) {
        headers.try_insert(FORWARDED_FOR, all).ok();
    }
}

impl Route {
    pub fn scope(&self) -> Rc<Scope> {
        let Listener { injector, watches, history, .. } = &*self.listener;
        Rc::new(Scope {
            injector: injector.clone(),
            watches: watches.clone(),
            history: history.clone(),
            peer: self.faults.peer().clone(),
            local: self.local,
            certificate: self.certificate,
        })
    }

    /// The last thing that is done to each request.
    pub fn address(&self, request: &mut Parts) {
        self.upstream_identity.stamp(&mut request.headers);
        self.forwarded_for.inspect(|client| append_address(&mut request.headers, *client));
        let Some(base_path) = &self.listener.base_path else { return };
        let mut uri = std::mem::take(&mut request.uri).into_parts();
        uri.path_and_query = uri.path_and_query.map(|path| format!("{base_path}{path}").parse().unwrap_or(path));
        uri.authority = uri.authority.map(|_| self.endpoint.authority.clone());
        request.uri = Uri::from_parts(uri).unwrap_or_default();
        if let (Some(host), Ok(own)) = (request.headers.get_mut(HOST), self.endpoint.authority.as_str().parse()) {
            *host = own;
        }
    }

    pub async fn secure(&self, socket: Socket, alpn: Alpn) -> Result<Buffered, String> {
        let certificate = self.upstream_identity.certificate.clone();
        let transport = self.credentials.connector.secure(socket, &self.endpoint, alpn, certificate).await?;
        Ok(Buffered::new(transport, self.faults.unread.charge(Flow::Request)))
    }

    /// One more HTTP/1.1 connection to the same upstream, as the same caller.
    pub async fn dial_again(&self) -> Result<Buffered, String> {
        let socket = connect_upstream(&self.endpoint, &self.faults).await;
        self.secure(socket.map_err(|failure| format!("cannot reach the upstream ({failure})"))?, Alpn::Http1).await
    }
}

pub async fn connect_upstream(endpoint: &Endpoint, faults: &Rc<ConnectionFaults>) -> Result<Socket, String> {
    faults.passable(Flow::Request).await;
    let connected = tokio::time::timeout(DIAL_TIMEOUT, dial::connect(endpoint, Some(faults.clone()))).await;
    connected.map_err(|_| format!("{endpoint}: no answer"))?.map_err(|error| format!("{endpoint}: {error}"))
}
