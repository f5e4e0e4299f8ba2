//! The signs that a component is ready.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use ureq::Agent;
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};

use crate::proxy::{CertifiedKeyFiles, crypto_provider};

const PROBE_LIMIT: Duration = Duration::from_secs(5);

pub enum Sign {
    /// The URL answers 200. If that is a Node, it says that it is Ready.
    Answers(Agent, String),
    /// The proxy has seen a call from it.
    Calls(Arc<AtomicU64>),
}

/// A client that goes around the proxy.
pub fn prober(ca: &Path, client: &CertifiedKeyFiles) -> io::Result<Agent> {
    let certificate = |path: &Path| Certificate::from_pem(&std::fs::read(path)?).map_err(io::Error::other);
    let key = PrivateKey::from_pem(&std::fs::read(&client.key)?).map_err(io::Error::other)?;
    let tls = TlsConfig::builder()
        .unversioned_rustls_crypto_provider(crypto_provider())
        .root_certs(RootCerts::new_with_certs(&[certificate(ca)?]))
        .client_cert(Some(ClientCert::new_with_certs(&[certificate(&client.cert)?], key)));
    Ok(Agent::config_builder().tls_config(tls.build()).proxy(None).timeout_global(Some(PROBE_LIMIT)).build().into())
}

impl Sign {
    pub fn reset(&self) {
        if let Self::Calls(count) = self {
            count.store(0, Ordering::Relaxed);
        }
    }

    /// The error says what is missing.
    pub async fn look(&self) -> Result<(), String> {
        let (agent, url) = match self {
            Self::Calls(count) if count.load(Ordering::Relaxed) > 0 => return Ok(()),
            Self::Calls(_) => return Err("it has not reported to the API".into()),
            Self::Answers(agent, url) => (agent.clone(), url.clone()),
        };
        let probe = tokio::task::spawn_blocking(move || {
            let body = agent.get(&url).call().and_then(|response| response.into_body().read_to_string());
            let body = body.map_err(|error| format!("{url}: {error}"))?;
            let is_unready_node = body.starts_with(r#"{"kind":"Node""#) && !body.contains(r#""reason":"KubeletReady""#);
            if is_unready_node { Err("its Node is not Ready".into()) } else { Ok(()) }
        });
        probe.await.map_err(|error| error.to_string())?
    }
}
