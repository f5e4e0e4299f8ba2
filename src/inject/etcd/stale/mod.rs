//! `stale` and `rewind` for a Range or a RangeStream: etcd is asked for the old revision, and the answer says that it is current.

mod stream;

use bytes::Bytes;

use super::describe::Operation;
use super::messages::{self, HEADER, HEADER_REVISION, RANGE_REVISION, Range};
use super::{Exchange, grpc, past};
use crate::inject::exchange::faults::Attempt;
use crate::inject::exchange::{Body, Upstream};
use crate::inject::injector::Firing;
use crate::inject::protobuf::{self, Malformed};
use crate::rules::plan::Past;

pub const NOT_EDITABLE: &str = "the message could not be edited";

pub async fn serve<U: Upstream>(exchange: &Exchange<'_, U>, firing: &Firing, past: Past, range: &Range) -> Attempt {
    let revision = past::resolve(exchange, firing, past, range).await?;
    let request = protobuf::with_integer(&exchange.message, RANGE_REVISION, revision).map_err(|_| NOT_EDITABLE)?;
    let is_stream = matches!(exchange.operation, Operation::RangeStream(_));
    let method = if is_stream { messages::RANGE_STREAM } else { messages::RANGE };
    let mut response = exchange.client.send(method, &request).await.map_err(|_| "etcd gave no answer")?;
    grpc::first_bytes(&mut response).await.map_err(past::reason)?;
    if is_stream {
        response = response.map(|body| stream::backdated(body, revision));
    } else {
        backdate(response.body_mut(), revision).await.map_err(|_| NOT_EDITABLE)?;
    }
    response.headers_mut().remove(http::header::CONTENT_LENGTH);
    firing.fired_with(&format!("answers from revision {revision}"));
    Ok(Ok(response))
}

/// Sets the revision in the header. That comes first, so a list of any size still streams.
async fn backdate(body: &mut Body, revision: i64) -> Result<(), Malformed> {
    let start = body.peek(grpc::PREFIX).await;
    let length = grpc::plain_length(start).ok_or(Malformed)?;
    let message = &start[grpc::PREFIX..];
    let header = protobuf::fields(message).next().ok_or(Malformed)??;
    let rest_length = length.checked_sub(header.raw.len()).filter(|_| header.number == HEADER).ok_or(Malformed)?;
    let edited = with_header_revision(header.raw, revision)?;
    let replacement = [&grpc::prefix(edited.len() + rest_length), &edited[..], &message[header.raw.len()..]].concat();
    body.replace_peeked(Bytes::from(replacement));
    Ok(())
}

pub fn with_header_revision(response: &[u8], revision: i64) -> Result<Vec<u8>, Malformed> {
    protobuf::edit(response, &[HEADER], &mut |header| protobuf::with_integer(header, HEADER_REVISION, revision))
}
