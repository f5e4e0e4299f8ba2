//! The nftables table that steers one address. The kernel removes it when this process's socket closes.
//!
//! An attribute's number is its place in the enum of that name in the kernel's `nf_tables.h`.

use std::io;
use std::net::{IpAddr, SocketAddr};

use crate::netlink::{Netlink, attribute, message, nested};
use crate::proxy::OWN_MARK;

const OWNED_BY_SOCKET: i32 = 2;
/// Ahead of kube-proxy's, so that a Service's address can be intercepted too.
const PRIORITY: i32 = libc::NF_IP_PRI_NAT_DST - 10;
const SYN: u8 = 0x02;
const ACK: u8 = 0x10;

type Expression = Vec<u8>;

pub struct Table {
    kernel: Netlink,
    name: String,
    family: i32,
    chains: Vec<(&'static str, i32)>,
}

fn number(kind: u16, value: i32) -> Vec<u8> {
    attribute(kind, &value.to_be_bytes())
}

fn text(kind: u16, value: &str) -> Vec<u8> {
    attribute(kind, &[value.as_bytes(), &[0]].concat())
}

fn data(kind: u16, value: &[u8]) -> Vec<u8> {
    nested(kind, &[attribute(1, value)])
}

fn expression(name: &str, attributes: &[Vec<u8>]) -> Expression {
    nested(1, &[text(1, name), nested(2, attributes)])
}

fn load_meta(key: i32) -> Expression {
    expression("meta", &[number(1, libc::NFT_REG_1), number(2, key)])
}

fn load_header(base: i32, offset: i32, length: usize) -> Expression {
    expression("payload", &[number(1, libc::NFT_REG_1), number(2, base), number(3, offset), number(4, length as i32)])
}

fn mask(bits: u8) -> Expression {
    let registers = [number(1, libc::NFT_REG_1), number(2, libc::NFT_REG_1)].concat();
    expression("bitwise", &[registers, number(3, 1), data(4, &[bits]), data(5, &[0])])
}

fn compare(how: i32, value: &[u8]) -> Expression {
    expression("cmp", &[number(1, libc::NFT_REG_1), number(2, how), data(3, value)])
}

fn set(register: i32, value: &[u8]) -> Expression {
    expression("immediate", &[number(1, register), data(2, value)])
}

fn octets(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => address.octets().into(),
        IpAddr::V6(address) => address.octets().into(),
    }
}

/// Only a connection's first packet: one that is picked up midway would be reset by the listener.
fn opens_connection_to(target: SocketAddr) -> Vec<Expression> {
    let address = octets(target.ip());
    vec![
        load_header(libc::NFT_PAYLOAD_NETWORK_HEADER, if target.is_ipv4() { 16 } else { 24 }, address.len()),
        compare(libc::NFT_CMP_EQ, &address),
        load_meta(libc::NFT_META_L4PROTO),
        compare(libc::NFT_CMP_EQ, &[libc::IPPROTO_TCP as u8]),
        load_header(libc::NFT_PAYLOAD_TRANSPORT_HEADER, 2, 2),
        compare(libc::NFT_CMP_EQ, &target.port().to_be_bytes()),
        load_header(libc::NFT_PAYLOAD_TRANSPORT_HEADER, 13, 1),
        mask(SYN | ACK),
        compare(libc::NFT_CMP_EQ, &[SYN]),
        load_meta(libc::NFT_META_MARK),
        compare(libc::NFT_CMP_NEQ, &OWN_MARK.to_ne_bytes()),
    ]
}

fn send_to(listener: SocketAddr, family: i32) -> Vec<Expression> {
    let port = set(libc::NFT_REG_2, &listener.port().to_be_bytes());
    if listener.ip().is_unspecified() {
        return vec![port, expression("redir", &[number(1, libc::NFT_REG_2)])];
    }
    let nat =
        [number(1, libc::NFT_NAT_DNAT), number(2, family), number(3, libc::NFT_REG_1), number(5, libc::NFT_REG_2)];
    vec![set(libc::NFT_REG_1, &octets(listener.ip())), port, expression("nat", &nat)]
}

impl Table {
    /// Without `from_afar`, only this host's own clients are steered.
    pub fn install(target: SocketAddr, listener: SocketAddr, from_afar: bool) -> io::Result<Self> {
        let chains = [("output", libc::NF_INET_LOCAL_OUT), ("prerouting", libc::NF_INET_PRE_ROUTING)];
        let table = Self {
            kernel: Netlink::open(rustix::net::netlink::NETFILTER)?,
            name: format!("kubefault-{}-{}", target.ip(), target.port()).replace(':', "_"),
            family: if target.is_ipv4() { libc::NFPROTO_IPV4 } else { libc::NFPROTO_IPV6 },
            chains: chains[..1 + usize::from(from_afar)].into(),
        };
        let rule = [opens_connection_to(target), send_to(listener, table.family)].concat();
        let mut requests = vec![table.request(libc::NFT_MSG_NEWTABLE, libc::NLM_F_EXCL, &[number(2, OWNED_BY_SOCKET)])];
        for (chain, hook) in &table.chains {
            let attributes = [text(3, chain), nested(4, &[number(1, *hook), number(2, PRIORITY)]), text(7, "nat")];
            requests.extend([table.request(libc::NFT_MSG_NEWCHAIN, 0, &attributes), table.first_rule(chain, &rule)]);
        }
        table.commit(&requests).map(|()| table)
    }

    /// The table stays, since the kernel may stop translating open connections when its last NAT rule goes.
    pub fn let_new_connections_pass(&self) -> io::Result<()> {
        let verdict = nested(2, &[nested(2, &[number(1, libc::NF_ACCEPT)])]);
        let accept = [expression("immediate", &[number(1, libc::NFT_REG_VERDICT), verdict])];
        self.commit(&self.chains.iter().map(|(chain, _)| self.first_rule(chain, &accept)).collect::<Vec<_>>())
    }

    fn first_rule(&self, chain: &str, expressions: &[Expression]) -> Vec<u8> {
        self.request(libc::NFT_MSG_NEWRULE, 0, &[text(2, chain), nested(4, expressions)])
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
