//! The files that the sidecar writes as it starts: its own certificate, and the controller's account folder.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};

use super::{PRIVATE_FOLDER, REAL_ACCOUNT_FOLDER, SHARED_FOLDER};
use crate::proxy::CertifiedKeyFiles;

/// Gives the sidecar's certificate and key.
pub fn write(cluster_ca: &Path) -> io::Result<CertifiedKeyFiles> {
    let [own_ca, serving] = ["ca.crt", "serving.pem"].map(|name| Path::new(PRIVATE_FOLDER).join(name));
    if !serving.exists() {
        let (ca, certificate_and_key) = generate().map_err(io::Error::other)?;
        replace(&own_ca, &ca, 0o644)?;
        replace(&serving, &certificate_and_key, 0o600)?;
    }
    let shared = Path::new(SHARED_FOLDER);
    // With the cluster's, since a controller also checks other servers with this file.
    replace(
        &shared.join("ca.crt"),
        &format!("{}\n{}", fs::read_to_string(cluster_ca)?, fs::read_to_string(own_ca)?),
        0o644,
    )?;
    for name in ["token", "namespace"].into_iter().filter(|name| !shared.join(name).is_symlink()) {
        symlink(Path::new(REAL_ACCOUNT_FOLDER).join(name), shared.join(name))?;
    }
    Ok(CertifiedKeyFiles { cert: serving.clone(), key: serving })
}

/// The CA's key is not kept, so it vouches for nothing but this one certificate, which is only good for loopback.
fn generate() -> Result<(String, String), rcgen::Error> {
    let mut authority = CertificateParams::default();
    authority.distinguished_name.push(DnType::CommonName, "kubefault sidecar CA");
    authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;

    let mut server = CertificateParams::new(["127.0.0.1", "localhost"].map(String::from))?;
    server.distinguished_name.push(DnType::CommonName, "kubefault sidecar");
    server.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    server.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    // Python insists on it from 3.13 on.
    server.use_authority_key_identifier_extension = true;
    let key = KeyPair::generate()?;
    Ok((authority.pem(), server.signed_by(&key, &authority)?.pem() + &key.serialize_pem()))
}

/// A reader finds the old text or the new.
fn replace(path: &Path, text: &str, mode: u32) -> io::Result<()> {
    let mut new = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    new.write_all(text.as_bytes())?;
    new.as_file().set_permissions(Permissions::from_mode(mode))?;
    Ok(new.persist(path).map(drop)?)
}
