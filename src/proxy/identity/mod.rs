//! Who the upstream takes a caller for: itself, or nobody.

mod front_proxy;
mod reissue;

use std::sync::Arc;

use http::{HeaderMap, HeaderName, HeaderValue};
use reissue::Issuer;
use rustls::pki_types::UnixTime;
use rustls::sign::CertifiedKey;

use super::StartError;
use super::config::{IdentityMode, ListenerConfig};
use super::tls::{self, Acceptor, Caller, TlsError};
use crate::model::Link;

pub struct Identity {
    mode: Mode,
    /// Signed by nobody. It stands in for a certificate that failed the check, so that the apiserver gives its own answer.
    untrusted: Option<Arc<CertifiedKey>>,
    strips_headers: bool,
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
pub struct Passport {
    pub certificate: Option<Arc<CertifiedKey>>,
    headers: Vec<(HeaderName, HeaderValue)>,
    valid_until: i64,
    strips_headers: bool,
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
        let on_kube = config.link == Link::Kube;
        let untrusted = (on_kube && config.identity.is_some()).then(reissue::self_signed).transpose();
        let untrusted = untrusted.map_err(|problem| StartError::Config { name: config.name.clone(), problem })?;
        Ok(Self { mode, untrusted, strips_headers: on_kube })
    }

    pub fn passport(&self, caller: &Caller) -> Passport {
        let mut passport = Passport { strips_headers: self.strips_headers, ..Passport::default() };
        passport.certificate = match (&self.mode, caller) {
            (Mode::None, _) | (_, Caller::Anonymous) => None,
            (_, Caller::Untrusted(_)) => self.untrusted.clone(),
            (Mode::Shared(key), Caller::Verified(_)) => Some(key.clone()),
            (Mode::Reissue(issuer), Caller::Verified(shown)) => {
                issuer.reissue(shown).or_else(|| self.untrusted.clone())
            }
            (Mode::FrontProxy(key), Caller::Verified(shown)) => match front_proxy::headers(shown) {
                Some(headers) => {
                    (passport.headers, passport.valid_until) = (headers, shown.valid_until);
                    Some(key.clone())
                }
                None => self.untrusted.clone(),
            },
        };
        passport
    }

    /// For asking etcd its revision.
    pub fn own_certificate(&self) -> Option<Arc<CertifiedKey>> {
        match &self.mode {
            Mode::Shared(key) => Some(key.clone()),
            Mode::Reissue(issuer) => issuer.own(),
            Mode::None | Mode::FrontProxy(_) => None,
        }
    }
}

impl Passport {
    pub fn stamp(&self, headers: &mut HeaderMap) {
        if !self.strips_headers {
            return;
        }
        let claimed: Vec<_> = headers.keys().filter(|name| name.as_str().starts_with("x-remote-")).cloned().collect();
        claimed.iter().for_each(|name| drop(headers.remove(name)));
        // The apiserver checks a certificate at every request, and not once for a connection.
        if !self.headers.is_empty() && UnixTime::now().as_secs() as i64 <= self.valid_until {
            let complete = self.headers.iter().all(|(name, value)| headers.try_append(name, value.clone()).is_ok());
            if !complete {
                headers.remove(front_proxy::USER);
            }
        }
    }
}
