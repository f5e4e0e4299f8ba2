//! Runs the shell commands of a case's steps and checks.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};

use super::environment::Environment;
use super::failure::StepFailure;
use super::text::last_lines;
use super::{Action, Check, Shell, Step};
use crate::lab::{NOT_RUNNABLE, Process, could_not_run};

/// Of a command's output, a check can search this much. The log has all of it.
const MAX_OUTPUT: u64 = 16 << 20;

/// Runs a command to its end, and returns its exit code and output. A step's tries share one log.
///
/// A command that could not run at all stops the case, or its silence would pass for an absent symptom.
pub async fn run(environment: Environment<'_, '_>, step: &Step, shell: &Shell) -> Result<(i32, String), StepFailure> {
    let check = step.action.check();
    let expected_code = check.and_then(|check| check.exit);
    let path = environment.log(&format!("step-{}", step.number));
    let log = File::options().create(true).append(true).open(&path)?;
    let start = log.metadata()?.len();
    let mut process = Process::spawn(&mut environment.shell().command(&shell.script, shell.proxy), log)?;
    let ending = process.wait(Some(shell.timeout)).await;
    let mut file = File::open(path)?;
    let mut output = Vec::new();
    // Of more than that, the end is what explains a failure.
    let first = start.max(file.metadata()?.len().saturating_sub(MAX_OUTPUT));
    file.seek(SeekFrom::Start(first))?;
    file.take(MAX_OUTPUT).read_to_end(&mut output)?;
    let output = String::from_utf8_lossy(&output).into_owned();
    match ending.exit_code() {
        None => Err(StepFailure::failed(format!("the command {ending}\n{}", last_lines(&output)))),
        Some(code)
            if could_not_run(code, &output) && !expected_code.is_some_and(|code| NOT_RUNNABLE.contains(&code)) =>
        {
            Err(StepFailure::could_not_run(format!("the command could not be run\n{}", last_lines(&output))))
        }
        Some(_) if first > start && check.is_some_and(Check::looks_for_text) => {
            Err(StepFailure::could_not_run("the command printed more than the 16 MiB that a check can search"))
        }
        Some(code) => {
            let is_kept = matches!(step.action, Action::Run(_));
            environment.kept_commands().borrow_mut().extend(is_kept.then_some(process));
            Ok((code, output))
        }
    }
}
