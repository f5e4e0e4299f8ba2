//! `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`, as Go's clients read them.

use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;

use super::Endpoint;

/// The first of the two spellings that is set.
fn variable(name: &str) -> Option<String> {
    [name.into(), name.to_lowercase()].into_iter().find_map(|name| std::env::var(name).ok().filter(|it| !it.is_empty()))
}

impl Endpoint {
    /// The variable that names a proxy for it, and that proxy's URL.
    pub fn proxy_in_environment(&self) -> Option<(&'static str, String)> {
        let name = if self.secure { "HTTPS_PROXY" } else { "HTTP_PROXY" };
        let url = variable(name).filter(|_| !self.bypasses_proxy(&variable("NO_PROXY").unwrap_or_default()))?;
        Some((name, if url.contains("://") { url } else { format!("http://{url}") }))
    }

    fn bypasses_proxy(&self, no_proxy: &str) -> bool {
        let host = self.host().to_lowercase();
        let address = host.parse::<IpAddr>().ok().map(|address| address.to_canonical());
        let matches = |entry: &str| {
            if let Ok(network) = entry.parse::<IpNet>() {
                return address.is_some_and(|address| network.contains(&address));
            }
            if let Ok(socket) = entry.parse::<SocketAddr>() {
                return address == Some(socket.ip()) && self.port() == socket.port();
            }
            if let Some(address) = address {
                return entry.parse() == Ok(address);
            }
            let (domain, port) = entry.split_once(':').map_or((entry, None), |(domain, port)| (domain, Some(port)));
            let is_in_domain = match domain.strip_prefix("*.").or(domain.strip_prefix('.')) {
                Some(parent) => host.ends_with(&format!(".{parent}")),
                None => host == domain || host.ends_with(&format!(".{domain}")),
            };
            is_in_domain && port.is_none_or(|port| port.parse() == Ok(self.port()))
        };
        let no_proxy = no_proxy.to_lowercase();
        let mut entries = no_proxy.split(',').map(str::trim).filter(|entry| !entry.is_empty());
        host == "localhost"
            || address.is_some_and(|address| address.is_loopback())
            || entries.any(|entry| entry == "*" || matches(entry))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_takes_domains_addresses_networks_and_ports() {
        for (host, no_proxy, bypasses) in [
            ("localhost", "", true),
            ("127.0.0.2", "", true),
            ("[::1]", "", true),
            ("a.example", "", false),
            ("a.example", "b, *", true),
            ("A.example", " b , Example", true),
            ("example", "example", true),
            ("example", ".example,*.example", false),
            ("a.example", "*.example", true),
            ("anexample", "example", false),
            ("a.example", "a.example:443", true),
            ("a.example:6443", "a.example:443", false),
            ("192.0.2.7", "192.0.2.0/24", true),
            ("192.0.2.7", "192.0.2.0/30,2.7,192.0.2.7:80", false),
            ("[2001:db8::1]", "2001:db8::1", true),
            ("[2001:db8::1]:6443", "[2001:db8::1]:6443", true),
        ] {
            let endpoint: Endpoint = format!("https://{host}").parse().unwrap();
            assert_eq!(endpoint.bypasses_proxy(no_proxy), bypasses, "{host} in {no_proxy}");
        }
    }
}
