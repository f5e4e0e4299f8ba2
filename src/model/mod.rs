//! The vocabulary that plans, the engine, the protocols and the journal share.

mod call;
mod codes;
mod fingerprint;
mod preset;
pub mod resources;
pub mod units;
mod word;

pub use call::{Call, CallKind, EventType, Link, Nature, Object, Peer, Stage, Subject, Verb};
pub use codes::{ETCD_METHODS, GrpcCode, Http2Code};
pub use fingerprint::fingerprint;
pub use preset::Preset;
pub use word::Word;
pub(crate) use word::words;
