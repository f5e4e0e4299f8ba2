//! Names a caller in the headers that the apiserver takes from an authenticating proxy.

use http::{HeaderName, HeaderValue};
use ring::digest;

use crate::proxy::tls::{self, VerifiedCertificate};

pub const USER: &str = crate::inject::kube::REMOTE_USER;
pub const GROUP: &str = "x-remote-group";
const UID: &str = "x-remote-uid";
const CREDENTIAL_ID: &str = "x-remote-extra-authentication.kubernetes.io%2fcredential-id";
/// The attribute of a subject in which Kubernetes keeps a user's UID.
const UID_ATTRIBUTE: &str = "1.3.6.1.4.1.57683.2";

/// `None` if a name would not arrive exactly as it is: a server trims spaces, and might then see another user.
pub fn headers(shown: &VerifiedCertificate) -> Option<Vec<(HeaderName, HeaderValue)>> {
    let certificate = tls::parse(&shown.leaf)?;
    let credential = format!("X509SHA256={}", hex::encode(digest::digest(&digest::SHA256, &shown.leaf)));
    let subject = certificate.subject();
    let groups = subject.iter_organization().map(|group| (GROUP, group.as_str().ok()));
    let uids = subject.iter_attributes().filter(|attribute| attribute.attr_type().to_id_string() == UID_ATTRIBUTE);
    let all = [(USER, shown.name.as_deref()), (CREDENTIAL_ID, Some(&*credential))].into_iter();
    let header = |(name, value): (&'static str, Option<&str>)| {
        let value = value.filter(|value| !value.is_empty() && value.trim() == *value)?;
        Some((HeaderName::from_static(name), HeaderValue::from_bytes(value.as_bytes()).ok()?))
    };
    all.chain(groups).chain(uids.map(|uid| (UID, uid.as_str().ok()))).map(header).collect()
}
