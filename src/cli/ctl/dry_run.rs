//! `kubefault ctl apply --dry-run`

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use bytes::Bytes;
use futures_util::future::join_all;
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::sync::Notify;

use super::format::Format;
use crate::Error;
use crate::cli::output::{print_message, print_result, warn};
use crate::control::admin_client::{AdminClient, Events};
use crate::control::fleet::plan::{Event, FleetPlan, Outcome, Ttl};
use crate::control::signals::Signals;
use crate::report::journal::Line;
use crate::report::terminal::table;
use crate::rules::model::units::show_duration;
use crate::rules::model::{Call, Object};

const MAX_ROWS: usize = 1000;
const MAX_STEM_LENGTH: usize = 120;

/// How often each rule would have hit each caller's calls of each kind.
#[derive(Default)]
struct Hits {
    counts: RefCell<BTreeMap<[String; 3], u64>>,
    is_incomplete: Cell<bool>,
}

pub async fn run(plan: FleetPlan<'_>, text: Bytes, holds: bool, format: Format) -> Result<Outcome, Error> {
    let Ttl::Of(ttl) = plan.ttl else { return Err(Error::bad_input("--dry-run needs a ttl; for no end, give --hold")) };
    let signals = Signals::catch(&[Signal::INT, Signal::TERM, Signal::HUP]).map_err(Error::could_not_run)?;
    let on_event = &|event: Event| match event {
        Event::Holding(_) if holds => print_message("watching what the plan would hit, until Ctrl-C"),
        Event::Holding(_) => print_message(&format!("watching what the plan would hit, for {}", show_duration(ttl))),
        Event::Status(_) => {}
        Event::Refused(_) | Event::RenewalFailed { .. } => (plan.on_event)(event),
    };
    // Under its own name, it would replace the same plan where that is in force.
    let name = format!("{:.MAX_STEM_LENGTH$}.dry-run", plan.name);
    let dry = FleetPlan { name, dry_run: true, on_event, ..plan };

    let streams = RefCell::new(Vec::new());
    let open = async |proxy: &AdminClient| {
        let events = proxy.events(true).await?;
        streams.borrow_mut().push(events);
        Ok(Value::Null)
    };
    dry.fleet.each(open).await.require_all("there are no events from")?;
    let hits = Hits::default();
    let has_failed = Notify::new();
    let watching = async {
        let end = async {
            tokio::select! { _ = signals.interrupted() => {}, () = tokio::time::sleep(ttl), if !holds => {} }
        };
        let outcome = async { dry.start(text).await.map(|()| dry.hold(ttl, end))?.await }.await;
        outcome.inspect_err(|_| has_failed.notify_one())
    };
    let counting = async {
        let all = join_all(streams.take().into_iter().map(|events| hits.count_until_lifted(events, &dry.name)));
        tokio::select! { _ = all => {}, () = has_failed.notified() => {} }
    };
    let outcome = tokio::join!(watching, counting).0?;
    hits.show(format);
    Ok(outcome)
}

impl Hits {
    async fn count_until_lifted(&self, mut events: Events, plan: &str) {
        let mut has_begun = false;
        while let Ok(record) = events.next().await {
            let line: Line = serde_json::from_slice(&record).unwrap_or_default();
            match &*line.kind {
                "dropped" => self.is_incomplete.set(true),
                _ if line.plan != plan => {}
                "plan" if line.state == "active" => has_begun = true,
                "plan" if has_begun => return,
                "fault" if line.outcome == "would-fire" => self.count(&line),
                _ => {}
            }
        }
        self.is_incomplete.set(true);
    }

    fn count(&self, line: &Line) {
        let call = line.call();
        let kind = Call { object: Object { name: None, ..call.object.clone() }, ..call }.in_words_or_connection();
        let row = [line.rule.clone(), line.caller(), kind];
        let mut counts = self.counts.borrow_mut();
        if counts.len() < MAX_ROWS || counts.contains_key(&row) {
            *counts.entry(row).or_default() += 1;
        } else {
            self.is_incomplete.set(true);
        }
    }

    fn show(&self, format: Format) {
        let mut rows = Vec::from_iter(self.counts.take());
        rows.sort_by(|(one, count), (other, other_count)| (&one[0], other_count).cmp(&(&other[0], count)));
        let rows = rows.into_iter().map(|([rule, caller, call], count)| (rule, caller, call, count));
        match format {
            Format::Json => {
                let hits = rows.map(
                    |(rule, caller, call, count)| json!({"rule": rule, "caller": caller, "call": call, "count": count}),
                );
                print_result(&format!(
                    "{:#}",
                    json!({"hits": Vec::from_iter(hits), "complete": !self.is_incomplete.get()})
                ));
            }
            Format::Table => {
                let rows = rows.map(|(rule, caller, call, count)| [rule, count.to_string(), caller, call]);
                let heading = ["RULE", "WOULD HIT", "CALLER", "CALL"].map(String::from);
                print_result(table(&Vec::from_iter([heading].into_iter().chain(rows))).trim_end());
            }
        }
        if self.is_incomplete.get() {
            warn("there were more hits than these");
        }
    }
}
