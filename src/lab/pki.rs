//! The lab's certificate authorities and keys.

use std::path::{Path, PathBuf};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};

use super::LabError;
use crate::proxy::CertifiedKeyFiles;

pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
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
    pub fn new(parent: &Path, name: &str) -> Result<Self, LabError> {
        let folder = parent.join(name);
        std::fs::create_dir_all(folder.join("clients"))?;
        let mut params = CertificateParams::default();
        params.distinguished_name = subject(&format!("kubefault lab {name} CA"), None);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate()?)?;
        Ok(Self { files: save(&folder, "ca", issuer.pem(), issuer.key())?, issuer, folder })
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
        self.issue(&format!("clients/{name}"), params)
    }

    fn issue(&self, stem: &str, mut params: CertificateParams) -> Result<CertifiedKeyFiles, LabError> {
        params.key_usages.push(KeyUsagePurpose::DigitalSignature);
        params.extended_key_usages.push(ExtendedKeyUsagePurpose::ClientAuth);
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        save(&self.folder, stem, params.signed_by(&key, &self.issuer)?.pem(), &key)
    }

    /// The key that signs service account tokens, with its public half in place of a certificate.
    pub fn signing_key(&self) -> Result<CertifiedKeyFiles, LabError> {
        let key = KeyPair::generate()?;
        save(&self.folder, "service-accounts", key.public_key_pem(), &key)
    }
}
