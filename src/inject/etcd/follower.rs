//! Follows every write to an etcd, over a connection that bypasses the proxy.

use std::io;

use bytes::Bytes;
use prost::Message;
use tokio::io::{AsyncRead, AsyncWrite};
use tonic::Streaming;

use super::grpc_client::GrpcClient;
use super::keys::Layout;
use super::messages::{Event, WatchResponse};
use crate::rules::model::{EventType, Object, Verb};

/// One write of a Kubernetes object.
pub struct Written {
    pub object: Object,
    pub event: EventType,
    pub revision: i64,
    pub value: Bytes,
}

pub struct Follower {
    client: GrpcClient,
    watch: Streaming<WatchResponse>,
}

fn to_io(status: tonic::Status) -> io::Error {
    io::Error::other(status.message())
}

impl Follower {
    /// `first` is the first revision that is wanted.
    pub async fn start(io: impl AsyncRead + AsyncWrite + Send + Unpin + 'static, first: i64) -> io::Result<Self> {
        let client = GrpcClient::over(io, http::Uri::from_static("https://etcd")).await?;
        Ok(Self { watch: client.watch_everything(first).await.map_err(to_io)?, client })
    }

    pub async fn current_revision(&self) -> io::Result<i64> {
        self.client.cluster_revision().await.map_err(to_io)
    }

    /// The next writes, and the last revision that they cover. Keys that hold no object are left out.
    pub async fn next(&mut self) -> io::Result<(Vec<Written>, i64)> {
        let response = self.watch.message().await.map_err(to_io)?;
        let response = response.ok_or_else(|| io::Error::other("etcd ended the watch"))?;
        let layout = Layout::new("/registry");
        if response.canceled || response.compact_revision > 0 {
            return Err(io::Error::other("etcd has compacted writes that were not read yet"));
        }
        let mut writes = Vec::new();
        let mut last = 0;
        for event in response.events {
            let Event { is_delete, kv } = Event::decode(event)?;
            let object = layout.describe(Verb::Update, &kv.key, &[]).object;
            let event = match (is_delete, kv.version) {
                (true, _) => EventType::Deleted,
                (false, 1) => EventType::Added,
                (false, _) => EventType::Modified,
            };
            last = kv.mod_revision;
            writes.extend(object.name.is_some().then_some(Written { object, event, revision: last, value: kv.value }));
        }
        Ok((writes, last))
    }
}
