//! The errors that real servers send, by name.

use super::{GrpcCode, Link, Word, words};

words! {
    pub enum Preset {
        RequestTimedOut = "request-timed-out",
        LeaderChanged = "leader-changed",
        NoLeader = "no-leader",
        NoSpace = "no-space",
        Compacted = "compacted",
        TooManyRequests = "too-many-requests",
        RequestTooLarge = "request-too-large",
        LeaseNotFound = "lease-not-found",
        ServerStopped = "server-stopped",
        Conflict = "conflict",
        NotFound = "not-found",
        AlreadyExists = "already-exists",
        Expired = "expired",
        StorageInitializing = "storage-initializing",
        TooLargeResourceVersion = "too-large-resource-version",
        Internal = "internal",
        Unavailable = "unavailable",
        Unauthorized = "unauthorized",
        Forbidden = "forbidden",
        Denied = "denied",
    }
}

impl Preset {
    /// etcd's code and exact text; clients recognise an error by its text.
    pub fn on_etcd(self) -> Option<(GrpcCode, &'static str)> {
        use GrpcCode as Code;
        Some(match self {
            Self::RequestTimedOut => (Code::Unavailable, "etcdserver: request timed out"),
            Self::LeaderChanged => (Code::Unavailable, "etcdserver: leader changed"),
            Self::NoLeader => (Code::Unavailable, "etcdserver: no leader"),
            Self::NoSpace => (Code::ResourceExhausted, "etcdserver: mvcc: database space exceeded"),
            Self::Compacted => (Code::OutOfRange, "etcdserver: mvcc: required revision has been compacted"),
            // etcd's table says ResourceExhausted, but its server returns the error without that code.
            Self::TooManyRequests => (Code::Unknown, "etcdserver: too many requests"),
            Self::RequestTooLarge => (Code::InvalidArgument, "etcdserver: request is too large"),
            Self::LeaseNotFound => (Code::NotFound, "etcdserver: requested lease not found"),
            Self::ServerStopped => (Code::Unavailable, "etcdserver: server stopped"),
            _ => return None,
        })
    }

    /// The apiserver's HTTP status.
    pub fn on_kube(self) -> Option<u16> {
        Some(match self {
            Self::Unauthorized => 401,
            Self::Forbidden => 403,
            Self::NotFound => 404,
            Self::Conflict | Self::AlreadyExists => 409,
            Self::Expired => 410,
            Self::TooManyRequests | Self::StorageInitializing => 429,
            Self::Internal => 500,
            Self::Unavailable => 503,
            Self::TooLargeResourceVersion => 504,
            _ => return None,
        })
    }

    /// A webhook's HTTP status. That of a denial is inside an answer with 200.
    fn on_webhook(self) -> Option<u16> {
        match self {
            Self::Denied => Some(403),
            Self::Unauthorized | Self::NotFound | Self::TooManyRequests | Self::Internal | Self::Unavailable => {
                self.on_kube()
            }
            _ => None,
        }
    }

    /// The gRPC code or HTTP status, if this link has the preset.
    pub fn code(self, link: Link) -> Option<u16> {
        match link {
            Link::Etcd => self.on_etcd().map(|(code, _)| code.number()),
            Link::Kube | Link::Aggregated => self.on_kube(),
            Link::Webhook => self.on_webhook(),
            Link::Peer | Link::Tcp => None,
        }
    }

    pub fn names_on(link: Link) -> Vec<&'static str> {
        let on_link = Self::ALL.iter().filter(|preset| preset.code(link).is_some());
        on_link.map(|preset| preset.as_str()).collect()
    }
}
