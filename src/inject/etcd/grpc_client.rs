//! kubefault's own calls to etcd, by tonic. Calls in a caller's place take that caller's connection instead.

use std::io;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::Uri;
use http::uri::PathAndQuery;
use hyper_util::rt::TokioIo;
use prost::Message;
use tokio::io::{AsyncRead, AsyncWrite};
use tonic::client::Grpc;
use tonic::transport::{Channel, Endpoint};
use tonic::{Request, Status, Streaming};
use tonic_prost::ProstCodec;

use super::messages::{
    DELETE_RANGE, DeleteRange, PUT, Put, PutResponse, RANGE, Range, RangeResponse, SNAPSHOT, STATUS, SnapshotPart,
    StatusResponse, WATCH, WatchCreate, WatchRequest, WatchResponse,
};

/// What a watch can have waiting between two looks.
const WINDOW_BYTES: u32 = 16 << 20;
const MAX_MESSAGE_BYTES: usize = 256 << 20;

/// As both ends of a range, it stands for all keys.
const EVERYTHING: Bytes = Bytes::from_static(&[0]);

pub struct GrpcClient(Grpc<Channel>);

impl GrpcClient {
    /// It has just this connection, which brings its own TLS.
    pub async fn over(io: impl AsyncRead + AsyncWrite + Send + Unpin + 'static, origin: Uri) -> io::Result<Self> {
        let mut connection = Some(TokioIo::new(io));
        let connect_once =
            tower::service_fn(move |_| std::future::ready(connection.take().ok_or("the connection to etcd has ended")));
        let endpoint = Endpoint::from_static("http://etcd")
            .origin(origin)
            .initial_stream_window_size(WINDOW_BYTES)
            .initial_connection_window_size(2 * WINDOW_BYTES)
            .user_agent("kubefault");
        let channel = endpoint.map_err(io::Error::other)?.connect_with_connector(connect_once).await;
        Ok(Self(Grpc::new(channel.map_err(io::Error::other)?).max_decoding_message_size(MAX_MESSAGE_BYTES)))
    }

    /// By a consistent read.
    pub async fn cluster_revision(&self) -> Result<i64, Status> {
        Ok(self.call::<RangeResponse>(RANGE, Range::revision_probe()).await?.header.revision)
    }

    /// As this member knows it, which needs no rights to any key.
    pub async fn member_revision(&self) -> Result<i64, Status> {
        Ok(self.call::<StatusResponse>(STATUS, ()).await?.header.revision)
    }

    /// At the current revision, if `revision` is 0.
    pub(super) async fn read_everything(&self, revision: i64, keys_only: bool) -> Result<RangeResponse, Status> {
        self.call(RANGE, Range { key: EVERYTHING, range_end: EVERYTHING, revision, keys_only, ..Range::default() })
            .await
    }

    /// Returns the revision of the write.
    pub(super) async fn put(&self, key: Bytes, value: Bytes) -> Result<i64, Status> {
        Ok(self.call::<PutResponse>(PUT, Put { key, value, ..Put::default() }).await?.header.revision)
    }

    pub(super) async fn delete(&self, key: Bytes) -> Result<(), Status> {
        self.call(DELETE_RANGE, DeleteRange { key, range_end: Bytes::new() }).await
    }

    pub(super) async fn watch_everything(&self, start_revision: i64) -> Result<Streaming<WatchResponse>, Status> {
        let create = WatchCreate { key: EVERYTHING, range_end: EVERYTHING, start_revision };
        // The watch would end with its requests.
        let requests = stream::iter([WatchRequest { create: Some(create) }]).chain(stream::pending());
        let path = PathAndQuery::from_static(WATCH);
        Ok(self.ready().await?.streaming(Request::new(requests), path, ProstCodec::default()).await?.into_inner())
    }

    pub(super) async fn snapshot(&self) -> Result<Streaming<SnapshotPart>, Status> {
        let path = PathAndQuery::from_static(SNAPSHOT);
        Ok(self.ready().await?.server_streaming(Request::new(()), path, ProstCodec::default()).await?.into_inner())
    }

    pub(super) async fn call<R: Message + Default + 'static>(
        &self,
        path: &'static str,
        message: impl Message + 'static,
    ) -> Result<R, Status> {
        let path = PathAndQuery::from_static(path);
        Ok(self.ready().await?.unary(Request::new(message), path, ProstCodec::default()).await?.into_inner())
    }

    async fn ready(&self) -> Result<Grpc<Channel>, Status> {
        let mut grpc = self.0.clone();
        grpc.ready().await.map_err(|error| Status::unavailable(error.to_string()))?;
        Ok(grpc)
    }
}
