//! Enums that users write as one word.

/// A closed set of words, so that parsing, suggestions and the schema come from one list.
pub trait Word: Copy + 'static {
    const ALL: &'static [Self];

    fn as_str(self) -> &'static str;

    fn names() -> Vec<&'static str> {
        Self::ALL.iter().map(|word| word.as_str()).collect()
    }

    fn parse(text: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|word| is_same_word(word.as_str(), text))
    }
}

/// Ignores case, and `-` and `_` among letters: `GET`, `no_space` and `RESOURCE_EXHAUSTED` are all plain.
pub fn is_same_word(first: &str, second: &str) -> bool {
    fn letters(text: &str) -> impl Iterator<Item = u8> {
        text.bytes().filter(|byte| !matches!(byte, b'-' | b'_')).map(|byte| byte.to_ascii_lowercase())
    }
    first == second || (letters(first).next().is_some() && letters(first).eq(letters(second)))
}

macro_rules! words {
    ($(#[$meta:meta])* $vis:vis enum $name:ident {
        $($(#[$variant_meta:meta])* $variant:ident = $text:literal),+ $(,)?
    }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
        $vis enum $name {
            $($(#[$variant_meta])* #[serde(rename = $text)] $variant),+
        }

        impl $crate::rules::model::Word for $name {
            const ALL: &'static [Self] = &[$(Self::$variant),+];

            fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $text),+
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad($crate::rules::model::Word::as_str(*self))
            }
        }
    };
}
pub(crate) use words;
