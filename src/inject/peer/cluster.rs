//! What all of a proxy's listeners have learnt about an etcd cluster.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use serde::Deserialize;
use tokio::time::Instant;

use super::MemberId;
use super::heartbeats::Leadership;
use crate::rules::model::{Members, Roles};

const MAX_MEMBERS: usize = 256;
const MAX_DIALERS: usize = 1024;
/// After so long without a heartbeat, a lower term is believed. A cluster that is restored counts from the start.
const TERM_MEMORY: Duration = Duration::from_secs(3);

/// Where a connection comes from, and the fingerprint of the certificate that it has shown.
type Origin = (IpAddr, [u8; 32]);

/// A cluster is forgotten with the last connection or upstream that belongs to it.
#[derive(Default)]
pub struct Clusters(Mutex<HashMap<u64, Weak<Cluster>>>);

impl Clusters {
    pub fn get(&self, id: u64) -> Arc<Cluster> {
        let mut all = self.0.lock();
        all.get(&id).and_then(Weak::upgrade).unwrap_or_else(|| {
            let cluster = Arc::new(Cluster { id, known: Mutex::default() });
            all.retain(|_, other| other.strong_count() > 0);
            all.insert(id, Arc::downgrade(&cluster));
            cluster
        })
    }

    /// The name of each cluster's leader.
    pub fn leaders(&self) -> Vec<Arc<str>> {
        let all: Vec<_> = self.0.lock().values().filter_map(Weak::upgrade).collect();
        all.iter().filter_map(|cluster| Some(cluster.members(None, None).roles?.leader)).collect()
    }
}

pub struct Cluster {
    id: u64,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    members: Vec<ListedMember>,
    leadership: Option<(Leadership, Instant)>,
    /// `None` if several members have dialed from there.
    dialers: HashMap<Origin, Option<MemberId>>,
}

/// As a peer port's `/members` has it.
#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "camelCase")]
struct ListedMember {
    id: MemberId,
    /// It is empty until a new member has started.
    #[serde(default)]
    name: String,
    #[serde(default)]
    is_learner: bool,
}

impl Cluster {
    /// Returns whether anything has changed. What is no list of members changes nothing.
    pub fn learn_members(&self, json: &[u8]) -> bool {
        let mut listed: Vec<ListedMember> = serde_json::from_slice(json).unwrap_or_default();
        listed.retain(|member| !member.name.is_empty());
        listed.truncate(MAX_MEMBERS);
        let mut known = self.known.lock();
        let is_news = !listed.is_empty() && listed != known.members;
        if is_news {
            known.members = listed;
        }
        is_news
    }

    /// Returns whether that is another leader than before.
    pub fn learn_leader(&self, seen: Leadership) -> bool {
        let mut known = self.known.lock();
        let is_outdated = |(current, at): (Leadership, Instant)| seen.term < current.term && at.elapsed() < TERM_MEMORY;
        !known.leadership.is_some_and(is_outdated)
            && known.leadership.replace((seen, Instant::now())).is_none_or(|(before, _)| before.leader != seen.leader)
    }

    pub fn learn_dialer(&self, origin: Origin, member: MemberId) {
        let dialers = &mut self.known.lock().dialers;
        if dialers.len() >= MAX_DIALERS {
            dialers.clear();
        }
        let known = dialers.entry(origin).or_insert(Some(member));
        *known = known.filter(|earlier| *earlier == member);
    }

    /// For a request that names no sender, such as a probe or the renewal of a lease.
    pub fn dialer_at(&self, origin: Origin) -> Option<MemberId> {
        *self.known.lock().dialers.get(&origin)?
    }

    pub fn members(&self, from: Option<MemberId>, to: Option<MemberId>) -> Members {
        let known = self.known.lock();
        let name_of = |id: MemberId| known.members.iter().find(|it| it.id == id).map(|it| Arc::from(&*it.name));
        let voters = known.members.iter().filter(|member| !member.is_learner).map(|member| Arc::from(&*member.name));
        let leader = known.leadership.and_then(|(leadership, _)| name_of(leadership.leader));
        let roles = leader.map(|leader| Roles::new(self.id, leader, voters));
        Members { from: from.and_then(name_of), to: to.and_then(name_of), roles }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deposed_leader_and_a_learner_get_no_role() {
        let cluster = Clusters::default().get(1);
        let listed =
            r#"[{"id": 1, "name": "c"}, {"id": 2, "name": "a", "isLearner": true}, {"id": 3, "name": "b"}, {"id": 4}]"#;
        assert!(cluster.learn_members(listed.as_bytes()) && !cluster.learn_members(b"404 page not found"));
        assert!(cluster.learn_leader(Leadership { term: 5, leader: 3 }));
        assert!(!cluster.learn_leader(Leadership { term: 4, leader: 1 }));
        let Members { from, to, roles } = cluster.members(Some(2), Some(4));
        assert_eq!((from.as_deref(), to), (Some("a"), None));
        assert_eq!(roles, Some(Roles { cluster: 1, leader: "b".into(), follower: Some("c".into()) }));
    }

    #[test]
    fn an_origin_that_two_members_share_names_neither() {
        let cluster = Clusters::default().get(1);
        let origin = ([127, 0, 0, 1].into(), [0; 32]);
        let dialers = [7, 7, 8, 7].map(|member| {
            cluster.learn_dialer(origin, member);
            cluster.dialer_at(origin)
        });
        assert_eq!(dialers, [Some(7), Some(7), None, None]);
    }
}
