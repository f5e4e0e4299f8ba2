//! A streaming list from the past: the objects of that revision, the bookmark that ends them, and a watch from there.

use std::collections::VecDeque;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::{Response, StatusCode};
use serde_json::json;

use super::item::with_kind;
use crate::inject::exchange::{Body, Frame, Source, Upstream};
use crate::inject::injector::{Firing, Reservation};
use crate::inject::kube::describe::is_set;
use crate::inject::kube::encoding::{
    Document, Encoding, LIST_ITEMS, METADATA, OBJECT_REVISION, envelope, envelope_type, watch_event,
};
use crate::inject::kube::lists::{JsonList, Lists};
use crate::inject::protobuf;

const END_ANNOTATION: &str = "k8s.io/initial-events-end";
const ANNOTATIONS: u64 = 12;
const UNDECODABLE: &str = "its list could not be turned into events";
/// An event's type lies within these, in JSON and in protobuf.
const START_OF_EVENT: usize = 16;
/// An empty list without a bookmark sends nothing at all.
const FIRST_EVENT_TIMEOUT: Duration = Duration::from_secs(1);

/// An apiserver whose etcd is too old for streaming lists answers 200, and then an error.
pub async fn is_refused(events: &mut Body) -> bool {
    let start = tokio::time::timeout(FIRST_EVENT_TIMEOUT, events.peek(START_OF_EVENT)).await;
    start.is_ok_and(|start| String::from_utf8_lossy(&start[..start.len().min(START_OF_EVENT)]).contains("ERROR"))
}

pub async fn at<U: Upstream>(lists: &Lists<'_, U>, firing: &Firing, revision: i64) -> Result<Response<Body>, String> {
    let mut initial = VecDeque::new();
    let mut rooms = Vec::new();
    let mut token = None;
    let (encoding, bookmark) = loop {
        let page = lists.page_for_watch(revision, token.as_deref()).await?;
        let Page { encoding, objects, bookmark } = Page::read(&page, revision).ok_or(UNDECODABLE)?;
        let events = objects.iter().flat_map(|object| watch_event(encoding, "ADDED", object)).collect::<Vec<u8>>();
        rooms.push(firing.room_for(events.len())?);
        initial.extend((!events.is_empty()).then(|| events.into()));
        token = Document::of(&page).continue_token();
        if token.is_none() {
            break (encoding, bookmark);
        }
    };
    if is_set(&lists.head.call, "allowWatchBookmarks") {
        initial.push_back(watch_event(encoding, "BOOKMARK", &bookmark).into());
    }
    let watch = lists.watch_from(revision).await.map_err(|_| "the server gave no answer")?;
    if watch.status() != StatusCode::OK || Encoding::of_body(watch.headers()) != Some(encoding) {
        return Err(format!("a watch from that revision got {}, or another encoding", watch.status()));
    }
    Ok(watch.map(|later| Body::streaming(Events { initial, rooms, later })))
}

struct Page {
    encoding: Encoding,
    objects: Vec<Vec<u8>>,
    bookmark: Vec<u8>,
}

impl Page {
    fn read(page: &[u8], revision: i64) -> Option<Self> {
        let revision = revision.to_string();
        let Document::Protobuf(message) = Document::of(page) else {
            let list: JsonList = serde_json::from_slice(page).ok()?;
            let objects = list.items.iter().flatten().map(|item| with_kind(&list, item.get()).map(String::into_bytes));
            let metadata = json!({"resourceVersion": revision, "annotations": {END_ANNOTATION: "true"}});
            let bookmark = with_kind(&list, &json!({"metadata": metadata}).to_string())?.into();
            return Some(Self { encoding: Encoding::Json, objects: objects.collect::<Option<_>>()?, bookmark });
        };
        let (api_version, kind) = envelope_type(page)?;
        let kind = kind.strip_suffix("List")?;
        let items = protobuf::fields(message).map_while(Result::ok).filter(|field| field.number == LIST_ITEMS);
        let [mut annotation, mut metadata, mut bookmark] = [(); 3].map(|()| Vec::new());
        protobuf::put_bytes(&mut annotation, 1, END_ANNOTATION.as_bytes());
        protobuf::put_bytes(&mut annotation, 2, b"true");
        protobuf::put_bytes(&mut metadata, OBJECT_REVISION, revision.as_bytes());
        protobuf::put_bytes(&mut metadata, ANNOTATIONS, &annotation);
        protobuf::put_bytes(&mut bookmark, METADATA, &metadata);
        Some(Self {
            encoding: Encoding::Protobuf,
            objects: items.map(|item| envelope(api_version, kind, item.bytes)).collect(),
            bookmark: envelope(api_version, kind, &bookmark),
        })
    }
}

struct Events {
    initial: VecDeque<Bytes>,
    rooms: Vec<Reservation>,
    later: Body,
}

impl Source for Events {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Frame> {
        if let Some(events) = self.initial.pop_front() {
            return Poll::Ready(Frame::Data(events));
        }
        self.rooms.clear();
        self.later.poll_frame(cx)
    }
}
