//! What a handshake with a server shows, without making a call.

use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::CertificateDer;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use super::config::ListenerConfig;
use super::dial;
use super::endpoint::Endpoint;
use super::tls::{ClientCertificate, Connector, certified_key};
use super::tls_config::{UpstreamTls, WithoutCa};
use super::transport::{Alpn, Socket};

const LIMIT: Duration = Duration::from_secs(10);

/// Whether a listener could reach its upstreams. The error says why not.
pub async fn probe(config: &ListenerConfig) -> Result<(), String> {
    let connector = Connector::new(&config.upstream_tls, None).map_err(|error| error.to_string())?;
    let own =
        config.upstream_tls.identity.as_ref().map(certified_key).transpose().map_err(|error| error.to_string())?;
    let own = own.map(Arc::new);
    for upstream in &config.upstreams {
        let handshake = async {
            let socket = dial::connect(&upstream.endpoint, None).await.map_err(|error| error.to_string())?;
            connector.secure(socket, &upstream.endpoint, Alpn::Http2, own.clone()).await
        };
        tokio::time::timeout(LIMIT, handshake).await.map_err(|_| format!("no answer in {}s", LIMIT.as_secs()))??;
    }
    Ok(())
}

pub struct ServingCertificate {
    pub leaf: CertificateDer<'static>,
    pub asks_for_client_certificate: bool,
}

/// What the server at the other end shows to a client of `endpoint`. It is not verified.
pub async fn serving_certificate(stream: TcpStream, endpoint: &Endpoint) -> Option<ServingCertificate> {
    let connector =
        Connector::new(&UpstreamTls { without_ca: WithoutCa::TrustAny, ..UpstreamTls::default() }, None).ok()?;
    let own = ClientCertificate::new(None);
    let handshake = connector.handshake(Socket::accepted(stream, None), endpoint, Alpn::Http1, own.clone());
    let mut transport = tokio::time::timeout(LIMIT, handshake).await.ok()?.ok()?;
    transport.shutdown().await.ok();
    let asks_for_client_certificate = own.requested_authorities().is_some();
    Some(ServingCertificate { leaf: transport.peer_certificate()?, asks_for_client_certificate })
}
