//! `drop`, `duplicate` and `stripPrevKv`: edits to the events of one response.

use bytes::Bytes;
use prost::Message;

use crate::inject::etcd::grpc;
use crate::inject::etcd::keys::Layout;
use crate::inject::etcd::messages::{Event, WatchResponse};
use crate::inject::exchange::watch::Watcher;
use crate::inject::protobuf;
use crate::rules::model::{Call, EventType, Verb};
use crate::rules::plan::EventEdit;

/// The revision at which a client resumes after this event.
pub fn revision_after(event: &[u8]) -> Option<i64> {
    protobuf::find(event, &Event::REVISION)?.integer.checked_add(1)
}

/// Offers each event to the rules. Gives the events to deliver, or `None` if they are as they came.
pub fn edit(layout: &Layout, watcher: &mut Watcher, events: &[Bytes]) -> Option<Vec<Bytes>> {
    let mut kept = Vec::with_capacity(events.len());
    let mut changed = false;
    for raw in events {
        let replacement = edit_one(layout, watcher, raw);
        changed |= replacement.is_some();
        kept.extend(replacement.unwrap_or_else(|| vec![raw.clone()]));
    }
    changed.then_some(kept)
}

fn edit_one(layout: &Layout, watcher: &mut Watcher, raw: &Bytes) -> Option<Vec<Bytes>> {
    let Event { is_delete, kv } = Event::decode(raw.clone()).ok()?;
    let kind = match is_delete {
        true => EventType::Deleted,
        false if kv.create_revision == kv.mod_revision => EventType::Added,
        false => EventType::Modified,
    };
    let Call { method, is_within_share, .. } = watcher.call();
    let call = Call {
        event: Some(kind),
        method: method.clone(),
        is_within_share: is_within_share.clone(),
        ..layout.describe(Verb::Watch, &kv.key, &[])
    };
    let (edit, firing) = watcher.judge(&call)?;
    let replacement = match edit {
        EventEdit::Drop => Vec::new(),
        EventEdit::Duplicate => vec![raw.clone(), raw.clone()],
        EventEdit::StripPrevKv => match protobuf::without(raw, Event::PREV_KV) {
            Ok(stripped) if stripped.len() < raw.len() => vec![stripped.into()],
            _ => {
                firing.skipped("the event has no previous value");
                return None;
            }
        },
    };
    watcher.commit_edit(&firing, kv.mod_revision).then_some(replacement)
}

/// The response with these events in place of its own.
pub fn with_events(message: &[u8], events: &[Bytes]) -> Option<Bytes> {
    let mut edited = protobuf::without(message, WatchResponse::EVENTS).ok()?;
    events.iter().for_each(|event| protobuf::put_bytes(&mut edited, WatchResponse::EVENTS, event));
    Some(grpc::frame(&edited))
}
