//! Who the upstream takes a caller for: itself, or nobody.

pub mod front_proxy;
mod member_address;
mod reissue;
pub mod trusted_headers;

use std::net::IpAddr;
use std::sync::Arc;

use http::{HeaderMap, HeaderName, HeaderValue};
use reissue::Issuer;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::sign::CertifiedKey;
use tokio::sync::watch;
use trusted_headers::TrustedHeaders;

use super::StartError;
use super::config::{IdentityMode, ListenerConfig};
use super::tls::{self, Acceptor, Caller, TlsError};

pub struct Identity {
    mode: Mode,
    /// Signed by nobody. It stands in for a certificate that failed the check, so that the apiserver gives its own answer.
    untrusted: Option<Arc<CertifiedKey>>,
    strips_headers: bool,
    /// An admitted caller is the apiserver, and may name others.
    admits_front_proxy: bool,
    /// If only some certificates are admitted, these.
    admitted: Option<Vec<CertificateDer<'static>>>,
}

enum Mode {
    None,
    /// Every caller has shown a good certificate of its own, and acts with the proxy's.
    Shared(Arc<CertifiedKey>),
    Reissue(Box<Issuer>),
    FrontProxy(Arc<CertifiedKey>),
}

/// What one caller's upstream connections and requests carry.
#[derive(Default)]
pub struct UpstreamIdentity {
    pub certificate: Option<Arc<CertifiedKey>>,
    headers: Vec<(HeaderName, HeaderValue)>,
    valid_until: i64,
    /// For a caller whose connection has the front proxy's certificate.
    trusted_headers: Option<watch::Receiver<TrustedHeaders>>,
    strips_headers: bool,
    is_front_proxy: bool,
}

impl Identity {
    pub fn new(config: &ListenerConfig, acceptor: Option<&Acceptor>) -> Result<Self, StartError> {
        let own = config.upstream_tls.identity.as_ref();
        let mode = match (&config.identity, own.map(tls::certified_key).transpose()?.map(Arc::new)) {
            (Some(IdentityMode::Reissue(issuer)), _) => Mode::Reissue(Box::new(Issuer::new(issuer)?)),
            (Some(IdentityMode::FrontProxy), Some(key)) => Mode::FrontProxy(key),
            (_, own) => own.map_or(Mode::None, Mode::Shared),
        };
        if let (Mode::FrontProxy(key), Some(own), Some(acceptor)) = (&mode, own, acceptor)
            && matches!(acceptor.judge(&key.cert), Caller::Verified(_))
        {
            let cause = "is an ordinary client certificate, so every caller would act as its owner; give one that the \
                apiserver's --requestheader-client-ca-file signed";
            return Err(TlsError::new(&own.cert, cause).into());
        }
        let on_kube = config.link.is_kubernetes_api();
        let untrusted = (on_kube && config.identity.is_some()).then(reissue::self_signed).transpose();
        let untrusted = untrusted.map_err(|problem| StartError::Config { name: config.name.clone(), problem })?;
        let admitted = match (&mode, &config.identity) {
            (Mode::Shared(key), None) => Some(admitted_certificates(key, config)?),
            _ => None,
        };
        let admits_front_proxy = config.link.comes_from_front_proxy();
        Ok(Self { mode, untrusted, strips_headers: on_kube || admits_front_proxy, admits_front_proxy, admitted })
    }

    pub fn is_front_proxy(&self) -> bool {
        matches!(self.mode, Mode::FrontProxy(_))
    }

    pub fn is_reissue(&self) -> bool {
        matches!(self.mode, Mode::Reissue(_))
    }

    /// The error says why not, and what would change that.
    pub fn admit(&self, caller: &Caller) -> Result<(), String> {
        match (&self.admitted, caller) {
            (Some(admitted), Caller::Verified(shown)) if !admitted.contains(&shown.leaf) => Err(format!(
                "the certificate of `{}` is not the upstream certificate, whose rights it would gain; {}list it with \
                 --allow-client-cert (`allowClientCerts` in a Proxy file)",
                shown.name.as_deref().unwrap_or_default(),
                if self.admits_front_proxy { "if it is an apiserver's, " } else { "use --identity reissue, or " },
            )),
            _ => Ok(()),
        }
    }

    pub fn upstream_identity(
        &self,
        caller: &Caller,
        trusted_headers: &watch::Sender<TrustedHeaders>,
    ) -> UpstreamIdentity {
        let mut upstream_identity =
            UpstreamIdentity { strips_headers: self.strips_headers, ..UpstreamIdentity::default() };
        upstream_identity.certificate = match (&self.mode, caller) {
            (Mode::None, _) | (_, Caller::Anonymous) => None,
            (_, Caller::Untrusted(_)) => self.untrusted.clone(),
            (Mode::Shared(key), Caller::Verified(shown)) => {
                upstream_identity.is_front_proxy = self.admits_front_proxy;
                upstream_identity.valid_until = shown.valid_until;
                Some(key.clone())
            }
            (Mode::Reissue(issuer), Caller::Verified(shown)) => {
                issuer.reissue(shown).or_else(|| self.untrusted.clone())
            }
            (Mode::FrontProxy(key), Caller::Verified(shown)) => match front_proxy::headers(shown) {
                Some(headers) => {
                    (upstream_identity.headers, upstream_identity.valid_until) = (headers, shown.valid_until);
                    upstream_identity.trusted_headers = Some(trusted_headers.subscribe());
                    Some(key.clone())
                }
                None => self.untrusted.clone(),
            },
        };
        upstream_identity
    }

    /// What the upstream is shown for an etcd member that has dialed from `source`.
    pub async fn of_member(&self, caller: &Caller, source: IpAddr, proxy: Option<IpAddr>) -> Option<Arc<CertifiedKey>> {
        let (Mode::Reissue(issuer), Caller::Verified(shown)) = (&self.mode, caller) else { return None };
        let is_named = member_address::is_named_by(&shown.leaf, source).await;
        issuer.reissue_with(shown, |names| member_address::alternative_names(names, is_named, proxy))
    }

    /// For the proxy's own calls.
    pub fn own_certificate(&self) -> Option<Arc<CertifiedKey>> {
        match &self.mode {
            Mode::Shared(key) | Mode::FrontProxy(key) => Some(key.clone()),
            Mode::Reissue(issuer) => issuer.own(),
            Mode::None => None,
        }
    }
}

/// A name would not do: the proxy cannot know which certificates of that name etcd has revoked.
fn admitted_certificates(
    own: &CertifiedKey,
    config: &ListenerConfig,
) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let mut admitted: Vec<_> = own.cert.iter().take(1).cloned().collect();
    for file in &config.allowed_client_certs {
        let mut listed = tls::certificates(file)?;
        listed.retain(|der| tls::parse(der).is_some_and(|certificate| !certificate.is_ca()));
        if listed.is_empty() {
            return Err(TlsError::new(file, "holds only CA certificates; give the client's own"));
        }
        admitted.extend(listed);
    }
    Ok(admitted)
}

impl UpstreamIdentity {
    pub fn stamp(&self, headers: &mut HeaderMap) {
        // A server checks a certificate at every request, and not once for a connection.
        let is_valid = || UnixTime::now().as_secs() as i64 <= self.valid_until;
        if !self.strips_headers || (self.is_front_proxy && is_valid()) {
            return;
        }
        let trusted = self.trusted_headers.as_ref().map(|trusted| trusted.borrow().clone());
        let is_claim = |name: &&HeaderName| {
            trusted_headers::is_conventional(name) || trusted.as_ref().is_some_and(|trusted| trusted.may_include(name))
        };
        let claimed: Vec<_> = headers.keys().filter(is_claim).cloned().collect();
        claimed.iter().for_each(|name| drop(headers.remove(name)));
        if !self.headers.is_empty() && is_valid() {
            let complete = self.headers.iter().all(|(name, value)| headers.try_append(name, value.clone()).is_ok());
            if !complete {
                headers.remove(front_proxy::USER);
            }
        }
    }
}
