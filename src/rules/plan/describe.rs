//! Says in words what a rule does.

use std::fmt::{self, Display, Formatter};
use std::time::Duration;

use super::cause::Cause;
use super::fault::*;
use super::pattern::Pattern;
use super::{Match, Rule, Trigger, When};
use crate::rules::model::units::{show_duration, show_rate};
use crate::rules::model::{GrpcCode, Link, resources};

fn either<T: Display>(values: impl IntoIterator<Item = T>) -> String {
    values.into_iter().map(|value| value.to_string()).collect::<Vec<_>>().join(" or ")
}

fn quoted(patterns: &[Pattern]) -> String {
    either(patterns.iter().map(|pattern| format!("{:?}", pattern.as_str())))
}

impl Match {
    fn conditions(&self) -> String {
        let (connection, call) = (&self.connection, &self.call);
        let fields = [
            ("verb", either(&call.verb)),
            ("method", either(call.method.iter().map(Pattern::as_str))),
            ("event", either(&call.event)),
            ("group", quoted(&call.group)),
            ("resource", either(call.resource.iter().map(Pattern::as_str))),
            ("subresource", quoted(&call.subresource)),
            ("namespace", quoted(&call.namespace)),
            ("name", quoted(&call.name)),
            ("key", quoted(&call.key)),
            ("serializable", either(&call.serializable)),
            ("path", quoted(&call.path)),
            ("listener", quoted(&connection.listener)),
            ("upstream", quoted(&connection.upstream)),
            ("source", either(&connection.source)),
            ("client", quoted(&connection.client)),
            ("user agent", quoted(&connection.user_agent)),
        ];
        let given =
            fields.iter().filter(|(_, values)| !values.is_empty()).map(|(name, values)| format!("{name} {values}"));
        let headers = call.header.iter().map(|(name, values)| format!("header {name} {}", quoted(values)));
        let query = call.query.iter().map(|(name, values)| format!("query {name} {}", quoted(values)));
        let excluded = self.not.iter().map(|excluded| format!("not ({})", excluded.conditions()));
        given.chain(headers).chain(query).chain(excluded).collect::<Vec<_>>().join(", ")
    }

    /// Such as "etcd calls with verb update, resource nodes".
    pub fn in_words(&self, units: &str) -> String {
        match self.conditions() {
            conditions if conditions.is_empty() => format!("all {} {units}", self.link),
            conditions => format!("{} {units} with {conditions}", self.link),
        }
    }
}

impl Display for super::Objects {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let conditions = Match { call: (*self.0).clone(), ..Match::of_api() }.conditions();
        if conditions.is_empty() { write!(f, "all objects") } else { write!(f, "objects with {conditions}") }
    }
}

impl Display for When {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let trigger = self.trigger.as_ref().map(|trigger| match trigger {
            Trigger::Rule(name) => format!("rule {name} fires"),
            Trigger::Call(matcher) => format!("the first of the {} is seen", matcher.in_words("calls")),
        });
        let start = match (self.manual, trigger) {
            (false, None) => "the plan is loaded".into(),
            (true, None) => "it is enabled".into(),
            (false, Some(trigger)) => trigger,
            (true, Some(trigger)) => format!("it is enabled and then {trigger}"),
        };
        if self.after.is_zero() {
            write!(f, "once {start}")?
        } else {
            write!(f, "{} after {start}", show_duration(self.after))?
        }
        let clauses = [
            self.lasts.map(|lasts| format!("for {}", show_duration(lasts))),
            self.every.map(|period| format!("again every {}", show_duration(period))),
            (self.skip > 0).then(|| format!("letting the first {} pass", self.skip)),
            self.probability.map(|chance| format!("with probability {chance}")),
            self.count.map(|count| if count == 1 { "one time".into() } else { format!("at most {count} times") }),
            (!self.nth.is_empty()).then(|| format!("on match number {}", either(&self.nth))),
        ];
        clauses.iter().flatten().try_for_each(|clause| write!(f, ", {clause}"))
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let grpc = GrpcCode::from_number(self.code);
        let preset_text =
            self.preset.and_then(|preset| preset.on_etcd()).filter(|_| grpc.is_some()).map(|(_, text)| text);
        match grpc {
            Some(code) => write!(f, "{code}")?,
            None => write!(f, "{}", self.code)?,
        }
        match (self.message.as_deref().or(preset_text), self.preset) {
            (Some(text), _) => write!(f, " {text:?}"),
            (None, Some(preset)) => write!(f, " ({preset})"),
            (None, None) => Ok(()),
        }
    }
}

impl Display for Past {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Frozen => write!(f, "what was stored when the window opened"),
            Self::Age(age) => write!(f, "what was stored {} ago", show_duration(*age)),
            Self::Versions(1) => write!(f, "what was stored before the last write"),
            Self::Versions(count) => write!(f, "what was stored before the last {count} writes"),
        }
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

impl Display for Partition {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let which = self.connections;
        match (self.mode, self.direction) {
            (PartitionMode::Refuse, _) if which == Connections::New => write!(f, "closes the listening socket"),
            (PartitionMode::Refuse, _) => write!(f, "closes the listening socket and resets its connections"),
            (PartitionMode::Reset, _) => write!(f, "resets {which} connections"),
            (_, Direction::Both) => write!(f, "stops every byte of {which} connections"),
            (_, direction) => write!(f, "stops the {direction} bytes of {which} connections"),
        }?;
        if self.heal == PartitionHeal::Reset { write!(f, ", and resets them when it ends") } else { Ok(()) }
    }
}

impl Rule {
    pub fn selection_in_words(&self) -> String {
        self.matcher.in_words(match self.unit() {
            Unit::Call => "calls",
            Unit::Watch => "watches",
            Unit::Event => "watch events",
            Unit::Connection => "connections",
            Unit::Listener => "listeners",
        })
    }

    pub fn effect_in_words(&self) -> String {
        let (on_etcd, on_tcp) = (self.matcher.link == Link::Etcd, self.matcher.link == Link::Tcp);
        let effect = match &self.fault {
            Fault::Delay(Delay { length, phase }) if on_tcp => format!("delivers the {phase} bytes {length} late"),
            Fault::Bandwidth(rate) if on_tcp => format!("slows each direction to {}", show_rate(*rate)),
            Fault::Delay(Delay { length, phase }) => format!("holds the {phase} for {length}"),
            Fault::Error { failure, .. } => format!("answers {failure}"),
            Fault::Timeout { after, .. } => {
                let answer = if on_etcd { "\"etcdserver: request timed out\"" } else { "504" };
                let usual = if on_etcd { "after 7s" } else { "at the request's deadline" };
                format!(
                    "answers {answer} {}",
                    after.map_or(usual.into(), |after| format!("after {}", show_duration(after)))
                )
            }
            Fault::Hang { .. } => "does not answer while the window is open".into(),
            Fault::Reset { code, .. } => format!("resets the stream with {code}"),
            Fault::Stale(past) => format!("answers with {past}"),
            Fault::Rewind(past) => format!("shows reads and transactions {past}"),
            Fault::Conflict => "makes the write lose a race".into(),
            Fault::Bandwidth(rate) => format!("slows the response to {}", show_rate(*rate)),
            Fault::Watch(WatchFault::Hold) => "holds events back while the window is open".into(),
            Fault::Watch(WatchFault::Lag(lag)) => format!("delivers events {} late", show_duration(*lag)),
            Fault::Watch(WatchFault::Close) => "closes the watch".into(),
            Fault::Watch(WatchFault::Expire) => "expires the watch, so that its owner has to list again".into(),
            Fault::Watch(WatchFault::Error(failure)) => format!("ends the watch with {failure}"),
            Fault::Event { edit, heal } => event_effect(*edit, *heal),
            Fault::Partition(partition) => partition.to_string(),
            Fault::GoAway(None) => "sends a graceful GOAWAY".into(),
            Fault::GoAway(Some(code)) => format!("sends GOAWAY with {code} and closes the connection"),
        };
        match self.fault.commit() {
            Commit::No => effect,
            Commit::Now => format!("{effect}, although the write is applied"),
            Commit::After(after) => format!("{effect}, and the write is applied {} late", show_duration(after)),
        }
    }

    /// Who could cause this, what outlasts it, and what the rule takes on trust.
    pub fn remarks(&self) -> Vec<String> {
        let cause = match self.cause() {
            Cause::CorrectServer => "a correct server could cause this".into(),
            Cause::CorrectServerOnSomeCalls(guarantee) => {
                format!("a correct server could cause this, but not on every call that matches: {guarantee}")
            }
            Cause::BuggyServer(guarantee) | Cause::FalseAnswer(guarantee) => {
                format!("only a buggy server could cause this; a correct one guarantees that {guarantee}")
            }
        };
        let lasting =
            self.lasting_change().map(|change| format!("{change}, so outside a lab it needs --allow-destructive"));
        let names = self.matcher.call.resource.iter().map(Pattern::as_str);
        let custom = names.filter(|name| !name.contains(['*', '.']) && resources::by_any_name(name).is_none());
        let custom =
            custom.map(|name| format!("{name} is not built in, and is taken as the plural of a custom resource"));
        let usual_wait = Duration::from_secs(if self.matcher.link == Link::Etcd { 7 } else { 34 });
        let is_cut_short = matches!(self.fault, Fault::Timeout { after, .. }
            if self.when.lasts.is_some_and(|lasts| lasts <= after.unwrap_or(usual_wait)));
        let short = is_cut_short.then(|| {
            "the window ends before the timeout is due, so a call is only held, unless its own deadline comes first"
                .into()
        });
        [cause].into_iter().chain(short).chain(lasting).chain(custom).collect()
    }
}

fn event_effect(edit: EventEdit, heal: Option<EventHeal>) -> String {
    let effect = match edit {
        EventEdit::Drop => "drops the event",
        EventEdit::Duplicate => "delivers the event twice",
        EventEdit::StripPrevKv => "removes the event's previous value",
    };
    if edit.expires_watch(heal) {
        format!("{effect}, and expires the watch when the window ends")
    } else {
        effect.into()
    }
}
