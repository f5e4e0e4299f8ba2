//! Steers traffic for the real servers' addresses into the proxy, with nftables.

mod expressions;
mod lease;
mod table;

use std::collections::HashSet;
use std::io;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use lease::{LEASE_DURATION, Lease, RENEW_PERIOD};
use socket2::{Domain, Socket, Type};
use table::{Steering, Table};

use crate::Error;
use crate::proxy::address::canonical;
use crate::proxy::netlink::sockets::{Connection, Sockets, own_inodes};
use crate::proxy::{ListenerConfig, OWN_MARK, Proxy, mark_own_connections};

/// A connection that was steered is accepted at once, by this host's own kernel.
const CONNECT_TIMEOUT: Duration = Duration::from_millis(200);
const ACCEPT_TIMEOUT: Duration = Duration::from_secs(3);
const ACCEPT_CHECK: Duration = Duration::from_millis(5);

#[derive(Debug, thiserror::Error)]
pub enum InterceptError {
    #[error("listener {name} cannot intercept: {problem}")]
    Config { name: String, problem: String },
    #[error("cannot intercept {target}: {problem}")]
    Host { target: SocketAddr, problem: String },
}

impl From<InterceptError> for Error {
    fn from(error: InterceptError) -> Self {
        if matches!(error, InterceptError::Host { .. }) { Self::could_not_run(error) } else { Self::bad_input(error) }
    }
}

/// Traffic flows directly again when this is dropped, when the process dies, or when [`keep_leases`] stalls.
pub struct Interception {
    steering: Steering,
    table: Table,
    lease: Lease,
}

/// Refuses what could never be steered, and lets the proxy's own connections pass from now on. It changes no rule yet.
pub fn prepare(config: &ListenerConfig) -> Result<(), InterceptError> {
    let refused = |problem| InterceptError::Config { name: config.name.clone(), problem };
    for target in config.targets().map_err(refused)? {
        let takes = |own: SocketAddr| target.is_ipv4() == own.is_ipv4() || (own.is_ipv6() && own.ip().is_unspecified());
        if config.listen_address().is_ok_and(|own| !takes(own)) {
            let listen = &config.listen;
            return Err(refused(format!(
                "it listens on {listen}, which takes no traffic for {target}; listen on [::] for both IP versions"
            )));
        }
        let problem = |error| format!("that needs root, or CAP_NET_ADMIN ({error})");
        let marked = Socket::new(Domain::for_address(target), Type::STREAM, None).and_then(|it| it.set_mark(OWN_MARK));
        marked.map_err(|error| InterceptError::Host { target, problem: problem(error) })?;
        mark_own_connections();
    }
    Ok(())
}

/// Renews the leases for as long as all of the proxy's threads run. Returns with the cause once one has expired.
pub async fn keep_leases(interceptions: &[Interception], proxy: &Proxy) -> String {
    if interceptions.is_empty() {
        return std::future::pending().await;
    }
    while interceptions.iter().all(|interception| interception.lease.renew()) {
        tokio::time::sleep(RENEW_PERIOD).await;
        if tokio::time::timeout(LEASE_DURATION, proxy.wait_for_threads()).await.is_err() {
            break;
        }
    }
    format!("the proxy stood still for {}s or more", LEASE_DURATION.as_secs())
}

impl Interception {
    /// For each address that a listener of `proxy` is to intercept. The listeners must be open.
    pub fn start_all(listeners: &[ListenerConfig], proxy: &Proxy) -> Result<Vec<Self>, InterceptError> {
        let mut all: Vec<Self> = Vec::new();
        for (config, &(_, listener)) in listeners.iter().zip(proxy.addresses()) {
            let refused = |problem| InterceptError::Config { name: config.name.clone(), problem };
            for target in config.targets().map_err(refused)? {
                let steering = Steering { target, listener, exposes_upstream: config.exposes_upstream };
                all.push(Self::start(steering).map_err(|problem| InterceptError::Host { target, problem })?);
                all.iter().for_each(|started| _ = started.lease.renew());
            }
        }
        Ok(all)
    }

    fn start(steering: Steering) -> Result<Self, String> {
        let lease = Lease::new(steering.target).map_err(|error| format!("loopback does not work: {error}"))?;
        let table = Table::install(&steering, lease.address).map_err(|error| match error.raw_os_error() {
            Some(libc::EEXIST | libc::EPERM) => {
                format!("another kubefault does so already, or CAP_NET_ADMIN is missing ({error})")
            }
            _ => format!("that needs Linux 5.13 or later, with nftables and its NAT, TPROXY, socket and fib ({error})"),
        })?;
        lease.renew();
        let interception = Self { steering, table, lease };
        interception.check_steering().map(|()| interception)
    }

    pub fn target(&self) -> SocketAddr {
        self.steering.target
    }

    /// A client must get to the listener, and the proxy's own connection must not.
    fn check_steering(&self) -> Result<(), String> {
        let connect = |mark, timeout| {
            let socket = Socket::new(Domain::for_address(self.target()), Type::STREAM, None)?;
            socket.set_mark(mark)?;
            socket.connect_timeout(&self.target().into(), timeout).map(|()| socket)
        };
        let own = connect(OWN_MARK, CONNECT_TIMEOUT);
        let client = connect(0, ACCEPT_TIMEOUT).map_err(|error| format!("this host cannot connect to it: {error}"))?;
        let unlisted = |error| format!("cannot list this host's connections: {error}");
        // Connections are accepted in order, so once the second has been, all is known of the first.
        let deadline = Instant::now() + ACCEPT_TIMEOUT;
        while !self.has_accepted(&client).map_err(unlisted)? {
            if Instant::now() > deadline {
                return Err("a connection to it does not arrive at the listener; another rule may take it first".into());
            }
            std::thread::sleep(ACCEPT_CHECK);
        }
        match own.map_or(Ok(false), |own| self.has_accepted(&own)).map_err(unlisted)? {
            true => Err("another rule changes packet marks, so the proxy would be steered to itself".into()),
            false => Ok(()),
        }
    }

    fn has_accepted(&self, client: &Socket) -> io::Result<bool> {
        let source = client.local_addr()?.as_socket().map(canonical);
        let ports = [self.target().port(), self.steering.listener.port()];
        let other_ends = Sockets::open()?.find(|it| Some(it.remote) == source && ports.contains(&it.local.port()))?;
        let own = own_inodes()?;
        Ok(other_ends.iter().any(|it| own.contains(&it.inode)))
    }

    fn is_target_local(&self) -> bool {
        // Only an address of this host is its own source.
        let source = || {
            let socket = Socket::new(Domain::for_address(self.target()), Type::DGRAM, None)?;
            socket.connect(&self.target().into())?;
            socket.local_addr().map(|address| address.as_socket().map(|it| it.ip()))
        };
        self.target().ip().is_loopback() || source().is_ok_and(|source| source == Some(self.target().ip()))
    }

    fn takes_every_user(&self) -> bool {
        self.steering.exposes_upstream || self.is_target_local()
    }

    pub fn in_words(&self) -> String {
        let whom = match (self.takes_every_user(), self.steering.takes_other_hosts()) {
            (true, true) => "every client",
            (true, false) => "this host's clients",
            (false, _) => {
                "root and the proxy's user on this host; it is another host's, so others need --expose-upstream"
            }
        };
        format!("new connections to {} are steered to {}, for {whom}", self.target(), self.steering.listener)
    }

    /// Counts the connections that are older than the rule, and with `reset` ends them, so that their clients dial again.
    pub fn older_connections(&self, reset: bool) -> Result<usize, InterceptError> {
        let handle = || {
            let sockets = Sockets::open()?;
            let older = self.find_older(&sockets)?;
            older.iter().filter(|_| reset).try_for_each(|it| sockets.reset(it)).map(|()| older.len())
        };
        handle().map_err(|error: io::Error| InterceptError::Host {
            target: self.target(),
            problem: format!(
                "cannot move older connections, which needs a kernel with CONFIG_INET_DIAG_DESTROY ({error})"
            ),
        })
    }

    fn find_older(&self, sockets: &Sockets) -> io::Result<Vec<Connection>> {
        let target = self.target();
        let is_server_end = |it: &Connection| it.local == target || it.local.port() == self.steering.listener.port();
        let client_of = |it: &Connection| if it.remote == target { it.local } else { it.remote };
        let found = sockets.find(|it| it.remote == target || is_server_end(it))?;
        let own = own_inodes()?;
        let (of_proxy, mut older): (Vec<_>, Vec<_>) = found.into_iter().partition(|it| own.contains(&it.inode));
        let mut clients: HashSet<SocketAddr> = of_proxy.iter().map(client_of).collect();
        let takes_every_user = self.takes_every_user();
        older.retain(|it| {
            let would_be_steered = match it.remote == target {
                true => takes_every_user || it.is_of_own_user(),
                false => it.local == target && self.steering.takes_other_hosts(),
            };
            // A client on this host shows with both ends.
            would_be_steered && clients.insert(client_of(it))
        });
        Ok(older)
    }

    pub fn let_new_connections_pass(&self) -> io::Result<()> {
        self.table.let_new_connections_pass()
    }
}
