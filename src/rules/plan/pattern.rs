//! Anchored patterns in which `*` matches any run of bytes.

use memchr::memmem;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pattern {
    text: String,
    /// The literal pieces between the stars.
    pieces: Vec<Vec<u8>>,
}

impl Pattern {
    pub fn new(text: &str) -> Self {
        Self { text: text.into(), pieces: text.split('*').map(Vec::from).collect() }
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn matches(&self, value: impl AsRef<[u8]>) -> bool {
        let value = value.as_ref();
        let [first, middle @ .., last] = &self.pieces[..] else { return value == self.text.as_bytes() };
        let between = value.strip_prefix(&first[..]).and_then(|rest| rest.strip_suffix(&last[..]));
        let find_in_order = |mut rest: &[u8]| {
            middle.iter().all(|piece| memmem::find(rest, piece).map(|at| rest = &rest[at + piece.len()..]).is_some())
        };
        between.is_some_and(find_in_order)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn agrees_with_a_regular_expression(pattern in "[ab/*]{0,6}", value in "[ab/]{0,8}") {
            let regex = regex::Regex::new(&format!("^{}$", pattern.replace('*', ".*"))).unwrap();
            prop_assert_eq!(Pattern::new(&pattern).matches(&value), regex.is_match(&value));
        }
    }
}
