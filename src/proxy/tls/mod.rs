//! TLS on both legs. Sessions are never resumed, so that every connection proves its certificate anew.

mod files;
mod verify;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use files::{TlsError, authorities, can_sign, certified_key, common_name, parse};
use rustls::client::Resumption;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::NoServerSessionStorage;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{CertificateError, ClientConfig, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};
pub use verify::Demand;
use verify::{ClientVerifier, UpstreamVerifier};

use super::config::{CertifiedKeyFiles, ServerTls, UpstreamTls, WithoutCa};
use super::endpoint::Endpoint;
use super::transport::{Alpn, Socket, Transport};

#[allow(deprecated, reason = "ring lacks only post-quantum key exchange, and builds in a fraction of aws-lc's time")]
pub fn provider() -> Arc<CryptoProvider> {
    use rustls::crypto::ring::{default_provider, kx_group};
    // Go's order. The default begins with P-384, which would be most of the cost of a connection.
    Arc::new(CryptoProvider {
        kx_groups: vec![kx_group::X25519, kx_group::SECP256R1, kx_group::SECP384R1],
        ..default_provider()
    })
}

/// What a client proved in its handshake.
pub enum Caller {
    Anonymous,
    Verified(Shown),
    /// With the reason.
    Untrusted(String),
}

pub struct Shown {
    pub leaf: CertificateDer<'static>,
    pub name: Option<Arc<str>>,
    /// When it, or a certificate that came with it, expires. In Unix seconds.
    pub valid_until: i64,
}

pub struct Acceptor {
    acceptor: TlsAcceptor,
    verifier: Option<Arc<ClientVerifier>>,
    cert: PathBuf,
    client_ca: Option<PathBuf>,
}

impl Acceptor {
    pub fn new(tls: &ServerTls, demand: Demand) -> Result<Self, TlsError> {
        let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let builder = builder.map_err(|error| TlsError::new(&tls.identity.cert, error))?;
        let verifier = tls.client_ca.as_ref().map(|ca| ClientVerifier::new(ca, demand).map(Arc::new)).transpose()?;
        let builder = match &verifier {
            Some(verifier) => builder.with_client_cert_verifier(verifier.clone()),
            None => builder.with_no_client_auth(),
        };
        let mut config =
            builder.with_cert_resolver(Arc::new(SingleCertAndKey::from(files::certified_key(&tls.identity)?)));
        config.alpn_protocols = vec![Alpn::Http2.name().into(), Alpn::Http1.name().into()];
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Ok(Self {
            acceptor: Arc::new(config).into(),
            verifier,
            cert: tls.identity.cert.clone(),
            client_ca: tls.client_ca.clone(),
        })
    }

    /// The only place where a certificate becomes a caller's name.
    pub fn judge(&self, presented: &[CertificateDer<'static>]) -> Caller {
        let (Some(verifier), Some((leaf, chain))) = (&self.verifier, presented.split_first()) else {
            return Caller::Anonymous;
        };
        let now = UnixTime::now();
        if let Err(error) = verifier.check(leaf, chain, now) {
            return Caller::Untrusted(explain(&error, self.client_ca.as_deref(), None));
        }
        let ends = presented.iter().filter_map(|der| parse(der)).map(|each| each.validity().not_after.timestamp());
        // One that has expired already played no part in the check.
        let valid_until = ends.filter(|end| *end >= now.as_secs() as i64).min().unwrap_or(0);
        Caller::Verified(Shown { leaf: leaf.clone(), name: common_name(leaf), valid_until })
    }

    /// `None` for a client that just left, as a port check does.
    pub async fn accept(&self, socket: Socket) -> Result<Option<(Transport, Caller)>, String> {
        match self.acceptor.accept(socket).await {
            Ok(stream) => {
                let caller = self.judge(stream.get_ref().1.peer_certificates().unwrap_or_default());
                Ok(Some((Transport::Tls(Box::new(stream.into())), caller)))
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

/// For HTTP/1.1, with no client certificates.
pub fn plain_acceptor(files: &CertifiedKeyFiles) -> Result<TlsAcceptor, TlsError> {
    let tls = ServerTls { identity: files.clone(), client_ca: None };
    let mut config = ServerConfig::clone(Acceptor::new(&tls, Demand::Nothing)?.acceptor.config());
    config.alpn_protocols = vec![Alpn::Http1.name().into()];
    Ok(Arc::new(config).into())
}

pub struct Connector {
    config: Option<ClientConfig>,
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
                (Some(ca), _) => UpstreamVerifier::new(ca)?,
                (None, WithoutCa::TrustAny) => UpstreamVerifier::trusting_any(),
                (None, _) => UpstreamVerifier::of_system().map_err(|error| TlsError::new(ca, error))?,
            };
            let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
            let builder = builder.map_err(|error| TlsError::new(ca, error))?.dangerous();
            let mut config = builder.with_custom_certificate_verifier(Arc::new(verifier)).with_no_client_auth();
            config.resumption = Resumption::disabled();
            Ok::<_, TlsError>(config)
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
        let Some(mut config) = self.config.clone().filter(|_| endpoint.secure) else {
            return Ok(Transport::Plain(socket));
        };
        if let Some(certificate) = certificate {
            config.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(certificate));
        }
        // HTTP/1.1 goes without ALPN, since etcd offers only h2 there.
        if alpn == Alpn::Http2 {
            config.alpn_protocols = vec![Alpn::Http2.name().into(), Alpn::Http1.name().into()];
        }
        let name = self.server_name.as_deref().unwrap_or(endpoint.host()).to_owned();
        let name = ServerName::try_from(name).map_err(|error| format!("{endpoint}: {error}"))?;
        match TlsConnector::from(Arc::new(config)).connect(name, socket).await {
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
