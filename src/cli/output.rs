//! Writing to the terminal. Results go to stdout and all else to stderr; a closed pipe is no error.

use std::io::{self, ErrorKind, IsTerminal, Write};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use parking_lot::Mutex;

use crate::lab::binaries::{Progress, Reporter};
use crate::report::terminal::printable;

static ACTIVITY: Mutex<Option<ProgressBar>> = Mutex::new(None);
static LOGS_JSON: AtomicBool = AtomicBool::new(false);
static STDOUT_ERROR: OnceLock<io::Error> = OnceLock::new();

pub fn print_result(text: &str) {
    end_activity();
    if let Err(error) = writeln!(io::stdout(), "{text}")
        && error.kind() != ErrorKind::BrokenPipe
    {
        STDOUT_ERROR.get_or_init(|| error);
    }
}

/// Why results were lost, if any were.
pub fn stdout_error() -> Option<&'static io::Error> {
    STDOUT_ERROR.get()
}

/// From now on, each line on stderr is a JSON object.
pub fn log_json() {
    LOGS_JSON.store(true, Ordering::Relaxed);
}

fn log(level: Option<&str>, text: &str) {
    end_activity();
    let line = match level {
        _ if LOGS_JSON.load(Ordering::Relaxed) => {
            serde_json::json!({"time": jiff::Timestamp::now(), "level": level.unwrap_or("info"), "msg": text})
                .to_string()
        }
        Some(level) => format!("{level}: {text}"),
        None => text.into(),
    };
    io::stderr().write_all(format!("{line}\n").as_bytes()).ok();
}

pub fn print_message(text: &str) {
    log(None, text);
}

pub fn warn(text: &str) {
    log(Some("warning"), text);
}

pub fn print_error(text: &str) {
    log(Some("error"), text);
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_spinner())
}

fn replace_activity(new: Option<ProgressBar>) {
    let old = std::mem::replace(&mut *ACTIVITY.lock(), new);
    old.inspect(|bar| bar.finish_and_clear());
}

/// At a terminal, shows what is being waited for until the next output.
pub fn begin_activity(text: &str) {
    end_activity();
    if io::stderr().is_terminal() {
        let first_line = printable(text.lines().next().unwrap_or_default());
        let bar = ProgressBar::new_spinner()
            .with_style(style("  {spinner} {elapsed:>4} {wide_msg}"))
            .with_message(first_line);
        bar.enable_steady_tick(Duration::from_millis(100));
        replace_activity(Some(bar));
    }
}

fn end_activity() {
    replace_activity(None);
}

pub fn fetch_reporter() -> Reporter {
    Box::new(|progress| match progress {
        Progress::Started(what) => {
            print_message(&format!("  {what}"));
            begin_activity("this is needed only once");
        }
        Progress::Downloaded { bytes, total } => {
            if let Some(bar) = &*ACTIVITY.lock() {
                if let Some(total) = total.filter(|_| bar.length().is_none()) {
                    bar.set_length(total);
                    bar.set_style(style("  {bar:40} {bytes}/{total_bytes} at {bytes_per_sec}"));
                }
                bar.set_position(bytes);
            }
        }
    })
}
