//! The etcd members at the two ends of a connection on the peer link.

use std::sync::Arc;

use serde::Serialize;

use super::words;

words! {
    /// Stands for one member, in a rule or a step.
    pub enum MemberRole { Leader = "leader", Follower = "follower" }
}

/// Who has each role in one cluster, at one time.
#[derive(Clone, Debug, PartialEq)]
pub struct Roles {
    pub cluster: u64,
    pub leader: Arc<str>,
    /// Of the others, the first by name. Proxies that do not know of each other thus pick the same one.
    pub follower: Option<Arc<str>>,
}

impl Roles {
    pub fn new(cluster: u64, leader: Arc<str>, voters: impl Iterator<Item = Arc<str>>) -> Self {
        Self { cluster, follower: voters.filter(|name| *name != leader).min(), leader }
    }

    pub fn holder(&self, role: MemberRole) -> Option<&Arc<str>> {
        match role {
            MemberRole::Leader => Some(&self.leader),
            MemberRole::Follower => self.follower.as_ref(),
        }
    }
}

/// By the way that messages take, which is not always the way that the connection was dialed.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Members {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<Arc<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to: Option<Arc<str>>,
    #[serde(skip)]
    pub roles: Option<Roles>,
}

impl Members {
    pub fn reversed(self) -> Self {
        Self { from: self.to, to: self.from, roles: self.roles }
    }
}
