//! The lab's certificate authorities and keys.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use rsa::pkcs8::EncodePrivateKey;
use serde_json::{Value, json};

use super::LabError;
use super::releases::{API_SERVICE, API_SERVICE_NAMES};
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

    /// ECDSA, which is quick to make, for where that slow check does not matter.
    pub fn quick() -> Result<Self, LabError> {
        Ok(Self {
            authorities: Arc::new(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?),
            holders: Arc::new(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?),
        })
    }
}

#[derive(Clone)]
pub struct Authority {
    params: CertificateParams,
    keys: Keys,
    folder: PathBuf,
    pub files: CertifiedKeyFiles,
}

/// In PEM, under the names that the files have in a Secret.
pub struct ServingCertificate(pub [(&'static str, String); 3]);

impl ServingCertificate {
    pub fn into_secret(self, name: &str) -> Value {
        json!({"metadata": {"name": name}, "type": "kubernetes.io/tls", "stringData": Value::from_iter(self.0)})
    }
}

fn subject(name: &str, group: Option<&str>) -> DistinguishedName {
    let mut subject = DistinguishedName::new();
    group.into_iter().for_each(|group| subject.push(DnType::OrganizationName, group));
    subject.push(DnType::CommonName, name);
    subject
}

fn server_params(names: Vec<String>) -> Result<CertificateParams, LabError> {
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name = subject("server", None);
    params.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth);
    Ok(params)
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

    /// For loopback, and for the apiserver as a pod knows it. It is a client's too, since etcd calls itself with it.
    pub fn server(&self) -> Result<CertifiedKeyFiles, LabError> {
        let names = ["localhost", "127.0.0.1", &API_SERVICE.ip().to_string()].map(String::from);
        self.issue("server", server_params(names.into_iter().chain(API_SERVICE_NAMES.map(String::from)).collect())?)
    }

    /// For loopback and these hosts, with this common name. It is a client's too.
    pub fn server_for(&self, name: &str, hosts: impl Iterator<Item = String>) -> Result<CertifiedKeyFiles, LabError> {
        let mut params = server_params(hosts.chain(["127.0.0.1".into()]).collect())?;
        params.distinguished_name = subject(name, None);
        self.issue(&format!("server-{name}"), params)
    }

    /// It has a key of its own, since it is stored where the cluster's users can read it.
    pub fn serving(&self, names: Vec<String>) -> Result<ServingCertificate, LabError> {
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        let certificate = self.sign(server_params(names)?, &key)?;
        let ca = std::fs::read_to_string(&self.files.cert)?;
        Ok(ServingCertificate([("tls.crt", certificate), ("tls.key", key.serialize_pem()), ("ca.crt", ca)]))
    }

    pub fn client(&self, name: &str, group: Option<&str>) -> Result<CertifiedKeyFiles, LabError> {
        let mut params = CertificateParams::default();
        params.distinguished_name = subject(name, group);
        self.issue(&format!("clients/{}", name.replace('/', "-")), params)
    }

    fn issue(&self, stem: &str, params: CertificateParams) -> Result<CertifiedKeyFiles, LabError> {
        save(&self.folder, stem, self.sign(params, &self.keys.holders)?, &self.keys.holders)
    }

    fn sign(&self, mut params: CertificateParams, key: &KeyPair) -> Result<String, LabError> {
        params.key_usages.push(KeyUsagePurpose::DigitalSignature);
        params.extended_key_usages.push(ExtendedKeyUsagePurpose::ClientAuth);
        // Python insists on it from 3.13 on.
        params.use_authority_key_identifier_extension = true;
        // It would otherwise follow from the key.
        params.serial_number = Some(rand::random::<u64>().into());
        let issuer = Issuer::from_params(&self.params, &*self.keys.authorities);
        Ok(params.signed_by(key, &issuer)?.pem())
    }

    /// The key that signs service account tokens, with its public half in place of a certificate.
    pub fn signing_key(&self) -> Result<CertifiedKeyFiles, LabError> {
        save(&self.folder, "service-accounts", self.keys.holders.public_key_pem(), &self.keys.holders)
    }
}
