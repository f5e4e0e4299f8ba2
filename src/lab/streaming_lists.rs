//! Keeps streaming lists out of a lab that cannot serve them.
//!
//! With `WatchList` on, an apiserver treats every watch from no resourceVersion, or from 0, as a streaming list, and
//! fails it if etcd does not answer progress requests. A client that asks for a streaming list in vain does fall
//! back, but by then its first call has used up a rule's count.

use std::collections::HashMap;

use super::binaries::Binary;
use super::releases::{self, ReleaseFact};
use super::{Component, LabSpec, Role};

/// Read by client-go from 1.30 on.
pub const CLIENT_VARIABLE: &str = "KUBE_FEATURE_WatchListClient";
const SERVER_GATE: &str = "WatchList";
const CLIENT_GATE: &str = "WatchListClient";

/// The later ones turn more off.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum StreamingLists {
    Served,
    /// An apiserver is too old for them, or has them turned off.
    NotServed,
    /// An apiserver would offer them, and an etcd member is too old.
    TurnedOff,
}

impl StreamingLists {
    pub fn of(spec: &LabSpec, binaries: &HashMap<String, Binary>) -> Self {
        let running = |role| spec.all(role).filter_map(|each| Some((each, binaries.get(&each.name)?.version)));
        let has_old_etcd = running(Role::Etcd).any(|(_, version)| !releases::answers_progress_requests(version));
        let mut outcome = Self::Served;
        for (server, version) in running(Role::Apiserver) {
            let is_on_by_default =
                releases::facts(Role::Apiserver, version).any(|each| each == ReleaseFact::ServesStreamingLists);
            match gate_in(&server.flags, SERVER_GATE) {
                None if is_on_by_default && has_old_etcd => return Self::TurnedOff,
                chosen if !chosen.unwrap_or(is_on_by_default) => outcome = Self::NotServed,
                _ => {}
            }
        }
        outcome
    }

    /// The flag that a component needs, if it has the gate. A gate that the user has set stays as it is.
    pub fn flag_for(self, component: &Component) -> Option<String> {
        let gate = match (self, component.role) {
            (Self::Served, _) | (Self::NotServed, Role::Apiserver) => return None,
            (Self::TurnedOff, Role::Apiserver) => SERVER_GATE,
            _ => CLIENT_GATE,
        };
        // A program refuses a mix of gates with and without the prefix.
        let prefix = if gates(&component.flags).any(|each| each.starts_with("kube:")) { "kube:" } else { "" };
        gate_in(&component.flags, gate).is_none().then(|| format!("--feature-gates={prefix}{gate}=false"))
    }
}

/// Each `NAME=VALUE`, whether the flag's value follows `=` or is the next argument.
fn gates(flags: &[String]) -> impl Iterator<Item = &str> {
    let joined = flags.iter().filter_map(|flag| flag.strip_prefix("--feature-gates="));
    let separate = flags.windows(2).filter(|pair| pair[0] == "--feature-gates").map(|pair| &*pair[1]);
    joined.chain(separate).flat_map(|list| list.split(',')).map(str::trim)
}

fn gate_in(flags: &[String], name: &str) -> Option<bool> {
    let settings = gates(flags).filter_map(|each| each.trim_start_matches("kube:").split_once('='));
    let (_, value) = settings.filter(|(gate, _)| gate.trim() == name).last()?;
    Some(matches!(value.trim(), "1" | "t" | "T" | "true" | "True" | "TRUE"))
}

#[cfg(test)]
mod tests {
    use super::StreamingLists::{NotServed, Served, TurnedOff};
    use super::*;

    fn component(role: Role, flags: &str) -> Component {
        Component { flags: flags.split_whitespace().map(String::from).collect(), ..Component::numbered(role, 1) }
    }

    #[test]
    fn they_are_served_only_by_a_pair_that_can() {
        for (kubernetes, etcd, flags, expected) in [
            ("1.34.3", "3.5.13", "", Served),
            ("1.34.3", "3.4.31", "", Served),
            ("1.34.3", "3.5.12", "", TurnedOff),
            ("1.32.3", "3.4.30", "", TurnedOff),
            ("1.33.4", "3.4.16", "", NotServed),
            ("1.9.6", "3.5.16", "", NotServed),
            ("1.34.3", "3.5.16", "--feature-gates A=true,WatchList=false", NotServed),
            ("1.34.3", "3.4.16", "--feature-gates=WatchListClient=true", TurnedOff),
            ("1.34.3", "3.4.16", "--feature-gates=kube:WatchList=true", Served),
        ] {
            let components = vec![component(Role::Etcd, ""), component(Role::Apiserver, flags)];
            let binary = |version: &str| Binary { path: "unused".into(), version: version.parse().unwrap() };
            let binaries = [("etcd-1".into(), binary(etcd)), ("apiserver-1".into(), binary(kubernetes))];
            let found = StreamingLists::of(&LabSpec { components, ..LabSpec::default() }, &binaries.into());
            assert_eq!(found, expected, "{kubernetes} {etcd} {flags}");
        }
    }

    #[test]
    fn the_flag_goes_with_the_users_own_gates() {
        let flag = |role, flags| TurnedOff.flag_for(&component(role, flags));
        assert_eq!(
            flag(Role::Apiserver, "--feature-gates=kube:A=true").unwrap(),
            "--feature-gates=kube:WatchList=false"
        );
        assert_eq!(flag(Role::Scheduler, "--feature-gates=A=true").unwrap(), "--feature-gates=WatchListClient=false");
        assert_eq!(flag(Role::ControllerManager, "--feature-gates=WatchListClient=true"), None);
    }
}
