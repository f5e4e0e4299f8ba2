//! Checks peers' certificates with webpki, and also takes two hand-made kinds that Go takes and webpki does not:
//! an X.509 v1 client certificate signed directly by a trusted CA, and a server certificate that is itself trusted.

use std::path::Path;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{VerifierBuilderError, WebPkiServerVerifier, verify_server_name};
use rustls::crypto::WebPkiSupportedAlgorithms;
use rustls::pki_types::{CertificateDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, Error, RootCertStore, SignatureScheme};
use x509_parser::oid_registry::{OID_PKCS1_SHA1WITHRSA, OID_SHA1_WITH_RSA};
use x509_parser::prelude::{X509Certificate, X509Version};

use super::files::{self, TlsError};
use super::provider;

type Verified<T> = Result<T, Error>;

fn roots(path: &Path) -> Result<(Vec<CertificateDer<'static>>, Arc<RootCertStore>), TlsError> {
    let authorities = files::authorities(path)?;
    let mut store = RootCertStore::empty();
    authorities.iter().try_for_each(|der| store.add(der.clone())).map_err(|error| TlsError::new(path, error))?;
    Ok((authorities, Arc::new(store)))
}

fn check_period(certificate: &X509Certificate, now: UnixTime) -> Verified<()> {
    let validity = certificate.validity();
    let now = now.as_secs() as i64;
    if now < validity.not_before.timestamp() {
        Err(CertificateError::NotValidYet.into())
    } else if now > validity.not_after.timestamp() {
        Err(CertificateError::Expired.into())
    } else {
        Ok(())
    }
}

fn version_one<'a>(der: &'a [u8]) -> Option<X509Certificate<'a>> {
    files::parse(der).filter(|certificate| certificate.version() == X509Version::V1)
}

#[derive(Debug)]
pub struct ClientVerifier {
    standard: Arc<dyn ClientCertVerifier>,
    pub authorities: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
    demand: ClientAuth,
}

/// What a handshake demands of a client. Whatever it shows, it must prove that it has the key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientAuth {
    GoodCertificate,
    GoodCertificateOrNone,
    /// As the apiserver does: a bad certificate is answered request by request.
    Nothing,
}

impl ClientVerifier {
    pub fn new(ca: &Path, demand: ClientAuth) -> Result<Self, TlsError> {
        let (authorities, store) = roots(ca)?;
        let builder = WebPkiClientVerifier::builder_with_provider(store, provider());
        let standard =
            if demand == ClientAuth::GoodCertificate { builder } else { builder.allow_unauthenticated() }.build();
        let algorithms = provider().signature_verification_algorithms;
        Ok(Self { standard: standard.map_err(|error| TlsError::new(ca, error))?, authorities, algorithms, demand })
    }

    pub fn check(&self, leaf: &CertificateDer, chain: &[CertificateDer], now: UnixTime) -> Verified<()> {
        match version_one(leaf) {
            Some(leaf) => self.verify_version_one(&leaf, now),
            None => self.standard.verify_client_cert(leaf, chain, now).map(drop),
        }
    }

    fn verify_version_one(&self, leaf: &X509Certificate, now: UnixTime) -> Verified<()> {
        let is_weak = [OID_PKCS1_SHA1WITHRSA, OID_SHA1_WITH_RSA].contains(&leaf.signature_algorithm.algorithm);
        let signed_it = |ca: X509Certificate| {
            let may_sign = ca.is_ca() || ca.version() == X509Version::V1;
            may_sign && ca.subject() == leaf.issuer() && leaf.verify_signature(Some(ca.public_key())).is_ok()
        };
        if is_weak || !self.authorities.iter().filter_map(|der| files::parse(der)).any(signed_it) {
            return Err(CertificateError::UnknownIssuer.into());
        }
        check_period(leaf, now)
    }
}

impl ClientCertVerifier for ClientVerifier {
    fn client_auth_mandatory(&self) -> bool {
        self.standard.client_auth_mandatory()
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.standard.root_hint_subjects()
    }

    fn verify_client_cert(
        &self,
        leaf: &CertificateDer,
        chain: &[CertificateDer],
        now: UnixTime,
    ) -> Verified<ClientCertVerified> {
        if self.demand != ClientAuth::Nothing {
            self.check(leaf, chain, now)?;
        }
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Verified<HandshakeSignatureValid> {
        let Some(leaf) = version_one(leaf) else { return self.standard.verify_tls12_signature(message, leaf, signed) };
        let key = SubjectPublicKeyInfoDer::from(leaf.public_key().raw);
        let key = webpki::RawPublicKeyEntity::try_from(&key).map_err(|_| CertificateError::BadEncoding)?;
        // In TLS 1.2 a scheme does not name the curve, so it stands for several algorithms.
        let of_scheme = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        let holds = of_scheme
            .flat_map(|(_, all)| *all)
            .any(|algorithm| key.verify_signature(*algorithm, message, signed.signature()).is_ok());
        if holds { Ok(HandshakeSignatureValid::assertion()) } else { Err(CertificateError::BadSignature.into()) }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Verified<HandshakeSignatureValid> {
        match version_one(leaf) {
            Some(leaf) => rustls::crypto::verify_tls13_signature_with_raw_key(
                message,
                &leaf.public_key().raw.into(),
                signed,
                &self.algorithms,
            ),
            None => self.standard.verify_tls13_signature(message, leaf, signed),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.standard.supported_verify_schemes()
    }
}

#[derive(Debug)]
pub struct UpstreamVerifier {
    /// Without it, any certificate will do.
    standard: Option<Arc<WebPkiServerVerifier>>,
    authorities: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl UpstreamVerifier {
    pub fn new(ca: &Path) -> Result<Self, TlsError> {
        let (authorities, store) = roots(ca)?;
        Self::trusting(authorities, store).map_err(|error| TlsError::new(ca, error))
    }

    pub fn pinned(own: &Path) -> Result<Self, TlsError> {
        let chain = files::certificates(own)?;
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(chain.iter().cloned());
        Self::trusting(chain, Arc::new(store)).map_err(|error| TlsError::new(own, error))
    }

    pub fn of_system() -> Result<Self, VerifierBuilderError> {
        let authorities = rustls_native_certs::load_native_certs().certs;
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(authorities.iter().cloned());
        Self::trusting(authorities, Arc::new(store))
    }

    pub fn trusting_any() -> Self {
        Self { standard: None, authorities: Vec::new(), algorithms: provider().signature_verification_algorithms }
    }

    fn trusting(
        authorities: Vec<CertificateDer<'static>>,
        store: Arc<RootCertStore>,
    ) -> Result<Self, VerifierBuilderError> {
        let standard = WebPkiServerVerifier::builder_with_provider(store, provider()).build()?;
        Ok(Self { standard: Some(standard), authorities, ..Self::trusting_any() })
    }
}

impl ServerCertVerifier for UpstreamVerifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Verified<ServerCertVerified> {
        let Some(standard) = &self.standard else { return Ok(ServerCertVerified::assertion()) };
        let Some(trusted) = self.authorities.contains(leaf).then(|| files::parse(leaf)).flatten() else {
            return standard.verify_server_cert(leaf, chain, name, ocsp, now);
        };
        check_period(&trusted, now)?;
        verify_server_name(&ParsedCertificate::try_from(leaf)?, name).map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Verified<HandshakeSignatureValid> {
        rustls::crypto::verify_tls12_signature(message, leaf, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Verified<HandshakeSignatureValid> {
        rustls::crypto::verify_tls13_signature(message, leaf, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
