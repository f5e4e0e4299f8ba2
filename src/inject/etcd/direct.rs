//! Reads, writes, follows and maintains a lab's etcd, over a connection that bypasses the proxy.

use std::io::{self, Write};

use bytes::Bytes;
use prost::Message;
use tokio::io::{AsyncRead, AsyncWrite};
use tonic::Streaming;

use super::grpc_client::GrpcClient;
use super::keys::Layout;
use super::messages::{
    COMPACT, Compact, DEFRAGMENT, Event, KeyValue, MOVE_LEADER, MoveLeader, STATUS, StatusResponse, WatchResponse,
};
use crate::rules::model::{EventType, Object, Verb};

/// A key as it is stored.
#[derive(Clone)]
pub struct Entry {
    pub key: Bytes,
    /// It has no name if the key holds no Kubernetes object.
    pub object: Object,
    /// Of its last write.
    pub revision: i64,
    pub value: Bytes,
    pub has_lease: bool,
}

/// One write of a Kubernetes object.
pub struct Written {
    pub entry: Entry,
    pub event: EventType,
}

/// As one member sees it.
pub struct MemberStatus {
    pub id: u64,
    pub is_leader: bool,
    pub term: u64,
}

pub struct DirectClient(GrpcClient);

pub struct Follower {
    pub client: DirectClient,
    watch: Streaming<WatchResponse>,
}

fn to_io(status: tonic::Status) -> io::Error {
    io::Error::other(status.message())
}

impl From<KeyValue> for Entry {
    fn from(KeyValue { key, mod_revision, value, lease, .. }: KeyValue) -> Self {
        let object = Layout::new("/registry").describe(Verb::Update, &key, &[]).object;
        Self { key, object, revision: mod_revision, value, has_lease: lease != 0 }
    }
}

impl DirectClient {
    pub async fn over(io: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> io::Result<Self> {
        GrpcClient::over(io, http::Uri::from_static("https://etcd")).await.map(Self)
    }

    pub async fn current_revision(&self) -> io::Result<i64> {
        self.0.cluster_revision().await.map_err(to_io)
    }

    pub async fn entries_at(&self, revision: i64) -> io::Result<Vec<Entry>> {
        Ok(self.0.read_everything(revision, false).await.map_err(to_io)?.kvs.into_iter().map(Entry::from).collect())
    }

    /// Without their values, and with the current revision.
    pub async fn keys(&self) -> io::Result<(Vec<Entry>, i64)> {
        let answer = self.0.read_everything(0, true).await.map_err(to_io)?;
        Ok((answer.kvs.into_iter().map(Entry::from).collect(), answer.header.revision))
    }

    /// Returns the revision of the write.
    pub async fn put(&self, entry: &Entry) -> io::Result<i64> {
        self.0.put(entry.key.clone(), entry.value.clone()).await.map_err(to_io)
    }

    pub async fn delete(&self, entry: &Entry) -> io::Result<()> {
        self.0.delete(entry.key.clone()).await.map_err(to_io)
    }

    pub async fn status(&self) -> io::Result<MemberStatus> {
        let StatusResponse { header, leader, .. } = self.0.call(STATUS, ()).await.map_err(to_io)?;
        Ok(MemberStatus { id: header.member_id, is_leader: leader == header.member_id, term: header.raft_term })
    }

    /// Drops all history before the current revision, and returns that.
    pub async fn compact(&self) -> io::Result<i64> {
        let revision = self.current_revision().await?;
        match self.0.call(COMPACT, Compact { revision, physical: true }).await {
            // Nothing has been written since the last compaction.
            Err(status) if status.code() == tonic::Code::OutOfRange => Ok(revision),
            compacted => compacted.map(|()| revision).map_err(to_io),
        }
    }

    pub async fn defragment(&self) -> io::Result<()> {
        self.0.call(DEFRAGMENT, ()).await.map_err(to_io)
    }

    /// Only the leader takes this.
    pub async fn move_leader(&self, target: u64) -> io::Result<()> {
        self.0.call(MOVE_LEADER, MoveLeader { target }).await.map_err(to_io)
    }

    pub async fn save_snapshot(&self, file: &mut impl Write) -> io::Result<()> {
        let mut parts = self.0.snapshot().await.map_err(to_io)?;
        while let Some(part) = parts.message().await.map_err(to_io)? {
            file.write_all(&part.blob)?;
        }
        Ok(())
    }

    /// `first` is the first revision that is wanted.
    pub async fn follow(self, first: i64) -> io::Result<Follower> {
        Ok(Follower { watch: self.0.watch_everything(first).await.map_err(to_io)?, client: self })
    }
}

impl Follower {
    /// The next writes, and the last revision that they cover. Keys that hold no object are left out.
    pub async fn next(&mut self) -> io::Result<(Vec<Written>, i64)> {
        let response = self.watch.message().await.map_err(to_io)?;
        let response = response.ok_or_else(|| io::Error::other("etcd ended the watch"))?;
        if response.canceled || response.compact_revision > 0 {
            return Err(io::Error::other("etcd has compacted writes that were not read yet"));
        }
        let mut writes = Vec::new();
        let mut last = 0;
        for event in response.events {
            let Event { is_delete, kv } = Event::decode(event)?;
            let event = match (is_delete, kv.version) {
                (true, _) => EventType::Deleted,
                (false, 1) => EventType::Added,
                (false, _) => EventType::Modified,
            };
            let entry = Entry::from(kv);
            last = entry.revision;
            writes.extend(entry.object.name.is_some().then_some(Written { entry, event }));
        }
        Ok((writes, last))
    }
}
