//! TLS on both legs. Sessions are never resumed, so that every connection proves its certificate anew.

mod client_certificate;
mod connector;
mod files;
mod verify;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use client_certificate::ClientCertificate;
pub use connector::Connector;
pub use files::{TlsError, alternative_names, authorities, can_sign, certificates, certified_key, common_name, parse};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::NoServerSessionStorage;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{CertificateError, ServerConfig};
use tokio_rustls::TlsAcceptor;
pub use verify::ClientAuth;
use verify::ClientVerifier;

use super::tls_config::ServerTls;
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
    Verified(VerifiedCertificate),
    /// With the reason.
    Untrusted(String),
}

pub struct VerifiedCertificate {
    pub leaf: CertificateDer<'static>,
    pub intermediates: Vec<CertificateDer<'static>>,
    pub name: Option<Arc<str>>,
    /// When it, or a certificate that came with it, expires. In Unix seconds.
    pub valid_until: i64,
}

pub struct Acceptor {
    acceptor: TlsAcceptor,
    verifier: Option<Arc<ClientVerifier>>,
    cert: PathBuf,
    own: Arc<CertifiedKey>,
    client_ca: Option<PathBuf>,
}

impl Acceptor {
    pub fn new(tls: &ServerTls, demand: ClientAuth) -> Result<Self, TlsError> {
        let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let builder = builder.map_err(|error| TlsError::new(&tls.identity.cert, error))?;
        let verifier = tls.client_ca.as_ref().map(|ca| ClientVerifier::new(ca, demand).map(Arc::new)).transpose()?;
        let builder = match &verifier {
            Some(verifier) => builder.with_client_cert_verifier(verifier.clone()),
            None => builder.with_no_client_auth(),
        };
        let own = Arc::new(files::certified_key(&tls.identity)?);
        let mut config = builder.with_cert_resolver(Arc::new(SingleCertAndKey::from(own.clone())));
        config.alpn_protocols = vec![Alpn::Http2.name().into(), Alpn::Http1.name().into()];
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Ok(Self {
            acceptor: Arc::new(config).into(),
            verifier,
            own,
            cert: tls.identity.cert.clone(),
            client_ca: tls.client_ca.clone(),
        })
    }

    /// The chain that clients are shown, and its file.
    pub fn certificate(&self) -> (&Path, &[CertificateDer<'static>]) {
        (&self.cert, &self.own.cert)
    }

    /// The CAs that clients are checked against, and their file.
    pub fn client_ca(&self) -> Option<(&Path, &[CertificateDer<'static>])> {
        Some((self.client_ca.as_deref()?, &self.verifier.as_ref()?.authorities))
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
        Caller::Verified(VerifiedCertificate {
            leaf: leaf.clone(),
            intermediates: chain.into(),
            name: common_name(leaf),
            valid_until,
        })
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

/// For a server of kubefault's own. With a client CA, it demands a certificate.
pub fn http1_acceptor(tls: &ServerTls) -> Result<TlsAcceptor, TlsError> {
    let mut config = ServerConfig::clone(Acceptor::new(tls, ClientAuth::GoodCertificate)?.acceptor.config());
    config.alpn_protocols = vec![Alpn::Http1.name().into()];
    Ok(Arc::new(config).into())
}

pub fn is_tls_error(error: &io::Error) -> bool {
    tls_error(error).is_some()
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
