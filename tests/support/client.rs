//! An etcd client on tonic. It never retries, so a test sees each answer as it came.

use std::collections::VecDeque;
use std::net::SocketAddr;

use prost::Message;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tonic::client::Grpc;
use tonic::transport::Channel;
use tonic::{Request, Status, Streaming};
use tonic_prost::ProstCodec;

use super::in_time;
use super::messages::*;

/// Clones share one connection.
#[derive(Clone)]
pub struct Client {
    channel: Channel,
    token: Option<String>,
}

impl Client {
    pub fn new(address: SocketAddr) -> Self {
        Self::named(address, "tests")
    }

    pub fn named(address: SocketAddr, user_agent: &str) -> Self {
        let endpoint = Channel::from_shared(format!("http://{address}")).unwrap().user_agent(user_agent).unwrap();
        Self { channel: endpoint.connect_lazy(), token: None }
    }

    pub async fn log_in(&self, user: &str, password: &str) -> Self {
        #[derive(Message)]
        struct Session(#[prost(string, tag = "2")] String);
        // A name and a password have the field numbers of a key and a value.
        let Session(token) = self.call("Auth/Authenticate", put(user, password)).await.unwrap();
        Self { token: Some(token), ..self.clone() }
    }

    async fn ready(&self) -> Result<Grpc<Channel>, Status> {
        let mut grpc = Grpc::new(self.channel.clone()).max_decoding_message_size(usize::MAX);
        grpc.ready().await.map_err(|error| Status::from_error(error.into()))?;
        Ok(grpc)
    }

    pub async fn call<R: Message + Default + 'static>(
        &self,
        method: &str,
        message: impl Message + 'static,
    ) -> Result<R, Status> {
        let mut request = Request::new(message);
        if let Some(token) = &self.token {
            request.metadata_mut().insert("token", token.parse().unwrap());
        }
        let path = format!("/etcdserverpb.{method}").parse().unwrap();
        Ok(in_time(self.ready().await?.unary(request, path, ProstCodec::default())).await?.into_inner())
    }

    pub async fn get(&self, key: &str) -> Result<Found, Status> {
        self.call("KV/Range", range(key)).await
    }

    /// The values of a key, or of all below a prefix.
    pub async fn values(&self, key: &str) -> Vec<String> {
        self.get(key).await.unwrap().kvs.into_iter().map(|kv| kv.value).collect()
    }

    /// Gives the revision of the write.
    pub async fn try_put(&self, key: &str, value: &str) -> Result<i64, Status> {
        Ok(self.call::<Done>("KV/Put", put(key, value)).await?.header.revision)
    }

    pub async fn put(&self, key: &str, value: &str) -> i64 {
        self.try_put(key, value).await.unwrap()
    }

    pub fn put_in_background(&self, key: &'static str, value: &'static str) -> JoinHandle<Result<i64, Status>> {
        let client = self.clone();
        tokio::spawn(async move { client.try_put(key, value).await })
    }

    pub async fn delete(&self, key: &str) -> i64 {
        self.call::<Done>("KV/DeleteRange", range(key)).await.unwrap().header.revision
    }

    pub async fn write_if(&self, key: &str, revision: i64, value: Option<&str>) -> Result<TxnResult, Status> {
        self.call("KV/Txn", guarded_write(key, revision, value)).await
    }

    pub async fn compact(&self, revision: i64) {
        self.call::<Done>("KV/Compact", Numbers(revision, 1)).await.unwrap();
    }

    pub async fn watch(&self, key: &str) -> Watches {
        self.watch_from(key, 0).await
    }

    /// Opens a stream, and returns once its first watch is created.
    pub async fn watch_from(&self, key: &str, revision: i64) -> Watches {
        self.try_watch_from(key, revision).await.unwrap()
    }

    pub async fn try_watch_from(&self, key: &str, revision: i64) -> Result<Watches, Status> {
        let (requests, mut queue) = mpsc::unbounded_channel();
        requests.send(watch_from(key, revision)).unwrap();
        let request = Request::new(futures_util::stream::poll_fn(move |cx| queue.poll_recv(cx)));
        let mut grpc = self.ready().await?;
        let path = "/etcdserverpb.Watch/Watch".parse().unwrap();
        let responses = in_time(grpc.streaming(request, path, ProstCodec::default())).await?.into_inner();
        let mut watches = Watches { requests, responses, unread: VecDeque::new() };
        assert!(watches.next().await?.created);
        Ok(watches)
    }
}

/// One watch stream.
pub struct Watches {
    requests: mpsc::UnboundedSender<WatchRequest>,
    responses: Streaming<WatchResponse>,
    unread: VecDeque<Event>,
}

impl Watches {
    pub fn send(&self, request: WatchRequest) {
        self.requests.send(request).unwrap();
    }

    /// Adds a watch, and gives its id.
    pub async fn and(&mut self, key: &str) -> i64 {
        self.send(watch_from(key, 0));
        let response = self.next().await.unwrap();
        assert!(response.created, "{response:?}");
        response.watch_id
    }

    pub async fn next(&mut self) -> Result<WatchResponse, Status> {
        assert_eq!(self.unread, [], "events came that the test did not expect");
        in_time(self.responses.message()).await?.ok_or(Status::data_loss("the stream ended without an error"))
    }

    pub async fn event(&mut self) -> Event {
        if self.unread.is_empty() {
            let response = self.next().await.unwrap();
            assert!(!response.events.is_empty(), "expected events, found {response:?}");
            self.unread = response.events.into();
        }
        self.unread.pop_front().unwrap()
    }

    /// Asserts that the next events, of whichever watch, have these values.
    pub async fn expect(&mut self, values: &[&str]) {
        let mut seen = Vec::new();
        for _ in values {
            seen.push(self.event().await.kv.value);
            assert_eq!(seen, values[..seen.len()]);
        }
    }

    pub async fn expect_compaction(&mut self, watch_id: i64) {
        let response = self.next().await.unwrap();
        assert!(response.canceled && response.compact_revision > 0, "{response:?}");
        assert_eq!(response.watch_id, watch_id);
    }
}
