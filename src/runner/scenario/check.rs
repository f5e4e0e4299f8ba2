//! Evaluates the check of a step, or of the steady state.

use std::time::Duration;

use tokio::time::Instant;

use super::environment::Environment;
use super::failure::StepFailure;
use super::observation::Observation;
use super::text::last_lines;
use super::{Action, Check, Probe, Step, commands};
use crate::lab::state::{Secrets, Selection, StoredObject};

/// Between tries. With less, a command that is tried again and again would starve the lab of a small machine.
const PAUSE: Duration = Duration::from_millis(250);
const PAUSE_WITHOUT_COMMAND: Duration = Duration::from_millis(50);
const SHOWN_LINES: usize = 10;

/// Waits up to `within` for the check to hold, and then sees that it keeps holding for `throughout`.
pub async fn evaluate(
    environment: Environment<'_, '_>,
    step: &Step,
    check: &Check,
) -> Result<Observation, StepFailure> {
    let is_expectation = matches!(step.action, Action::Expect(_));
    let is_costly = matches!(environment, Environment::Cluster(_))
        || matches!(check.probe, Probe::Run(_) | Probe::Log(_) | Probe::Http(_) | Probe::Prometheus(_));
    let pause = if is_costly { PAUSE } else { PAUSE_WITHOUT_COMMAND };
    let deadline = Instant::now() + check.within;
    let mut observation = observe(environment, step, check).await?;
    while !observation.held && Instant::now() < deadline {
        match (&check.probe, environment) {
            (Probe::Objects(_), Environment::Lab(lab)) => {
                lab.wait_for_write(lab.known_revision().await, deadline).await
            }
            _ => tokio::time::sleep_until(deadline.min(Instant::now() + pause)).await,
        }
        observation = observe(environment, step, check).await?;
    }
    // A symptom that shows late has still shown.
    let late = Instant::now().saturating_duration_since(deadline + PAUSE + check.over.unwrap_or_default());
    if observation.held && is_expectation && !check.within.is_zero() && !late.is_zero() {
        return Ok(Observation::new(false, format!("it held {:.1}s too late", late.as_secs_f64())));
    }
    let deadline = Instant::now() + check.throughout;
    while observation.held && Instant::now() < deadline {
        tokio::time::sleep_until(deadline.min(Instant::now() + pause)).await;
        observation = observe(environment, step, check).await?;
    }
    Ok(observation)
}

/// Looks once.
pub async fn observe(environment: Environment<'_, '_>, step: &Step, check: &Check) -> Result<Observation, StepFailure> {
    let counted = |count: u64| Observation {
        held: check.bounds().contains(&count),
        seen: format!("{count} so far"),
        value: Some(count as f64),
    };
    Ok(match &check.probe {
        Probe::Run(shell) => {
            let (code, output) = commands::run(environment, step, shell).await?;
            let (count, line) = check.search(&output);
            let held = match check.looks_for_text() {
                true => check.bounds().contains(&count) && check.exit.is_none_or(|wanted| wanted == code),
                false => code == check.exit.unwrap_or(0),
            };
            let all =
                || if code == 0 { last_lines(&output) } else { format!("{}\n(exit code {code})", last_lines(&output)) };
            Observation::new(held, line.filter(|_| held).map_or_else(all, String::from).trim().into())
        }
        // On the heap, since their futures are large and most cases have no such check.
        Probe::Http(probe) => Box::pin(probe.observe(check, environment.scenario_folder())).await?,
        Probe::Prometheus(query) => Box::pin(query.observe(environment.scenario_folder())).await?,
        Probe::Log(name) => {
            let (count, line) = environment.lab()?.search_log(name, check)?;
            let held = check.bounds().contains(&count);
            let line = line.filter(|_| held || count > *check.bounds().end());
            Observation::new(held, line.unwrap_or_else(|| format!("{count} such lines in the log of {name}")))
        }
        Probe::Exited(name) => match environment.lab()?.exit_code(name) {
            Some(code) => {
                Observation::new(check.exit.is_none_or(|wanted| wanted == code), format!("it exited with code {code}"))
            }
            None => Observation::new(false, "it still runs".into()),
        },
        Probe::Running(name) => {
            let session = environment.lab()?;
            let seen = session.exit_code(name).map(|code| format!("it exited with code {code}"));
            Observation::new(session.lab.is_running(name), seen.unwrap_or_default())
        }
        Probe::Fired(rule) => counted(Box::pin(environment.times_fired(rule)).await?),
        Probe::Calls(_) if let Some(span) = check.over => {
            let before = environment.calls(step.number)?;
            tokio::time::sleep(span).await;
            counted(environment.calls(step.number)?.saturating_sub(before))
        }
        Probe::Calls(_) => counted(environment.calls(step.number)?),
        Probe::Objects(selection) => match environment {
            Environment::Lab(session) => {
                let mirror = session.mirror().await?;
                count_objects(selection, check, &mirror.entries(&selection.objects), &mirror.secrets)
            }
            Environment::Cluster(session) => match session.list(&selection.objects).await? {
                Ok(entries) => count_objects(selection, check, &entries, &Secrets::default()),
                Err(cause) if matches!(step.action, Action::Symptom(_)) => {
                    return Err(StepFailure::could_not_run(cause));
                }
                Err(cause) => Observation::new(false, cause),
            },
        },
        Probe::SameWithoutFaults(field) => {
            let session = environment.lab()?;
            let lines = field.lines(&session.mirror().await?.entries(&field.objects));
            let held = session.references.get(&step.number) == Some(&lines);
            Observation::new(held, if held { "it is the same" } else { "it differs" }.into())
        }
        Probe::Created(selection) => {
            counted(selection.creations(&environment.lab()?.mirror().await?.entries(&selection.objects)))
        }
    })
}

fn count_objects(selection: &Selection, check: &Check, entries: &[StoredObject], secrets: &Secrets) -> Observation {
    let count = selection.count(entries);
    let held = check.bounds().contains(&count);
    let instead = selection.found_instead(entries, secrets).take(if held { 0 } else { SHOWN_LINES });
    let seen: Vec<String> = [format!("{count} found")].into_iter().chain(instead).collect();
    Observation { held, seen: seen.join("\n"), value: Some(count as f64) }
}
