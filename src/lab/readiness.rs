//! Waits for a component to serve.

use std::io;
use std::path::Path;
use std::time::Duration;

use tokio::time::Instant;
use ureq::Agent;
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};

use super::{LabError, Process, log_tail};
use crate::proxy::{CertifiedKeyFiles, crypto_provider};

const START_LIMIT: Duration = Duration::from_secs(120);
const PROBE_LIMIT: Duration = Duration::from_secs(5);
const PROBE_PAUSE: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub struct Prober(Agent);

impl Prober {
    pub fn new(ca: &Path, client: &CertifiedKeyFiles) -> io::Result<Self> {
        let certificate = |path: &Path| Certificate::from_pem(&std::fs::read(path)?).map_err(io::Error::other);
        let key = PrivateKey::from_pem(&std::fs::read(&client.key)?).map_err(io::Error::other)?;
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(crypto_provider())
            .root_certs(RootCerts::new_with_certs(&[certificate(ca)?]))
            .client_cert(Some(ClientCert::new_with_certs(&[certificate(&client.cert)?], key)));
        Ok(Self(
            Agent::config_builder()
                .tls_config(tls.build())
                .proxy(None)
                .timeout_global(Some(PROBE_LIMIT))
                .build()
                .into(),
        ))
    }

    pub async fn wait_for(&self, url: &str, name: &str, process: &mut Process, log: &Path) -> Result<(), LabError> {
        let deadline = Instant::now() + START_LIMIT;
        let problem = loop {
            let (agent, target) = (self.0.clone(), url.to_owned());
            let probe = tokio::task::spawn_blocking(move || agent.get(target).call()?.into_body().read_to_vec());
            match (probe.await.map_err(io::Error::other)?, process.exit_status()) {
                (_, Some(status)) => break format!("ended while starting ({status})"),
                (Ok(_), None) => return Ok(()),
                (Err(error), None) if Instant::now() > deadline => {
                    break format!("was not ready within {}s ({url}: {error})", START_LIMIT.as_secs());
                }
                (Err(_), None) => tokio::time::sleep(PROBE_PAUSE).await,
            }
        };
        Err(LabError::NotReady { name: name.into(), problem, tail: log_tail(log, 15) })
    }
}
