//! TLS towards a server.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use rustls::ClientConfig;
use rustls::client::Resumption;
use rustls::client::danger::ServerCertVerifier;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::sign::CertifiedKey;
use tokio_rustls::TlsConnector;

use super::verify::UpstreamVerifier;
use super::{ClientCertificate, TlsError, explain, provider, refused_us, tls_error};
use crate::proxy::endpoint::Endpoint;
use crate::proxy::tls_config::{CertifiedKeyFiles, UpstreamTls, WithoutCa};
use crate::proxy::transport::{Alpn, Socket, Transport};

pub struct Connector {
    config: Option<(ClientConfig, Arc<UpstreamVerifier>)>,
    server_name: Option<String>,
    ca: Option<PathBuf>,
    /// The file that the upstream has to trust.
    cert: Option<PathBuf>,
}

impl Connector {
    pub fn new(tls: &UpstreamTls, issuer: Option<&CertifiedKeyFiles>) -> Result<Self, TlsError> {
        let ca = tls.ca.clone().or((tls.without_ca != WithoutCa::Refuse).then(|| "the system's store".into()));
        let config = |ca: &PathBuf| {
            let verifier = match (&tls.ca, tls.without_ca) {
                (Some(own), _) if tls.is_pinned => UpstreamVerifier::pinned(own)?,
                (Some(ca), _) => UpstreamVerifier::new(ca)?,
                (None, WithoutCa::TrustAny) => UpstreamVerifier::trusting_any(),
                (None, _) => UpstreamVerifier::of_system().map_err(|error| TlsError::new(ca, error))?,
            };
            let verifier = Arc::new(verifier);
            let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
            let builder = builder.map_err(|error| TlsError::new(ca, error))?.dangerous();
            let mut config = builder.with_custom_certificate_verifier(verifier.clone()).with_no_client_auth();
            config.resumption = Resumption::disabled();
            Ok::<_, TlsError>((config, verifier))
        };
        let cert = tls.identity.as_ref().or(issuer).map(|files| files.cert.clone());
        Ok(Self { config: ca.as_ref().map(config).transpose()?, server_name: tls.server_name.clone(), ca, cert })
    }

    /// Adds TLS if the endpoint has it, and shows this certificate if there is one.
    pub async fn secure(
        &self,
        socket: Socket,
        endpoint: &Endpoint,
        alpn: Alpn,
        certificate: Option<Arc<CertifiedKey>>,
    ) -> Result<Transport, String> {
        let secured = self.handshake(socket, endpoint, alpn, ClientCertificate::new(certificate)).await;
        secured.map_err(|error| self.explain(endpoint, &error.to_string(), Some(&error)))
    }

    pub async fn handshake(
        &self,
        socket: Socket,
        endpoint: &Endpoint,
        alpn: Alpn,
        certificate: Arc<ClientCertificate>,
    ) -> io::Result<Transport> {
        let Some((mut config, _)) = self.config.clone().filter(|_| endpoint.secure) else {
            return Ok(Transport::Plain(socket));
        };
        config.client_auth_cert_resolver = certificate;
        // HTTP/1.1 goes without ALPN, since etcd offers only h2 there.
        if alpn == Alpn::Http2 {
            config.alpn_protocols = vec![Alpn::Http2.name().into(), Alpn::Http1.name().into()];
        }
        let stream = TlsConnector::from(Arc::new(config)).connect(self.name_of(endpoint)?, socket).await?;
        Ok(Transport::Tls(Box::new(stream.into())))
    }

    fn name_of(&self, endpoint: &Endpoint) -> io::Result<ServerName<'static>> {
        ServerName::try_from(self.server_name.as_deref().unwrap_or(endpoint.host()).to_owned())
            .map_err(io::Error::other)
    }

    /// Whether a server at `endpoint` would be trusted with this chain. The error says why not.
    pub fn verify(&self, chain: &[CertificateDer], endpoint: &Endpoint) -> Result<(), String> {
        let (Some((_, verifier)), Some((leaf, intermediates))) = (&self.config, chain.split_first()) else {
            return Err("there is no CA to check it against".into());
        };
        let name = self.name_of(endpoint).map_err(|error| error.to_string())?;
        let verified = verifier.verify_server_cert(leaf, intermediates, &name, &[], UnixTime::now());
        verified.map(drop).map_err(|error| explain(&error, self.ca.as_deref(), None))
    }

    /// Says why a new upstream connection failed. In TLS 1.3 a refused certificate shows only at the first read.
    pub fn explain(&self, endpoint: &Endpoint, text: &str, error: Option<&io::Error>) -> String {
        let cause = match error.and_then(tls_error) {
            Some(error) => explain(error, self.ca.as_deref(), self.cert.as_deref()),
            // h2 keeps only the text of an error.
            None if text.contains("received fatal alert") => refused_us(text, self.cert.as_deref()),
            None if endpoint.secure => format!("{text}; does it speak TLS?"),
            None => format!("{text}; does it want https?"),
        };
        format!("the connection to {endpoint} failed: {cause}")
    }
}
