//! `stale`: a snapshot that the server gives this caller, or else a copy that it gave this caller earlier.

mod copies;
mod item;
mod streaming;

use std::time::Duration;

use bytes::Bytes;
pub use copies::Copies;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, TRANSFER_ENCODING, UPGRADE, VARY};
use http::{Response, StatusCode};
use tokio::time::Instant;

use super::describe::asked_revision;
use super::encoding::{Document, Encoding};
use super::learn::{MAX_COPY_BYTES, revision_of};
use super::lists::{ListError, Lists};
use crate::inject::exchange::faults::Attempt;
use crate::inject::exchange::past::{self, Timeline, first_where};
use crate::inject::exchange::{Body, Upstream};
use crate::inject::injector::Firing;
use crate::rules::model::{Preset, Verb, fingerprint};
use crate::rules::plan::{Failure, Past};

const UNCHANGED: &str = "nothing has been written since";

pub async fn serve<U: Upstream>(lists: &Lists<'_, U>, firing: &Firing, past: Past) -> Attempt {
    if lists.head.call.streaming_list && lists.head.headers.contains_key(UPGRADE) {
        return Err("a streaming list over WebSocket is not answered from history".into());
    }
    // The real answer comes first, so that a bad request, or a caller who has lost its rights, gets nothing old.
    let mut reply = lists.repeat().await;
    let Ok(real) = &mut reply else { return Ok(reply) };
    match (lists.head.call.verb, real.status()) {
        (Some(Verb::Get), _) => replace_object(lists, firing, past, real).await.map(|()| reply),
        (_, StatusCode::OK) => {
            if lists.head.call.streaming_list && streaming::is_refused(real.body_mut()).await {
                return Err("the read itself got an ERROR event".into());
            }
            drop(reply);
            serve_list(lists, firing, past).await.map(Ok)
        }
        (_, other) => Err(format!("the read itself got {other}")),
    }
}

async fn serve_list<U: Upstream>(lists: &Lists<'_, U>, firing: &Firing, past: Past) -> Result<Response<Body>, String> {
    let asked_at = Instant::now();
    let current = lists.current_revision().await?;
    lists.head.scope.history.confirm(current, asked_at, Instant::now());
    let revision = Search { lists, object: None, current }.resolve(firing, past, asked_at).await?;
    let response = match lists.head.call.streaming_list {
        true => streaming::at(lists, firing, revision).await?,
        false => lists.page_at(revision).await?,
    };
    firing.fired_with(&format!("answers from revision {revision}"));
    Ok(response)
}

async fn replace_object<U: Upstream>(
    lists: &Lists<'_, U>,
    firing: &Firing,
    past: Past,
    response: &mut Response<Body>,
) -> Result<(), String> {
    let head = lists.head;
    let asked_at = Instant::now();
    let encoding = Encoding::of_body(response.headers()).filter(|encoding| *encoding != Encoding::Yaml);
    let (exists, current) = match response.status() {
        StatusCode::OK => (true, revision_of(&head.call, response.body_mut().peek(MAX_COPY_BYTES).await)),
        StatusCode::NOT_FOUND => {
            let after_all_seen = || head.scope.history.latest().map(|latest| latest.saturating_add(1));
            (false, lists.current_revision().await.ok().or_else(after_all_seen))
        }
        other => return Err(format!("the read itself got {other}")),
    };
    let (encoding, current) = encoding.zip(current).ok_or("the answer shows no revision in JSON or protobuf")?;
    let revision =
        Search { lists, object: Some(Object { encoding, exists }), current }.resolve(firing, past, asked_at).await?;
    let old = match lists.around_object_at(revision).await.and_then(|list| item::of_list(&list)) {
        Ok(None) if !exists => return Err(UNCHANGED.into()),
        Ok(old) => old,
        Err(ListError::Compacted) => return Err(ListError::Compacted.into()),
        Err(closed) => {
            let copy = head.recall(encoding, revision).filter(|(kept, _)| Some(*kept) >= asked_revision(&head.call));
            Some(copy.ok_or_else(|| format!("{}, and it was given no such copy before", String::from(closed)))?.1)
        }
    };
    let shown = old.as_ref().and_then(|old| Document::of(old).revision()).unwrap_or(revision);
    match old {
        Some(old) => set_body(response, old),
        None => *response = head.error(&Failure::of(Preset::NotFound, 404)),
    }
    firing.fired_with(&format!("answers from revision {shown}"));
    Ok(())
}

fn set_body(response: &mut Response<Body>, body: Bytes) {
    for about_the_old_body in [CONTENT_ENCODING, TRANSFER_ENCODING, VARY] {
        response.headers_mut().remove(about_the_old_body);
    }
    response.headers_mut().insert(CONTENT_LENGTH, body.len().into());
    (*response.status_mut(), *response.body_mut()) = (StatusCode::OK, Body::whole(body));
}

struct Search<'a, U> {
    lists: &'a Lists<'a, U>,
    /// For a get.
    object: Option<Object>,
    /// An existing object's own revision, or else the store's.
    current: i64,
}

#[derive(Clone, Copy)]
struct Object {
    encoding: Encoding,
    exists: bool,
}

impl<U: Upstream> Search<'_, U> {
    async fn resolve(&self, firing: &Firing, past: Past, arrived: Instant) -> Result<i64, String> {
        let head = self.lists.head;
        let revision = past::resolve(self, &head.scope, &firing.window, past, arrived, self.current).await?;
        let revision = revision.max(asked_revision(&head.call).unwrap_or(0));
        if revision < self.current { Ok(revision) } else { Err("the caller asked for the newest revision".into()) }
    }

    async fn last_write_by_lists(&self, up_to: i64) -> Result<Option<i64>, ListError> {
        let summary = self.lists.summary_at(up_to).await?;
        let is_as_now = async |revision| Ok(self.lists.summary_at(revision).await?.count == summary.count);
        if let Some(newest) = summary.newest {
            // After the last put only deletes can follow, and each lowers the count.
            let is_last = self.object.is_some() || is_as_now(newest).await.or_else(or_compacted)?;
            let search = first_where(newest, up_to, async |revision| is_as_now(revision).await.or_else(or_compacted));
            return if is_last { Ok(Some(newest)) } else { search.await.map(Some) };
        }
        // A deletion leaves no trace of when it was, so the search takes ever longer steps back.
        for earlier in (0..20).map(|doubling| up_to - (1 << doubling)).take_while(|earlier| *earlier > 0) {
            if !is_as_now(earlier).await? {
                return first_where(earlier, up_to, is_as_now).await.map(Some);
            }
        }
        Ok(None)
    }
}

fn or_compacted(miss: ListError) -> Result<bool, ListError> {
    if matches!(miss, ListError::Compacted) { Ok(false) } else { Err(miss) }
}

impl<U: Upstream> Timeline for Search<'_, U> {
    /// Nothing is asked on the proxy's own account, so the last revision that passed is all there is.
    const MAX_GAP: Duration = Past::OLDEST;

    fn store(&self) -> [u8; 32] {
        fingerprint([self.lists.head.scope.peer.listener.as_bytes(), self.lists.head.store().as_bytes()])
    }

    fn subject(&self) -> [u8; 32] {
        self.lists.head.selection()
    }

    async fn last_write(&self, up_to: i64) -> Result<Option<i64>, String> {
        let is_newest = up_to == self.current;
        if is_newest && self.object.is_some_and(|object| object.exists) {
            return Ok(Some(up_to));
        }
        match (self.last_write_by_lists(up_to).await, self.object) {
            (Err(closed @ ListError::Closed(_)), Some(object)) => {
                let (kept, _) = self.lists.head.recall(object.encoding, up_to).ok_or(closed)?;
                // The deletion came some time after the last copy.
                Ok(Some(kept.saturating_add(is_newest.into())))
            }
            (found, _) => Ok(found?),
        }
    }
}
