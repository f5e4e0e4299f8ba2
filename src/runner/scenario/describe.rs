//! Says in words what a step does.

use std::fmt::{self, Display, Formatter};

use super::{Action, Check, Maintenance, Probe, Shell, WhichPods};
use crate::lab::state::{FieldSelection, Selection};
use crate::rules::model::units::show_duration;

impl Display for Action {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{:<7} ", self.key())?;
        match self {
            Self::Run(shell) => write!(f, "{}{}", shell.script.trim(), shell.route()),
            Self::Sleep(duration) => write!(f, "{}", show_duration(*duration)),
            Self::Pod { pods, state, which: WhichPods::Running } => write!(f, "{pods} becomes {state}"),
            Self::Pod { pods, state, which: WhichPods::Next } => write!(f, "the next {pods} becomes {state}"),
            Self::Pod { pods, state, which: WhichPods::AllLater } => write!(f, "each later {pods} becomes {state}"),
            Self::Enable { rules, keeps_counts: true } => write!(f, "{}, and keep the counts", rules.join(", ")),
            Self::Enable { rules: names, .. }
            | Self::Disable(names)
            | Self::Maintain(Maintenance::Defragment(names), _) => write!(f, "{}", names.join(", ")),
            Self::Cycle(_, names, options) => {
                let version = options.version.map(|version| format!(" on version {version}")).unwrap_or_default();
                write!(f, "{}{version}{}", names.join(", "), if options.may_fail { ", which may fail" } else { "" })
            }
            Self::Maintain(Maintenance::Compact, _) => write!(f, "all of etcd's history"),
            Self::Maintain(Maintenance::MoveLeader(member), _) => write!(f, "to {member}"),
            Self::Maintain(Maintenance::Snapshot(name), _) => write!(f, "etcd as {name}"),
            Self::Maintain(Maintenance::Restore { snapshot, flags }, _) => {
                write!(f, "{}", format!("etcd from {snapshot} {}", flags.join(" ")).trim_end())
            }
            Self::Expect(check) | Self::Symptom(check) => write!(f, "{check}"),
            Self::Wait(check) => write!(f, "until {check}"),
            Self::Settle { quiet, .. } => write!(f, "until no object has changed for {}", show_duration(*quiet)),
        }
    }
}

impl Shell {
    fn route(&self) -> &'static str {
        if self.proxy { " (through the proxy)" } else { "" }
    }
}

impl Display for Shell {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`{}", self.script.trim(), self.route())
    }
}

fn times(count: u64) -> String {
    if count == 1 { "once".into() } else { format!("{count} times") }
}

impl Check {
    fn bounds_in_words(&self, counted: fn(u64) -> String) -> String {
        match self.bounds().into_inner() {
            (least, u64::MAX) => format!("at least {}", counted(least)),
            (least, most) if least == most => format!("exactly {}", counted(most)),
            (0, most) => format!("at most {}", counted(most)),
            (least, most) => format!("from {least} to {}", counted(most)),
        }
    }
}

impl Display for Check {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let contains =
            self.contains.iter().map(|text| if text.contains('"') { format!("'{text}'") } else { format!("{text:?}") });
        let sought =
            contains.chain(self.matches.iter().map(|regex| format!("/{regex}/"))).collect::<Vec<_>>().join(" and ");
        let times = match (*self.bounds().start(), *self.bounds().end()) {
            (1, u64::MAX) => String::new(),
            _ => format!(" {}", self.bounds_in_words(times)),
        };
        let with_code = self.exit.map(|code| format!(" with code {code}")).unwrap_or_default();
        match &self.probe {
            Probe::Run(shell) if sought.is_empty() => {
                write!(f, "{shell} exits with code {}", self.exit.unwrap_or(0))
            }
            Probe::Run(shell) if self.exit.is_some() => {
                write!(f, "{shell} prints {sought}{times} and exits{with_code}")
            }
            Probe::Run(shell) => write!(f, "{shell} prints {sought}{times}"),
            Probe::Http(probe) => {
                let status = probe.status.map_or("2xx".into(), |status| status.as_u16().to_string());
                let text = if sought.is_empty() { String::new() } else { format!(", with {sought}{times}") };
                write!(f, "{} answers {status}{text}", probe.server.url())
            }
            Probe::Prometheus(query) => write!(f, "{query}"),
            Probe::Log(name) => write!(f, "{name} logs {sought}{times}"),
            Probe::Exited(name) => write!(f, "{name} has exited{with_code}"),
            Probe::Running(name) => write!(f, "{name} is running"),
            Probe::Objects(Selection { objects, has }) => {
                let has = has.as_ref().map(|has| format!(" and `{}`", has.as_str())).unwrap_or_default();
                write!(f, "the count of {objects}{has} is {}", self.bounds_in_words(|count| count.to_string()))
            }
            Probe::Created(Selection { objects, .. }) => write!(f, "{objects} have been created{times}"),
            Probe::SameWithoutFaults(FieldSelection { objects, field }) => {
                write!(f, "`{}` of {objects} is the same as in a run without faults", field.as_str())
            }
            Probe::Fired(rule) => write!(f, "rule {rule} has fired{times}"),
            Probe::Calls(matcher) => write!(f, "{} are seen{times}", matcher.in_words("calls")),
        }?;
        let spans = [("over", self.over.unwrap_or_default()), ("within", self.within), ("throughout", self.throughout)];
        spans
            .iter()
            .filter(|(_, span)| !span.is_zero())
            .try_for_each(|(word, span)| write!(f, ", {word} {}", show_duration(*span)))
    }
}
