//! The apiserver's encodings: which one a caller gets, and how to look into each without decoding it all.

use std::borrow::Cow;
use std::fmt;

use http::HeaderMap;
use http::header::{ACCEPT, CONTENT_TYPE, HeaderName};
use serde::de::{Deserialize, DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use crate::inject::protobuf;

pub const JSON: &str = "application/json";
pub const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";
const MAGIC: &[u8] = b"k8s\0";

// Field numbers.
const ENVELOPE_TYPE: u64 = 1;
const ENVELOPE_OBJECT: u64 = 2;
pub const METADATA: u64 = 1;
pub const LIST_ITEMS: u64 = 2;
const LIST_REVISION: u64 = 2;
const LIST_CONTINUE: u64 = 3;
const NAME: u64 = 1;
const NAMESPACE: u64 = 3;
pub const OBJECT_REVISION: u64 = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Json,
    Protobuf,
    Yaml,
}

pub fn header(headers: &HeaderMap, name: HeaderName) -> &str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

impl Encoding {
    fn named(media_type: &str) -> Option<Self> {
        match media_type.split(';').next()?.trim() {
            JSON | "*/*" | "application/*" => Some(Self::Json),
            PROTOBUF => Some(Self::Protobuf),
            other if other.ends_with("yaml") => Some(Self::Yaml),
            other => other.ends_with("+json").then_some(Self::Json),
        }
    }

    pub fn of_body(headers: &HeaderMap) -> Option<Self> {
        Self::named(header(headers, CONTENT_TYPE))
    }

    /// What a Status is sent in. It has no Table form, so the choices that ask for one do not count.
    pub fn for_status(request: &HeaderMap) -> Self {
        let rank = |choice: &str| {
            let weight = choice.split(';').find_map(|part| part.trim().strip_prefix("q=")?.parse::<f32>().ok());
            (-(weight.unwrap_or(1.0) * 1000.0) as i32, choice.contains('*'))
        };
        let choices = header(request, ACCEPT).split(',').filter(|choice| !choice.contains("as="));
        let known = choices.filter_map(|choice| Some((rank(choice), Self::named(choice)?)));
        known.min_by_key(|(rank, _)| *rank).map_or(Self::Json, |(_, encoding)| encoding)
    }

    pub fn content_type(self) -> &'static str {
        match self {
            Self::Json => JSON,
            Self::Protobuf => PROTOBUF,
            Self::Yaml => "application/yaml",
        }
    }
}

/// An object or a list. Its first bytes are enough for what is in them.
#[derive(Clone, Copy)]
pub enum Document<'a> {
    Json(&'a [u8]),
    /// Without its envelope.
    Protobuf(&'a [u8]),
}

impl<'a> Document<'a> {
    pub fn of(body: &'a [u8]) -> Self {
        match body.strip_prefix(MAGIC) {
            Some(envelope) => Self::Protobuf(protobuf::start_of(envelope, ENVELOPE_OBJECT).unwrap_or_default()),
            None => Self::Json(body),
        }
    }

    fn metadata(self, key: &str, number: u64) -> Option<String> {
        let text = match self {
            Self::Json(json) => serde_json::from_str(json_at(json, &["metadata", key])?).ok()?,
            Self::Protobuf(message) => {
                String::from_utf8(protobuf::find(protobuf::start_of(message, METADATA)?, &[number])?.bytes.into())
                    .ok()?
            }
        };
        Some(text).filter(|text| !text.is_empty())
    }

    /// A Table stands for the object in its first row.
    pub fn without_table(self) -> Self {
        match self {
            Self::Json(json) if json.starts_with(br#"{"kind":"Table","apiVersion":"meta.k8s.io/"#) => {
                json_at(json, &["rows", "object"]).map_or(self, |object| Self::Json(object.as_bytes()))
            }
            _ => self,
        }
    }

    pub fn name(self) -> Option<String> {
        self.metadata("name", NAME)
    }

    pub fn namespace(self) -> Option<String> {
        self.metadata("namespace", NAMESPACE)
    }

    pub fn revision(self) -> Option<i64> {
        self.metadata("resourceVersion", OBJECT_REVISION)?.parse().ok()
    }

    pub fn list_revision(self) -> Option<i64> {
        self.metadata("resourceVersion", LIST_REVISION)?.parse().ok()
    }

    pub fn continue_token(self) -> Option<String> {
        self.metadata("continue", LIST_CONTINUE)
    }
}

/// The `apiVersion` and `kind` of a protobuf body.
pub fn envelope_type(body: &[u8]) -> Option<(&str, &str)> {
    let text = |number| str::from_utf8(protobuf::find(body.strip_prefix(MAGIC)?, &[ENVELOPE_TYPE, number])?.bytes).ok();
    text(1).zip(text(2))
}

/// Go also writes the empty fields for a content encoding and type.
pub fn envelope(api_version: &str, kind: &str, object: &[u8]) -> Vec<u8> {
    let mut type_meta = Vec::new();
    let mut body = MAGIC.to_vec();
    protobuf::put_bytes(&mut type_meta, 1, api_version.as_bytes());
    protobuf::put_bytes(&mut type_meta, 2, kind.as_bytes());
    for (number, bytes) in [(ENVELOPE_TYPE, &type_meta[..]), (ENVELOPE_OBJECT, object), (3, &[]), (4, &[])] {
        protobuf::put_bytes(&mut body, number, bytes);
    }
    body
}

/// An event of a watch over plain HTTP, with its framing.
pub fn watch_event(encoding: Encoding, kind: &str, object: &[u8]) -> Vec<u8> {
    if encoding != Encoding::Protobuf {
        return [format!(r#"{{"type":"{kind}","object":"#).as_bytes(), object.trim_ascii_end(), b"}\n"].concat();
    }
    let (mut event, mut wrapped) = (Vec::new(), Vec::new());
    protobuf::put_bytes(&mut wrapped, 1, object);
    protobuf::put_bytes(&mut event, 1, kind.as_bytes());
    protobuf::put_bytes(&mut event, 2, &wrapped);
    [&(event.len() as u32).to_be_bytes(), &event[..]].concat()
}

/// The text of the value at this path of keys. A list stands for its first item. It reads no further than that value.
pub fn json_at<'a>(json: &'a [u8], path: &[&str]) -> Option<&'a str> {
    let mut found = None;
    Seek { path, found: &mut found }.deserialize(&mut serde_json::Deserializer::from_slice(json)).ok();
    found
}

struct Seek<'s, 'de> {
    path: &'s [&'s str],
    found: &'s mut Option<&'de str>,
}

impl<'de> DeserializeSeed<'de> for Seek<'_, 'de> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        if !self.path.is_empty() {
            return deserializer.deserialize_any(self);
        }
        *self.found = Some(<&RawValue>::deserialize(deserializer)?.get());
        Err(D::Error::custom("an error is serde's only way to stop early"))
    }
}

impl<'de> Visitor<'de> for Seek<'_, 'de> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map or a list")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        #[derive(serde::Deserialize)]
        struct Key<'a>(#[serde(borrow)] Cow<'a, str>);
        while let Some(Key(key)) = map.next_key()? {
            if key == self.path[0] {
                return map.next_value_seed(Seek { path: &self.path[1..], ..self });
            }
            map.next_value::<IgnoredAny>()?;
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        items.next_element_seed(self).map(drop)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn only_the_objects_own_metadata_counts() {
        let json = br#"{"data": {"resourceVersion": "9", "metadata": {"name": "decoy"}},
            "metadata": {"labels": {"name": "decoy"}, "name": "real", "resourceVersion": "5", "cut off he"#;
        let document = Document::of(json);
        assert_eq!(
            (document.name().as_deref(), document.revision(), document.namespace()),
            (Some("real"), Some(5), None)
        );
    }

    #[test]
    fn a_status_is_sent_in_the_first_encoding_that_has_one() {
        for (accept, expected) in [
            ("application/vnd.kubernetes.protobuf, */*", Encoding::Protobuf),
            ("*/*, application/yaml", Encoding::Yaml),
            ("application/yaml;q=0.5,application/json", Encoding::Json),
            ("application/vnd.kubernetes.protobuf;as=PartialObjectMetadata;g=meta.k8s.io;v=v1", Encoding::Json),
            ("text/html", Encoding::Json),
        ] {
            assert_eq!(Encoding::for_status(&HeaderMap::from_iter([(ACCEPT, accept.parse().unwrap())])), expected);
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_cut_body_gives_its_whole_revision_or_none(cut in 0..70usize, is_json: bool) {
            let object = [&[0x0a, 7, 0x32, 5][..], b"12345", &[0x12, 40], &[0; 40]].concat();
            let json = br#"{"metadata":{"resourceVersion":"12345"},"spec":{"a":"a long text, to be cut"}}"#;
            let body = if is_json { json.to_vec() } else { envelope("v1", "Pod", &object) };
            let found = Document::of(&body[..cut]).revision();
            prop_assert!(found == Some(12345) || (found.is_none() && cut < 40), "{:?}", found);
        }
    }
}
