//! Certificate authorities for the tests.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, IsCa, KeyPair};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::process::Folder;

pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    folder: Folder,
    client: OnceLock<Identity>,
    pub files: Identity,
}

/// The paths of a certificate and its key.
#[derive(Clone)]
pub struct Identity {
    pub cert: String,
    pub key: String,
}

#[allow(deprecated, reason = "it is the provider that kubefault is built with")]
pub fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    use rustls::crypto::ring::{default_provider, kx_group};
    // As Go's clients choose.
    rustls::crypto::CryptoProvider { kx_groups: vec![kx_group::X25519], ..default_provider() }.into()
}

fn save(folder: &Folder, name: &str, cert: String, key: &KeyPair) -> Identity {
    static SAVED: AtomicUsize = AtomicUsize::new(0);
    let stem = format!("{}-{}", name.replace(':', "-"), SAVED.fetch_add(1, Ordering::Relaxed));
    Identity {
        cert: folder.write(&format!("{stem}.crt"), cert),
        key: folder.write(&format!("{stem}.key"), key.serialize_pem()),
    }
}

impl Authority {
    pub fn new(name: &str) -> Self {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let issuer =
            CertifiedIssuer::self_signed(params, KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap())
                .unwrap();
        let folder = Folder::new();
        Self { files: save(&folder, name, issuer.pem(), issuer.key()), issuer, folder, client: OnceLock::new() }
    }

    /// Good for a client, and for a server on loopback.
    pub fn issue(&self, name: &str) -> Identity {
        self.issue_with(name, |_| {})
    }

    /// The same certificate each time.
    pub fn client(&self) -> &Identity {
        self.client.get_or_init(|| self.issue("client"))
    }

    pub fn issue_expired(&self, name: &str) -> Identity {
        self.issue_with(name, |params| params.not_after = rcgen::date_time_ymd(2020, 1, 1))
    }

    pub fn issue_with(&self, name: &str, change: impl FnOnce(&mut CertificateParams)) -> Identity {
        let mut params = CertificateParams::new(["localhost".into(), "127.0.0.1".into()]).unwrap();
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::CommonName, name);
        change(&mut params);
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
        save(&self.folder, name, params.signed_by(&key, &self.issuer).unwrap().pem(), &key)
    }

    /// The path of a revocation list with these serial numbers.
    pub fn revoke(&self, serials: &[Vec<u8>]) -> String {
        let since = rcgen::date_time_ymd(2020, 1, 1);
        let revoked = |serial: &Vec<u8>| rcgen::RevokedCertParams {
            serial_number: serial.clone().into(),
            revocation_time: since,
            reason_code: None,
            invalidity_date: None,
        };
        let list = rcgen::CertificateRevocationListParams {
            this_update: since,
            next_update: rcgen::date_time_ymd(2100, 1, 1),
            crl_number: 1.into(),
            issuing_distribution_point: None,
            revoked_certs: serials.iter().map(revoked).collect(),
            key_identifier_method: rcgen::KeyIdMethod::Sha256,
        };
        self.folder.write("revoked.crl", list.signed_by(&self.issuer).unwrap().der())
    }

    /// For a client that trusts this authority.
    pub fn client_config(&self, identity: Option<&Identity>, alpn: &str) -> Arc<rustls::ClientConfig> {
        let mut roots = rustls::RootCertStore::empty();
        roots.add(self.issuer.der().clone()).unwrap();
        let builder = rustls::ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let builder = builder.unwrap().with_root_certificates(roots);
        let mut config = match identity {
            Some(identity) => builder.with_client_auth_cert(identity.chain(), identity.private_key()).unwrap(),
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![alpn.into()];
        config.into()
    }
}

impl Identity {
    pub fn chain(&self) -> Vec<CertificateDer<'static>> {
        CertificateDer::pem_file_iter(&self.cert).unwrap().map(Result::unwrap).collect()
    }

    pub fn private_key(&self) -> PrivateKeyDer<'static> {
        PrivateKeyDer::from_pem_file(&self.key).unwrap()
    }
}
