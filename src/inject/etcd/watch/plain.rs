//! Reads a response that has events and nothing else to act on, without allocating. Nearly all are such.

use super::events;
use crate::inject::etcd::grpc;
use crate::inject::etcd::messages::{HEADER, HEADER_REVISION, WatchResponse};
use crate::inject::protobuf;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PlainResponse {
    pub watch_id: i64,
    /// The store's.
    pub revision: i64,
    /// Where its client would resume.
    pub next_revision: i64,
}

impl PlainResponse {
    pub fn read(framed: &[u8]) -> Option<Self> {
        grpc::plain_length(framed)?;
        let (mut watch_id, mut header, mut last_event) = (0, None, None);
        for field in protobuf::fields(&framed[grpc::PREFIX..]) {
            let field = field.ok()?;
            match field.number {
                HEADER => header = Some(field.bytes),
                WatchResponse::WATCH_ID => watch_id = field.integer,
                WatchResponse::EVENTS => last_event = Some(field.bytes),
                _ => return None,
            }
        }
        let revision = protobuf::find(header?, &[HEADER_REVISION])?.integer;
        Some(Self { watch_id, revision, next_revision: events::revision_after(last_event?)? })
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;
    use crate::inject::etcd::messages::{Event, Header, KeyValue};

    #[test]
    fn any_flag_or_a_lack_of_events_needs_the_full_decoder() {
        let event = |mod_revision| Event { is_delete: false, kv: KeyValue { mod_revision, ..KeyValue::default() } };
        let plain = WatchResponse {
            header: Header { revision: 9, ..Header::default() },
            watch_id: 4,
            events: [5, 7].map(|revision| event(revision).encode_to_vec().into()).into(),
            ..WatchResponse::default()
        };
        let read = |response: WatchResponse| PlainResponse::read(&grpc::frame(&response.encode_to_vec()));
        assert_eq!(read(plain.clone()), Some(PlainResponse { watch_id: 4, revision: 9, next_revision: 8 }));
        assert_eq!(read(WatchResponse { created: true, ..plain.clone() }), None);
        assert_eq!(read(WatchResponse { canceled: true, ..plain.clone() }), None);
        assert_eq!(read(WatchResponse { fragment: true, ..plain.clone() }), None);
        assert_eq!(read(WatchResponse { compact_revision: 3, ..plain.clone() }), None);
        assert_eq!(read(WatchResponse { events: Vec::new(), ..plain }), None);
    }
}
