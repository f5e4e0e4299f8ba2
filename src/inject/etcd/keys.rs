//! From etcd's keys to Kubernetes' words.

use bytes::Bytes;

use crate::rules::model::{Call, Object, Verb, resources};

/// The apiserver's record of its last compaction, which lies outside its prefix.
const COMPACTION_KEY: &[u8] = b"compact_rev_key";

pub struct Layout {
    /// With a slash at either end.
    prefix: String,
}

/// A range's prefix. A later page starts in the middle, and shows it only in where it ends.
pub fn prefix_of<'a>(key: &'a [u8], range_end: &[u8]) -> &'a [u8] {
    match range_end.split_last() {
        Some((last, stem))
            if key.starts_with(stem) && key.get(stem.len()).is_some_and(|byte| byte.checked_add(1) == Some(*last)) =>
        {
            &key[..range_end.len()]
        }
        _ => key,
    }
}

impl Layout {
    pub fn new(prefix: &str) -> Self {
        let inner = prefix.trim_matches('/');
        Self { prefix: if inner.is_empty() { "/".into() } else { format!("/{inner}/") } }
    }

    /// Describes a call with this verb on one key, or on a range.
    pub fn describe(&self, verb: Verb, key: &[u8], range_end: &[u8]) -> Call {
        let prefix = prefix_of(key, range_end);
        let mut call = Call { verb: Some(verb), keys: vec![Bytes::copy_from_slice(prefix)], ..Call::default() };
        let is_range = !range_end.is_empty();
        // Of a range, only the part that all its keys share says anything.
        let is_prefix = prefix.len() == range_end.len()
            && prefix.last().and_then(|last| last.checked_add(1)) == range_end.last().copied();
        let shared = if is_range && !is_prefix {
            key.iter().zip(range_end).take_while(|(a, b)| a == b).count()
        } else {
            prefix.len()
        };
        match key[..shared].strip_prefix(self.prefix.as_bytes()).map(String::from_utf8_lossy).as_deref() {
            None if key == COMPACTION_KEY => call.verb = None,
            None => {}
            Some("health") => call.health_probe = true,
            Some(path) => match path.split('/').next() {
                Some("masterleases" | "peerserverleases") => call.verb = None,
                Some("ranges" | "") => {}
                _ => name_object(&mut call, path, is_range),
            },
        }
        call
    }
}

fn name_object(call: &mut Call, path: &str, is_range: bool) {
    let (group, resource, namespaced, rest) = match resources::by_storage_path(path) {
        Some((known, rest)) => (known.group, known.plural, Some(known.namespaced), rest),
        None => {
            let (group, below) = path.split_once('/').filter(|(first, _)| first.contains('.')).unwrap_or(("", path));
            let (resource, rest) = below.split_at(below.find('/').unwrap_or(below.len()));
            (group, resource, None, rest)
        }
    };
    let rest = rest.strip_prefix('/').unwrap_or(rest);
    let (namespace, name) = match rest.split_once('/') {
        Some((namespace, name)) if namespaced != Some(false) => (Some(namespace), name),
        _ => (None, rest),
    };
    if name.is_empty() && !is_range {
        // A read of the bare prefix finds no object; the apiserver makes it to learn the revision.
        call.verb = call.verb.filter(|verb| *verb != Verb::Get);
    } else if !resource.is_empty() {
        call.object = Object {
            group: Some(group.into()),
            resource: Some(resource.into()),
            subresource: None,
            namespace: namespace.map(String::from),
            name: (!is_range).then(|| name.into()),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(verb: Verb, key: &str, end: &str) -> String {
        let call = Layout::new("/registry").describe(verb, key.as_bytes(), end.as_bytes());
        let Object { group, resource, namespace, name, .. } = call.object;
        let parts = [call.verb.map(|verb| verb.to_string()), group, resource, namespace, name];
        parts.map(|part| part.unwrap_or("-".into())).join("|")
    }

    #[test]
    fn keys_get_their_kubernetes_words() {
        for (key, expected) in [
            ("/registry/minions/worker-1", "get||nodes|-|worker-1"),
            ("/registry/pods/default/web", "get||pods|default|web"),
            ("/registry/services/specs/default/kubernetes", "get||services|default|kubernetes"),
            ("/registry/services/endpoints/default/kubernetes", "get||endpoints|default|kubernetes"),
            ("/registry/deployments/a/b", "get|apps|deployments|a|b"),
            ("/registry/podgroups/a/b", "get|scheduling.k8s.io|podgroups|a|b"),
            ("/registry/storageversions/b", "get|internal.apiserver.k8s.io|storageversions|-|b"),
            ("/registry/example.com/widgets/a/b", "get|example.com|widgets|a|b"),
            ("/registry/example.com/gadgets/b", "get|example.com|gadgets|-|b"),
            ("/registry/apiregistration.k8s.io/apiservices/v1.", "get|apiregistration.k8s.io|apiservices|-|v1."),
            ("/other/pods/a/b", "get|-|-|-|-"),
            ("/registry-2/pods/a/b", "get|-|-|-|-"),
        ] {
            assert_eq!(words(Verb::Get, key, ""), expected, "{key}");
        }
    }

    #[test]
    fn housekeeping_has_neither_verb_nor_resource() {
        for key in [
            "/registry/pods",
            "/registry/pods/",
            "/registry/example.com/widgets",
            "/registry/masterleases/10.0.0.1",
            "compact_rev_key",
        ] {
            assert_eq!(words(Verb::Get, key, ""), "-|-|-|-|-", "{key}");
        }
    }

    #[test]
    fn a_range_is_described_by_what_all_its_keys_share() {
        for (key, end, expected) in [
            ("/registry/pods/", "/registry/pods0", "list||pods|-|-"),
            ("/registry/pods", "/registry/podt", "list||pods|-|-"),
            ("/registry/pods/a/", "/registry/pods/a0", "list||pods|a|-"),
            ("/registry/pods/a/web\0", "/registry/pods0", "list||pods|-|-"),
            ("/registry/pods/a/b", "/registry/pods/z/b", "list||pods|-|-"),
            ("/registry/pods/a", "\0", "list|-|-|-|-"),
            ("/registry/", "/registry0", "list|-|-|-|-"),
        ] {
            assert_eq!(words(Verb::List, key, end), expected, "{key}..{end}");
        }
    }
}
