//! The nftables table that steers one address. The kernel removes it when this process's socket closes.
//!
//! An address of this host is steered by TPROXY, which changes nothing in a packet, so the firewall judges it as ever.
//! Any other address takes NAT, after which the firewall sees the listener's. That is for clients that can gain nothing by it.

use std::io;
use std::net::SocketAddr;

use super::expressions::Comparison::{Is, IsNot};
use super::expressions::{self as expr, Expressions, number, text};
use super::lease::LEASE_DURATION;
use crate::proxy::OWN_MARK;
use crate::proxy::netlink::{Netlink, attribute, message, nested};

const OWNED_BY_SOCKET: i32 = 2;
const LEASE_SET: &str = "lease";
/// What `nft` calls `nf_proto`.
const IP_VERSION_TYPE: i32 = 2;
/// Ahead of kube-proxy's, so that a Service's address can be intercepted too.
const NAT_PRIORITY: i32 = libc::NF_IP_PRI_NAT_DST - 10;
/// After all NAT, so that a connection which kube-proxy has sent to the target is seen.
const TPROXY_PRIORITY: i32 = libc::NF_IP_PRI_NAT_DST + 10;
/// Ahead of any rule that could drop a heartbeat or change its mark.
const HEARTBEAT_PRIORITY: i32 = libc::NF_IP_PRI_RAW - 10;

#[derive(Clone, Copy)]
pub struct Steering {
    pub target: SocketAddr,
    pub listener: SocketAddr,
    /// NAT takes every client, and not only root and the proxy's own user.
    pub exposes_upstream: bool,
}

struct Chain {
    name: &'static str,
    kind: &'static str,
    hook: i32,
    priority: i32,
    rules: Vec<Expressions>,
}

pub struct Table {
    kernel: Netlink,
    name: String,
    family: i32,
    steering_chains: Vec<&'static str>,
}

impl Steering {
    /// Whether clients on other hosts and in pods are steered too.
    pub fn takes_other_hosts(&self) -> bool {
        !self.listener.ip().is_loopback() && !self.target.ip().is_loopback()
    }

    fn family(&self) -> i32 {
        if self.target.is_ipv4() { libc::NFPROTO_IPV4 } else { libc::NFPROTO_IPV6 }
    }

    fn new_connection(&self) -> Expressions {
        let to_target = expr::is_sent_to(libc::IPPROTO_TCP, self.target);
        [to_target, expr::opens_connection(), expr::mark(IsNot, OWN_MARK), expr::in_set(Is, LEASE_SET)].concat()
    }

    fn tproxy_chain(&self) -> Chain {
        let from = if self.takes_other_hosts() { Vec::new() } else { expr::came_over_loopback() };
        let wanted = [self.new_connection(), from, expr::destination_local(Is)].concat();
        let steer = [wanted.clone(), expr::tproxy(self.listener, self.family()), expr::accept()].concat();
        // The listener is closed during `partition: refuse`, and its clients must not get to the server then.
        let refuse = [wanted, expr::reject_with_reset()].concat();
        let hook = libc::NF_INET_PRE_ROUTING;
        Chain { name: "prerouting", kind: "filter", hook, priority: TPROXY_PRIORITY, rules: vec![steer, refuse] }
    }

    fn nat_chain(&self, name: &'static str, hook: i32) -> Chain {
        let senders = match self.exposes_upstream {
            true => vec![Vec::new()],
            false => vec![expr::is_sent_by(0), expr::is_sent_by(rustix::process::geteuid().as_raw())],
        };
        let steer = |sender| {
            [self.new_connection(), sender, expr::destination_local(IsNot), expr::dnat(self.listener, self.family())]
                .concat()
        };
        Chain { name, kind: "nat", hook, priority: NAT_PRIORITY, rules: senders.into_iter().map(steer).collect() }
    }

    /// Without the lease, a client of the proxy is reset at its next packet, and so dials the real server.
    fn expiry_chain(&self) -> Chain {
        let reset = |destination| {
            let to_proxy = [expr::is_sent_to(libc::IPPROTO_TCP, destination), expr::in_set(IsNot, LEASE_SET)].concat();
            [to_proxy, expr::is_for_transparent_socket(), expr::reject_with_reset()].concat()
        };
        let rules = vec![reset(self.target), reset(self.listener)];
        Chain { name: "expiry", kind: "filter", hook: libc::NF_INET_LOCAL_IN, priority: 0, rules }
    }
}

fn heartbeat_chain(heartbeats: SocketAddr) -> Chain {
    let rule = [expr::is_sent_to(libc::IPPROTO_UDP, heartbeats), expr::mark(Is, OWN_MARK), expr::update_set(LEASE_SET)];
    let hook = libc::NF_INET_LOCAL_OUT;
    Chain { name: "heartbeat", kind: "filter", hook, priority: HEARTBEAT_PRIORITY, rules: vec![rule.concat()] }
}

impl Table {
    /// It steers for [`LEASE_DURATION`] after each datagram to `heartbeats`.
    pub fn install(steering: &Steering, heartbeats: SocketAddr) -> io::Result<Self> {
        let mut chains = vec![steering.tproxy_chain(), steering.nat_chain("nat-output", libc::NF_INET_LOCAL_OUT)];
        if steering.exposes_upstream && steering.takes_other_hosts() {
            chains.push(steering.nat_chain("nat-prerouting", libc::NF_INET_PRE_ROUTING));
        }
        let table = Self {
            kernel: Netlink::open(rustix::net::netlink::NETFILTER)?,
            name: format!("kubefault-{}-{}", steering.target.ip(), steering.target.port()).replace(':', "_"),
            family: steering.family(),
            steering_chains: chains.iter().map(|chain| chain.name).collect(),
        };
        chains.extend([steering.expiry_chain(), heartbeat_chain(heartbeats)]);
        let new_table = table.request(libc::NFT_MSG_NEWTABLE, libc::NLM_F_EXCL, &[number(2, OWNED_BY_SOCKET)]);
        let mut requests = vec![new_table, table.new_lease_set()];
        for Chain { name, kind, hook, priority, rules } in chains {
            let attributes = [text(3, name), nested(4, &[number(1, hook), number(2, priority)]), text(7, kind)];
            requests.push(table.request(libc::NFT_MSG_NEWCHAIN, 0, &attributes));
            requests.extend(rules.into_iter().map(|rule| table.new_rule(name, libc::NLM_F_APPEND, rule)));
        }
        table.commit(&requests).map(|()| table)
    }

    /// The table stays, since the kernel may stop translating open connections when its last NAT rule goes.
    pub fn let_new_connections_pass(&self) -> io::Result<()> {
        self.commit(
            &self.steering_chains.iter().map(|chain| self.new_rule(chain, 0, expr::accept())).collect::<Vec<_>>(),
        )
    }

    fn new_lease_set(&self) -> Vec<u8> {
        let attributes = [
            text(2, LEASE_SET),
            number(3, libc::NFT_SET_TIMEOUT | libc::NFT_SET_EVAL),
            number(4, IP_VERSION_TYPE),
            number(5, 1),
            number(10, 1),
            attribute(11, &(LEASE_DURATION.as_millis() as u64).to_be_bytes()),
        ];
        self.request(libc::NFT_MSG_NEWSET, 0, &attributes)
    }

    /// It comes first in its chain, unless `flags` has `NLM_F_APPEND`.
    fn new_rule(&self, chain: &str, flags: i32, rule: Expressions) -> Vec<u8> {
        self.request(libc::NFT_MSG_NEWRULE, flags, &[text(2, chain), nested(4, &[rule])])
    }

    fn request(&self, kind: i32, flags: i32, attributes: &[Vec<u8>]) -> Vec<u8> {
        let body = [vec![self.family as u8, 0, 0, 0], text(1, &self.name), attributes.concat()].concat();
        message((libc::NFNL_SUBSYS_NFTABLES << 8 | kind) as u16, libc::NLM_F_CREATE | libc::NLM_F_ACK | flags, &body)
    }

    /// All of them take effect, or none.
    fn commit(&self, requests: &[Vec<u8>]) -> io::Result<()> {
        let border = |kind: i32| message(kind as u16, 0, &[0, 0, 0, libc::NFNL_SUBSYS_NFTABLES as u8]);
        let batch = [border(libc::NFNL_MSG_BATCH_BEGIN), requests.concat(), border(libc::NFNL_MSG_BATCH_END)];
        self.kernel.ask(&batch.concat(), requests.len(), |_| {})
    }
}
