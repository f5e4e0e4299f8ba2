//! The running proxy's log: plans, notes and faults, as they happen.

use std::collections::VecDeque;

use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use serde::Serialize;

use super::terminal::printable;
use crate::report::journal::{Envelope, Record, Render};
use crate::rules::engine::PlanState;
use crate::rules::model::{Call, Peer, words};

/// A client that redials a dead upstream would otherwise fill the screen with one note.
const NOTE_PAUSE: SignedDuration = SignedDuration::from_secs(10);
const RECENT_NOTES: usize = 32;

words! {
    #[derive(Default)]
    pub enum LogFormat { #[default] Text = "text", Json = "json" }
}

#[derive(Serialize)]
struct JsonLine<'a> {
    level: &'static str,
    msg: &'a str,
    #[serde(flatten)]
    entry: &'a Envelope<'a>,
}

fn traffic_in_words(peer: &Peer, call: Option<&Call>) -> String {
    let caller = peer.client.as_deref().map(String::from).or(peer.source.map(|source| source.to_string()));
    match (call, caller) {
        (Some(call), Some(caller)) => format!("{} from {caller}", call.in_words()),
        (_, Some(caller)) => format!("connection from {caller} to {}", peer.listener),
        (_, None) => format!("listener {}", peer.listener),
    }
}

/// Shows plans and notes, and with `faults` one line for each fault.
pub fn live_log(faults: bool, format: LogFormat) -> Render {
    let recent = Mutex::new(VecDeque::<(String, Timestamp)>::new());
    Box::new(move |entry: &Envelope, out: &mut Vec<u8>| {
        let (kind, text) = match entry.record {
            Record::Plan { plan, state: PlanState::Active, seed, origin, .. } => {
                let by = origin.by.as_ref().map(|by| format!(", from {by}")).unwrap_or_default();
                ("plan", format!("{plan} is active, with seed {seed}{by}"))
            }
            Record::Plan { plan, state, reason: Some(reason), .. } => ("plan", format!("{plan} is {state}: {reason}")),
            Record::Plan { plan, state, .. } => ("plan", format!("{plan} is {state}")),
            Record::Fault { rule, outcome, detail, peer, call, .. } if faults => {
                let traffic = traffic_in_words(peer, call);
                (
                    crate::rules::model::Word::as_str(outcome),
                    format!("{}/{}  {traffic}: {detail}", rule.plan, rule.rule),
                )
            }
            Record::Note { message, peer, call } => {
                let mut recent = recent.lock();
                recent.retain(|(_, shown)| entry.time.duration_since(*shown) < NOTE_PAUSE);
                if recent.len() == RECENT_NOTES || recent.iter().any(|(shown, _)| shown == message) {
                    return;
                }
                recent.push_back((message.into(), entry.time));
                ("note", format!("{}: {message}", traffic_in_words(peer, call)))
            }
            Record::Notice { message, warning } => (if warning { "warning" } else { "note" }, message.into()),
            Record::Dropped { records } => ("warning", format!("{records} lines were dropped")),
            _ => return,
        };
        let line = match format {
            LogFormat::Text => format!("{} {kind:<7} {}", entry.time.strftime("%H:%M:%S%.3fZ"), printable(&text)),
            LogFormat::Json => {
                let level = if kind == "warning" { "warning" } else { "info" };
                serde_json::to_string(&JsonLine { level, msg: &text, entry }).unwrap_or_default()
            }
        };
        out.extend(line.bytes().chain(*b"\n"));
    })
}
