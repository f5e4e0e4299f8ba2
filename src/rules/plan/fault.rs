//! The faults that a rule can inject, grouped by the unit that they act on.

use std::time::Duration;

use super::Rule;
use crate::rules::model::{Http2Code, Link, Preset, words};

#[derive(Clone, Debug, PartialEq)]
pub enum Fault {
    Delay(Delay),
    Error {
        failure: Failure,
        commit: Commit,
    },
    Timeout {
        after: Option<Duration>,
        commit: Commit,
    },
    Hang {
        commit: Commit,
    },
    Reset {
        code: Http2Code,
        commit: Commit,
    },
    Stale(Past),
    Rewind(Past),
    Conflict,
    /// In bytes a second.
    Bandwidth(u64),
    Watch(WatchFault),
    Event {
        edit: EventEdit,
        heal: Option<EventHeal>,
    },
    Partition(Partition),
    /// `None` is graceful.
    GoAway(Option<Http2Code>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Delay {
    pub length: Length,
    pub phase: Phase,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Length {
    /// Uniform within `jitter` on either side of `duration`.
    Around {
        duration: Duration,
        jitter: Duration,
    },
    LogNormal {
        p50: Duration,
        p99: Duration,
    },
}

words! {
    #[derive(Default)]
    pub enum Phase { #[default] Request = "request", Response = "response" }
}

/// Whether the upstream gets a write although the caller is told otherwise.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Commit {
    #[default]
    No,
    Now,
    After(Duration),
}

/// An error answer. What is `None` comes from the preset.
#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    pub preset: Option<Preset>,
    /// A gRPC code on the etcd link, an HTTP status on the kube link.
    pub code: u16,
    pub message: Option<String>,
    pub reason: Option<String>,
    pub retry_after: RetryAfter,
}

impl Failure {
    pub fn of(preset: Preset, code: u16) -> Self {
        Self { preset: Some(preset), code, message: None, reason: None, retry_after: RetryAfter::Usual }
    }

    /// The message on the etcd link.
    pub fn etcd_text(&self) -> &str {
        let of_preset = self.preset.and_then(Preset::on_etcd).map(|(_, text)| text);
        self.message.as_deref().or(of_preset).unwrap_or_default()
    }

    /// As it is once the outage has lasted this long: a cache that is not ready asks for ever longer pauses.
    pub fn after(&self, outage: Duration) -> Self {
        let mut failure = self.clone();
        if self.preset == Some(Preset::StorageInitializing) && self.retry_after == RetryAfter::Usual {
            failure.retry_after = RetryAfter::Seconds((0.06 * outage.as_secs_f64()).exp().min(30.0) as u32);
        }
        failure
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum RetryAfter {
    #[default]
    Usual,
    Absent,
    Seconds(u32),
}

/// Which moment of history a read is taken from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Past {
    Frozen,
    Age(Duration),
    Versions(u64),
}

impl Past {
    /// How far back the proxy remembers which revision was current.
    pub const OLDEST: Duration = Duration::from_secs(3600);
    pub const MOST_VERSIONS: u64 = 100;
}

#[derive(Clone, Debug, PartialEq)]
pub enum WatchFault {
    Hold,
    Lag(Duration),
    Close,
    Expire,
    Error(Failure),
}

words! {
    pub enum EventEdit { Drop = "drop", Duplicate = "duplicate", StripPrevKv = "stripPrevKv" }
}

impl EventEdit {
    /// Whether an edited watch is expired when the fault stops. By default, only if it lost an event.
    pub fn expires_watch(self, heal: Option<EventHeal>) -> bool {
        heal.map_or(self == Self::Drop, |heal| heal == EventHeal::Expire)
    }
}

words! {
    pub enum EventHeal { Expire = "expire", None = "none" }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Partition {
    pub mode: PartitionMode,
    pub direction: Direction,
    pub connections: Connections,
    pub heal: PartitionHeal,
}

words! {
    #[derive(Default)]
    pub enum PartitionMode { #[default] Blackhole = "blackhole", Reset = "reset", Refuse = "refuse" }
}

words! {
    #[derive(Default)]
    pub enum Direction { #[default] Both = "both", Request = "request", Response = "response" }
}

words! {
    #[derive(Default)]
    pub enum Connections { #[default] All = "all", Existing = "existing", New = "new" }
}

words! {
    #[derive(Default)]
    pub enum PartitionHeal { #[default] Resume = "resume", Reset = "reset" }
}

/// What a rule counts and acts on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Call,
    Watch,
    Event,
    Connection,
    Listener,
}

impl Fault {
    /// The key under which a plan names it.
    pub fn key(&self) -> &'static str {
        match self {
            Self::Delay(_) => "delay",
            Self::Error { .. } => "error",
            Self::Timeout { .. } => "timeout",
            Self::Hang { .. } => "hang",
            Self::Reset { .. } => "reset",
            Self::Stale(_) => "stale",
            Self::Rewind(_) => "rewind",
            Self::Conflict => "conflict",
            Self::Bandwidth(_) => "bandwidth",
            Self::Watch(_) | Self::Event { .. } => "watch",
            Self::Partition(_) => "partition",
            Self::GoAway(_) => "goaway",
        }
    }

    pub fn unit(&self, link: Link) -> Unit {
        match self {
            Self::Partition(Partition { mode: PartitionMode::Refuse, .. }) => Unit::Listener,
            Self::Partition(_) | Self::GoAway(_) => Unit::Connection,
            Self::Watch(_) => Unit::Watch,
            Self::Event { .. } => Unit::Event,
            _ if link == Link::Tcp => Unit::Connection,
            _ => Unit::Call,
        }
    }

    /// Whether what it does to a unit is drawn by chance.
    pub fn draws(&self) -> bool {
        let is_fixed = |length| matches!(length, Length::Around { jitter, .. } if jitter.is_zero());
        matches!(self, Self::Delay(delay) if !is_fixed(delay.length))
    }

    pub fn commit(&self) -> Commit {
        match self {
            Self::Error { commit, .. }
            | Self::Timeout { commit, .. }
            | Self::Hang { commit }
            | Self::Reset { commit, .. } => *commit,
            _ => Commit::No,
        }
    }
}

impl Rule {
    pub fn unit(&self) -> Unit {
        self.fault.unit(self.matcher.link)
    }
}
