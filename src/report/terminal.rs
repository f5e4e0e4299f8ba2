//! Lines and tables for a terminal.

use std::collections::VecDeque;
use std::sync::{Mutex, PoisonError};

use jiff::{SignedDuration, Timestamp};

use crate::engine::{PlanState, RuleStatus};
use crate::journal::{Entry, Record, Render};
use crate::model::{Call, Peer};

/// A client that redials a dead upstream would otherwise fill the screen with one note.
const NOTE_PAUSE: SignedDuration = SignedDuration::from_secs(10);
const RECENT_NOTES: usize = 32;
const LONGEST_LINE: usize = 400;

/// Names and keys come from clients, and must not reach the terminal as commands.
pub fn printable(text: &str) -> String {
    let mut shown = String::new();
    for c in text.chars().take(LONGEST_LINE) {
        match c {
            '\t' => shown.push(' '),
            '\u{fffe}' | '\u{ffff}' => shown.extend(c.escape_default()),
            _ if c.is_control() => shown.extend(c.escape_default()),
            _ => shown.push(c),
        }
    }
    shown.extend(text.chars().nth(LONGEST_LINE).map(|_| '…'));
    shown
}

/// Such as "update nodes worker-1".
fn call_in_words(call: &Call) -> String {
    let object = &call.object;
    let action =
        call.event.map(|event| event.to_string()).or(call.verb.map(|verb| verb.to_string())).or(call.method.clone());
    let joined = |first: &Option<String>, second: &Option<String>| {
        [first, second].into_iter().flatten().cloned().collect::<Vec<_>>().join("/")
    };
    let subject = match (&object.resource, call.keys.first()) {
        (Some(_), _) => {
            format!("{} {}", joined(&object.resource, &object.subresource), joined(&object.namespace, &object.name))
        }
        (None, Some(key)) => String::from_utf8_lossy(key).into(),
        (None, None) => call.path.clone().unwrap_or_default(),
    };
    format!("{} {subject}", action.unwrap_or_default()).trim().into()
}

fn traffic_in_words(peer: &Peer, call: Option<&Call>) -> String {
    let caller = peer.client.as_deref().map(String::from).or(peer.source.map(|source| source.to_string()));
    match (call, caller) {
        (Some(call), Some(caller)) => format!("{} from {caller}", call_in_words(call)),
        (_, Some(caller)) => format!("connection from {caller} to {}", peer.listener),
        (_, None) => format!("listener {}", peer.listener),
    }
}

/// Shows plans and notes, and with `faults` one line for each fault.
pub fn live_log(faults: bool) -> Render {
    let recent = Mutex::new(VecDeque::<(String, Timestamp)>::new());
    Box::new(move |entry: &Entry, out: &mut Vec<u8>| {
        let line = match entry.record {
            Record::Plan { plan, state: PlanState::Active, seed } => {
                format!("plan    {plan} is active, with seed {seed}")
            }
            Record::Plan { plan, state, .. } => format!("plan    {plan} is {state}"),
            Record::Fault { rule, outcome, detail, peer, call, .. } if faults => {
                format!("{outcome:<7} {}/{}  {}: {detail}", rule.plan, rule.rule, traffic_in_words(peer, call))
            }
            Record::Note { message, peer, call } => {
                let mut recent = recent.lock().unwrap_or_else(PoisonError::into_inner);
                recent.retain(|(_, shown)| entry.time.duration_since(*shown) < NOTE_PAUSE);
                if recent.len() == RECENT_NOTES || recent.iter().any(|(shown, _)| shown == message) {
                    return;
                }
                recent.push_back((message.into(), entry.time));
                format!("note    {}: {message}", traffic_in_words(peer, call))
            }
            Record::Dropped { records } => format!("note    {records} lines were dropped"),
            _ => return,
        };
        out.extend(format!("{} {}\n", entry.time.strftime("%H:%M:%S%.3fZ"), printable(&line)).bytes());
    })
}

pub fn rule_table<'a>(rules: impl Iterator<Item = (String, &'a RuleStatus)>) -> String {
    let rules: Vec<_> = rules.collect();
    let width = rules.iter().map(|(name, _)| name.len()).fold("RULE".len(), usize::max);
    let row = |(name, rule): &(String, &RuleStatus)| {
        let remark = if rule.never_fired() { "  never fired" } else { "" };
        format!("{name:<width$}  {:>7}  {:>7}  {:>7}{remark}\n", rule.matched, rule.fired, rule.skipped)
    };
    format!("{:<width$}  MATCHED    FIRED  SKIPPED\n{}", "RULE", rules.iter().map(row).collect::<String>())
}
