//! Evaluates the check of an `expect` or `symptom` step.

use std::time::Duration;

use tokio::time::Instant;

use super::session::{Session, StepFailure};
use super::text::last_lines;
use super::{Action, Check, Probe, Step};

/// Between tries. With less, a command that is tried again and again would starve the lab of a small machine.
const PAUSE: Duration = Duration::from_millis(250);
const PAUSE_WITHOUT_COMMAND: Duration = Duration::from_millis(50);
const SHOWN_LINES: usize = 10;

pub struct Observation {
    pub held: bool,
    /// The line that made it hold, or else what was there in its place.
    pub seen: String,
}

/// Waits up to `within` for the check to hold, and then sees that it keeps holding for `throughout`.
pub async fn evaluate(session: &Session<'_>, step: &Step, check: &Check) -> Result<Observation, StepFailure> {
    let is_expectation = matches!(step.action, Action::Expect(_));
    let step = step.number;
    let pause = if matches!(check.probe, Probe::Run(_) | Probe::Log(_)) { PAUSE } else { PAUSE_WITHOUT_COMMAND };
    let deadline = Instant::now() + check.within;
    let mut observation = observe(session, step, check).await?;
    while !observation.held && Instant::now() < deadline {
        match check.probe {
            Probe::Objects(_) => session.wait_for_write(session.known_revision().await, deadline).await,
            _ => tokio::time::sleep_until(deadline.min(Instant::now() + pause)).await,
        }
        observation = observe(session, step, check).await?;
    }
    // A symptom that shows late has still shown.
    let late = Instant::now().saturating_duration_since(deadline + PAUSE + check.over.unwrap_or_default());
    if observation.held && is_expectation && !check.within.is_zero() && !late.is_zero() {
        return Ok(Observation { held: false, seen: format!("it held {:.1}s too late", late.as_secs_f64()) });
    }
    let deadline = Instant::now() + check.throughout;
    while observation.held && Instant::now() < deadline {
        tokio::time::sleep_until(deadline.min(Instant::now() + pause)).await;
        observation = observe(session, step, check).await?;
    }
    Ok(observation)
}

async fn observe(session: &Session<'_>, step: usize, check: &Check) -> Result<Observation, StepFailure> {
    let counted = |count: u64| Observation { held: check.bounds().contains(&count), seen: format!("{count} so far") };
    Ok(match &check.probe {
        Probe::Run(shell) => {
            let (code, output) = session.run(step, shell, Some(check)).await?;
            let (count, line) = check.search(&output);
            let held = match check.looks_for_text() {
                true => check.bounds().contains(&count) && check.exit.is_none_or(|wanted| wanted == code),
                false => code == check.exit.unwrap_or(0),
            };
            let all =
                || if code == 0 { last_lines(&output) } else { format!("{}\n(exit code {code})", last_lines(&output)) };
            Observation { held, seen: line.filter(|_| held).map_or_else(all, String::from).trim().into() }
        }
        Probe::Log(name) => {
            let (count, line) = session.search_log(name, check)?;
            let held = check.bounds().contains(&count);
            Observation {
                held,
                seen: line
                    .filter(|_| held || count > *check.bounds().end())
                    .unwrap_or_else(|| format!("{count} such lines in the log of {name}")),
            }
        }
        Probe::Exited(name) => match session.exit_code(name) {
            Some(code) => Observation {
                held: check.exit.is_none_or(|wanted| wanted == code),
                seen: format!("it exited with code {code}"),
            },
            None => Observation { held: false, seen: "it still runs".into() },
        },
        Probe::Running(name) => Observation {
            held: session.lab.is_running(name),
            seen: session.exit_code(name).map(|code| format!("it exited with code {code}")).unwrap_or_default(),
        },
        Probe::Fired(rule) => counted(session.times_fired(rule)),
        Probe::Calls(_) if let Some(span) = check.over => {
            let before = session.calls(step);
            tokio::time::sleep(span).await;
            counted(session.calls(step).saturating_sub(before))
        }
        Probe::Calls(_) => counted(session.calls(step)),
        Probe::Objects(selection) => {
            let mirror = session.mirror().await?;
            let entries = mirror.entries(&selection.objects);
            let count = selection.count(&entries);
            let held = check.bounds().contains(&count);
            let instead = selection.found_instead(&entries, &mirror.secrets).take(if held { 0 } else { SHOWN_LINES });
            let seen: Vec<String> = [format!("{count} found")].into_iter().chain(instead).collect();
            Observation { held, seen: seen.join("\n") }
        }
        Probe::SameWithoutFaults(field) => {
            let lines = field.lines(&session.mirror().await?.entries(&field.objects));
            let held = session.references.get(&step) == Some(&lines);
            Observation { held, seen: if held { "it is the same" } else { "it differs" }.into() }
        }
        Probe::Created(selection) => counted(selection.creations(&session.mirror().await?.entries(&selection.objects))),
    })
}
