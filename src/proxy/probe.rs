//! Finds out whether a listener could reach its upstreams, without making a call.

use std::sync::Arc;
use std::time::Duration;

use super::config::ListenerConfig;
use super::dial;
use super::tls::{Connector, certified_key};
use super::transport::Alpn;

const LIMIT: Duration = Duration::from_secs(10);

/// The error says why not.
pub async fn probe(config: &ListenerConfig) -> Result<(), String> {
    let connector = Connector::new(&config.upstream_tls, None).map_err(|error| error.to_string())?;
    let own =
        config.upstream_tls.identity.as_ref().map(certified_key).transpose().map_err(|error| error.to_string())?;
    let own = own.map(Arc::new);
    for upstream in &config.upstreams {
        let handshake = async {
            let socket = dial::connect(&upstream.endpoint, None).await.map_err(|error| error.to_string())?;
            connector.secure(socket, &upstream.endpoint, Alpn::Http2, own.clone()).await
        };
        tokio::time::timeout(LIMIT, handshake).await.map_err(|_| format!("no answer in {}s", LIMIT.as_secs()))??;
    }
    Ok(())
}
