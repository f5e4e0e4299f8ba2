//! Watch faults on the events of one request.

use std::collections::VecDeque;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_ENCODING, UPGRADE};
use http::{Response, StatusCode};
use tokio::time::Instant;

use super::RequestHead;
use super::describe::{asked_revision, is_set};
use super::encoding::{Document, Encoding, header};
use super::event_format::{Decoded, Format};
use super::lists::Lists;
use crate::inject::exchange::watch::{Deadline, Ending, Piece, Splitter, Watcher};
use crate::inject::exchange::{Body, BodyFilter, Frame, Source, Upstream};
use crate::inject::injector::Signal;
use crate::rules::engine::Offer;
use crate::rules::model::{Call, EventType, Object, Preset, Word, resources};
use crate::rules::plan::{EventEdit, Rule, Unit};

/// client-go refuses a larger one.
const MAX_EVENT_BYTES: usize = 16 << 20;
/// Initial events come in one burst. Where no bookmark marks their end, a fault waits for this much silence.
const INITIAL_EVENTS_GAP: Duration = Duration::from_millis(250);

/// Which events are the state that a watch begins with. No fault touches those.
#[derive(Clone, Copy)]
pub enum Initial {
    Over,
    UntilBookmark,
    /// Additions of objects that were last written by this revision. Nothing else marks their end.
    UpTo(i64),
}

pub fn begins_with_state(watch: &Call) -> bool {
    match watch.query.iter().any(|(name, _)| name == "sendInitialEvents") {
        true => watch.streaming_list,
        false => asked_revision(watch).is_none(),
    }
}

impl Initial {
    /// Called before the watch is sent on.
    pub async fn of<U: Upstream>(lists: &Lists<'_, U>) -> Self {
        let RequestHead { call, scope, .. } = lists.head;
        let is_about_watches =
            |rule: &Rule| rule.matcher.link == scope.peer.link && matches!(rule.unit(), Unit::Watch | Unit::Event);
        if call.streaming_list && is_set(call, "allowWatchBookmarks") {
            Self::UntilBookmark
        } else if !begins_with_state(call) {
            Self::Over
        } else if scope.injector.with_engine(|engine, _| engine.active_rules().any(is_about_watches))
            && let Ok(revision) = lists.current_revision().await
        {
            Self::UpTo(revision)
        } else {
            scope.history.latest().map_or(Self::Over, Self::UpTo)
        }
    }
}

/// Every watch is followed from its start, since a window may open on it at any time.
pub fn follow(
    head: &Rc<RequestHead>,
    upstream: &impl Upstream,
    initial: Initial,
    response: Response<Body>,
) -> Response<Body> {
    let headers = response.headers();
    let encoding = Encoding::of_body(headers).filter(|_| !headers.contains_key(CONTENT_ENCODING));
    match (response.status(), encoding) {
        (StatusCode::OK, Some(encoding @ (Encoding::Json | Encoding::Protobuf))) => {
            return response.map(filter(head, initial, Format { encoding, is_websocket: false }));
        }
        (StatusCode::SWITCHING_PROTOCOLS, _) if header(headers, UPGRADE).eq_ignore_ascii_case("websocket") => {
            let format = Format { encoding: head.encoding_of_websocket(), is_websocket: true };
            upstream.filter_upgraded(filter(head, initial, format));
        }
        (StatusCode::OK | StatusCode::SWITCHING_PROTOCOLS, _) => {
            let reason = "only watches in JSON or protobuf can be followed";
            [Offer::Watch, Offer::Event].into_iter().for_each(|offer| head.skip(offer, reason));
        }
        _ => {}
    }
    response
}

impl RequestHead {
    /// A 101 names no content type. Custom resources have no protobuf.
    fn encoding_of_websocket(&self) -> Encoding {
        let has_protobuf = resources::is_built_in(&self.call.object);
        if has_protobuf && Encoding::for_status(&self.headers) == Encoding::Protobuf {
            Encoding::Protobuf
        } else {
            Encoding::Json
        }
    }
}

fn filter(head: &Rc<RequestHead>, initial: Initial, format: Format) -> BodyFilter {
    let from =
        asked_revision(&head.call).filter(|_| !head.call.streaming_list).map(|revision| revision.saturating_add(1));
    let scope = head.scope.clone();
    let headers = head.headers.clone();
    let signal = Signal::new(&scope.injector);
    let mut watcher = Watcher::start(scope, Call::clone(&head.call), headers, head.watch_id(), from, from.unwrap_or(1));
    let faults_begin = match initial {
        Initial::Over => {
            watcher.refresh();
            FaultsBegin::Begun
        }
        Initial::UntilBookmark => FaultsBegin::AtBookmark,
        Initial::UpTo(_) => FaultsBegin::At(Instant::now() + INITIAL_EVENTS_GAP),
    };
    let splitter = Splitter::new(format.framing(), MAX_EVENT_BYTES).counted_in(&head.scope.injector.held_memory);
    let head = head.clone();
    Box::new(move |body| {
        Body::streaming(Stream {
            head,
            body,
            format,
            splitter,
            watcher,
            signal,
            alarm: Deadline::default(),
            initial,
            faults_begin,
            ready: VecDeque::new(),
            has_ended: false,
            holds_error: false,
            closing_frame: None,
        })
    })
}

/// A watch is offered to the rules only after its initial events. Until then it is a list, whose end its owner
/// handles in another way, and the server may still refuse it.
#[derive(Clone, Copy, PartialEq)]
enum FaultsBegin {
    AtBookmark,
    /// Or at the first later event.
    At(Instant),
    Begun,
}

struct Stream {
    head: Rc<RequestHead>,
    body: Body,
    format: Format,
    splitter: Splitter,
    watcher: Watcher,
    signal: Signal,
    alarm: Deadline,
    initial: Initial,
    faults_begin: FaultsBegin,
    ready: VecDeque<Frame>,
    /// The server has ended the watch cleanly.
    has_ended: bool,
    holds_error: bool,
    /// That of a WebSocket, which has to follow the events that are held.
    closing_frame: Option<Bytes>,
}

impl Stream {
    fn receive(&mut self, piece: Piece) {
        match piece {
            Piece::Whole(framed) => self.receive_event(framed),
            Piece::Start(_) if self.watcher.is_stalled() => {
                self.watcher.mark_stalls_fired();
                self.watcher.expire_because("an event is too large to be held, so the watch is expired");
                self.splitter.abandon();
            }
            Piece::Start(bytes) => {
                if self.head.scope.injector.is_armed() {
                    self.pass_undecoded("an event is too large to be looked into");
                }
                self.ready.push_back(Frame::Data(bytes));
            }
            Piece::Continuation(bytes) => self.ready.push_back(Frame::Data(bytes)),
        }
    }

    fn pass_undecoded(&self, reason: &str) {
        self.head.scope.note(Some(&self.head.call), &format!("{reason}; it is forwarded untouched"));
        self.head.skip(Offer::Event, reason);
    }

    fn receive_event(&mut self, framed: Bytes) {
        let now = Instant::now();
        let (kind, object) = match self.format.decode(&framed) {
            Decoded::Event(kind, object) => (kind, object),
            Decoded::Unreadable => ("", Document::Json(&[])),
            Decoded::Control => return self.ready.push_back(Frame::Data(framed)),
            Decoded::End => {
                (self.closing_frame, self.has_ended) = (Some(framed), true);
                return;
            }
        };
        let change = EventType::parse(kind);
        let revision = object.revision();
        revision.inspect(|revision| self.head.scope.history.observe(*revision, now));
        let next_revision = revision.map(|revision| revision.saturating_add(1));
        let is_initial = self.is_initial(kind, revision);
        if is_initial && let Some(revision) = next_revision {
            self.watcher.advance_to(revision);
        }
        match (self.initial, self.faults_begin) {
            (Initial::Over, _) if kind != "ERROR" => self.begin_faults(),
            (Initial::UpTo(_), FaultsBegin::At(_)) => self.faults_begin = FaultsBegin::At(now + INITIAL_EVENTS_GAP),
            _ => {}
        }
        if is_initial {
            return self.ready.push_back(Frame::Data(framed));
        }
        self.holds_error = kind == "ERROR";
        let copies = match change.zip(revision) {
            Some((change, revision)) if self.head.scope.injector.is_armed() => self.judge(change, object, revision),
            None if !matches!(kind, "BOOKMARK" | "ERROR") && self.head.scope.injector.is_armed() => {
                self.pass_undecoded("an event could not be decoded");
                1
            }
            _ => 1,
        };
        (0..copies).for_each(|_| self.watcher.push(framed.clone(), next_revision, now));
    }

    fn begin_faults(&mut self) {
        if std::mem::replace(&mut self.faults_begin, FaultsBegin::Begun) != FaultsBegin::Begun {
            self.watcher.refresh();
        }
    }

    /// Whether the initial events have now been silent for long enough.
    fn poll_initial_events_over(&mut self, cx: &mut Context<'_>) -> bool {
        let FaultsBegin::At(deadline) = self.faults_begin else { return false };
        self.alarm.has_passed(Some(deadline), cx)
    }

    fn is_initial(&mut self, kind: &str, revision: Option<i64>) -> bool {
        let (is_initial, goes_on) = match self.initial {
            Initial::Over => (false, false),
            // The server sends no bookmark before the one that ends the initial events.
            Initial::UntilBookmark => (true, kind != "BOOKMARK"),
            Initial::UpTo(last) => (kind == "ADDED" && revision.is_some_and(|revision| revision <= last), true),
        };
        if !is_initial || !goes_on {
            self.initial = Initial::Over;
        }
        is_initial
    }

    /// How many times the event is to be delivered.
    fn judge(&mut self, change: EventType, object: Document, revision: i64) -> usize {
        let call = &*self.head.call;
        let object = object.without_table();
        let namespace = object.namespace().or_else(|| call.object.namespace.clone());
        let object = Object { name: object.name(), namespace, ..call.object.clone() };
        let Some((edit, firing)) = self.watcher.judge(&Call { event: Some(change), object, ..call.clone() }) else {
            return 1;
        };
        match self.watcher.commit_edit(&firing, revision) {
            true if edit == EventEdit::Drop => 0,
            true => 2,
            false => 1,
        }
    }

    fn end(&mut self, ending: Ending) {
        let status = match ending {
            Ending::Close => None,
            Ending::Error(failure) if failure.preset != Some(Preset::Expired) => Some(self.head.status(&failure)),
            Ending::Expire | Ending::Error(_) => Some(self.head.expired(self.watcher.position() - 1)),
        };
        self.ready.extend(status.map(|status| Frame::Data(self.format.error_event(&status))));
        self.ready.extend(self.format.end().map(Frame::Data));
        self.ready.push_back(Frame::End(None));
    }

    /// A held watch still ends at its timeout, and its owner resumes from what it was given. A late event
    /// or an error is waited for, or each new watch would lose it again.
    fn may_end(&self) -> bool {
        self.watcher.next_due().is_none() && !(self.holds_error && self.watcher.oldest().is_some())
    }
}

impl Source for Stream {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Frame> {
        loop {
            if let Some(frame) = self.ready.pop_front() {
                return Poll::Ready(frame);
            }
            // Asked first, so that the faults' end has been seen by the time that the watch ends.
            let is_draining = self.head.scope.injector.is_draining();
            if self.signal.poll_changed(cx) && self.faults_begin == FaultsBegin::Begun {
                self.watcher.refresh();
            }
            // Nothing can be put into the middle of an event that is being passed on in parts.
            let can_insert = !self.splitter.is_inside_oversize();
            if can_insert && let Some(ending) = self.watcher.take_ending() {
                self.end(ending);
            } else if can_insert && let Some(event) = self.watcher.pop(Instant::now()) {
                return Poll::Ready(Frame::Data(event));
            } else if let Some(piece) = self.splitter.next() {
                self.receive(piece);
            } else if is_draining && can_insert {
                self.end(Ending::Close);
            } else if self.has_ended && (self.may_end() || !can_insert) {
                let unfinished = self.splitter.take_unfinished();
                self.ready.extend(
                    (!unfinished.is_empty() && self.watcher.oldest().is_none()).then_some(Frame::Data(unfinished)),
                );
                self.ready.extend(self.closing_frame.take().map(Frame::Data));
                self.ready.push_back(Frame::End(None));
            } else {
                match if self.has_ended { Poll::Pending } else { self.body.poll_frame(cx) } {
                    Poll::Ready(Frame::Data(data)) => self.splitter.feed(data),
                    Poll::Ready(Frame::End(_)) => self.has_ended = true,
                    Poll::Ready(abort) => return Poll::Ready(abort),
                    Poll::Pending if self.poll_initial_events_over(cx) => self.begin_faults(),
                    Poll::Pending if can_insert && self.alarm.has_passed(self.watcher.next_deadline(), cx) => {}
                    Poll::Pending => return Poll::Pending,
                }
            }
        }
    }
}
