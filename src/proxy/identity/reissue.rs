//! Signs a certificate with a caller's subject, for a key that only the proxy has.
//!
//! The subject is copied byte for byte. rcgen cannot do that: it keeps one value for each attribute, so a
//! user in several groups would lose all but one.

use std::sync::Arc;

use jiff::Timestamp;
use rustls::SignatureScheme;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, Signer, SigningKey};
use x509_parser::oid_registry::OID_X509_EXT_SUBJECT_ALT_NAME;
use yasna::models::ObjectIdentifier;
use yasna::tags::{TAG_GENERALIZEDTIME, TAG_INTEGER, TAG_UTCTIME};
use yasna::{DERWriter, Tag, construct_der};

use crate::proxy::tls::{self, TlsError, VerifiedCertificate};
use crate::proxy::tls_config::CertifiedKeyFiles;

const SIGNATURES: [(SignatureScheme, &[u64]); 4] = [
    (SignatureScheme::ECDSA_NISTP256_SHA256, &[1, 2, 840, 10045, 4, 3, 2]),
    (SignatureScheme::ECDSA_NISTP384_SHA384, &[1, 2, 840, 10045, 4, 3, 3]),
    (SignatureScheme::ED25519, &[1, 3, 101, 112]),
    (SignatureScheme::RSA_PKCS1_SHA256, &[1, 2, 840, 113549, 1, 1, 11]),
];
const COMMON_NAME: &[u64] = &[2, 5, 4, 3];
const ALTERNATIVE_NAMES: &[u64] = &[2, 5, 29, 17];
const EXTENDED_KEY_USAGE: &[u64] = &[2, 5, 29, 37];
const CLIENT_AUTHENTICATION: &[u64] = &[1, 3, 6, 1, 5, 5, 7, 3, 2];

pub struct Issuer {
    chain: Vec<CertificateDer<'static>>,
    name: Vec<u8>,
    period: (i64, i64),
    signer: Box<dyn Signer>,
    algorithm: Vec<u8>,
    /// Of every certificate that it signs. It is made at the start, and never leaves the process.
    key: Arc<dyn SigningKey>,
}

/// Not rcgen's default, P-384: that takes many times as long, in each handshake here and each request at the apiserver.
fn fresh_key() -> Result<(rcgen::KeyPair, Arc<dyn SigningKey>), String> {
    let pair = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).map_err(|error| error.to_string())?;
    let key = tls::provider().key_provider.load_private_key(PrivateKeyDer::Pkcs8(pair.serialize_der().into()));
    Ok((pair, key.map_err(|error| error.to_string())?))
}

pub fn self_signed() -> Result<Arc<CertifiedKey>, String> {
    let (pair, key) = fresh_key()?;
    let mut params = rcgen::CertificateParams::default();
    params.distinguished_name.push(rcgen::DnType::CommonName, "a certificate that kubefault did not trust");
    let certificate = params.self_signed(&pair).map_err(|error| error.to_string())?;
    Ok(Arc::new(CertifiedKey::new(vec![certificate.der().clone()], key)))
}

impl Issuer {
    pub fn new(files: &CertifiedKeyFiles) -> Result<Self, TlsError> {
        let CertifiedKey { cert: chain, key, .. } = tls::certified_key(files)?;
        let authority = chain.first().and_then(|der| tls::parse(der)).filter(tls::can_sign);
        let authority =
            authority.ok_or_else(|| TlsError::new(&files.cert, "is no CA certificate, so it cannot be an issuer"))?;
        let chosen = SIGNATURES.iter().find_map(|(scheme, id)| Some((key.choose_scheme(&[*scheme])?, *id)));
        let (signer, id) = chosen.ok_or_else(|| TlsError::new(&files.key, "cannot sign certificates"))?;
        let algorithm = construct_der(|writer| {
            writer.write_sequence(|sequence| {
                sequence.next().write_oid(&ObjectIdentifier::from_slice(id));
                if signer.scheme() == SignatureScheme::RSA_PKCS1_SHA256 {
                    sequence.next().write_null();
                }
            })
        });
        let period = (authority.validity().not_before.timestamp(), authority.validity().not_after.timestamp());
        let name = authority.subject().as_raw().into();
        let key = fresh_key().map_err(|error| TlsError::new(&files.key, error))?.1;
        Ok(Self { chain, name, period, signer, algorithm, key })
    }

    /// It never outlives the original. etcd looks the serial number of each certificate that it is shown up in its
    /// list of revoked ones, so it keeps the original's, and comes with the original's intermediates.
    pub fn reissue(&self, shown: &VerifiedCertificate) -> Option<Arc<CertifiedKey>> {
        self.reissue_with(shown, |names| Some(names.into()))
    }

    /// `edit_names` gets the value of the `subjectAltName`, if there is one.
    pub fn reissue_with(
        &self,
        shown: &VerifiedCertificate,
        edit_names: impl FnOnce(&[u8]) -> Option<Vec<u8>>,
    ) -> Option<Arc<CertifiedKey>> {
        let original = tls::parse(&shown.leaf)?;
        // etcd can tell callers apart by these too.
        let names = original.extensions().iter().find(|extension| extension.oid == OID_X509_EXT_SUBJECT_ALT_NAME);
        let period = (original.validity().not_before.timestamp(), shown.valid_until);
        let names = match names {
            Some(extension) => Some(edit_names(extension.value)?),
            None => None,
        };
        let mut signed = self.sign(original.raw_serial(), original.subject().as_raw(), period, names.as_deref())?;
        signed.cert.extend_from_slice(&shown.intermediates);
        Some(Arc::new(signed))
    }

    pub fn own(&self) -> Option<Arc<CertifiedKey>> {
        let name = |writer: DERWriter| {
            writer.write_sequence(|attribute| {
                attribute.next().write_oid(&ObjectIdentifier::from_slice(COMMON_NAME));
                attribute.next().write_utf8_string("kubefault");
            })
        };
        let subject =
            construct_der(|writer| writer.write_sequence(|parts| parts.next().write_set(|part| name(part.next()))));
        // Its first byte keeps it positive, and in DER's shortest form.
        let serial = [&[1][..], &rand::random::<[u8; 15]>()].concat();
        self.sign(&serial, &subject, self.period, None).map(Arc::new)
    }

    fn sign(&self, serial: &[u8], subject: &[u8], period: (i64, i64), names: Option<&[u8]>) -> Option<CertifiedKey> {
        let public_key = self.key.public_key()?;
        let period = [period.0, period.1].map(Timestamp::from_second);
        let period = period.map(|time| time.unwrap_or(Timestamp::MAX));
        let usage = construct_der(|writer| {
            writer
                .write_sequence(|usages| usages.next().write_oid(&ObjectIdentifier::from_slice(CLIENT_AUTHENTICATION)))
        });
        let extensions =
            [(EXTENDED_KEY_USAGE, &usage[..])].into_iter().chain(names.map(|names| (ALTERNATIVE_NAMES, names)));
        let body = construct_der(|writer| {
            writer.write_sequence(|fields| {
                fields.next().write_tagged(Tag::context(0), |version| version.write_u8(2));
                fields.next().write_tagged_implicit(TAG_INTEGER, |writer| writer.write_bytes(serial));
                fields.next().write_der(&self.algorithm);
                fields.next().write_der(&self.name);
                fields.next().write_sequence(|ends| period.iter().for_each(|time| write_time(ends.next(), *time)));
                fields.next().write_der(subject);
                fields.next().write_der(&public_key);
                fields.next().write_tagged(Tag::context(3), |all| {
                    all.write_sequence(|all| extensions.for_each(|(id, value)| write_extension(all.next(), id, value)))
                });
            })
        });
        let signature = self.signer.sign(&body).ok()?;
        let certificate = construct_der(|writer| {
            writer.write_sequence(|parts| {
                parts.next().write_der(&body);
                parts.next().write_der(&self.algorithm);
                parts.next().write_bitvec_bytes(&signature, 8 * signature.len());
            })
        });
        let chain = [certificate.into()].into_iter().chain(self.chain.iter().cloned()).collect();
        Some(CertifiedKey::new(chain, self.key.clone()))
    }
}

fn write_extension(writer: DERWriter, id: &[u64], value: &[u8]) {
    writer.write_sequence(|extension| {
        extension.next().write_oid(&ObjectIdentifier::from_slice(id));
        extension.next().write_bytes(value);
    });
}

/// RFC 5280, section 4.1.2.5.
fn write_time(writer: DERWriter, time: Timestamp) {
    let text = time.strftime("%Y%m%d%H%M%SZ").to_string();
    let (tag, text) =
        if ("1950".."2050").contains(&&*text) { (TAG_UTCTIME, &text[2..]) } else { (TAG_GENERALIZEDTIME, &*text) };
    writer.write_tagged_implicit(tag, |writer| writer.write_bytes(text.as_bytes()));
}
