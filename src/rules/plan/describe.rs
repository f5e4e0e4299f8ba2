//! Says in words what a rule does.

use std::fmt::{self, Display, Formatter};

use super::cause::Cause;
use super::fault::{Commit, Unit};
use super::pattern::Pattern;
use super::{Match, Rule, Trigger, When};
use crate::rules::model::resources;
use crate::rules::model::units::show_duration;

fn either<T: Display>(values: impl IntoIterator<Item = T>) -> String {
    values.into_iter().map(|value| value.to_string()).collect::<Vec<_>>().join(" or ")
}

fn quoted(patterns: &[Pattern]) -> String {
    either(patterns.iter().map(|pattern| format!("{:?}", pattern.as_str())))
}

impl Match {
    pub(super) fn conditions(&self) -> String {
        let connection = &self.connection;
        let call = &self.call;
        let fields = [
            ("from", either(connection.from.iter().map(Pattern::as_str))),
            ("to", either(connection.to.iter().map(Pattern::as_str))),
            ("review", either(&call.review)),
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
            ("user", quoted(&call.user)),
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
        let effect = self.fault.kind().describe(self.matcher.link);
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
        let own = self.fault.kind().remark(self).map(String::from);
        [cause].into_iter().chain(own).chain(lasting).chain(custom).collect()
    }
}
