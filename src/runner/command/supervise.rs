//! Runs the user's command to its end, within a limit, and leaves nothing of it behind.

use std::fs::File;
use std::io;
use std::process::Command;
use std::time::Duration;

use rustix::process::Signal;

use crate::control::signals::{Caught, Signals};
use crate::lab::{Ending, Process, ProcessTree};

/// Between SIGTERM and SIGKILL.
const GRACE_PERIOD: Duration = Duration::from_secs(5);
/// A child that was just told to end is not yet left behind.
const SHUTDOWN_GRACE: Duration = Duration::from_millis(500);

pub struct Ended {
    pub ending: Ending,
    /// The names of what still ran after it.
    pub left_behind: Vec<String>,
}

/// Without a log it has kubefault's own streams, terminal and signals. With one, an interruption ends it.
pub async fn run(
    mut command: Command,
    log: Option<File>,
    limit: Option<Duration>,
    signals: &Signals,
) -> io::Result<Ended> {
    let process_tree = ProcessTree::new()?;
    process_tree.include(&mut command);
    let is_attached = log.is_none();
    let mut relayed = is_attached.then(|| signals.relay());
    // Only the terminal's own process group may read from it, and Ctrl-Z stops that group as one.
    let shares_terminal = is_attached && File::open("/dev/tty").is_ok();
    let mut process = match log {
        Some(log) => Process::spawn(&mut command, log)?,
        None => Process::start(&mut command, shares_terminal)?,
    };
    let ending = loop {
        tokio::select! {
            ending = process.wait(limit) => break match ending {
                Ending::Exited(1..) | Ending::Killed(_) if signals.has_settled_on_interruption().await => Ending::Interrupted,
                ending => ending,
            },
            _ = signals.interrupted(), if !is_attached => break Ending::Interrupted,
            Some(Caught { signal, by_terminal }) = async { relayed.as_mut()?.recv().await.ok() } => {
                if !(by_terminal && shares_terminal) {
                    process.signal(signal);
                }
            }
        }
    };
    let has_ended = process.exit_status().is_some();
    let left_behind = if has_ended { process_tree.survivors_after(SHUTDOWN_GRACE).await } else { Vec::new() };
    if !has_ended || !left_behind.is_empty() {
        // The command is asked by itself, since on macOS its mark can be hidden.
        process.signal(Signal::TERM);
        process_tree.signal_outside(&process, Signal::TERM);
        let command_ends = tokio::time::timeout(GRACE_PERIOD, process.wait(None));
        let _ = tokio::join!(command_ends, process_tree.survivors_after(GRACE_PERIOD));
    }
    Ok(Ended { ending, left_behind })
}
