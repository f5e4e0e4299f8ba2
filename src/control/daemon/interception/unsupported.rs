//! Without nftables, a listener that is to intercept is refused.

use std::future::pending;

use crate::Error;
use crate::control::config::DaemonConfig;
use crate::proxy::{ListenerConfig, Proxy};
use crate::report::journal::Journal;

pub enum Interception {}

pub fn prepare(config: &ListenerConfig) -> Result<(), Error> {
    if config.intercept.is_none() {
        return Ok(());
    }
    Err(Error::could_not_run(format!(
        "listener {} cannot intercept: that needs Linux; point its clients at the listener instead",
        config.name
    )))
}

pub async fn start(_: &DaemonConfig, _: &Proxy, _: Option<&str>) -> Result<Vec<Interception>, Error> {
    Ok(Vec::new())
}

pub fn handle_older_connections(_: &[Interception], _: bool, _: &Journal) -> Result<(), Error> {
    Ok(())
}

pub async fn keep_leases(_: &[Interception], _: &Proxy) -> String {
    pending().await
}

pub async fn until_outage(_: &[Interception], _: &Proxy) -> String {
    pending().await
}

pub fn let_new_connections_pass(_: &[Interception], _: &Journal) {}
