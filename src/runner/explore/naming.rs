//! Learns which names a program makes up anew in every run.

use std::collections::{BTreeMap, BTreeSet};

use crate::lab::state::{Id, Secrets, StoredObject};
use crate::rules::plan::Pattern;

const SEPARATORS: [char; 7] = ['-', '.', '_', '/', ':', '[', ']'];
/// Each is compared with all the others.
const MAX_VARYING: usize = 500;

/// Gives an object the name of its family: its own, or a pattern that also fits its counterparts in other runs.
#[derive(Clone, Default)]
pub struct Naming {
    /// In every run.
    constant: BTreeSet<Id>,
    /// The longest first.
    pub patterns: Vec<Id>,
    /// A name can hold the digest of one, as those from kustomize do, and a family's name is written in findings.
    secrets: Secrets,
}

fn namespace_called(name: &str) -> Id {
    Id { resource: "namespaces".into(), name: name.into(), ..Id::default() }
}

impl Naming {
    pub fn learn(runs: &[&[StoredObject]], secrets: Secrets) -> Self {
        let mut naming = Self { secrets, ..Self::default() };
        // Namespaces first, since the names of all else are compared within theirs.
        for of_namespaces in [true, false] {
            let mut collections: BTreeMap<Id, Vec<BTreeSet<String>>> = BTreeMap::new();
            for (run, entries) in runs.iter().enumerate() {
                for entry in entries.iter().filter(|entry| (entry.id.resource == "namespaces") == of_namespaces) {
                    let collection =
                        Id { namespace: naming.namespace(&entry.id), name: String::new(), ..entry.id.clone() };
                    let names = collections.entry(collection).or_insert_with(|| vec![BTreeSet::new(); runs.len()]);
                    names[run].insert(naming.secrets.replace_digests(&entry.steady_name, "*"));
                }
            }
            for (collection, names) in collections {
                let named = |name: &String| Id { name: name.clone(), ..collection.clone() };
                naming
                    .constant
                    .extend(names[0].iter().filter(|name| names.iter().all(|run| run.contains(*name))).map(named));
                naming.patterns.extend(patterns_of(&names).iter().map(named));
            }
            naming.patterns.sort_by_key(|pattern| std::cmp::Reverse(pattern.name.len()));
        }
        naming
    }

    fn namespace(&self, id: &Id) -> String {
        if id.namespace.is_empty() { String::new() } else { self.family(&namespace_called(&id.namespace)).name }
    }

    pub fn family_of(&self, entry: &StoredObject) -> Id {
        self.family(&Id { name: entry.steady_name.clone(), ..entry.id.clone() })
    }

    pub fn family(&self, id: &Id) -> Id {
        let id = Id { namespace: self.namespace(id), name: self.secrets.replace_digests(&id.name, "*"), ..id.clone() };
        let fits = |pattern: &&Id| {
            (&pattern.group, &pattern.resource, &pattern.namespace) == (&id.group, &id.resource, &id.namespace)
                && Pattern::new(&pattern.name).matches(&id.name)
        };
        if id.name.is_empty() || self.constant.contains(&id) {
            id
        } else {
            self.patterns.iter().find(fits).cloned().unwrap_or(id)
        }
    }
}

/// A pattern for each text that only some runs have, if every other run has one of its own in that place.
pub fn patterns_of(runs: &[BTreeSet<String>]) -> BTreeSet<String> {
    let pattern = |own: &BTreeSet<String>, text: &String| {
        let mut start = text.len();
        let mut end = text.len();
        for other in runs.iter().filter(|other| !other.contains(text)) {
            let counterparts = other.difference(own).take(MAX_VARYING);
            let (its_start, its_end) =
                counterparts.map(|it| shared_ends(text, it)).max_by_key(|(start, end)| start + end)?;
            (start, end) = (start.min(its_start), end.min(its_end));
        }
        (start < text.len()).then(|| format!("{}*{}", &text[..start], &text[text.len() - end..]))
    };
    let varying = |own: &BTreeSet<String>| -> Vec<String> {
        let texts = own.iter().filter(|text| runs.iter().any(|other| !other.contains(*text)));
        texts.take(MAX_VARYING).filter_map(|text| pattern(own, text)).collect()
    };
    runs.iter().flat_map(varying).collect()
}

/// How many bytes two texts share at the start and at the end, in whole words. Random ones may begin alike by chance.
fn shared_ends(one: &str, other: &str) -> (usize, usize) {
    let starts = one.split_inclusive(SEPARATORS).zip(other.split_inclusive(SEPARATORS));
    let start: usize = starts.take_while(|(a, b)| a == b && a.ends_with(SEPARATORS)).map(|(word, _)| word.len()).sum();
    let one = &one[start..];
    let other = &other[start..];
    let mut ends = one.match_indices(SEPARATORS).map(|(at, _)| &one[at..]);
    (start, ends.find(|end| other.ends_with(end)).map_or(0, str::len))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn patterns(runs: &[&str]) -> Vec<String> {
        let runs: Vec<_> = runs.iter().map(|run| run.split_whitespace().map(String::from).collect()).collect();
        patterns_of(&runs).into_iter().collect()
    }

    #[test]
    fn only_the_word_that_varies_is_masked() {
        assert_eq!(patterns(&["db a-17f-data b-2", "db a-17c-data b-3", "db a-170-data b-2"]), ["a-*-data", "b-*"]);
        assert_eq!(patterns(&["10.96.3.4", "10.96.3.9", "10.96.71.9"]), ["10.96.*"]);
        assert_eq!(patterns(&["é1", "é2"]), ["*"]);
    }

    #[test]
    fn a_name_without_a_counterpart_is_no_made_up_one() {
        assert_eq!(patterns(&["db extra", "db", "db"]), [""; 0]);
    }
}
