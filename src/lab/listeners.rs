//! The listeners that a lab's proxy has, and their names.

use super::{LabSpec, Role};
use crate::rules::model::Link;
use crate::rules::plan::{Deployment, ListenerShape};

/// The listener in front of all apiservers, if there are several.
const BALANCER: &str = "balancer";

fn shape(name: String, link: Link, upstreams: Vec<String>) -> ListenerShape {
    ListenerShape { name, link, upstreams, verifies_clients: true }
}

/// One for each upstream.
fn numbered<'a>(link: Link, upstreams: impl Iterator<Item = &'a String>) -> impl Iterator<Item = ListenerShape> {
    (1..).zip(upstreams).map(move |(number, name)| shape(format!("{link}-{number}"), link, vec![name.clone()]))
}

/// Of the listeners that are opened for what programs in pods serve.
pub fn name_for_pods(link: Link) -> String {
    format!("{link}-pods")
}

impl LabSpec {
    fn names_of(&self, role: Role) -> impl Iterator<Item = &String> {
        self.all(role).map(|component| &component.name)
    }

    pub(super) fn has_peer_link(&self) -> bool {
        self.all(Role::Etcd).count() > 1
    }

    /// Those that last as long as the lab.
    pub(super) fn listeners(&self) -> Vec<ListenerShape> {
        let apiservers: Vec<String> = self.names_of(Role::Apiserver).cloned().collect();
        let balancer = (apiservers.len() > 1).then(|| shape(BALANCER.into(), Link::Kube, apiservers));
        let webhooks = numbered(Link::Webhook, self.webhooks.iter().map(|webhook| &webhook.name));
        numbered(Link::Etcd, self.names_of(Role::Etcd))
            .chain(numbered(Link::Kube, self.names_of(Role::Apiserver)))
            .chain(balancer)
            .chain(numbered(Link::Peer, self.names_of(Role::Etcd).filter(|_| self.has_peer_link())))
            .chain(webhooks.map(|listener| ListenerShape { verifies_clients: false, ..listener }))
            .chain(numbered(Link::Aggregated, self.aggregated_apis.iter().map(|api| &api.name)))
            .collect()
    }

    /// The proxy that this lab will have.
    pub fn deployment(&self) -> Deployment {
        let in_pods = self.components.iter().filter(|each| each.pod.is_some()).map(|each| each.name.clone());
        let in_pods: Vec<String> = in_pods.collect();
        let mut listeners = self.listeners();
        for link in [Link::Webhook, Link::Aggregated].into_iter().filter(|_| !in_pods.is_empty()) {
            let verifies_clients = link.comes_from_front_proxy();
            listeners.push(ListenerShape { verifies_clients, ..shape(name_for_pods(link), link, in_pods.clone()) });
        }
        Deployment {
            listeners,
            members: Some(self.names_of(Role::Etcd).cloned().collect()),
            allow_destructive: true,
            limits: Default::default(),
            advice: Some(
                "A lab has the peer link with several etcd members, and the others with `webhooks`, `aggregatedAPIs` or a program in a pod",
            ),
        }
    }

    /// The listener for a client of this apiserver, or of whichever.
    pub(super) fn listener_for(&self, apiserver: Option<&str>) -> String {
        match self.names_of(Role::Apiserver).position(|name| Some(&**name) == apiserver) {
            None if self.all(Role::Apiserver).count() > 1 => BALANCER.into(),
            index => format!("{}-{}", Link::Kube, index.unwrap_or(0) + 1),
        }
    }
}
