//! Steers traffic for the real servers' addresses into the proxy, with nftables.

mod table;

use std::collections::HashSet;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use socket2::{Domain, Socket, Type};
use table::Table;

use crate::netlink::sockets::{Connection, Sockets};
use crate::proxy::{ListenerConfig, OWN_MARK, mark_own_connections};

/// A connection that was steered is accepted at once, by this host's own kernel.
const LOOP_CHECK: Duration = Duration::from_millis(200);

#[derive(Debug, thiserror::Error)]
pub enum InterceptError {
    #[error("listener {name} cannot intercept: {problem}")]
    Config { name: String, problem: String },
    #[error("cannot intercept {target}: {problem}")]
    Host { target: SocketAddr, problem: String },
}

/// Traffic flows directly again when this is dropped, or the process dies.
pub struct Interception {
    pub target: SocketAddr,
    pub listener: SocketAddr,
    /// Clients on other hosts and in pods are steered too.
    pub is_from_afar: bool,
    table: Table,
}

impl Interception {
    /// For each address that the listener, which is bound to `address`, is to intercept.
    pub fn of_listener(config: &ListenerConfig, address: SocketAddr) -> Result<Vec<Self>, InterceptError> {
        let refused = |problem| InterceptError::Config { name: config.name.clone(), problem };
        let takes = |target: &SocketAddr| {
            target.is_ipv4() == address.is_ipv4() || (address.is_ipv6() && address.ip().is_unspecified())
        };
        let mut targets = match &config.intercept {
            None => return Ok(Vec::new()),
            Some(named) if !named.is_empty() => named.clone(),
            Some(_) => {
                let endpoint = &config.upstreams[0].endpoint;
                endpoint.resolve().map_err(|error| refused(format!("{endpoint}: {error}")))?
            }
        };
        targets.iter_mut().for_each(|target| target.set_ip(target.ip().to_canonical()));
        targets.sort();
        targets.dedup();
        if let Some(other) = targets.iter().find(|target| !takes(target)) {
            return Err(refused(format!(
                "it listens on {address}, which takes no traffic for {other}; listen on [::] for both IP versions"
            )));
        }
        targets.into_iter().map(|target| Self::start(target, address)).collect()
    }

    fn start(target: SocketAddr, listener: SocketAddr) -> Result<Self, InterceptError> {
        let failed = |problem: String| InterceptError::Host { target, problem };
        let probe =
            Socket::new(Domain::for_address(target), Type::STREAM, None).map_err(|error| failed(error.to_string()))?;
        probe.set_mark(OWN_MARK).map_err(|error| failed(format!("that needs root, or CAP_NET_ADMIN ({error})")))?;
        mark_own_connections();
        // The kernel would drop what comes from elsewhere and is sent to loopback.
        let is_from_afar = !listener.ip().is_loopback() && !target.ip().is_loopback();
        let table = Table::install(target, listener, is_from_afar).map_err(|error| {
            failed(match error.raw_os_error() {
                Some(libc::EEXIST | libc::EPERM) => {
                    format!("another kubefault does so already, or CAP_NET_ADMIN is missing ({error})")
                }
                _ => format!("that needs Linux 5.13 or later, with nftables and its NAT ({error})"),
            })
        })?;
        let interception = Self { target, listener, is_from_afar, table };
        match interception.catches(&probe) {
            Ok(false) => Ok(interception),
            Ok(true) => {
                Err(failed("another rule changes packet marks, so the proxy would be steered to itself".into()))
            }
            Err(error) => Err(failed(format!("cannot list this host's connections: {error}"))),
        }
    }

    fn catches(&self, probe: &Socket) -> io::Result<bool> {
        if probe.connect_timeout(&self.target.into(), LOOP_CHECK).is_err() {
            return Ok(false);
        }
        let own = probe.local_addr()?.as_socket();
        let is_caught = |it: &Connection| {
            Some(it.remote) == own && it.local != self.target && it.local.port() == self.listener.port()
        };
        Ok(!Sockets::open()?.find(is_caught)?.is_empty())
    }

    /// Counts the connections that are older than the rule, and with `reset` ends them, so that their clients dial again.
    pub fn older_connections(&self, reset: bool) -> Result<usize, InterceptError> {
        let handle = || {
            let (sockets, mut clients) = (Sockets::open()?, HashSet::new());
            let mut older =
                sockets.find(|it| it.remote == self.target || (self.is_from_afar && it.local == self.target))?;
            let steered = sockets.find(|it| it.local.port() == self.listener.port() && it.local != self.target)?;
            clients.extend(steered.iter().map(|it| it.remote));
            // A client on this host shows with both ends.
            older.retain(|it| clients.insert(if it.remote == self.target { it.local } else { it.remote }));
            older.iter().filter(|_| reset).try_for_each(|it| sockets.reset(it)).map(|()| older.len())
        };
        handle().map_err(|error: io::Error| InterceptError::Host {
            target: self.target,
            problem: format!(
                "cannot move older connections, which needs a kernel with CONFIG_INET_DIAG_DESTROY ({error})"
            ),
        })
    }

    pub fn let_new_connections_pass(&self) -> io::Result<()> {
        self.table.let_new_connections_pass()
    }
}
