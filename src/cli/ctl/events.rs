//! `kubefault ctl events`

use std::io::Write;

use serde_json::Value;

use super::format::Format;
use crate::Error;
use crate::cli::Exit;
use crate::cli::output::warn;
use crate::control::admin_client::AdminClientError;
use crate::control::fleet::Fleet;
use crate::control::signals::{INTERRUPTIONS, Signals};
use crate::report::journal::{Line, UNNAMED_PROXY};
use crate::report::terminal::printable;

/// It goes on for as long as any proxy does.
pub async fn run(fleet: &Fleet, format: Format, faults_only: bool) -> Result<Exit, Error> {
    let signals = Signals::catch(&INTERRUPTIONS).map_err(Error::could_not_run)?;
    let reader_left = tokio::sync::Notify::new();
    let following = fleet.each(async |proxy| {
        let show = |record: &[u8]| {
            let Some(line) = serde_json::from_slice::<Line>(record).ok().filter(|line| line.kind != "heartbeat") else {
                return true;
            };
            let name = if line.proxy == UNNAMED_PROXY { &proxy.address } else { &line.proxy };
            let shown = match format {
                Format::Json => Some(String::from_utf8_lossy(record).trim_end().into()),
                Format::Table => line.time.zip(in_words(&line)).map(|(time, (kind, text))| {
                    printable(&format!("{} {name} {kind:<7} {text}", time.strftime("%H:%M:%S%.3fZ")))
                }),
            };
            shown.is_none_or(|shown| writeln!(std::io::stdout(), "{shown}").is_ok())
        };
        let followed = async {
            let mut events = proxy.events(faults_only).await?;
            while show(&events.next().await?) {}
            Ok::<_, AdminClientError>(())
        };
        let ended = followed.await;
        match &ended {
            Ok(()) => reader_left.notify_one(),
            Err(error) if fleet.proxies.len() > 1 => warn(&printable(&format!("{}: {error}", proxy.address))),
            Err(_) => {}
        }
        ended.map(|()| Value::Null)
    });
    tokio::select! {
        answers = following => answers.require_all("there are no events from").map(|()| Exit::Held),
        () = reader_left.notified() => Ok(Exit::Held),
        _ = signals.interrupted() => Ok(Exit::Held),
    }
}

fn in_words(line: &Line) -> Option<(&str, String)> {
    let caller = [&line.client, &line.source, &line.listener]
        .into_iter()
        .find(|name| !name.is_empty())
        .cloned()
        .unwrap_or_default();
    let what = line.call().in_words_or_connection();
    let traffic = format!("{}: {what} from {caller}", line.link);
    let rule = format!("{}/{}", line.plan, line.rule);
    Some(match &*line.kind {
        "call" => {
            let rules: String = line.faults.iter().map(|fault| format!(", hit by {}", fault.rule)).collect();
            ("call", format!("{traffic}: {} in {:.1} ms{rules}", line.outcome, line.duration_ms))
        }
        "watch" => ("watch", traffic),
        "fault" => (&line.outcome, format!("{rule}  {traffic}: {}", line.detail)),
        "window" => ("window", format!("{rule} {}", if line.open { "opens" } else { "closes" })),
        "plan" => {
            ("plan", format!("{} is {}: {}", line.plan, line.state, line.reason).trim_end_matches([':', ' ']).into())
        }
        "note" => ("note", format!("{traffic}: {}", line.message)),
        "notice" => ("note", line.message.clone()),
        "dropped" => ("note", format!("{} records came faster than they were read", line.records)),
        _ => return None,
    })
}
