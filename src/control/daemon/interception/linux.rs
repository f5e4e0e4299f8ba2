//! Interception with nftables.

use crate::Error;
use crate::control::config::DaemonConfig;
pub use crate::control::intercept::{Interception, keep_leases, prepare};
use crate::proxy::Proxy;
use crate::report::journal::Journal;

/// Steers new connections into the listeners, once those have proved that they can serve them.
pub async fn start(config: &DaemonConfig, proxy: &Proxy, admin: Option<&str>) -> Result<Vec<Interception>, Error> {
    let targets = config.proxy.listeners.iter().flat_map(|listener| listener.targets().unwrap_or_default());
    if let Some(target) = targets.map(|target| target.to_string()).find(|target| Some(&**target) == admin) {
        return Err(Error::bad_input(format!("{target} is the control API, which must not be intercepted")));
    }
    proxy.self_test().await?;
    let all = Interception::start_all(&config.proxy.listeners, proxy)?;
    all.iter().for_each(|interception| proxy.control().injector.journal().notice(&interception.in_words()));
    Ok(all)
}

pub fn handle_older_connections(all: &[Interception], reset: bool, journal: &Journal) -> Result<(), Error> {
    for interception in all {
        let target = interception.target();
        match interception.older_connections(reset) {
            Ok(0) => {}
            Ok(older) if reset => journal.notice(&format!("{older} older connections to {target} were reset")),
            Ok(older) => journal.warn(&format!(
                "{older} older connections to {target} stay direct and meet no fault; --intercept-existing moves them"
            )),
            Err(error) if reset => return Err(error.into()),
            Err(_) => journal.warn(&format!("older connections to {target} stay direct, and meet no fault")),
        }
    }
    Ok(())
}

/// Returns with the cause once clients would be better off without the proxy.
pub async fn until_outage(all: &[Interception], proxy: &Proxy) -> String {
    tokio::select! {
        cause = keep_leases(all, proxy) => cause,
        cause = proxy.until_outage() => cause,
    }
}

pub fn let_new_connections_pass(all: &[Interception], journal: &Journal) {
    for error in all.iter().filter_map(|interception| interception.let_new_connections_pass().err()) {
        journal.warn(&format!("new connections are refused until the proxy has ended: {error}"));
    }
}
