//! Which connections a listener takes, by where they come from. Its port must be no way around a firewall.

use std::net::SocketAddr;

use super::Sockets;
use super::address::canonical;
use super::config::ListenerConfig;

pub enum Admission {
    Anybody,
    /// Clients that dialed one of these addresses of this host, and root and the proxy's own user in any case.
    OwnUserOrSteered(Vec<SocketAddr>),
}

impl Admission {
    pub fn new(config: &ListenerConfig, targets: &[SocketAddr]) -> Self {
        let is_restricted = config.own_user_only || (config.intercept.is_some() && !config.exposes_upstream);
        if is_restricted { Self::OwnUserOrSteered(targets.into()) } else { Self::Anybody }
    }

    /// `local` is the proxy's end of the connection, which TPROXY leaves as the client dialed it.
    pub async fn check(&self, source: SocketAddr, local: SocketAddr) -> Result<(), String> {
        let Self::OwnUserOrSteered(targets) = self else { return Ok(()) };
        if targets.contains(&canonical(local)) {
            return Ok(());
        }
        // Where NAT has steered it, the client's own socket still names the target.
        for destination in
            targets.iter().chain([&canonical(local)]).filter(|it| it.is_ipv4() == canonical(source).is_ipv4())
        {
            let found = async { Sockets::open()?.is_own_user(source, *destination).await }.await;
            if found.map_err(|error| format!("cannot tell which user the client is: {error}"))? {
                return Ok(());
            }
        }
        Err("only the proxy's own user on this host, and on Linux root, may dial this listener's own address".into())
    }
}
