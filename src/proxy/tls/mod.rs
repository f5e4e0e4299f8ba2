//! TLS on both legs. Sessions are never resumed, so that every connection proves its certificate anew.

mod files;
mod verify;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use files::TlsError;
use rustls::client::Resumption;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::ServerName;
use rustls::server::NoServerSessionStorage;
use rustls::sign::SingleCertAndKey;
use rustls::{CertificateError, ClientConfig, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};
use verify::{ClientVerifier, UpstreamVerifier};

use super::config::{Endpoint, ServerTls, UpstreamTls};
use super::transport::{Alpn, Socket, Transport};

#[allow(deprecated, reason = "ring lacks only post-quantum key exchange, and builds in a fraction of aws-lc's time")]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

pub struct Acceptor {
    acceptor: TlsAcceptor,
    cert: PathBuf,
    client_ca: Option<PathBuf>,
}

impl Acceptor {
    pub fn new(tls: &ServerTls, requires_certificate: bool) -> Result<Self, TlsError> {
        let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let builder = builder.map_err(|error| TlsError::new(&tls.identity.cert, error))?;
        let builder = match &tls.client_ca {
            Some(ca) => builder.with_client_cert_verifier(Arc::new(ClientVerifier::new(ca, requires_certificate)?)),
            None => builder.with_no_client_auth(),
        };
        let mut config =
            builder.with_cert_resolver(Arc::new(SingleCertAndKey::from(files::certified_key(&tls.identity)?)));
        config.alpn_protocols = vec![Alpn::Http2.name().into(), Alpn::Http1.name().into()];
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Ok(Self {
            acceptor: Arc::new(config).into(),
            cert: tls.identity.cert.clone(),
            client_ca: tls.client_ca.clone(),
        })
    }

    /// The connection and the caller's name, or `None` for a client that just left, as a port check does.
    pub async fn accept(&self, socket: Socket) -> Result<Option<(Transport, Option<Arc<str>>)>, String> {
        match self.acceptor.accept(socket).await {
            Ok(stream) => {
                let leaf = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
                let name = leaf.and_then(|leaf| files::common_name(leaf));
                Ok(Some((Transport::Tls(Box::new(stream.into())), name)))
            }
            Err(error) => match tls_error(&error) {
                Some(error) => Err(format!(
                    "TLS with the client failed: {}",
                    explain(error, self.client_ca.as_deref(), Some(&self.cert))
                )),
                None => Ok(None),
            },
        }
    }
}

pub struct Connector {
    /// For HTTP/1.1 and for HTTP/2.
    configs: Option<[Arc<ClientConfig>; 2]>,
    ca: Option<PathBuf>,
    cert: Option<PathBuf>,
}

impl Connector {
    pub fn new(tls: &UpstreamTls) -> Result<Self, TlsError> {
        let configs = |ca: &PathBuf| {
            let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
            let verifier = Arc::new(UpstreamVerifier::new(ca)?);
            let builder = builder
                .map_err(|error| TlsError::new(ca, error))?
                .dangerous()
                .with_custom_certificate_verifier(verifier);
            let mut http1 = match &tls.identity {
                Some(identity) => {
                    builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(files::certified_key(identity)?)))
                }
                None => builder.with_no_client_auth(),
            };
            http1.resumption = Resumption::disabled();
            // HTTP/1.1 goes without ALPN, since etcd offers only h2 there.
            let mut http2 = http1.clone();
            http2.alpn_protocols = vec![Alpn::Http2.name().into()];
            Ok::<_, TlsError>([http1, http2].map(Arc::new))
        };
        let cert = tls.identity.as_ref().map(|identity| identity.cert.clone());
        Ok(Self { configs: tls.ca.as_ref().map(configs).transpose()?, ca: tls.ca.clone(), cert })
    }

    /// Adds TLS if the endpoint has it.
    pub async fn secure(&self, socket: Socket, endpoint: &Endpoint, alpn: Alpn) -> Result<Transport, String> {
        let Some(configs) = self.configs.as_ref().filter(|_| endpoint.secure) else {
            return Ok(Transport::Plain(socket));
        };
        let name = ServerName::try_from(endpoint.host().to_owned()).map_err(|error| format!("{endpoint}: {error}"))?;
        match TlsConnector::from(configs[usize::from(alpn == Alpn::Http2)].clone()).connect(name, socket).await {
            Ok(stream) => Ok(Transport::Tls(Box::new(stream.into()))),
            Err(error) => Err(self.explain(endpoint, &error.to_string(), Some(&error))),
        }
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

fn tls_error(error: &io::Error) -> Option<&rustls::Error> {
    error.get_ref()?.downcast_ref()
}

fn refused_us(alert: &str, our_cert: Option<&Path>) -> String {
    match our_cert {
        Some(cert) => format!("it does not accept the certificate in {} ({alert})", cert.display()),
        None => format!("it wants a client certificate, and the proxy was given none ({alert})"),
    }
}

/// Names the file that a failed handshake is about.
fn explain(error: &rustls::Error, their_ca: Option<&Path>, our_cert: Option<&Path>) -> String {
    let ca = their_ca.unwrap_or(Path::new("")).display();
    match error {
        rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer | CertificateError::BadSignature) => {
            format!("its certificate was not signed by a CA in {ca}")
        }
        rustls::Error::InvalidCertificate(cause) => {
            format!("its certificate, checked against {ca}, is not valid: {cause}")
        }
        rustls::Error::NoCertificatesPresented => {
            format!("it presented no certificate, and one from a CA in {ca} is required")
        }
        rustls::Error::AlertReceived(_) => refused_us(&error.to_string(), our_cert),
        rustls::Error::InvalidMessage(_) => format!("it does not speak TLS ({error})"),
        _ => error.to_string(),
    }
}
