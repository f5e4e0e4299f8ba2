//! Reads the requests of a watch stream as they pass. etcd answers creates in order, which is all that pairs them.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use prost::Message;

use super::Followed;
use crate::inject::etcd::messages::WatchRequest;
use crate::inject::etcd::{describe, grpc};
use crate::inject::exchange::watch::{Framing, Piece, Splitter, Target};
use crate::inject::exchange::{Body, Frame, Source};
use crate::rules::model::{Call, Subject};

const MAX_UNANSWERED: usize = 65_536;
const MAX_REQUEST_BYTES: usize = 64 << 10;

pub struct Create {
    pub call: Call,
    pub target: Target,
    pub from: Option<i64>,
}

#[derive(Default)]
pub struct Creates {
    unanswered: RefCell<VecDeque<Create>>,
    /// After a request that may or may not have been a create, later answers cannot be paired.
    lost_track: Cell<bool>,
}

impl Creates {
    pub fn take_oldest(&self) -> Option<Create> {
        self.unanswered.borrow_mut().pop_front()
    }
}

pub fn tap(followed: Rc<Followed>, body: Body) -> Body {
    let splitter = Splitter::new(Framing::Prefixed(grpc::PREFIX), MAX_REQUEST_BYTES);
    Body::streaming(Tap { followed, body, splitter, is_first: true })
}

struct Tap {
    followed: Rc<Followed>,
    body: Body,
    splitter: Splitter,
    is_first: bool,
}

impl Tap {
    fn read(&mut self, piece: Piece) -> Option<()> {
        let Followed { layout, scope, headers, is_within_share, creates } = &*self.followed;
        let Piece::Whole(framed) = piece else { return None };
        let request =
            WatchRequest::decode(grpc::unframe(&framed).filter(|message| message.len() <= MAX_REQUEST_BYTES)?).ok()?;
        // The first request describes the stream's own call, so triggers have seen that one.
        let is_first = std::mem::take(&mut self.is_first);
        let Some(create) = request.create else { return Some(()) };
        let call = Call { is_within_share: is_within_share.clone(), ..describe::watch(layout, &create) };
        if !is_first && scope.injector.is_armed() {
            scope.injector.observe(&Subject::call(&scope.peer, &call, headers));
        }
        let from = (create.start_revision > 0).then_some(create.start_revision);
        let mut unanswered = creates.unanswered.borrow_mut();
        unanswered.push_back(Create { call, target: Target::new(&create.key, &create.range_end), from });
        (unanswered.len() < MAX_UNANSWERED).then_some(())
    }
}

impl Source for Tap {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Frame> {
        let frame = ready!(self.body.poll_frame(cx));
        if let Frame::Data(data) = &frame
            && !self.followed.creates.lost_track.get()
        {
            self.splitter.feed(data.clone());
            while let Some(piece) = self.splitter.next() {
                if self.read(piece).is_none() {
                    self.followed.creates.lost_track.set(true);
                    self.followed.scope.note(
                        None,
                        "a watch request could not be followed; later watches of its stream pass untouched",
                    );
                    break;
                }
            }
        }
        Poll::Ready(frame)
    }

    fn is_over(&self) -> bool {
        self.body.is_over()
    }
}
