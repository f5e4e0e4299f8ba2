//! What a call shows by itself about who made it.

use crate::rules::model::{Call, Peer, Verb};

/// What the Go module's `Mark` adds to the user agent.
const MARK: &str = " kubefault-controller";
/// The page size of client-go's pager.
const INFORMER_PAGE: &str = "500";
const INSTALLED_BY_ENVTEST: [&str; 3] =
    ["customresourcedefinitions", "mutatingwebhookconfigurations", "validatingwebhookconfigurations"];

/// What a write's body says.
#[derive(Clone, Copy, Default)]
pub struct Clues {
    pub is_custom_resource: bool,
    /// One of its owner references has `controller: true`.
    pub has_controller: bool,
    pub finalizers: Finalizers,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Finalizers {
    #[default]
    Empty,
    /// The fingerprint of the list.
    Listed([u8; 32]),
    /// A patch changes them.
    Patched,
}

impl Clues {
    pub(super) fn is_typical_of_controller(&self, call: &Call) -> bool {
        let is_status = call.object.subresource.as_deref() == Some("status");
        let is_bookkeeping = matches!(call.object.resource.as_deref(), Some("events" | "leases"));
        let makes_dependent = self.has_controller && call.verb == Some(Verb::Create);
        call.effects.writes && ((is_status && self.is_custom_resource) || is_bookkeeping || makes_dependent)
    }
}

pub fn is_marked(peer: &Peer) -> bool {
    peer.user_agent.as_ref().is_some_and(|agent| agent.ends_with(MARK))
}

/// client-go names the program, and `go test` calls that `PACKAGE.test`.
pub fn is_from_go_test(peer: &Peer) -> bool {
    peer.user_agent.as_ref().and_then(|agent| agent.split_once('/')).is_some_and(|(name, _)| name.ends_with(".test"))
}

/// Whether envtest makes such a call before it hands the control plane to the suite.
pub fn is_set_up(call: &Call) -> bool {
    match call.object.resource.as_deref() {
        None => true,
        Some("namespaces") => call.verb == Some(Verb::Get) && call.object.name.as_deref() == Some("default"),
        Some(resource) => {
            INSTALLED_BY_ENVTEST.contains(&resource) && !matches!(call.verb, Some(Verb::List | Verb::Watch))
        }
    }
}

/// By the parameters that client-go's reflector sets. After an expiry its list looks like any pager's.
pub fn is_informers(call: &Call, has_informer: bool) -> bool {
    match call.verb {
        Some(Verb::Watch) => {
            call.parameter("allowWatchBookmarks").is_some() && call.parameter("timeoutSeconds").is_some()
        }
        Some(Verb::List) if call.parameter("resourceVersion").is_some() => {
            call.parameter("resourceVersionMatch").is_none()
        }
        Some(Verb::List) => has_informer && call.parameter("limit") == Some(INFORMER_PAGE),
        _ => false,
    }
}

/// Such as `deployments.apps`.
pub fn resource_of(call: &Call) -> Option<String> {
    Some(format!("{}.{}", call.object.resource.as_ref()?, call.object.group.as_ref()?))
}
