//! The pieces of nftables rules, in the kernel's own encoding.
//!
//! An attribute's number is its place in the enum of that name in the kernel's `nf_tables.h`.

use std::net::{IpAddr, SocketAddr};

use crate::proxy::netlink::{attribute, nested};

const SYN: u8 = 0x02;
const ACK: u8 = 0x10;
const FIB_RESULT_ADDRTYPE: i32 = 3;
const FIB_F_DADDR: i32 = 2;
const SOCKET_TRANSPARENT: i32 = 0;
const LOOPBACK_INDEX: u32 = 1;

/// One or more expressions. A rule is several of these, joined.
pub type Expressions = Vec<u8>;

#[derive(Clone, Copy)]
pub enum Comparison {
    Is,
    IsNot,
}

pub fn number(kind: u16, value: i32) -> Vec<u8> {
    attribute(kind, &value.to_be_bytes())
}

pub fn text(kind: u16, value: &str) -> Vec<u8> {
    attribute(kind, &[value.as_bytes(), &[0]].concat())
}

fn data(kind: u16, value: &[u8]) -> Vec<u8> {
    nested(kind, &[attribute(1, value)])
}

fn expression(name: &str, attributes: &[Vec<u8>]) -> Expressions {
    nested(1, &[text(1, name), nested(2, attributes)])
}

fn load_meta(key: i32) -> Expressions {
    expression("meta", &[number(1, libc::NFT_REG_1), number(2, key)])
}

fn load_header(base: i32, offset: i32, length: usize) -> Expressions {
    expression("payload", &[number(1, libc::NFT_REG_1), number(2, base), number(3, offset), number(4, length as i32)])
}

fn load_value(register: i32, value: &[u8]) -> Expressions {
    expression("immediate", &[number(1, register), data(2, value)])
}

fn mask(bits: &[u8]) -> Expressions {
    let registers = [number(1, libc::NFT_REG_1), number(2, libc::NFT_REG_1)].concat();
    expression("bitwise", &[registers, number(3, bits.len() as i32), data(4, bits), data(5, &vec![0; bits.len()])])
}

fn compare(loaded: Expressions, comparison: Comparison, value: &[u8]) -> Expressions {
    let operator = match comparison {
        Comparison::Is => libc::NFT_CMP_EQ,
        Comparison::IsNot => libc::NFT_CMP_NEQ,
    };
    [loaded, expression("cmp", &[number(1, libc::NFT_REG_1), number(2, operator), data(3, value)])].concat()
}

fn octets(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => address.octets().into(),
        IpAddr::V6(address) => address.octets().into(),
    }
}

/// An unspecified address stands for any.
pub fn is_sent_to(protocol: i32, destination: SocketAddr) -> Expressions {
    let address = octets(destination.ip());
    let offset = if destination.is_ipv4() { 16 } else { 24 };
    let host = compare(load_header(libc::NFT_PAYLOAD_NETWORK_HEADER, offset, address.len()), Comparison::Is, &address);
    [
        if destination.ip().is_unspecified() { Vec::new() } else { host },
        compare(load_meta(libc::NFT_META_L4PROTO), Comparison::Is, &[protocol as u8]),
        compare(
            load_header(libc::NFT_PAYLOAD_TRANSPORT_HEADER, 2, 2),
            Comparison::Is,
            &destination.port().to_be_bytes(),
        ),
    ]
    .concat()
}

pub fn opens_connection() -> Expressions {
    let flags = [load_header(libc::NFT_PAYLOAD_TRANSPORT_HEADER, 13, 1), mask(&[SYN | ACK])].concat();
    compare(flags, Comparison::Is, &[SYN])
}

/// Looks at the lowest byte only, since network plugins set higher bits on the way.
pub fn mark(comparison: Comparison, mark: u32) -> Expressions {
    compare([load_meta(libc::NFT_META_MARK), mask(&0xff_u32.to_ne_bytes())].concat(), comparison, &mark.to_ne_bytes())
}

/// Whether the destination is an address of this host.
pub fn destination_local(comparison: Comparison) -> Expressions {
    let kind = expression("fib", &[number(1, libc::NFT_REG_1), number(2, FIB_RESULT_ADDRTYPE), number(3, FIB_F_DADDR)]);
    compare(kind, comparison, &u32::from(libc::RTN_LOCAL).to_ne_bytes())
}

pub fn came_over_loopback() -> Expressions {
    compare(load_meta(libc::NFT_META_IIF), Comparison::Is, &LOOPBACK_INDEX.to_ne_bytes())
}

pub fn is_sent_by(uid: u32) -> Expressions {
    compare(load_meta(libc::NFT_META_SKUID), Comparison::Is, &uid.to_ne_bytes())
}

pub fn is_for_transparent_socket() -> Expressions {
    let transparent = expression("socket", &[number(1, SOCKET_TRANSPARENT), number(2, libc::NFT_REG_1)]);
    compare(transparent, Comparison::Is, &[1])
}

/// Whether the set holds the packet's IP version.
pub fn in_set(comparison: Comparison, set: &str) -> Expressions {
    let flags = match comparison {
        Comparison::Is => 0,
        Comparison::IsNot => libc::NFT_LOOKUP_F_INV,
    };
    let lookup = expression("lookup", &[text(1, set), number(2, libc::NFT_REG_1), number(5, flags)]);
    [load_meta(libc::NFT_META_NFPROTO), lookup].concat()
}

/// Adds the packet's IP version to the set, or starts its timeout anew.
pub fn update_set(set: &str) -> Expressions {
    let update = [text(1, set), number(3, libc::NFT_DYNSET_OP_UPDATE), number(4, libc::NFT_REG_1)];
    [load_meta(libc::NFT_META_NFPROTO), expression("dynset", &update)].concat()
}

/// Hands the packet to that socket, unchanged. Without such a socket the rule does not match.
pub fn tproxy(listener: SocketAddr, family: i32) -> Expressions {
    let port = load_value(libc::NFT_REG_2, &listener.port().to_be_bytes());
    let mut attributes = vec![number(1, family), number(3, libc::NFT_REG_2)];
    if listener.ip().is_unspecified() {
        return [port, expression("tproxy", &attributes)].concat();
    }
    attributes.push(number(2, libc::NFT_REG_1));
    [load_value(libc::NFT_REG_1, &octets(listener.ip())), port, expression("tproxy", &attributes)].concat()
}

pub fn dnat(listener: SocketAddr, family: i32) -> Expressions {
    let port = load_value(libc::NFT_REG_2, &listener.port().to_be_bytes());
    if listener.ip().is_unspecified() {
        return [port, expression("redir", &[number(1, libc::NFT_REG_2)])].concat();
    }
    let nat =
        [number(1, libc::NFT_NAT_DNAT), number(2, family), number(3, libc::NFT_REG_1), number(5, libc::NFT_REG_2)];
    [load_value(libc::NFT_REG_1, &octets(listener.ip())), port, expression("nat", &nat)].concat()
}

/// It ends only this chain, so the host's firewall still has its say.
pub fn accept() -> Expressions {
    expression("immediate", &[number(1, libc::NFT_REG_VERDICT), nested(2, &[nested(2, &[number(1, libc::NF_ACCEPT)])])])
}

pub fn reject_with_reset() -> Expressions {
    expression("reject", &[number(1, libc::NFT_REJECT_TCP_RST)])
}
