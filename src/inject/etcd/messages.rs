//! The parts of etcd's v3 API that the proxy reads or sends. Edits go through `protobuf`, never through these.

use bytes::Bytes;
use prost::Message;

pub const RANGE: &str = "/etcdserverpb.KV/Range";
pub const RANGE_STREAM: &str = "/etcdserverpb.KV/RangeStream";
pub const PUT: &str = "/etcdserverpb.KV/Put";
pub const DELETE_RANGE: &str = "/etcdserverpb.KV/DeleteRange";
pub const TXN: &str = "/etcdserverpb.KV/Txn";
pub const WATCH: &str = "/etcdserverpb.Watch/Watch";
pub const MEMBER_LIST: &str = "/etcdserverpb.Cluster/MemberList";
pub const STATUS: &str = "/etcdserverpb.Maintenance/Status";
pub const COMPACT: &str = "/etcdserverpb.KV/Compact";
pub const DEFRAGMENT: &str = "/etcdserverpb.Maintenance/Defragment";
pub const MOVE_LEADER: &str = "/etcdserverpb.Maintenance/MoveLeader";
pub const SNAPSHOT: &str = "/etcdserverpb.Maintenance/Snapshot";

// Field numbers for edits.
pub const HEADER: u64 = 1;
pub const HEADER_REVISION: u64 = 3;
pub const RANGE_REVISION: u64 = 4;
pub const TXN_COMPARE: u64 = 1;
pub const TXN_BRANCHES: [u64; 2] = [2, 3];
pub const TXN_SUCCEEDED: u64 = 2;
pub const TXN_RESPONSES: u64 = 3;
pub const OP_RANGE: u64 = 1;

#[derive(Clone, Copy, PartialEq, Message)]
pub struct Header {
    #[prost(uint64, tag = "1")]
    pub cluster_id: u64,
    #[prost(uint64, tag = "2")]
    pub member_id: u64,
    #[prost(int64, tag = "3")]
    pub revision: i64,
    #[prost(uint64, tag = "4")]
    pub raft_term: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct KeyValue {
    #[prost(bytes = "bytes", tag = "1")]
    pub key: Bytes,
    #[prost(int64, tag = "2")]
    pub create_revision: i64,
    #[prost(int64, tag = "3")]
    pub mod_revision: i64,
    #[prost(int64, tag = "4")]
    pub version: i64,
    #[prost(bytes = "bytes", tag = "5")]
    pub value: Bytes,
    #[prost(int64, tag = "6")]
    pub lease: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Range {
    #[prost(bytes = "bytes", tag = "1")]
    pub key: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    pub range_end: Bytes,
    #[prost(int64, tag = "3")]
    pub limit: i64,
    #[prost(int64, tag = "4")]
    pub revision: i64,
    #[prost(int32, tag = "5")]
    pub sort_order: i32,
    #[prost(int32, tag = "6")]
    pub sort_target: i32,
    #[prost(bool, tag = "7")]
    pub serializable: bool,
    #[prost(bool, tag = "8")]
    pub keys_only: bool,
    #[prost(bool, tag = "9")]
    pub count_only: bool,
}

impl Range {
    pub const DESCENDING: i32 = 2;
    pub const BY_MOD_REVISION: i32 = 3;

    /// A cheap consistent read, whose answer tells the current revision.
    pub fn revision_probe() -> Self {
        Self { key: Bytes::from_static(b"kubefault"), count_only: true, ..Self::default() }
    }

    pub fn has_values(&self) -> bool {
        !self.keys_only && !self.count_only
    }
}

#[derive(Clone, PartialEq, Message)]
pub struct RangeResponse {
    #[prost(message, required, tag = "1")]
    pub header: Header,
    #[prost(message, repeated, tag = "2")]
    pub kvs: Vec<KeyValue>,
    #[prost(int64, tag = "4")]
    pub count: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Put {
    #[prost(bytes = "bytes", tag = "1")]
    pub key: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    pub value: Bytes,
    #[prost(bool, tag = "5")]
    pub ignore_value: bool,
    #[prost(bool, tag = "6")]
    pub ignore_lease: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct PutResponse {
    #[prost(message, required, tag = "1")]
    pub header: Header,
}

#[derive(Clone, PartialEq, Message)]
pub struct DeleteRange {
    #[prost(bytes = "bytes", tag = "1")]
    pub key: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    pub range_end: Bytes,
}

/// The operands are a `oneof`, which on the wire is the same as optional fields.
#[derive(Clone, PartialEq, Message)]
pub struct Compare {
    #[prost(int32, tag = "1")]
    pub result: i32,
    #[prost(int32, tag = "2")]
    pub target: i32,
    #[prost(bytes = "bytes", tag = "3")]
    pub key: Bytes,
    #[prost(int64, optional, tag = "4")]
    pub version: Option<i64>,
    #[prost(int64, optional, tag = "5")]
    pub create_revision: Option<i64>,
    #[prost(int64, optional, tag = "6")]
    pub mod_revision: Option<i64>,
    #[prost(bytes = "bytes", optional, tag = "7")]
    pub value: Option<Bytes>,
    #[prost(int64, optional, tag = "8")]
    pub lease: Option<i64>,
    #[prost(bytes = "bytes", tag = "64")]
    pub range_end: Bytes,
}

impl Compare {
    pub const EQUAL: i32 = 0;
    pub const GREATER: i32 = 1;
    pub const LESS: i32 = 2;
    pub const NOT_EQUAL: i32 = 3;

    pub const VERSION: i32 = 0;
    pub const CREATE: i32 = 1;
    pub const MOD: i32 = 2;
    pub const VALUE: i32 = 3;
    pub const LEASE: i32 = 4;

    /// The number that the key's version or revision must equal, if this is such a compare.
    pub fn expected_revision(&self) -> Option<i64> {
        let operand = match self.target {
            Self::VERSION => self.version,
            Self::CREATE => self.create_revision,
            Self::MOD => self.mod_revision,
            _ => return None,
        };
        (self.result == Self::EQUAL).then(|| operand.unwrap_or_default())
    }
}

/// One of the fields is set.
#[derive(Clone, PartialEq, Message)]
pub struct Op {
    #[prost(message, optional, tag = "1")]
    pub range: Option<Range>,
    #[prost(message, optional, tag = "2")]
    pub put: Option<Put>,
    #[prost(message, optional, tag = "3")]
    pub delete: Option<DeleteRange>,
    #[prost(message, optional, tag = "4")]
    pub txn: Option<Txn>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Txn {
    #[prost(message, repeated, tag = "1")]
    pub compare: Vec<Compare>,
    #[prost(message, repeated, tag = "2")]
    pub success: Vec<Op>,
    #[prost(message, repeated, tag = "3")]
    pub failure: Vec<Op>,
}

impl Txn {
    /// The ops of both branches, and of the transactions nested in them.
    pub fn all_ops(&self) -> Vec<&Op> {
        let ops = self.success.iter().chain(&self.failure);
        ops.flat_map(|op| op.txn.as_ref().map_or_else(|| vec![op], Txn::all_ops)).collect()
    }
}

pub fn writes(ops: &[Op]) -> bool {
    let nested_writes = |txn: &Txn| writes(&txn.success) || writes(&txn.failure);
    ops.iter().any(|op| op.put.is_some() || op.delete.is_some() || op.txn.as_ref().is_some_and(nested_writes))
}

#[derive(Clone, PartialEq, Message)]
pub struct OpResponse {
    #[prost(message, optional, tag = "1")]
    pub range: Option<RangeResponse>,
}

#[derive(Clone, PartialEq, Message)]
pub struct TxnResponse {
    #[prost(bool, tag = "2")]
    pub succeeded: bool,
    #[prost(message, repeated, tag = "3")]
    pub responses: Vec<OpResponse>,
}

#[derive(Clone, PartialEq, Message)]
pub struct StatusResponse {
    #[prost(message, required, tag = "1")]
    pub header: Header,
    #[prost(string, tag = "2")]
    pub version: String,
    #[prost(uint64, tag = "4")]
    pub leader: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Compact {
    #[prost(int64, tag = "1")]
    pub revision: i64,
    /// The answer waits until the old revisions are gone.
    #[prost(bool, tag = "2")]
    pub physical: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct MoveLeader {
    #[prost(uint64, tag = "1")]
    pub target: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct SnapshotPart {
    #[prost(bytes = "bytes", tag = "3")]
    pub blob: Bytes,
}

#[derive(Clone, PartialEq, Message)]
pub struct WatchRequest {
    #[prost(message, optional, tag = "1")]
    pub create: Option<WatchCreate>,
}

#[derive(Clone, PartialEq, Message)]
pub struct WatchCreate {
    #[prost(bytes = "bytes", tag = "1")]
    pub key: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    pub range_end: Bytes,
    #[prost(int64, tag = "3")]
    pub start_revision: i64,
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
    #[prost(bool, tag = "7")]
    pub fragment: bool,
    /// Left encoded, since most are never looked at.
    #[prost(bytes = "bytes", repeated, tag = "11")]
    pub events: Vec<Bytes>,
}

impl WatchResponse {
    pub const WATCH_ID: u64 = 2;
    pub const EVENTS: u64 = 11;
    /// The id of a progress report for the whole stream.
    pub const ALL_WATCHES: i64 = -1;
}

#[derive(Clone, PartialEq, Message)]
pub struct Event {
    #[prost(bool, tag = "1")]
    pub is_delete: bool,
    #[prost(message, required, tag = "2")]
    pub kv: KeyValue,
}

impl Event {
    pub const PREV_KV: u64 = 3;
    /// The way to its `kv.mod_revision`.
    pub const REVISION: [u64; 2] = [2, 3];
}
