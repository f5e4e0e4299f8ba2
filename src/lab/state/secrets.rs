//! Keeps the values of Secrets, and whatever they could be tested against, out of all that is written.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use prost::Message;
use regex::{Captures, Regex};
use serde_json::Value;

use super::fields::{Line, constant, without_times_and_uids};
use super::{Id, STRING_COST};

const WITHHELD: &str = "(withheld)";
const MAX_QUOTED_BYTES: usize = 200;
/// A shorter text occurs everywhere by chance.
const MIN_SOUGHT_BYTES: usize = 4;
const LAST_APPLIED: &str = "metadata.annotations.kubectl.kubernetes.io/last-applied-configuration";
/// The paths of a Secret that say nothing about its data.
const PUBLIC_PATHS: [&str; 4] = ["type", "immutable", "metadata.finalizers", "metadata.ownerReferences"];

/// Long enough to be a hash, or text in base64.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| constant("[A-Za-z0-9]{6,}"));
/// Long enough to be a digest that a password could be tested against.
static LONG_WORD: LazyLock<Regex> = LazyLock::new(|| constant("[A-Za-z0-9]{8,}"));
/// A number below the range of a 32-bit hash, a quantity, an API version, or a word in camel case.
static PLAIN_TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    constant("^([0-9]{1,7}([KMGTPE]i?|m)?|v[0-9](alpha|beta)[0-9]|[A-Z]*[a-z]*([A-Z][a-z]{2,})*[A-Z]*)$")
});

/// Every value that a lab's Secrets have held: each line of it, and the whole in base64.
#[derive(Clone, Default)]
pub struct Secrets(BTreeSet<String>);

impl Secrets {
    /// Takes in a Secret as etcd stores it, and returns by how many bytes this has grown.
    pub(super) fn learn(&mut self, stored: &[u8]) -> usize {
        let mut growth = 0;
        // Every service account's token comes with the name of its namespace.
        for (_, value) in data_of(stored).into_iter().filter(|(key, _)| key != "namespace") {
            let encoded = BASE64_STANDARD.encode(&value);
            let lines = str::from_utf8(&value).unwrap_or_default().lines().map(str::trim);
            for text in lines.chain([&*encoded]).filter(|text| !["", "true", "false"].contains(text)) {
                if self.0.insert(text.into()) {
                    growth += text.len() + STRING_COST;
                }
            }
        }
        growth
    }

    pub fn union<'a>(all: impl IntoIterator<Item = &'a Self>) -> Self {
        Self(all.into_iter().flat_map(|secrets| secrets.0.iter().cloned()).collect())
    }

    /// Only plain words and numbers may, since a copy or a checksum of a Secret can stand in any object.
    pub fn may_quote(&self, id: &Id, Line { path, value }: &Line) -> bool {
        if id.resource == "secrets" && !PUBLIC_PATHS.iter().any(|public| path.starts_with(public)) {
            return false;
        }
        let holds = |whole: &str, part: &str| part.len() >= MIN_SOUGHT_BYTES && whole.contains(part);
        let overlaps = |secret: &String| secret == value || holds(value, secret) || holds(secret, value);
        value.len() <= MAX_QUOTED_BYTES && path != LAST_APPLIED && is_plain(value) && !self.0.iter().any(overlaps)
    }

    /// The line's value, or a word in its place.
    pub fn quote<'a>(&self, id: &Id, line: &'a Line) -> &'a str {
        if self.may_quote(id, line) { &line.value } else { WITHHELD }
    }

    /// For what a command or a program has printed.
    pub fn redact(&self, text: &str) -> String {
        let mut found: Vec<&String> =
            self.0.iter().filter(|secret| secret.len() >= MIN_SOUGHT_BYTES && text.contains(*secret)).collect();
        found.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        let text = found.into_iter().fold(text.into(), |text: String, secret| text.replace(secret, WITHHELD));
        self.replace_digests(&text, WITHHELD)
    }

    /// A digest cannot be told from another, so with any Secret in the lab, all go.
    pub fn replace_digests(&self, text: &str, replacement: &str) -> String {
        let replace = |found: &Captures| match &found[0] {
            word if !self.0.is_empty() && !is_plain(word) => replacement.to_owned(),
            word => word.to_owned(),
        };
        LONG_WORD.replace_all(text, replace).into()
    }
}

fn is_plain(value: &str) -> bool {
    // Kubernetes writes its own hashes without vowels.
    let lacks_vowels = |token: &str| token.bytes().all(|byte| byte.is_ascii_lowercase() && !b"aeiouy".contains(&byte));
    let text = without_times_and_uids(value);
    TOKEN.find_iter(&text).all(|token| PLAIN_TOKEN.is_match(token.as_str()) && !lacks_vowels(token.as_str()))
}

/// Kubernetes' `runtime.Unknown`.
#[derive(Message)]
struct Envelope {
    #[prost(message, optional, tag = "2")]
    secret: Option<Secret>,
}

#[derive(Message)]
struct Secret {
    #[prost(btree_map = "string, bytes", tag = "2")]
    data: BTreeMap<String, Vec<u8>>,
}

/// The keys and values of a Secret that is stored as protobuf or as JSON.
fn data_of(stored: &[u8]) -> BTreeMap<String, Vec<u8>> {
    if let Some(envelope) = stored.strip_prefix(b"k8s\0") {
        let secret = Envelope::decode(envelope).ok().and_then(|envelope| envelope.secret);
        return secret.map(|secret| secret.data).unwrap_or_default();
    }
    let secret: Value = serde_json::from_slice(stored).unwrap_or_default();
    let decoded = |(key, value): (&String, &Value)| Some((key.clone(), BASE64_STANDARD.decode(value.as_str()?).ok()?));
    secret["data"].as_object().into_iter().flatten().filter_map(decoded).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_password() -> Secrets {
        let mut secrets = Secrets::default();
        let data = BASE64_STANDARD.encode("user=admin\npassword=sesame\n");
        secrets.learn(format!(r#"{{"data": {{"pw": "b3BlbiB1cA==", "file": "{data}"}}}}"#).as_bytes());
        secrets
    }

    fn may_quote(resource: &str, path: &str, value: &str) -> bool {
        let id = Id { resource: resource.into(), ..Id::default() };
        with_password().may_quote(&id, &Line { path: path.into(), value: value.into() })
    }

    #[test]
    fn words_and_numbers_are_quoted() {
        for value in ["2", "True", "ContainersNotReady", "ClusterIP", "example.com/v1beta1", "postgres:17", "1024Mi"] {
            assert!(may_quote("pods", "spec.a", value), "{value}");
        }
        assert!(may_quote("pods", "spec.a", "3adde984-c37e-4e03-97a9-4d13d0f28afd at 2026-01-02T03:04:05.123456Z"));
        assert!(may_quote("secrets", "type", "Opaque"));
    }

    #[test]
    fn a_secret_a_copy_of_it_and_what_could_be_its_hash_are_not() {
        let copies = ["open up", "db://me:open up@host", "b3BlbiB1cA==", "sesame"];
        let hashes =
            ["9f86d081884c7d65", "2834712345", "web-5d4f8b9c7", "cdfbcdfb", "dXNlcjpwYXNz", "$2y$10$N9qo8uLOi"];
        for value in copies.into_iter().chain(hashes).chain([&*"a ".repeat(101)]) {
            assert!(!may_quote("configmaps", "data.a", value), "{value}");
        }
        for path in ["data.a", "metadata.annotations.a", "metadata.labels.a"] {
            assert!(!may_quote("secrets", path, "a"), "{path}");
        }
        assert!(!may_quote("pods", LAST_APPLIED, "{}"));
    }

    #[test]
    fn digests_go_from_output_and_names_if_there_is_a_secret() {
        let text = "ReplicaSetController: checksum 9f86d081884c7d65 of cfg-6ea09c25a7";
        assert_eq!(with_password().replace_digests(text, "*"), "ReplicaSetController: checksum * of cfg-*");
        assert!(!with_password().redact(text).contains("9f86d081"));
        assert_eq!(Secrets::default().redact(text), text);
    }

    #[test]
    fn output_is_redacted_in_both_encodings() {
        let redacted = with_password().redact("pw: b3BlbiB1cA==, or open up\n  password=sesame");
        assert_eq!(redacted, "pw: (withheld), or (withheld)\n  (withheld)");
    }
}
