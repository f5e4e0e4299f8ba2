//! The responses of a watch stream: sorts them by watch, and delivers what the faults let through.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use prost::Message;
use tokio::time::Instant;

use super::plain::PlainResponse;
use super::progress::{Progress, Report};
use super::{Followed, events};
use crate::inject::etcd::messages::{Header, WatchResponse};
use crate::inject::etcd::{grpc, preset_status, status_of};
use crate::inject::exchange::watch::{Deadline, Ending, Framing, Piece, Splitter, WatchId, Watcher};
use crate::inject::exchange::{Body, Frame, Source};
use crate::inject::injector::Signal;
use crate::inject::protobuf;
use crate::rules::model::Preset;

const MAX_RESPONSE_BYTES: usize = 64 << 20;
/// Further watches of one stream pass untouched.
const MAX_WATCHES: usize = 100_000;

enum Watch {
    Live {
        watcher: Box<Watcher>,
        mid_fragment: bool,
    },
    /// The client was told that it is compacted. etcd knows nothing of that, and sends on until it is cancelled.
    Expired,
}

pub struct Stream {
    followed: Rc<Followed>,
    body: Body,
    splitter: Splitter,
    signal: Signal,
    alarm: Deadline,
    watches: HashMap<i64, Watch>,
    /// The watches that are stalled, or have something to deliver.
    busy: BTreeSet<i64>,
    progress: Progress,
    /// A watch whose last response has passed straight through, with where its client would resume. Its further events
    /// are noted only here, since looking it up is most of what an event costs.
    passing: Option<(i64, i64)>,
    ready: VecDeque<Frame>,
    /// The cluster and member that answers are from.
    header: Header,
    /// Strictly increasing, so that it also orders messages.
    arrived: Instant,
    discarding_oversize: bool,
}

impl Stream {
    pub fn new(followed: Rc<Followed>, body: Body) -> Self {
        let held_memory = &followed.scope.injector.held_memory;
        Self {
            signal: Signal::new(&followed.scope.injector),
            splitter: Splitter::new(Framing::Prefixed(grpc::PREFIX), MAX_RESPONSE_BYTES).counted_in(held_memory),
            followed,
            body,
            alarm: Deadline::default(),
            watches: HashMap::new(),
            busy: BTreeSet::new(),
            progress: Progress::default(),
            passing: None,
            ready: VecDeque::new(),
            header: Header::default(),
            arrived: Instant::now(),
            discarding_oversize: false,
        }
    }

    fn watcher(&mut self, id: i64) -> Option<&mut Watcher> {
        match self.watches.get_mut(&id)? {
            Watch::Live { watcher, .. } => Some(watcher),
            Watch::Expired => None,
        }
    }

    fn busy_watchers(&self) -> impl Iterator<Item = (i64, &Watcher)> {
        self.busy.iter().filter_map(|id| match self.watches.get(id)? {
            Watch::Live { watcher, .. } => Some((*id, &**watcher)),
            Watch::Expired => None,
        })
    }

    fn holds_nothing(&self) -> bool {
        self.busy.is_empty() && self.progress.oldest().is_none()
    }

    /// Whether the response is of the [`Self::passing`] watch, and no rule has to see it.
    fn try_pass(&mut self, framed: &[u8]) -> bool {
        let scope = &self.followed.scope;
        let Some((id, next_revision)) = self.passing.as_mut().filter(|_| !scope.injector.is_armed()) else {
            return false;
        };
        let Some(response) = PlainResponse::read(framed).filter(|response| response.watch_id == *id) else {
            return false;
        };
        scope.history.observe(response.revision, Instant::now());
        *next_revision = response.next_revision.max(*next_revision);
        true
    }

    /// Brings its watcher up to date. This comes before all else that looks at watchers.
    fn stop_passing(&mut self) {
        if let Some((id, next_revision)) = self.passing.take()
            && let Some(watcher) = self.watcher(id)
        {
            watcher.advance_to(next_revision);
        }
    }

    fn refresh(&mut self) {
        self.stop_passing();
        for (id, watch) in &mut self.watches {
            if let Watch::Live { watcher, .. } = watch {
                watcher.refresh();
                self.busy.insert(*id);
            }
        }
    }

    fn pass(&mut self, bytes: Bytes) {
        self.ready.push_back(Frame::Data(bytes));
    }

    fn receive(&mut self, piece: Piece) {
        self.stop_passing();
        match piece {
            Piece::Whole(framed) => match grpc::unframe(&framed).map(WatchResponse::decode) {
                Some(Ok(response)) => self.sort(framed, response),
                _ => {
                    self.followed.scope.note(None, "a watch response could not be decoded; it is forwarded untouched");
                    self.pass(framed);
                }
            },
            Piece::Start(start) => self.receive_oversize(start),
            Piece::Continuation(_) if self.discarding_oversize => {}
            Piece::Continuation(bytes) => self.pass(bytes),
        }
    }

    fn receive_oversize(&mut self, start: Bytes) {
        let id = protobuf::find(&start[grpc::PREFIX..], &[WatchResponse::WATCH_ID]).map_or(0, |field| field.integer);
        self.discarding_oversize = match self.watches.get_mut(&id) {
            Some(Watch::Live { watcher, .. }) if watcher.is_stalled() => {
                watcher.mark_stalls_fired();
                watcher.expire_because("a response is too large to be held, so the watch is expired");
                true
            }
            watch => matches!(watch, Some(Watch::Expired)),
        };
        if !self.discarding_oversize {
            let scope = &self.followed.scope;
            if scope.injector.is_armed() {
                scope.note(None, "a watch response is too large to be looked into; it is forwarded untouched");
            }
            self.pass(start);
        }
    }

    fn sort(&mut self, framed: Bytes, response: WatchResponse) {
        self.arrived = Instant::now().max(self.arrived + Duration::from_nanos(1));
        self.header = response.header;
        self.followed.scope.history.observe(response.header.revision, self.arrived);
        let id = response.watch_id;
        if response.created {
            self.start_watch(&response);
            self.pass(framed);
        } else if response.canceled && response.compact_revision == 0 {
            self.watches.remove(&id);
            self.pass(framed);
        } else if id == WatchResponse::ALL_WATCHES {
            for id in self.busy.clone() {
                self.watcher(id).into_iter().for_each(Watcher::mark_stalls_fired);
            }
            self.progress.hold(Report { message: framed, revision: response.header.revision, arrived: self.arrived });
        } else {
            self.queue(framed, response);
        }
    }

    fn start_watch(&mut self, response: &WatchResponse) {
        let Followed { scope, headers, creates, .. } = &*self.followed;
        self.progress.clear();
        let Some(create) = creates.take_oldest().filter(|_| !response.canceled && self.watches.len() < MAX_WATCHES)
        else {
            return;
        };
        let id = WatchId::new(&scope.peer, headers, create.target);
        let position = create.from.unwrap_or(response.header.revision.saturating_add(1));
        let mut watcher =
            Box::new(Watcher::start(scope.clone(), create.call, headers.clone(), id, create.from, position));
        watcher.refresh();
        self.watches.insert(response.watch_id, Watch::Live { watcher, mid_fragment: false });
        self.busy.insert(response.watch_id);
    }

    fn queue(&mut self, mut framed: Bytes, response: WatchResponse) {
        let held_nothing = self.holds_nothing();
        let (watcher, mid_fragment) = match self.watches.get_mut(&response.watch_id) {
            Some(Watch::Live { watcher, mid_fragment }) => (watcher, mid_fragment),
            Some(Watch::Expired) => return,
            None => return self.pass(framed),
        };
        let is_fragment = std::mem::replace(mid_fragment, response.fragment) || response.fragment;
        let is_progress = response.events.is_empty() && response.compact_revision == 0;
        let mut events = response.events;
        let Followed { scope, layout, .. } = &*self.followed;
        let edited = scope.injector.is_armed().then(|| events::edit(layout, watcher, &events)).flatten();
        // With nothing held on the whole stream, there is no order to keep.
        let can_pass = held_nothing && watcher.is_idle();
        if !can_pass {
            self.busy.insert(response.watch_id);
        }
        if let Some(edited) = edited {
            // With no events left it would read as a progress report.
            if edited.is_empty() && !is_fragment {
                return;
            }
            framed = events::with_events(&framed[grpc::PREFIX..], &edited).unwrap_or(framed);
            events = edited;
        }
        let next_revision = match events.last() {
            Some(last) => events::revision_after(last),
            None => response.header.revision.checked_add(1).filter(|_| is_progress),
        };
        if can_pass {
            next_revision.inspect(|revision| watcher.advance_to(*revision));
            self.passing = (!is_fragment).then(|| (response.watch_id, watcher.position()));
            self.pass(framed);
        } else {
            watcher.push(framed, next_revision, self.arrived);
        }
    }

    /// Ends the watches that a fault has ended, and stops looking at idle ones.
    fn tidy(&mut self) {
        let mut endings = Vec::new();
        self.busy.retain(|id| {
            let Some(Watch::Live { watcher, .. }) = self.watches.get_mut(id) else { return false };
            endings.extend(watcher.take_ending().map(|ending| (*id, ending)));
            watcher.is_stalled() || watcher.oldest().is_some()
        });
        for (id, ending) in endings {
            let status = match ending {
                Ending::Error(failure) if failure.preset != Some(Preset::Compacted) => status_of(&failure),
                Ending::Close => preset_status(Preset::ServerStopped),
                Ending::Expire | Ending::Error(_) => {
                    self.expire(id);
                    continue;
                }
            };
            self.ready.push_back(Frame::End(Some(status.into_trailers())));
        }
    }

    fn expire(&mut self, watch_id: i64) {
        self.watches.insert(watch_id, Watch::Expired);
        let compacted = WatchResponse {
            header: Header { revision: 0, ..self.header },
            watch_id,
            canceled: true,
            compact_revision: self.followed.scope.history.latest().unwrap_or(1),
            ..WatchResponse::default()
        };
        self.pass(grpc::frame(&compacted.encode_to_vec()));
    }

    /// When the oldest progress report may go: once it is due for every watch, and after all that came before it.
    fn progress_due(&self) -> Option<Instant> {
        let arrived = self.progress.oldest()?;
        self.busy_watchers().try_fold(arrived, |due, (_, watcher)| {
            watcher.oldest().is_none_or(|oldest| oldest > arrived).then_some(())?;
            Some(due.max(watcher.due(arrived)?))
        })
    }

    /// The message that is due and arrived first.
    fn release(&mut self) -> Option<Bytes> {
        let now = Instant::now().max(self.arrived);
        if self.progress_due().is_some_and(|due| due <= now) {
            let report = self.progress.take_oldest()?;
            for watch in self.watches.values_mut() {
                if let Watch::Live { watcher, .. } = watch {
                    watcher.advance_to(report.revision.saturating_add(1));
                }
            }
            return Some(report.message);
        }
        let due = self.busy_watchers().filter(|(_, watcher)| watcher.next_due().is_some_and(|due| due <= now));
        let (arrived, id) = due.filter_map(|(id, watcher)| Some((watcher.oldest()?, id))).min()?;
        self.progress.overtaken(arrived);
        self.watcher(id)?.pop(now)
    }

    fn next_due(&self) -> Option<Instant> {
        self.busy_watchers().filter_map(|(_, watcher)| watcher.next_due()).chain(self.progress_due()).min()
    }
}

/// A watch whose events were changed leaves word of its position.
impl Drop for Stream {
    fn drop(&mut self) {
        self.stop_passing();
    }
}

impl Source for Stream {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Frame> {
        loop {
            // Asked first, so that the faults' end has been seen by the time that the stream ends.
            let is_draining = self.followed.scope.injector.is_draining();
            if self.signal.poll_changed(cx) {
                self.refresh();
            }
            // Nothing can be put into the middle of a message that is being passed on in parts.
            let can_insert = !self.splitter.is_inside_oversize() || self.discarding_oversize;
            let may_release = can_insert && !self.holds_nothing();
            if may_release {
                self.tidy();
            }
            if let Some(frame) = self.ready.pop_front() {
                return Poll::Ready(frame);
            }
            if may_release && let Some(message) = self.release() {
                return Poll::Ready(Frame::Data(message));
            }
            match self.splitter.next() {
                Some(Piece::Whole(framed)) if self.try_pass(&framed) => return Poll::Ready(Frame::Data(framed)),
                Some(piece) => {
                    self.receive(piece);
                    continue;
                }
                None => {}
            }
            if is_draining && can_insert {
                return Poll::Ready(Frame::End(Some(preset_status(Preset::ServerStopped).into_trailers())));
            }
            match self.body.poll_frame(cx) {
                Poll::Ready(Frame::Data(data)) => self.splitter.feed(data),
                // What is still held goes with the stream; the client resumes from what it was given.
                Poll::Ready(last) => {
                    let unfinished = self.splitter.take_unfinished();
                    self.ready.extend((!unfinished.is_empty()).then_some(Frame::Data(unfinished)));
                    self.ready.push_back(last);
                }
                Poll::Pending if may_release && self.alarm.has_passed(self.next_due(), cx) => {}
                Poll::Pending => return Poll::Pending,
            }
        }
    }
}
