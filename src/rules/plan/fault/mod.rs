//! The faults that a rule can inject. Each has a file here that says how it is written and what it means.
//!
//! `inject` carries them out.

mod bandwidth;
mod commit;
mod conflict;
mod delay;
mod error;
mod failure;
mod goaway;
mod hang;
mod meaning;
mod partition;
mod past;
mod reset;
mod rewind;
mod stale;
mod timeout;
mod truncate;
mod watch;

pub use commit::Commit;
pub use delay::{Length, Phase};
pub use failure::{Failure, RetryAfter};
pub use goaway::GoAway;
pub(super) use meaning::REFUSED_WRITE;
pub use partition::{Connections, Direction, Partition, PartitionHeal, PartitionMode};
pub use past::Past;
pub use rewind::Rewind;
use serde_json::{Map, Value, json};
pub use stale::Stale;
pub use timeout::Timeout;
pub use truncate::Truncate;
pub use watch::{EventEdit, WatchFault};

use super::Rule;
use crate::rules::document::schema::object;
use crate::rules::document::{Field, Parsed};
use crate::rules::model::{Call, Link, Word};

/// Declares [`Fault`], and all that has to list its variants.
macro_rules! faults {
    ($($variant:ident($settings:ty),)+) => {
        #[derive(Clone, Debug, PartialEq)]
        pub enum Fault {
            $($variant($settings)),+
        }

        const SYNTAXES: &[Syntax] = &[$(Syntax {
            key: <$settings>::KEY,
            exists_on: <$settings>::exists_on,
            without_settings: || <$settings>::without_settings().map(Fault::$variant),
            read: |settings, link| <$settings>::read(settings, link).map(Fault::$variant),
            schema: <$settings>::schema,
        }),+];

        impl Fault {
            /// The key under which a plan names it.
            pub fn key(&self) -> &'static str {
                match self {
                    $(Self::$variant(_) => <$settings>::KEY),+
                }
            }

            pub(super) fn kind(&self) -> &dyn FaultKind {
                match self {
                    $(Self::$variant(settings) => settings),+
                }
            }
        }
    };
}

faults! {
    Delay(delay::Delay),
    Error(error::ErrorAnswer),
    Timeout(timeout::Timeout),
    Hang(hang::Hang),
    Reset(reset::Reset),
    Stale(Stale),
    Rewind(Rewind),
    Conflict(conflict::Conflict),
    Bandwidth(bandwidth::Bandwidth),
    Truncate(Truncate),
    Watch(WatchFault),
    Partition(Partition),
    GoAway(GoAway),
}

/// How a fault is written in a plan.
trait FaultSyntax: Sized {
    const KEY: &str;

    fn exists_on(link: Link) -> bool;

    /// What its key alone means. If it needs a setting, the error is an example of one.
    fn without_settings() -> Result<Self, &'static str>;

    fn read(settings: &Field, link: Link) -> Parsed<Self>;

    /// A JSON array, with a schema for each form that the settings can take.
    fn schema() -> Value;
}

/// What a fault means. The data path and the checks of a plan both ask here.
pub(super) trait FaultKind {
    fn unit(&self, link: Link) -> Unit;

    /// Completes "this rule ...", as in "holds the request for 5s".
    fn describe(&self, link: Link) -> String;

    /// `None` if a correct server, or the network, could do this to the call. Neither promises to be quick, or to answer.
    fn violation(&self, link: Link, call: &Call) -> Option<Violation>;

    /// Harm that outlasts the rule, beyond that of a false answer.
    fn lasting_change(&self, rule: &Rule) -> Option<&'static str>;

    fn commit(&self) -> Commit {
        Commit::No
    }

    /// On the peer link, `Request` is what `from` sends to `to`, and `Response` what comes back.
    fn direction(&self) -> Direction {
        Direction::Both
    }

    /// Whether a call, watch or event that fits the match counts as matched.
    fn is_for(&self, _rule: &Rule, _call: &Call) -> bool {
        true
    }

    /// Why it has to skip a call that it matched, as far as the call's description shows.
    fn obstacle(&self, _link: Link, _call: &Call) -> Option<&'static str> {
        None
    }

    /// What the two methods above leave, for the message that refuses a rule which selects none.
    fn acts_on(&self) -> &'static str {
        "calls"
    }

    /// Refuses a rule for any other reason.
    fn check(&self, _rule: &Rule) -> Result<(), &'static str> {
        Ok(())
    }

    /// A match under which it gives no false answer.
    fn harmless_match(&self, _link: Link) -> Option<&'static str> {
        None
    }

    /// A note for `kubefault check`.
    fn remark(&self, _rule: &Rule) -> Option<&'static str> {
        None
    }
}

/// One fault's [`FaultSyntax`], as a value.
struct Syntax {
    key: &'static str,
    exists_on: fn(Link) -> bool,
    without_settings: fn() -> Result<Fault, &'static str>,
    read: fn(&Field, Link) -> Parsed<Fault>,
    schema: fn() -> Value,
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

/// How an answer to one call differs from a correct server's, the lesser first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Violation {
    WrongError(&'static str),
    FalseAnswer(&'static str),
}

impl Fault {
    pub(super) fn keys() -> Vec<&'static str> {
        SYNTAXES.iter().map(|syntax| syntax.key).collect()
    }

    pub(super) fn read(field: &Field, link: Link) -> Parsed<Self> {
        let keys = Self::keys();
        let (key, settings) = field.choice(&keys)?;
        let syntax = SYNTAXES.iter().find(|syntax| syntax.key == key).ok_or_else(|| field.not_among(&keys))?;
        if !(syntax.exists_on)(link) {
            return Err(field.problem(syntax.explain_absence(link)));
        }
        match settings {
            Some(settings) => (syntax.read)(&settings, link),
            None => (syntax.without_settings)()
                .map_err(|example| field.problem(format!("`{key}` needs a setting, such as `{{{key}: {example}}}`"))),
        }
    }

    pub(super) fn schema() -> Value {
        let settings: Map<String, Value> =
            SYNTAXES.iter().map(|syntax| (syntax.key.into(), json!({"anyOf": (syntax.schema)()}))).collect();
        let mut map = object(settings.into(), &[]);
        map["minProperties"] = json!(1);
        map["maxProperties"] = json!(1);
        let words = SYNTAXES.iter().filter(|syntax| (syntax.without_settings)().is_ok()).map(|syntax| syntax.key);
        json!({"anyOf": [{"enum": words.collect::<Vec<_>>()}, map]})
    }

    /// Whether what it does to a unit is drawn by chance.
    pub fn draws(&self) -> bool {
        matches!(self, Self::Delay(delay) if delay.is_random())
    }

    pub fn commit(&self) -> Commit {
        self.kind().commit()
    }

    pub fn direction(&self) -> Direction {
        self.kind().direction()
    }
}

impl Syntax {
    fn explain_absence(&self, link: Link) -> String {
        if link.has_calls() {
            let links = Link::ALL.iter().filter(|other| (self.exists_on)(**other)).map(|other| other.as_str());
            return format!("`{}` exists only on the {} link", self.key, links.collect::<Vec<_>>().join(" or "));
        }
        let others = SYNTAXES.iter().filter(|other| (other.exists_on)(link)).map(|other| format!("`{}`", other.key));
        format!("faults of the {link} link act on bytes; it has {}", others.collect::<Vec<_>>().join(", "))
    }
}
