//! `truncate`: breaks a response off, as a balancer or a server's deadline does.

use std::rc::Rc;
use std::task::{Context, Poll, ready};

use http::header::CONTENT_LENGTH;
use http::{Request, Response, Version};

use crate::inject::exchange::{Abort, Body, Frame, Reply, Source, Upstream};
use crate::inject::injector::{Firing, Reservation};
use crate::rules::model::Http2Code;
use crate::rules::model::units::show_size;
use crate::rules::plan::Truncate;

/// Without a length in its headers, an answer is read whole to find its share.
const MAX_MEASURED_BYTES: usize = 256 << 20;
const FIRST_READ_BYTES: usize = 64 << 10;
const TOO_SHORT: &str = "the answer is too short";

/// `firings[index]` is reported once it is known whether the answer is long enough.
pub async fn send(
    upstream: &impl Upstream,
    request: Request<Body>,
    amount: Truncate,
    firings: &Rc<[Firing]>,
    index: usize,
) -> Reply {
    let firing = &firings[index];
    let ends_by_closing = request.version() < Version::HTTP_11;
    let mut response = upstream.send(request).await?;
    let mut reservation = None;
    let allowed = match amount {
        _ if response.body().is_over() => Err("the answer has no body".into()),
        _ if ends_by_closing => Err("over HTTP/1.0 a break could pass for the end of the answer".into()),
        Truncate::Bytes(bytes) if stated_length(&response).is_some_and(|length| length <= bytes) => {
            Err(TOO_SHORT.into())
        }
        Truncate::Bytes(bytes) => Ok(bytes),
        Truncate::Percent(percent) => {
            let length = measure(&mut response, firing, &mut reservation).await;
            length.map(|length| ((length as f64 * percent / 100.0) as u64).min(length.saturating_sub(1)))
        }
    };
    Ok(response.map(|body| match allowed {
        Ok(allowed) => Body::streaming(Truncated {
            body,
            allowed,
            sent: 0,
            firings: firings.clone(),
            index,
            _reservation: reservation,
        }),
        Err(reason) => {
            firing.skipped(&reason);
            body
        }
    }))
}

fn stated_length(response: &Response<Body>) -> Option<u64> {
    response.headers().get(CONTENT_LENGTH)?.to_str().ok()?.parse().ok()
}

/// The length of the body. The error is the reason to skip the fault.
async fn measure(
    response: &mut Response<Body>,
    firing: &Firing,
    reservation: &mut Option<Reservation>,
) -> Result<u64, String> {
    if let Some(length) = stated_length(response) {
        return Ok(length);
    }
    let mut wanted = FIRST_READ_BYTES;
    while wanted <= MAX_MEASURED_BYTES {
        reservation.take();
        *reservation = Some(firing.room_for(wanted)?);
        let length = tokio::select! {
            read = response.body_mut().peek(wanted) => read.len(),
            () = firing.window.closed() => return Err("the window closed first".into()),
        };
        if length < wanted {
            return Ok(length as u64);
        }
        wanted *= 2;
    }
    Err(format!("a share can be taken of at most {}", show_size(MAX_MEASURED_BYTES as u64)))
}

struct Truncated {
    body: Body,
    allowed: u64,
    sent: u64,
    firings: Rc<[Firing]>,
    index: usize,
    _reservation: Option<Reservation>,
}

impl Source for Truncated {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Frame> {
        let firing = &self.firings[self.index];
        if firing.has_fired() {
            // On HTTP/1.1 the connection closes before the last chunk, or short of the length.
            return Poll::Ready(Frame::Abort(Abort::Reset(Http2Code::InternalError.number())));
        }
        let mut frame = ready!(self.body.poll_frame(cx));
        match &mut frame {
            _ if !firing.window.is_open() => firing.skipped("the window closed first"),
            Frame::Data(data) if self.sent + data.len() as u64 > self.allowed => {
                data.truncate((self.allowed - self.sent) as usize);
                firing.fired_with(&format!("breaks the response off after {}", show_size(self.allowed)));
            }
            Frame::Data(data) => self.sent += data.len() as u64,
            Frame::End(_) | Frame::Abort(_) => firing.skipped(TOO_SHORT),
        }
        Poll::Ready(frame)
    }
}
