//! The links, and what each can do.
//!
//! Code asks here or matches on every link, and never compares with one. So the compiler lists what a new link has to decide.

use super::words;

words! {
    /// The protocol of a listener.
    pub enum Link { Etcd = "etcd", Kube = "kube", Tcp = "tcp" }
}

impl Link {
    /// The proxy ends TLS and reads HTTP. Otherwise it sees only bytes.
    pub fn has_calls(self) -> bool {
        match self {
            Self::Etcd | Self::Kube => true,
            Self::Tcp => false,
        }
    }

    /// Calls need HTTP/2 and fail with gRPC's codes. Any other HTTP on the port is passed on as it is.
    pub fn is_grpc(self) -> bool {
        match self {
            Self::Etcd => true,
            Self::Kube | Self::Tcp => false,
        }
    }

    /// Calls are about keys and their revisions, as etcd stores them.
    pub fn has_keys(self) -> bool {
        match self {
            Self::Etcd => true,
            Self::Kube | Self::Tcp => false,
        }
    }

    /// Calls follow the Kubernetes API's URLs, and the server authenticates each request as kube-apiserver does.
    pub fn is_kubernetes_api(self) -> bool {
        match self {
            Self::Kube => true,
            Self::Etcd | Self::Tcp => false,
        }
    }
}
