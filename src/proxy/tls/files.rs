//! Reads certificates and keys, and says what is wrong with those that cannot be used.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use x509_parser::prelude::{FromDer, GeneralName, X509Certificate};
use x509_parser::time::ASN1Time;

use crate::proxy::tls_config::CertifiedKeyFiles;

const MAX_FILE_BYTES: u64 = 4 << 20;

#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", file.display())]
pub struct TlsError {
    file: PathBuf,
    cause: String,
}

impl TlsError {
    pub fn new(file: &Path, cause: impl Display) -> Self {
        Self { file: file.into(), cause: cause.to_string() }
    }
}

fn read(path: &Path) -> Result<Vec<u8>, TlsError> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut bytes));
    read.map_err(|error| TlsError::new(path, format!("cannot be read: {error}")))?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).into())
}

fn mentions(bytes: &[u8], text: &str) -> bool {
    memchr::memmem::find(bytes, text.as_bytes()).is_some()
}

pub fn parse<'a>(der: &'a [u8]) -> Option<X509Certificate<'a>> {
    X509Certificate::from_der(der).ok().map(|(_, certificate)| certificate)
}

/// As Go reads it: of several, the last counts.
pub fn common_name(der: &[u8]) -> Option<Arc<str>> {
    Some(parse(der)?.subject().iter_common_name().last()?.as_str().ok().filter(|name| !name.is_empty())?.into())
}

/// The host names and addresses that it is good for.
pub fn alternative_names(der: &[u8]) -> BTreeSet<String> {
    let in_words = |name: &GeneralName| match *name {
        GeneralName::DNSName(name) => Some(name.to_lowercase()),
        GeneralName::IPAddress(octets) => {
            let v4 = <[u8; 4]>::try_from(octets).map(IpAddr::from);
            Some(v4.or_else(|_| <[u8; 16]>::try_from(octets).map(IpAddr::from)).ok()?.to_string())
        }
        _ => None,
    };
    let Some(certificate) = parse(der) else { return BTreeSet::new() };
    let extension = certificate.subject_alternative_name().ok().flatten();
    extension.iter().flat_map(|extension| &extension.value.general_names).filter_map(in_words).collect()
}

/// At least one, and all of them well formed.
pub fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let bytes = read(path)?;
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&bytes).collect();
    let cause = match all {
        Ok(all) if !all.is_empty() && all.iter().all(|der| parse(der).is_some()) => return Ok(all),
        Ok(all) if !all.is_empty() => "holds a certificate that is not valid X.509".into(),
        Ok(_) if mentions(&bytes, "PRIVATE KEY") => "holds a private key, where a certificate is needed".into(),
        Ok(_) => "holds no certificate in PEM form (-----BEGIN CERTIFICATE-----)".into(),
        Err(error) => format!("is not valid PEM: {error}"),
    };
    Err(TlsError::new(path, cause))
}

pub fn can_sign(certificate: &X509Certificate) -> bool {
    certificate.is_ca() || certificate.subject() == certificate.issuer()
}

pub fn authorities(path: &Path) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let all = certificates(path)?;
    match all.iter().filter_map(|der| parse(der)).any(|certificate| can_sign(&certificate)) {
        true => Ok(all),
        false => Err(TlsError::new(path, "holds no CA certificate; give the file of the CA that signed this one")),
    }
}

fn private_key(path: &Path) -> Result<PrivateKeyDer<'static>, TlsError> {
    let bytes = read(path)?;
    let cause = match PrivateKeyDer::from_pem_slice(&bytes) {
        _ if mentions(&bytes, "ENCRYPTED") => "is encrypted; give the key without a passphrase",
        Ok(key) => return Ok(key),
        Err(_) if mentions(&bytes, "BEGIN CERTIFICATE") => "holds a certificate, where a private key is needed",
        Err(_) => "holds no private key in PEM form (PKCS#1, SEC1 or PKCS#8)",
    };
    Err(TlsError::new(path, cause))
}

/// rustls's own check of a pair would refuse an X.509 v1 certificate.
pub fn certified_key(files: &CertifiedKeyFiles) -> Result<CertifiedKey, TlsError> {
    let chain = certificates(&files.cert)?;
    let supported = "is not a usable key; supported are RSA from 2048 to 4096 bits, ECDSA P-256 and P-384, and Ed25519";
    let key = super::provider().key_provider.load_private_key(private_key(&files.key)?);
    let key = key.map_err(|_| TlsError::new(&files.key, supported))?;
    let leaf = parse(&chain[0]).ok_or_else(|| TlsError::new(&files.cert, "is not valid X.509"))?;
    if key.public_key().is_some_and(|public| public.as_ref() != leaf.public_key().raw) {
        return Err(TlsError::new(
            &files.key,
            format!("is not the key of the first certificate in {}", files.cert.display()),
        ));
    }
    if leaf.validity().not_after < ASN1Time::now() {
        return Err(TlsError::new(&files.cert, format!("expired on {}", leaf.validity().not_after)));
    }
    Ok(CertifiedKey::new(chain, key))
}
