//! What the proxy shows to a server that asks for a certificate.

use std::sync::{Arc, OnceLock};

use rustls::SignatureScheme;
use rustls::client::ResolvesClientCert;
use rustls::sign::CertifiedKey;

/// For one handshake.
#[derive(Debug)]
pub struct ClientCertificate {
    certificate: Option<Arc<CertifiedKey>>,
    requested_authorities: OnceLock<Vec<Vec<u8>>>,
}

impl ClientCertificate {
    pub fn new(certificate: Option<Arc<CertifiedKey>>) -> Arc<Self> {
        Arc::new(Self { certificate, requested_authorities: OnceLock::new() })
    }

    /// The subjects of the CAs that the server named, in DER. `None` if it asked for no certificate.
    pub fn requested_authorities(&self) -> Option<Vec<Vec<u8>>> {
        self.requested_authorities.get().cloned()
    }
}

impl ResolvesClientCert for ClientCertificate {
    fn resolve(&self, authorities: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.requested_authorities.set(authorities.iter().map(|subject| subject.to_vec()).collect()).ok();
        self.certificate.clone()
    }

    fn has_certs(&self) -> bool {
        self.certificate.is_some()
    }
}
