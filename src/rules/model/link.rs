//! The links, and what each can do.
//!
//! Code asks here or matches on every link, and never compares with one. So the compiler lists what a new link has to decide.

use super::words;

words! {
    /// The protocol of a listener.
    pub enum Link {
        Etcd = "etcd",
        Kube = "kube",
        Peer = "peer",
        Webhook = "webhook",
        Aggregated = "aggregated",
        Tcp = "tcp",
    }
}

impl Link {
    /// Otherwise TLS passes through the proxy as any bytes do.
    pub fn ends_tls(self) -> bool {
        match self {
            Self::Etcd | Self::Kube | Self::Peer | Self::Webhook | Self::Aggregated => true,
            Self::Tcp => false,
        }
    }

    /// Faults act on single HTTP requests. Otherwise they act on bytes.
    pub fn has_calls(self) -> bool {
        match self {
            Self::Etcd | Self::Kube | Self::Webhook | Self::Aggregated => true,
            Self::Peer | Self::Tcp => false,
        }
    }

    /// Calls read, write and watch what the server stores.
    pub fn has_store(self) -> bool {
        match self {
            Self::Etcd | Self::Kube | Self::Aggregated => true,
            Self::Peer | Self::Webhook | Self::Tcp => false,
        }
    }

    /// Calls need HTTP/2 and fail with gRPC's codes. Any other HTTP on the port is passed on as it is.
    pub fn is_grpc(self) -> bool {
        match self {
            Self::Etcd => true,
            Self::Kube | Self::Peer | Self::Webhook | Self::Aggregated | Self::Tcp => false,
        }
    }

    /// Calls are about keys and their revisions, as etcd stores them.
    pub fn has_keys(self) -> bool {
        match self {
            Self::Etcd => true,
            Self::Kube | Self::Peer | Self::Webhook | Self::Aggregated | Self::Tcp => false,
        }
    }

    /// The server is kube-apiserver, and authenticates each request by itself.
    pub fn is_kubernetes_api(self) -> bool {
        match self {
            Self::Kube => true,
            Self::Etcd | Self::Peer | Self::Webhook | Self::Aggregated | Self::Tcp => false,
        }
    }

    /// The client is an apiserver that names its own callers in headers.
    pub fn comes_from_front_proxy(self) -> bool {
        match self {
            Self::Aggregated => true,
            Self::Etcd | Self::Kube | Self::Peer | Self::Webhook | Self::Tcp => false,
        }
    }

    /// A connection carries Raft's messages from one etcd member to another.
    pub fn is_between_members(self) -> bool {
        match self {
            Self::Peer => true,
            Self::Etcd | Self::Kube | Self::Webhook | Self::Aggregated | Self::Tcp => false,
        }
    }
}
