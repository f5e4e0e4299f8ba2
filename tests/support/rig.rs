//! A real etcd with the proxy in front of it, and a client on either side.

use super::client::Client;
use super::etcd::Etcd;
use super::proxy::Proxy;

pub struct Rig {
    /// Goes through the proxy.
    pub client: Client,
    /// Goes around it, to see what etcd really holds.
    pub direct: Client,
    pub proxy: Proxy,
    pub etcd: Etcd,
}

impl Rig {
    pub fn start(version: &str) -> Self {
        Self::around(Etcd::start(version, &[]))
    }

    pub fn around(etcd: Etcd) -> Self {
        let proxy = Proxy::in_front_of(&etcd.url, &["--allow-destructive"]);
        Self { client: Client::new(proxy.address), direct: Client::new(etcd.address), proxy, etcd }
    }

    /// A whole call over the client's connection. What is not answered after it is being held.
    pub async fn round_trip(&self) {
        self.client.get("unrelated").await.unwrap();
    }
}
