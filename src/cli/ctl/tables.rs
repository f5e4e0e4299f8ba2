//! The proxies' status, for people.

use std::time::Duration;

use serde_json::Value;

use crate::control::fleet::{Answers, items};
use crate::report::terminal::{printable, table};
use crate::rules::model::units::show_duration;

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

pub fn status(answers: &Answers, with_proxies: bool) -> String {
    let mut proxies = vec![["PROXY", "NAME", "STATE", "CONNECTIONS", "WATCHES", "GUARDS"].map(String::from)];
    let mut rules = vec![["PROXY", "RULE", "STATE", "EXPIRES", "MATCHED", "FIRED", "SKIPPED", ""].map(String::from)];
    let mut remarks = String::new();
    for (address, answer) in &answers.0 {
        let Ok(status) = answer else {
            proxies.push([address, "-", "UNKNOWN", "-", "-", "-"].map(String::from));
            continue;
        };
        proxies.push(proxy_row(address, status));
        if with_proxies {
            remarks.extend(
                items(status, "limits").map(|limit| format!("{address}: limit: {}\n", printable(&text(limit)))),
            );
        }
        rules.extend(
            items(status, "plans").flat_map(|plan| items(plan, "rules").map(move |rule| rule_row(address, plan, rule))),
        );
        remarks.extend(remarks_on(status).map(|remark| format!("{address}: {}\n", printable(&remark))));
    }
    let rules = if rules.len() > 1 {
        table(&rules)
    } else if answers.values().next().is_some() {
        "no plans\n".into()
    } else {
        String::new()
    };
    [if with_proxies { table(&proxies) } else { String::new() }, rules, remarks].concat()
}

fn proxy_row(address: &str, status: &Value) -> [String; 6] {
    let sum = |key: &str| {
        items(status, "listeners")
            .filter_map(|listener| listener[key].as_u64())
            .fold(0, u64::saturating_add)
            .to_string()
    };
    let state = [("draining", "draining"), ("dryRun", "dry run")]
        .into_iter()
        .find(|(key, _)| status[key] == true)
        .map_or("up", |it| it.1);
    let guard = |guard: &Value| {
        let state = if guard["tripped"] == true {
            "TRIPPED"
        } else if guard["failures"] == 0 {
            "holds"
        } else {
            "failing"
        };
        format!("{} {state}", text(&guard["name"]))
    };
    let guards =
        items(status, "guards").map(guard).reduce(|all, next| format!("{all}, {next}")).unwrap_or("none".into());
    [address.into(), text(&status["name"]), state.into(), sum("connections"), sum("watches"), guards]
}

fn rule_row(address: &str, plan: &Value, rule: &Value) -> [String; 8] {
    let (state, expires) = match (plan["state"] == "active", plan["expiresInMs"].as_u64()) {
        (false, _) => (text(&plan["state"]), "-".into()),
        (true, left) => (
            if rule["open"] == true { "open" } else { "closed" }.into(),
            left.map_or("never".into(), |left| {
                format!("in {}", show_duration(Duration::from_secs(left.div_ceil(1000))))
            }),
        ),
    };
    let [matched, fired, skipped] = ["matched", "fired", "skipped"].map(|key| text(&rule[key]));
    let never_fired = (rule["neverFired"] == true && plan["state"] != "active").then_some("never fired");
    let remarks = [(plan["dryRun"] == true).then_some("dry run"), never_fired, rule["idle"].as_str()];
    [
        address.into(),
        format!("{}/{}", text(&plan["name"]), text(&rule["name"])),
        state,
        expires,
        matched,
        fired,
        skipped,
        Vec::from_iter(remarks.into_iter().flatten()).join(", "),
    ]
}

fn remarks_on(status: &Value) -> impl Iterator<Item = String> {
    let dry_run = (status["dryRun"] == true).then(|| "this is a dry run, so FIRED is what would have fired".into());
    let aborted = items(status, "plans")
        .filter_map(|plan| Some(format!("{} was aborted: {}", text(&plan["name"]), plan["reason"].as_str()?)));
    let failing = items(status, "guards")
        .filter_map(|guard| Some(format!("guard {}: {}", text(&guard["name"]), guard["problem"].as_str()?)));
    dry_run.into_iter().chain(aborted).chain(failing).chain(items(status, "problems").map(text))
}
