//! etcd's messages, as far as the tests use them. Keys and values are text here.

use prost::Message;

#[derive(Clone, PartialEq, Message)]
pub struct Header {
    #[prost(int64, tag = "3")]
    pub revision: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Stored {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(int64, tag = "3")]
    pub mod_revision: i64,
    #[prost(int64, tag = "4")]
    pub version: i64,
    #[prost(string, tag = "5")]
    pub value: String,
    #[prost(int64, tag = "6")]
    pub lease: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Range {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(string, tag = "2")]
    pub range_end: String,
    #[prost(int64, tag = "4")]
    pub revision: i64,
    #[prost(bool, tag = "7")]
    pub serializable: bool,
    #[prost(bool, tag = "8")]
    pub keys_only: bool,
    #[prost(bool, tag = "9")]
    pub count_only: bool,
}

/// A key that ends in `/` stands for all below it.
pub fn range(key: &str) -> Range {
    let range_end = key.strip_suffix('/').map(|stem| format!("{stem}0")).unwrap_or_default();
    Range { key: key.into(), range_end, ..Range::default() }
}

#[derive(Clone, PartialEq, Message)]
pub struct Found {
    #[prost(message, required, tag = "1")]
    pub header: Header,
    #[prost(message, repeated, tag = "2")]
    pub kvs: Vec<Stored>,
    #[prost(int64, tag = "4")]
    pub count: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Put {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(string, tag = "2")]
    pub value: String,
    #[prost(int64, tag = "3")]
    pub lease: i64,
}

pub fn put(key: &str, value: &str) -> Put {
    Put { key: key.into(), value: value.into(), lease: 0 }
}

#[derive(Clone, PartialEq, Message)]
pub struct Done {
    #[prost(message, required, tag = "1")]
    pub header: Header,
}

#[derive(Clone, PartialEq, Message)]
pub struct ModRevisionIs {
    #[prost(int32, tag = "2")]
    target: i32,
    #[prost(string, tag = "3")]
    key: String,
    #[prost(int64, required, tag = "6")]
    revision: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Operation {
    #[prost(message, optional, tag = "1")]
    range: Option<Range>,
    #[prost(message, optional, tag = "2")]
    put: Option<Put>,
    #[prost(message, optional, tag = "3")]
    delete: Option<Range>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Txn {
    #[prost(message, repeated, tag = "1")]
    compare: Vec<ModRevisionIs>,
    #[prost(message, repeated, tag = "2")]
    success: Vec<Operation>,
    #[prost(message, repeated, tag = "3")]
    failure: Vec<Operation>,
}

/// A write as the apiserver makes it. Without a value it deletes.
pub fn guarded_write(key: &str, revision: i64, value: Option<&str>) -> Txn {
    let delete = value.is_none().then(|| range(key));
    Txn {
        compare: vec![ModRevisionIs { target: 2, key: key.into(), revision }],
        success: vec![Operation { range: None, put: value.map(|value| put(key, value)), delete }],
        failure: vec![Operation { range: Some(range(key)), put: None, delete: None }],
    }
}

pub fn repeated_read(key: &str, times: usize) -> Txn {
    Txn { success: vec![Operation { range: Some(range(key)), put: None, delete: None }; times], ..Txn::default() }
}

#[derive(Clone, PartialEq, Message)]
pub struct OperationResult {
    #[prost(message, optional, tag = "1")]
    pub range: Option<Found>,
}

#[derive(Clone, PartialEq, Message)]
pub struct TxnResult {
    #[prost(message, required, tag = "1")]
    pub header: Header,
    #[prost(bool, tag = "2")]
    pub succeeded: bool,
    #[prost(message, repeated, tag = "3")]
    pub responses: Vec<OperationResult>,
}

/// The shape of every request that is one or two numbers: compactions and leases.
#[derive(Clone, PartialEq, Message)]
pub struct Numbers(#[prost(int64, tag = "1")] pub i64, #[prost(int64, tag = "2")] pub i64);

#[derive(Clone, PartialEq, Message)]
pub struct WatchCreate {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(string, tag = "2")]
    range_end: String,
    #[prost(int64, tag = "3")]
    start_revision: i64,
    #[prost(bool, tag = "6")]
    pub prev_kv: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct WatchRequest {
    #[prost(message, optional, tag = "1")]
    pub create: Option<WatchCreate>,
    #[prost(message, optional, tag = "2")]
    pub cancel: Option<Numbers>,
    #[prost(message, optional, tag = "3")]
    pub progress: Option<()>,
}

pub fn watch_from(key: &str, start_revision: i64) -> WatchRequest {
    let Range { key, range_end, .. } = range(key);
    let create = WatchCreate { key, range_end, start_revision, prev_kv: true };
    WatchRequest { create: Some(create), ..WatchRequest::default() }
}

#[derive(Clone, PartialEq, Message)]
pub struct Event {
    #[prost(bool, tag = "1")]
    pub is_delete: bool,
    #[prost(message, required, tag = "2")]
    pub kv: Stored,
    #[prost(message, optional, tag = "3")]
    pub prev_kv: Option<Stored>,
}

#[derive(Clone, PartialEq, Message)]
pub struct WatchResponse {
    #[prost(message, required, tag = "1")]
    pub header: Header,
    #[prost(int64, tag = "2")]
    pub watch_id: i64,
    #[prost(bool, tag = "3")]
    pub created: bool,
    #[prost(bool, tag = "4")]
    pub canceled: bool,
    #[prost(int64, tag = "5")]
    pub compact_revision: i64,
    #[prost(message, repeated, tag = "11")]
    pub events: Vec<Event>,
}
