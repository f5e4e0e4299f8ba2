//! `timeout`

use std::time::Duration;

use serde_json::{Value, json};

use super::{Commit, FaultKind, FaultSyntax, Unit, Violation};
use crate::rules::document::schema::{object, reference};
use crate::rules::document::{Field, Parsed};
use crate::rules::model::units::show_duration;
use crate::rules::model::{Call, Link};
use crate::rules::plan::Rule;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Timeout {
    /// `None` is when the real server would give up.
    pub after: Option<Duration>,
    pub commit: Commit,
}

impl Timeout {
    /// etcd's own limit on a request: 5 s, plus two election timeouts.
    pub const OF_ETCD: Duration = Duration::from_secs(7);
    pub const OF_APISERVER: Duration = Duration::from_secs(60);
    pub const OF_APISERVER_WRITE: Duration = Duration::from_secs(34);
}

impl FaultSyntax for Timeout {
    const KEY: &str = "timeout";

    fn exists_on(link: Link) -> bool {
        link.has_calls()
    }

    fn without_settings() -> Result<Self, &'static str> {
        Ok(Self::default())
    }

    fn read(settings: &Field, _: Link) -> Parsed<Self> {
        if !settings.is_map() {
            return Ok(Self { after: Some(settings.duration()?), commit: Commit::No });
        }
        let fields = settings.fields(&["after", "commit"])?;
        Ok(Self {
            after: fields.optional("after", Field::duration)?,
            commit: fields.or_default("commit", Commit::read)?,
        })
    }

    fn schema() -> Value {
        let duration = reference("duration");
        json!([duration, object(json!({"after": duration, "commit": reference("commit")}), &[])])
    }
}

impl FaultKind for Timeout {
    fn unit(&self, _: Link) -> Unit {
        Unit::Call
    }

    fn describe(&self, link: Link) -> String {
        let (answer, usual) = match link {
            Link::Etcd => ("\"etcdserver: request timed out\"", "after 7s"),
            Link::Webhook => ("504", "once the apiserver has given up"),
            Link::Kube | Link::Aggregated | Link::Peer | Link::Tcp => ("504", "at the request's deadline"),
        };
        format!(
            "answers {answer} {}",
            self.after.map_or(usual.into(), |after| format!("after {}", show_duration(after)))
        )
    }

    fn violation(&self, _: Link, _: &Call) -> Option<Violation> {
        None
    }

    fn lasting_change(&self, _: &Rule) -> Option<&'static str> {
        None
    }

    fn commit(&self) -> Commit {
        self.commit
    }

    fn remark(&self, rule: &Rule) -> Option<&'static str> {
        let usual_wait = match rule.matcher.link {
            Link::Etcd => Self::OF_ETCD,
            Link::Webhook => Duration::from_secs(10),
            Link::Kube | Link::Aggregated | Link::Peer | Link::Tcp => {
                let hits_writes = rule.targets().any(|call| call.effects.writes);
                if hits_writes { Self::OF_APISERVER_WRITE } else { Self::OF_APISERVER }
            }
        };
        (rule.when.lasts? <= self.after.unwrap_or(usual_wait)).then_some(
            "the window ends before the timeout is due, so a call is only held, unless its own deadline comes first",
        )
    }
}
