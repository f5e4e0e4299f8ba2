//! The words and tables of an experiment, which all forms of the report share.

use std::fmt::{self, Display, Formatter};

use jiff::Timestamp;

use super::callers::{Caller, Calls};
use super::checks::Interval;
use super::plans::PlanRun;
use super::{CheckHistory, Experiment, Recovery};

fn clock(time: Timestamp) -> String {
    time.strftime("%H:%M:%S").to_string()
}

fn span(millis: f64) -> String {
    match millis {
        ..9.95 => format!("{millis:.1} ms"),
        ..999.5 => format!("{millis:.0} ms"),
        _ => format!("{:.1} s", millis / 1e3),
    }
}

impl Display for Recovery {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Recovered { after_ms } => write!(f, "{:.1} s", *after_ms as f64 / 1e3),
            Self::NotRecovered => write!(f, "not recovered"),
            Self::Unknown => write!(f, "not known"),
        }
    }
}

impl Display for Calls {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.calls == 0 {
            return write!(f, "no calls");
        }
        write!(f, "{} of {} failed", self.errors, self.calls)?;
        self.p50_ms.zip(self.p99_ms).map_or(Ok(()), |(p50, p99)| write!(f, ", p50 {}, p99 {}", span(p50), span(p99)))
    }
}

impl Display for PlanRun {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { name, by, proxies, loaded, state, reason, .. } = self;
        let kind = if self.dry_run { "a dry run" } else { "in force" };
        let proxies = Vec::from_iter(proxies.iter().map(String::as_str)).join(", ");
        write!(f, "{name}: {kind} on {proxies} from {}", clock(*loaded))?;
        if !by.is_empty() {
            write!(f, ", applied by {by}")?;
        }
        match self.lifted {
            None => write!(f, "; the journal does not have its end"),
            Some(lifted) if reason.is_empty() => write!(f, "; {state} at {}", clock(lifted)),
            Some(lifted) => write!(f, "; {state} at {}: {reason}", clock(lifted)),
        }
    }
}

impl Display for Interval {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {} in {}", clock(self.time), if self.held { "held" } else { "failed" }, span(self.duration_ms))?;
        self.value.map_or(Ok(()), |value| write!(f, ", value {value}"))
    }
}

impl CheckHistory {
    pub const LEGEND: &str = "From the first sample to the last: . held, o held under faults, X failed";

    pub fn result(&self) -> String {
        let broken = self.first_broken.map(|time| format!("; broke at {}", clock(time))).unwrap_or_default();
        format!("held {} of {} times{broken}", self.samples - self.failures, self.samples)
    }

    /// A character for each interval. One without a sample looks like the one before.
    fn strip(&self) -> String {
        let symbol = |last: &mut char, interval: &Option<Interval>| {
            *last = match interval {
                None => *last,
                Some(Interval { held: false, .. }) => 'X',
                Some(Interval { under_faults: true, .. }) => 'o',
                Some(_) => '.',
            };
            Some(*last)
        };
        self.intervals.iter().scan(' ', symbol).collect()
    }
}

impl Experiment {
    /// Each with its label.
    pub fn facts(&self) -> Vec<(&'static str, String)> {
        let when = format!("{} to {} UTC", self.began.strftime("%Y-%m-%d %H:%M:%S"), clock(self.ended));
        let recovery = match self.recovery {
            Recovery::Recovered { .. } if self.checks.is_empty() => {
                format!("{}, from the end of the faults to the last new error of a caller", self.recovery)
            }
            Recovery::Recovered { .. } => {
                format!("{}, from the end of the faults until all checks held", self.recovery)
            }
            Recovery::NotRecovered | Recovery::Unknown => self.recovery.to_string(),
        };
        let gaps = [
            self.has_only_faults.then(|| "the journal has only the calls that faults touched".to_owned()),
            self.has_gaps.then(|| "records were lost, so calls and callers are missing".to_owned()),
            (self.callers_left_out > 0).then(|| format!("callers with less harm: {}", self.callers_left_out)),
        ];
        let facts = [
            ("Run by", self.by.clone()),
            ("Where", self.place.clone()),
            ("When", when),
            ("Time to recover", recovery),
            ("Left out", Vec::from_iter(gaps.into_iter().flatten()).join("; ")),
        ];
        facts.into_iter().filter(|(_, fact)| !fact.is_empty()).collect()
    }

    /// With its heading as the first row, or empty.
    pub fn check_table(&self) -> Vec<[String; 4]> {
        let row =
            |check: &CheckHistory| [check.name.clone(), check.strip(), check.result(), check.recovery.to_string()];
        with_heading(["Check", "Over time", "Result", "Time to recover"], self.checks.iter().map(row))
    }

    /// With its heading as the first row, or empty.
    pub fn caller_table(&self) -> Vec<[String; 5]> {
        let row = |Caller { name, faults, before, during, after }: &Caller| {
            [name.clone(), faults.to_string(), before.to_string(), during.to_string(), after.to_string()]
        };
        with_heading(["Caller", "Faults", "Before", "During", "After"], self.callers.iter().map(row))
    }
}

fn with_heading<const N: usize>(
    heading: [&str; N],
    rows: impl ExactSizeIterator<Item = [String; N]>,
) -> Vec<[String; N]> {
    (rows.len() > 0).then(|| heading.map(String::from)).into_iter().chain(rows).collect()
}
