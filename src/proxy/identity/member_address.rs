//! etcd takes a peer's certificate only from an address that the certificate names. Behind the proxy it sees the
//! proxy's address, so the proxy makes that check, and passes the verdict on in the certificate that it signs.

use std::net::{IpAddr, Ipv4Addr};

use yasna::{Tag, construct_der, parse_der};

use crate::proxy::tls;

/// From a range that is reserved for examples.
const NOBODYS_ADDRESS: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 0));
const IP_ADDRESS_TAG: u64 = 7;

/// etcd also takes a wildcard that fits the address's reverse lookup, which this does not.
pub async fn is_named_by(certificate: &[u8], source: IpAddr) -> bool {
    let names = tls::alternative_names(certificate);
    if names.is_empty() || names.contains(&source.to_string()) {
        return true;
    }
    for name in names.iter().filter(|name| !name.starts_with('*')) {
        let mut addresses = tokio::net::lookup_host((name.as_str(), 0)).await.into_iter().flatten();
        if addresses.any(|address| address.ip().to_canonical() == source) {
            return true;
        }
    }
    false
}

/// The value of a `subjectAltName` with which etcd treats the proxy as it would have treated the caller.
pub fn alternative_names(original: &[u8], is_named: bool, proxy: Option<IpAddr>) -> Option<Vec<u8>> {
    let mut names = parse_der(original, |reader| reader.collect_sequence_of(|name| name.read_der())).ok()?;
    if !is_named {
        names.clear();
    }
    let added = if is_named { proxy } else { Some(NOBODYS_ADDRESS) };
    names.extend(added.map(|address| {
        let octets = match address {
            IpAddr::V4(address) => address.octets().to_vec(),
            IpAddr::V6(address) => address.octets().to_vec(),
        };
        construct_der(|writer| writer.write_tagged_implicit(Tag::context(IP_ADDRESS_TAG), |it| it.write_bytes(&octets)))
    }));
    Some(construct_der(|writer| {
        writer.write_sequence_of(|all| names.iter().for_each(|name| all.next().write_der(name)))
    }))
}
