//! Turns a list of one object into the answer that a get of that object would have had.

use bytes::Bytes;

use crate::inject::kube::encoding::{Document, LIST_ITEMS, envelope, envelope_type, json_at};
use crate::inject::kube::lists::{JsonList, ListError};
use crate::inject::protobuf;

/// `None` if the list is empty.
pub fn of_list(list: &[u8]) -> Result<Option<Bytes>, ListError> {
    let item = match Document::of(list) {
        Document::Protobuf(message) => from_protobuf(list, message),
        Document::Json(json) => from_json(json),
    };
    item.ok_or(ListError::Closed("its list could not be decoded".into()))
}

fn from_protobuf(list: &[u8], message: &[u8]) -> Option<Option<Bytes>> {
    let (api_version, kind) = envelope_type(list)?;
    let kind = kind.strip_suffix("List")?;
    Some(protobuf::find(message, &[LIST_ITEMS]).map(|item| envelope(api_version, kind, item.bytes).into()))
}

fn from_json(json: &[u8]) -> Option<Option<Bytes>> {
    let list: JsonList = serde_json::from_slice(json).ok()?;
    let Some(item) = list.items.iter().flatten().next().map(|item| item.get()) else { return Some(None) };
    let answer = if list.kind == "Table" {
        // The table of one object has that object's revision as its own.
        let table = Document::Json(json);
        let field = |revision: i64| format!(r#""resourceVersion":"{revision}""#);
        let own = table.list_revision()?;
        let of_object = table.without_table().revision()?;
        str::from_utf8(json).ok()?.replacen(&field(own), &field(of_object), 1)
    } else {
        with_kind(&list, item)? + "\n"
    };
    Some(Some(answer.into()))
}

/// The items of a built-in list leave their kind out.
pub fn with_kind(list: &JsonList, item: &str) -> Option<String> {
    if json_at(item.as_bytes(), &["kind"]).is_some() {
        return Some(item.into());
    }
    let kind = list.kind.strip_suffix("List")?;
    Some(format!("{{\"kind\":{kind:?},\"apiVersion\":{:?},{}", list.api_version, item.strip_prefix('{')?))
}
