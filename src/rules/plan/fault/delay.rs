//! `delay`

use std::fmt::{self, Display, Formatter};
use std::time::Duration;

use serde_json::{Value, json};

use super::{Direction, FaultKind, FaultSyntax, Unit, Violation};
use crate::rules::document::schema::{object, reference, words};
use crate::rules::document::{Field, Parsed};
use crate::rules::model::units::show_duration;
use crate::rules::model::{Call, Link, words};
use crate::rules::plan::Rule;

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

impl FaultSyntax for Delay {
    const KEY: &str = "delay";

    fn exists_on(link: Link) -> bool {
        match link {
            Link::Etcd | Link::Kube | Link::Peer | Link::Webhook | Link::Aggregated | Link::Tcp => true,
        }
    }

    fn without_settings() -> Result<Self, &'static str> {
        Err("200ms")
    }

    fn read(settings: &Field, _: Link) -> Parsed<Self> {
        if !settings.is_map() {
            let length = Length::Around { duration: settings.positive_duration()?, jitter: Default::default() };
            return Ok(Delay { length, phase: Phase::Request });
        }
        let fields = settings.fields(&["duration", "jitter", "p50", "p99", "phase"])?;
        let length = if fields.exactly_one(&["duration", "p50"])? == "duration" {
            fields.forbid(&["p99"], "goes with `p50`, not with `duration`")?;
            let duration = fields.required("duration")?.positive_duration()?;
            Length::Around { duration, jitter: fields.or_default("jitter", Field::duration)? }
        } else {
            fields.forbid(&["jitter"], "goes with `duration`, not with `p50`")?;
            let p50 = fields.required("p50")?.positive_duration()?;
            let tail = fields.required("p99")?;
            let p99 = tail.duration()?;
            tail.require(p99 >= p50, "`p99` cannot be below `p50`")?;
            Length::LogNormal { p50, p99 }
        };
        Ok(Delay { length, phase: fields.or_default("phase", Field::word)? })
    }

    fn schema() -> Value {
        let duration = reference("duration");
        json!([
            duration,
            object(json!({"duration": duration, "jitter": duration, "phase": words::<Phase>()}), &["duration"]),
            object(json!({"p50": duration, "p99": duration, "phase": words::<Phase>()}), &["p50", "p99"]),
        ])
    }
}

impl FaultKind for Delay {
    fn unit(&self, link: Link) -> Unit {
        if link.has_calls() { Unit::Call } else { Unit::Connection }
    }

    fn direction(&self) -> Direction {
        match self.phase {
            Phase::Request => Direction::Request,
            Phase::Response => Direction::Response,
        }
    }

    fn describe(&self, link: Link) -> String {
        let Self { length, phase } = self;
        if link.has_calls() {
            format!("holds the {phase} for {length}")
        } else if link.is_between_members() {
            format!("delivers {} {length} late", self.direction().messages_in_words())
        } else {
            format!("delivers the {phase} bytes {length} late")
        }
    }

    fn violation(&self, _: Link, _: &Call) -> Option<Violation> {
        None
    }

    fn lasting_change(&self, _: &Rule) -> Option<&'static str> {
        None
    }
}

impl Delay {
    pub fn is_random(&self) -> bool {
        !matches!(self.length, Length::Around { jitter, .. } if jitter.is_zero())
    }
}

impl Display for Length {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Around { duration, jitter } if jitter.is_zero() => write!(f, "{}", show_duration(duration)),
            Self::Around { duration, jitter } => write!(f, "{} ± {}", show_duration(duration), show_duration(jitter)),
            Self::LogNormal { p50, p99 } => {
                write!(f, "a median of {} (p99 {})", show_duration(p50), show_duration(p99))
            }
        }
    }
}
