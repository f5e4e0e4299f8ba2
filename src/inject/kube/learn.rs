//! Learns from the answers that pass: the proxy has no credentials of its own to ask with.

use std::borrow::Cow;
use std::io::Read;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use http::header::CONTENT_ENCODING;
use http::{Response, StatusCode};
use tokio::time::Instant;

use super::RequestHead;
use super::encoding::{Document, Encoding};
use crate::inject::exchange::{Body, Frame, OutcomeReader, Source};
use crate::report::metrics::Operation;
use crate::rules::model::{Call, Verb, Word, resources};

/// Past this the apiserver compresses, and no copy is kept.
pub const MAX_COPY_BYTES: usize = 128 << 10;
/// Enough of a built-in list for its revision.
const LIST_START: usize = 1 << 10;

/// The revision of the object or list that begins with these bytes.
pub fn revision_of(call: &Call, start: &[u8]) -> Option<i64> {
    let mut plain = Cow::Borrowed(start);
    if start.starts_with(&[0x1f, 0x8b]) {
        let mut inflated = Vec::new();
        // It is cut short, so an error is the usual end.
        flate2::read::GzDecoder::new(start).take(MAX_COPY_BYTES as u64).read_to_end(&mut inflated).ok();
        plain = inflated.into();
    }
    let document = Document::of(&plain);
    if call.verb == Some(Verb::List) { document.list_revision() } else { document.revision() }
}

pub fn from(head: &Rc<RequestHead>, response: Response<Body>) -> Response<Body> {
    let is_stored = head.call.is_about_whole_objects() && head.call.parameter("dryRun").is_none();
    if !is_stored || !response.status().is_success() || response.body().is_over() {
        return response;
    }
    let is_list = head.call.verb == Some(Verb::List);
    let is_plain = !response.headers().contains_key(CONTENT_ENCODING);
    let encoding = Encoding::of_body(response.headers()).filter(|_| is_plain && !is_list);
    let wanted =
        if is_list && is_plain && resources::is_built_in(&head.call.object) { LIST_START } else { MAX_COPY_BYTES };
    response.map(|body| {
        Body::streaming(ResponseObserver { head: head.clone(), body, encoding, wanted, start: Some(Vec::new()) })
    })
}

struct ResponseObserver {
    head: Rc<RequestHead>,
    body: Body,
    /// If a copy is to be kept.
    encoding: Option<Encoding>,
    wanted: usize,
    /// `None` once it has been read.
    start: Option<Vec<u8>>,
}

impl Source for ResponseObserver {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Frame> {
        let frame = ready!(self.body.poll_frame(cx));
        if let (Some(start), Frame::Data(data)) = (&mut self.start, &frame) {
            start.extend_from_slice(&data[..data.len().min(self.wanted - start.len())]);
        }
        let has_ended = !matches!(frame, Frame::Abort(_)) && self.body.is_over();
        if let Some(start) = self.start.take_if(|start| has_ended || start.len() == self.wanted)
            && let Some(revision) = revision_of(&self.head.call, &start)
        {
            self.head.scope.history.observe(revision, Instant::now());
            if let Some(encoding) = self.encoding.filter(|_| start.len() < self.wanted) {
                self.head.remember(encoding, revision, &start);
            }
        }
        Poll::Ready(frame)
    }

    fn is_over(&self) -> bool {
        self.body.is_over()
    }
}

/// What the journal says of a call.
pub struct Outcome {
    call: Rc<Call>,
    shows_revision: bool,
    status: StatusCode,
}

impl Outcome {
    pub fn new(call: Rc<Call>, wants_revision: bool) -> Self {
        let is_stored = wants_revision && call.is_about_whole_objects() && call.parameter("dryRun").is_none();
        Self { shows_revision: is_stored && call.verb != Some(Verb::Watch), call, status: StatusCode::OK }
    }
}

impl OutcomeReader for Outcome {
    fn operation(&self) -> Option<Operation> {
        Some(match self.call.verb {
            Some(Verb::Watch) => Operation { name: "watch", is_stream: true },
            _ if self.call.is_long_running() => Operation { name: "connect", is_stream: true },
            verb => Operation { name: verb.map_or("other", Verb::as_str), is_stream: false },
        })
    }

    fn headers(&mut self, response: &Response<Body>) {
        self.status = response.status();
    }

    fn revision(&mut self, data: &[u8]) -> Option<i64> {
        self.shows_revision.then(|| revision_of(&self.call, data)).flatten()
    }

    fn outcome(&self) -> Cow<'static, str> {
        self.status.as_str().to_owned().into()
    }
}
