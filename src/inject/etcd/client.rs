//! Calls to etcd in a caller's place, which a fault needs for its answer.

use std::time::Duration;

use http::header::CONTENT_LENGTH;
use http::{HeaderMap, Method, Request, Uri};
use prost::Message;

use super::grpc::{self, Status};
use super::messages::{self, Range, RangeResponse, StatusResponse};
use crate::inject::exchange::{Body, Reply, Upstream};
use crate::rules::model::GrpcCode;

pub struct Client<'a, U> {
    pub(super) upstream: &'a U,
    uri: Uri,
    headers: HeaderMap,
}

impl<'a, U: Upstream> Client<'a, U> {
    /// Calls with the connection and metadata of this request, and so with exactly its caller's rights.
    pub(super) fn in_place_of(upstream: &'a U, request: &Request<Body>) -> Self {
        let mut headers = request.headers().clone();
        for about_the_body in [CONTENT_LENGTH.as_str(), "grpc-encoding", "grpc-accept-encoding"] {
            headers.remove(about_the_body);
        }
        Self { upstream, uri: request.uri().clone(), headers }
    }

    pub(super) fn deadline(&self) -> Option<Duration> {
        grpc::timeout(&self.headers)
    }

    pub(super) async fn send(&self, path: &'static str, message: &[u8]) -> Reply {
        let mut request = Request::new(Body::whole(grpc::frame(message)));
        let mut uri = self.uri.clone().into_parts();
        uri.path_and_query = Some(http::uri::PathAndQuery::from_static(path));
        *request.uri_mut() = Uri::from_parts(uri).unwrap_or_else(|_| Uri::from_static(path));
        *request.method_mut() = Method::POST;
        *request.version_mut() = http::Version::HTTP_2;
        *request.headers_mut() = self.headers.clone();
        self.upstream.send(request).await
    }

    pub(super) async fn call<R: Message + Default>(
        &self,
        path: &'static str,
        message: &impl Message,
    ) -> Result<R, Status> {
        let mut response =
            self.send(path, &message.encode_to_vec()).await.map_err(|_| Status::unknown("etcd gave no answer"))?;
        grpc::first_bytes(&mut response).await?;
        let message = grpc::peek_message(response.body_mut()).await;
        let message = message.map_err(|problem| Status::unknown(format!("etcd's answer {problem}")))?;
        // Reading on to the trailers ends the call properly, where dropping it would cancel it.
        response.body_mut().peek(grpc::PREFIX + message.len() + 1).await;
        R::decode(message).map_err(|error| Status::unknown(error.to_string()))
    }

    pub(super) async fn range(&self, range: &Range) -> Result<RangeResponse, Status> {
        self.call(messages::RANGE, range).await
    }

    /// etcd has `RangeStream` from 3.7 on, and then refuses a request without a key before it reads anything.
    pub(super) async fn lacks_range_stream(&self) -> bool {
        let answer = self.call::<()>(messages::RANGE_STREAM, &()).await;
        answer.is_err_and(|status| status.code == GrpcCode::Unimplemented.number())
    }

    pub(super) async fn status(&self) -> Result<StatusResponse, Status> {
        self.call(messages::STATUS, &()).await
    }
}
