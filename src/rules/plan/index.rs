//! Finds the few of many matches that a call could meet, so that a large plan costs little more than a small one.
//!
//! Each match is filed under literal text that every call of its own has somewhere. One pass over a call's fields then
//! finds all such text, as a regex engine's prefilter does.

use std::collections::HashMap;

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use http::header::USER_AGENT;

use super::{Match, Pattern};
use crate::rules::model::{Call, Subject, Verb, Word};

/// Fewer are quicker to try one by one.
const MIN_MATCHES: usize = 8;
/// Of a longer literal only the end is looked for, since that is where long keys and paths differ.
const MAX_LITERAL_BYTES: usize = 64;
/// A call with more text meets every match.
const MAX_TEXT_BYTES: usize = 4096;
const END_OF_VALUE: u8 = 0xff;

/// In a call's text, each value starts with its field's byte.
#[derive(Clone, Copy)]
#[repr(u8)]
enum Field {
    Verb,
    Group,
    Resource,
    Subresource,
    Namespace,
    Name,
    Method,
    Key,
    Path,
    User,
    Header,
    Query,
    Client,
    UserAgent,
}

type Literal = Vec<u8>;

/// A call has to meet one of a field's alternatives, and then has every literal of that one.
struct Condition {
    field: Field,
    alternatives: Vec<Vec<Literal>>,
}

#[derive(Default)]
pub struct MatchIndex {
    all: Vec<usize>,
    /// Those that no literal stands for.
    unfiled: Vec<usize>,
    finder: Option<AhoCorasick>,
    /// By the finder's number for a literal.
    filed: Vec<Vec<usize>>,
    /// A bit for each field that a literal is from.
    fields: u16,
}

impl MatchIndex {
    /// Each comes with the position that it is to be known by, in rising order.
    pub fn new<'a>(matches: impl Iterator<Item = (usize, &'a Match)>) -> Self {
        let matches: Vec<_> = matches.collect();
        let mut index = Self { all: matches.iter().map(|(position, _)| *position).collect(), ..Self::default() };
        if matches.len() < MIN_MATCHES {
            return index;
        }
        let conditions: Vec<_> =
            matches.into_iter().map(|(position, matcher)| (position, conditions_of(matcher))).collect();
        let mut uses = HashMap::<&Literal, usize>::new();
        for condition in conditions.iter().flat_map(|(_, conditions)| conditions) {
            condition.alternatives.iter().flatten().for_each(|literal| *uses.entry(literal).or_default() += 1);
        }
        let mut by_literal = HashMap::<&Literal, Vec<usize>>::new();
        for (position, conditions) in &conditions {
            match most_selective(conditions, &uses) {
                Some((field, literals)) => {
                    index.fields |= 1 << field as u8;
                    literals.into_iter().for_each(|literal| by_literal.entry(literal).or_default().push(*position));
                }
                None => index.unfiled.push(*position),
            }
        }
        let (literals, filed): (Vec<_>, Vec<_>) = by_literal.into_iter().unzip();
        let finder = AhoCorasick::builder().kind(Some(AhoCorasickKind::ContiguousNFA)).build(literals).ok();
        Self { finder, filed, ..index }
    }

    /// In rising order, the position of every match that holds, and of a few that do not.
    pub fn candidates(&self, subject: &Subject) -> Vec<usize> {
        let (Some(finder), Some(call)) = (&self.finder, subject.call) else { return self.all.clone() };
        let Some(text) = self.text_of(call, subject) else { return self.all.clone() };
        let mut found: Vec<usize> = finder.find_overlapping_iter(&text).map(|it| it.pattern().as_usize()).collect();
        found.sort_unstable();
        found.dedup();
        let filed = found.into_iter().flat_map(|literal| &self.filed[literal]);
        let mut candidates: Vec<usize> = filed.chain(&self.unfiled).copied().collect();
        candidates.sort_unstable();
        candidates.dedup();
        candidates
    }

    /// All that a pattern of an indexed field is compared with. `None` if that is too much.
    fn text_of(&self, call: &Call, subject: &Subject) -> Option<Vec<u8>> {
        let mut text = CallText { bytes: Vec::with_capacity(256), fields: self.fields, is_cut_short: false };
        let object = &call.object;
        text.add(Field::Verb, call.verb.into_iter().chain(call.streaming_list.then_some(Verb::List)).map(Verb::as_str));
        text.add(Field::Group, &object.group);
        text.add(Field::Resource, &object.resource);
        let with_group =
            object.resource.iter().zip(&object.group).map(|(resource, group)| [resource, ".", group].concat());
        text.add(Field::Resource, with_group);
        text.add(Field::Subresource, [object.subresource.as_deref().unwrap_or_default()]);
        text.add(Field::Namespace, &object.namespace);
        text.add(Field::Name, &object.name);
        text.add(Field::Method, call.methods());
        text.add(Field::Key, &call.keys);
        text.add(Field::Path, &call.path);
        text.add(Field::User, &call.user);
        text.add(Field::Header, subject.headers.iter().flat_map(|headers| headers.values()));
        text.add(Field::Query, call.query.iter().map(|(_, value)| value));
        text.add(Field::Client, subject.peer.client.as_deref());
        text.add(Field::UserAgent, subject.headers.iter().filter_map(|headers| headers.get(USER_AGENT)));
        text.add(Field::UserAgent, subject.peer.user_agent.as_deref());
        (!text.is_cut_short).then_some(text.bytes)
    }
}

struct CallText {
    bytes: Vec<u8>,
    fields: u16,
    is_cut_short: bool,
}

impl CallText {
    fn add(&mut self, field: Field, values: impl IntoIterator<Item = impl AsRef<[u8]>>) {
        if self.fields & 1 << field as u8 == 0 {
            return;
        }
        for value in values {
            self.is_cut_short |= self.bytes.len() + value.as_ref().len() > MAX_TEXT_BYTES;
            if self.is_cut_short {
                return;
            }
            self.bytes.push(field as u8);
            self.bytes.extend_from_slice(value.as_ref());
            self.bytes.push(END_OF_VALUE);
        }
    }
}

fn conditions_of(Match { call, connection, .. }: &Match) -> Vec<Condition> {
    let verbs: Vec<Pattern> = call.verb.iter().map(|verb| Pattern::new(verb.as_str())).collect();
    let plain = [
        (Field::Verb, &verbs),
        (Field::Group, &call.group),
        (Field::Resource, &call.resource),
        (Field::Subresource, &call.subresource),
        (Field::Namespace, &call.namespace),
        (Field::Name, &call.name),
        (Field::Method, &call.method),
        (Field::Key, &call.key),
        (Field::Path, &call.path),
        (Field::User, &call.user),
        (Field::Client, &connection.client),
        (Field::UserAgent, &connection.user_agent),
    ];
    let headers = call.header.iter().map(|(_, patterns)| (Field::Header, patterns));
    let parameters = call.query.iter().map(|(_, patterns)| (Field::Query, patterns));
    let asked = plain.into_iter().chain(headers).chain(parameters).filter(|(_, patterns)| !patterns.is_empty());
    let condition = |(field, patterns): (Field, &Vec<Pattern>)| Condition {
        field,
        alternatives: patterns.iter().map(|pattern| literals_of(field, pattern)).collect(),
    };
    asked.map(condition).collect()
}

/// The pieces between the stars, as they appear in a call's text.
fn literals_of(field: Field, pattern: &Pattern) -> Vec<Literal> {
    let whole = [&[field as u8], pattern.as_str().as_bytes(), &[END_OF_VALUE]].concat();
    let has_text = |piece: &&[u8]| ![&[][..], &[field as u8], &[END_OF_VALUE]].contains(piece);
    let pieces = whole.split(|byte| *byte == b'*').filter(has_text);
    pieces.map(|piece| piece[piece.len().saturating_sub(MAX_LITERAL_BYTES)..].into()).collect()
}

/// One literal for each alternative of one condition: those that the fewest matches share, and then the longest.
fn most_selective<'a>(
    conditions: &'a [Condition],
    uses: &HashMap<&Literal, usize>,
) -> Option<(Field, Vec<&'a Literal>)> {
    let commonness = |literal: &&Literal| (uses[literal], std::cmp::Reverse(literal.len()));
    let choices = conditions.iter().filter_map(|Condition { field, alternatives }| {
        let rarest = alternatives.iter().map(|literals| literals.iter().min_by_key(commonness));
        Some((*field, rarest.collect::<Option<Vec<_>>>()?))
    });
    choices.min_by_key(|(_, literals)| literals.iter().map(commonness).max())
}

#[cfg(test)]
mod tests {
    use http::HeaderMap;
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::rules::model::{Link, Object, Peer};

    const NAME: usize = 4;

    fn asking(patterns: &[(usize, String)]) -> Match {
        let mut matcher = Match::of_api();
        let (mut header, mut query) = (Vec::new(), Vec::new());
        for (field, pattern) in patterns {
            let Match { call, connection, .. } = &mut matcher;
            let fields = [
                &mut call.group,
                &mut call.resource,
                &mut call.subresource,
                &mut call.namespace,
                &mut call.name,
                &mut call.method,
                &mut call.key,
                &mut call.path,
                &mut call.user,
                &mut connection.client,
                &mut connection.user_agent,
                &mut header,
                &mut query,
            ];
            fields[*field].push(Pattern::new(pattern));
        }
        matcher.call.header.extend((!header.is_empty()).then_some((USER_AGENT, header)));
        matcher.call.query.extend((!query.is_empty()).then_some(("limit".into(), query)));
        matcher
    }

    /// For a call that has this value in every field: the positions of the matches that hold, and the candidates.
    fn meet(matches: &[Match], value: &str) -> (Vec<usize>, Vec<usize>) {
        let text = || Some(value.to_owned());
        let subresource = text().filter(|text| !text.is_empty());
        let call = Call {
            verb: Some(Verb::Watch),
            streaming_list: true,
            object: Object { group: text(), resource: text(), subresource, namespace: text(), name: text() },
            method: text(),
            path: text(),
            user: text(),
            keys: vec!["other".into(), value.to_owned().into()],
            query: vec![("limit".into(), value.into())],
            ..Call::default()
        };
        let peer = Peer { client: Some(value.into()), ..Peer::listener(Link::Kube, "kube".into()) };
        let headers = HeaderMap::from_iter([(USER_AGENT, value.parse().unwrap())]);
        let subject = Subject::call(&peer, &call, &headers);
        let holding = (0..matches.len()).filter(|position| matches[*position].matches(&subject)).collect();
        (holding, MatchIndex::new(matches.iter().enumerate()).candidates(&subject))
    }

    #[test]
    fn of_a_thousand_only_the_one_that_holds_is_a_candidate() {
        for shape in ["web-N-a", "web-N-*", "*-N-a", "*-N-*", "web*-N-*a"] {
            let matches: Vec<_> = (0..1000).map(|n| asking(&[(NAME, shape.replace('N', &n.to_string()))])).collect();
            assert_eq!(meet(&matches, "web-77-a"), (vec![77], vec![77]), "{shape}");
        }
    }

    #[test]
    fn a_streaming_list_is_found_by_both_of_its_verbs() {
        let by_verb = |verb: &Verb| {
            let mut matcher = Match::of_api();
            matcher.call.verb.push(*verb);
            matcher
        };
        assert_eq!(meet(&Verb::ALL.iter().map(by_verb).collect::<Vec<_>>(), "a"), (vec![1, 2], vec![1, 2]));
    }

    #[test]
    fn a_long_pattern_or_call_loses_no_match() {
        for length in [2 * MAX_LITERAL_BYTES, 2 * MAX_TEXT_BYTES] {
            let value = "a".repeat(length);
            let (holding, candidates) = meet(&vec![asking(&[(NAME, value.clone())]); MIN_MATCHES], &value);
            assert_eq!((holding.len(), candidates.len()), (MIN_MATCHES, MIN_MATCHES));
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn every_match_that_holds_is_a_candidate(
            patterns in vec(vec((0..13usize, "[ab.*]{0,4}"), 0..4), MIN_MATCHES..40), value in "[ab.]{0,3}",
        ) {
            let (holding, candidates) = meet(&patterns.iter().map(|each| asking(each)).collect::<Vec<_>>(), &value);
            prop_assert!(holding.iter().all(|position| candidates.contains(position)), "{holding:?} {candidates:?}");
            prop_assert!(candidates.is_sorted_by(|a, b| a < b));
        }
    }
}
