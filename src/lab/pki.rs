//! The lab's certificate authorities and keys.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use rsa::pkcs8::EncodePrivateKey;

use super::LabError;
use crate::proxy::CertifiedKeyFiles;

/// RSA, since some builds of old releases take 60 ms to check one ECDSA signature, and check one for every request.
/// Such keys are slow to make, so all CAs share one and all certificates another. A lab's files are one owner's anyway.
#[derive(Clone)]
pub struct Keys {
    authorities: Arc<KeyPair>,
    holders: Arc<KeyPair>,
}

impl Keys {
    pub fn generate() -> Result<Self, LabError> {
        let one = || -> Result<_, LabError> {
            let key = rsa::PrivateKey::new(&mut rand::rng(), 2048).map_err(io::Error::other)?;
            Ok(Arc::new(KeyPair::try_from(key.to_pkcs8_der().map_err(io::Error::other)?.as_bytes())?))
        };
        let other = std::thread::spawn(one);
        let holders = one()?;
        Ok(Self { authorities: other.join().map_err(|_| io::Error::other("a key could not be made"))??, holders })
    }

    /// ECDSA, for certificates that no apiserver sees.
    pub fn quick() -> Result<Self, LabError> {
        Ok(Self {
            authorities: Arc::new(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?),
            holders: Arc::new(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?),
        })
    }
}

pub struct Authority {
    params: CertificateParams,
    keys: Keys,
    folder: PathBuf,
    pub files: CertifiedKeyFiles,
}

fn subject(name: &str, group: Option<&str>) -> DistinguishedName {
    let mut subject = DistinguishedName::new();
    group.into_iter().for_each(|group| subject.push(DnType::OrganizationName, group));
    subject.push(DnType::CommonName, name);
    subject
}

fn save(folder: &Path, stem: &str, public_part: String, key: &KeyPair) -> Result<CertifiedKeyFiles, LabError> {
    let files = CertifiedKeyFiles { cert: folder.join(format!("{stem}.crt")), key: folder.join(format!("{stem}.key")) };
    std::fs::write(&files.cert, public_part)?;
    std::fs::write(&files.key, key.serialize_pem())?;
    Ok(files)
}

impl Authority {
    /// Keeps its files in `parent/name`.
    pub fn new(parent: &Path, name: &str, keys: &Keys) -> Result<Self, LabError> {
        let folder = parent.join(name);
        std::fs::create_dir_all(folder.join("clients"))?;
        let mut params = CertificateParams::default();
        params.distinguished_name = subject(&format!("kubefault lab {name} CA"), None);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
        let files = save(&folder, "ca", params.self_signed(&*keys.authorities)?.pem(), &keys.authorities)?;
        Ok(Self { params, keys: keys.clone(), folder, files })
    }

    /// For loopback. It is a client's too, since etcd calls itself with it.
    pub fn server(&self) -> Result<CertifiedKeyFiles, LabError> {
        let mut params = CertificateParams::new(["localhost".into(), "127.0.0.1".into()])?;
        params.distinguished_name = subject("server", None);
        params.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth);
        self.issue("server", params)
    }

    pub fn client(&self, name: &str, group: Option<&str>) -> Result<CertifiedKeyFiles, LabError> {
        let mut params = CertificateParams::default();
        params.distinguished_name = subject(name, group);
        self.issue(&format!("clients/{}", name.replace('/', "-")), params)
    }

    fn issue(&self, stem: &str, mut params: CertificateParams) -> Result<CertifiedKeyFiles, LabError> {
        params.key_usages.push(KeyUsagePurpose::DigitalSignature);
        params.extended_key_usages.push(ExtendedKeyUsagePurpose::ClientAuth);
        // Python insists on it from 3.13 on.
        params.use_authority_key_identifier_extension = true;
        // It would otherwise follow from the key.
        params.serial_number = Some(rand::random::<u64>().into());
        let key = &*self.keys.holders;
        let issuer = Issuer::from_params(&self.params, &*self.keys.authorities);
        save(&self.folder, stem, params.signed_by(key, &issuer)?.pem(), key)
    }

    /// The key that signs service account tokens, with its public half in place of a certificate.
    pub fn signing_key(&self) -> Result<CertifiedKeyFiles, LabError> {
        save(&self.folder, "service-accounts", self.keys.holders.public_key_pem(), &self.keys.holders)
    }
}
