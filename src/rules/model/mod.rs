//! The vocabulary that plans, the engine, the protocols and the journal share.

mod call;
mod codes;
mod fingerprint;
mod link;
mod member;
mod preset;
pub mod resources;
pub mod shapes;
pub mod units;
mod word;

pub use call::{Call, CallKind, Effects, EventType, Initiator, Object, Peer, Review, Stage, Subject, Verb};
pub use codes::{Access, ETCD_METHODS, GrpcCode, Http2Code};
pub use fingerprint::fingerprint;
pub use link::Link;
pub use member::{MemberRole, Members, Roles};
pub use preset::Preset;
pub(crate) use word::words;
pub use word::{Word, is_same_word};
