//! All that a listener reads from files. It is replaced as a whole, so that the checks between its parts always hold.

use std::sync::Arc;

use super::StartError;
use super::config::{IdentityMode, ListenerConfig};
use super::identity::Identity;
use super::tls::{Acceptor, ClientAuth, Connector};
use crate::proxy::reloadable::Reloadable;
use crate::rules::model::Link;

pub struct Credentials {
    pub identity: Identity,
    pub acceptor: Option<Acceptor>,
    pub connector: Connector,
}

pub fn load(config: &ListenerConfig) -> Result<Arc<Reloadable<Credentials>>, StartError> {
    config.check().map_err(|problem| StartError::Config { name: config.name.clone(), problem: problem.into() })?;
    let subject = format!("the certificates of listener {}", config.name);
    let own = config.clone();
    Reloadable::new(subject, config.tls_files(), move || read(&own))
}

fn read(config: &ListenerConfig) -> Result<Credentials, StartError> {
    let demand = match config.link {
        Link::Kube if !matches!(config.identity, Some(IdentityMode::Lend)) => ClientAuth::Nothing,
        // A caller without a certificate gets none, and may have a token.
        Link::Aggregated => ClientAuth::GoodCertificateOrNone,
        // Whoever gets through acts with the proxy's certificate, so then each caller must have one of its own.
        _ if config.upstream_tls.identity.is_some() => ClientAuth::GoodCertificate,
        Link::Etcd | Link::Kube | Link::Peer | Link::Webhook | Link::Tcp => ClientAuth::GoodCertificateOrNone,
    };
    let acceptor = config.tls.as_ref().map(|tls| Acceptor::new(tls, demand)).transpose()?;
    Ok(Credentials {
        identity: Identity::new(config, acceptor.as_ref())?,
        acceptor,
        connector: Connector::new(&config.upstream_tls, config.issuer())?,
    })
}
