//! Enums that users write as one word.

/// A closed set of words, so that parsing, suggestions and the schema come from one list.
pub trait Word: Copy + 'static {
    const ALL: &'static [Self];

    fn as_str(self) -> &'static str;

    fn names() -> Vec<&'static str> {
        Self::ALL.iter().map(|word| word.as_str()).collect()
    }

    /// Ignores case, `-` and `_`: `GET`, `no_space` and `RESOURCE_EXHAUSTED` are all plain.
    fn parse(text: &str) -> Option<Self> {
        let fold = |text: &str| text.replace(['-', '_'], "").to_ascii_lowercase();
        let wanted = fold(text);
        Self::ALL.iter().copied().find(|word| fold(word.as_str()) == wanted)
    }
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

        impl $crate::model::Word for $name {
            const ALL: &'static [Self] = &[$(Self::$variant),+];

            fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $text),+
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad($crate::model::Word::as_str(*self))
            }
        }
    };
}
pub(crate) use words;
