//! Rules out most rules for a call at a glance, so that many rules cost little. It is a Bloom filter.

use super::Match;
use super::pattern::Pattern;
use crate::rules::model::{Call, Verb};

/// The lengths at which a value's start counts too, for patterns such as `web-*`.
const STARTS: [usize; 2] = [4, 12];

#[derive(Clone, Copy, Default)]
pub struct BloomFilter([u64; 8]);

#[derive(Clone, Copy)]
enum Field {
    Verb,
    Resource,
    Namespace,
    Name,
    Method,
    Key,
    Path,
}

impl BloomFilter {
    pub fn of_call(call: &Call) -> Self {
        let mut filter = Self::default();
        let object = &call.object;
        call.verb
            .into_iter()
            .chain(call.streaming_list.then_some(Verb::List))
            .for_each(|verb| filter.add(Field::Verb, &[verb as u8]));
        let texts = [
            (Field::Resource, &object.resource),
            (Field::Namespace, &object.namespace),
            (Field::Name, &object.name),
            (Field::Path, &call.path),
        ];
        let texts = texts.into_iter().filter_map(|(field, text)| Some((field, text.as_ref()?.as_bytes())));
        let texts = texts.chain(call.methods().map(|method| (Field::Method, method.as_bytes())));
        for (field, value) in texts.chain(call.keys.iter().map(|key| (Field::Key, &key[..]))) {
            filter.add(field, value);
            STARTS.iter().filter_map(|length| value.get(..*length)).for_each(|start| filter.add(field, start));
        }
        filter
    }

    /// What every call that matches has.
    pub fn needed_by(Match { call, .. }: &Match) -> Self {
        let mut filter = Self::default();
        if let [verb] = call.verb[..] {
            filter.add(Field::Verb, &[verb as u8]);
        }
        // A dot may begin the resource's group.
        let resource =
            if call.resource.iter().any(|pattern| pattern.as_str().contains('.')) { &[][..] } else { &call.resource };
        let fields: [(_, &[Pattern]); 6] = [
            (Field::Resource, resource),
            (Field::Namespace, &call.namespace),
            (Field::Name, &call.name),
            (Field::Method, &call.method),
            (Field::Key, &call.key),
            (Field::Path, &call.path),
        ];
        for (field, patterns) in fields {
            let [only] = patterns else { continue };
            let known = match only.as_str().split_once('*') {
                Some((start, _)) => STARTS.iter().rev().find_map(|length| start.as_bytes().get(..*length)),
                None => Some(only.as_str().as_bytes()),
            };
            known.into_iter().for_each(|known| filter.add(field, known));
        }
        filter
    }

    /// Only a value's end is hashed, since that is where long ones differ.
    fn add(&mut self, field: Field, value: &[u8]) {
        let end = value.iter().rev().take(8).fold(0, |word, byte| word << 8 | u64::from(*byte));
        let bit =
            (end ^ (value.len() as u64 * 8 + field as u64).rotate_right(11)).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 55;
        self.0[bit as usize / 64] |= 1 << (bit % 64);
    }

    pub fn include(&self, needed: &Self) -> bool {
        self.0.iter().zip(&needed.0).fold(0, |missing, (present, needed)| missing | needed & !present) == 0
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::rules::model::{Link, Object, Peer, Subject};

    fn passes(field: usize, pattern: &str, value: &str) -> (bool, bool) {
        let mut matcher = Match::of_api();
        let text = || Some(value.to_owned());
        let fields = &mut matcher.call;
        [
            &mut fields.resource,
            &mut fields.namespace,
            &mut fields.name,
            &mut fields.method,
            &mut fields.key,
            &mut fields.path,
        ][field]
            .push(Pattern::new(pattern));
        let object =
            Object { group: Some("a".into()), resource: text(), namespace: text(), name: text(), subresource: None };
        let call = Call {
            object,
            method: text(),
            path: text(),
            keys: vec!["other".into(), value.to_owned().into()],
            ..Call::default()
        };
        let matches =
            matcher.matches(&Subject::call(&Peer::listener(Link::Kube, "a".into()), &call, &Default::default()));
        (matches, BloomFilter::of_call(&call).include(&BloomFilter::needed_by(&matcher)))
    }

    #[test]
    fn it_rules_out_nearly_all_that_do_not_match() {
        let passed = (0..1000).filter(|number| passes(2, &format!("worker-{number}"), "worker-x").1);
        assert!(passed.count() < 60);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn it_never_rules_out_a_match(field in 0..6usize, start in "[abé.]{0,14}", rest in "[ab]{0,6}", ending in "(\\*|\\*b|\\.a)?") {
            for value in [&start, &format!("{start}{rest}")] {
                let (matches, passes) = passes(field, &format!("{start}{ending}"), value);
                prop_assert!(passes || !matches);
            }
        }
    }
}
