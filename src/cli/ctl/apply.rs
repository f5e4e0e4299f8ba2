//! `kubefault ctl apply`

use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;

use super::format::Format;
use super::name;
use crate::Error;
use crate::cli::output::{print_error, print_message, warn};
use crate::cli::{Exit, positive_duration};
use crate::control::fleet::Fleet;
use crate::control::fleet::experiment::{Event, Experiment, Outcome};
use crate::report::terminal::printable;
use crate::rules::files;
use crate::rules::model::units::show_duration;
use crate::rules::plan::{Plan, name_after};

const DEFAULT_TTL: Duration = Duration::from_secs(15 * 60);
const HELD_TTL: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
pub struct Arguments {
    /// A plan's file, or a name from `kubefault list`
    file: PathBuf,
    /// What the proxies call it [default: the file's name]
    #[arg(long, value_parser = name)]
    name: Option<String>,
    /// It is lifted after this long, or never with `none` [default: 15m, or 15s with --hold]
    #[arg(long, value_name = "DURATION", value_parser = |text: &str| if text == "none" { Ok(Ttl(None)) } else { positive_duration(text).map(|ttl| Ttl(Some(ttl))) })]
    ttl: Option<Ttl>,
    /// Keep renewing the ttl until Ctrl-C. If one proxy lifts the plan or is lost, all lift it
    #[arg(long)]
    hold: bool,
}

#[derive(Clone, Copy)]
struct Ttl(Option<Duration>);

pub async fn run(fleet: &Fleet, format: Format, arguments: &Arguments) -> Result<Exit, Error> {
    let Ttl(ttl) = arguments.ttl.unwrap_or(Ttl(Some(if arguments.hold { HELD_TTL } else { DEFAULT_TTL })));
    if arguments.hold && ttl.is_none() {
        return Err(Error::bad_input("--hold needs a ttl, which ends the experiment if this command is lost"));
    }
    let source = files::open(&arguments.file).map_err(Error::bad_input)?;
    Plan::from_source(&source, None).map_err(Error::bad_input)?;
    let name = arguments.name.clone().unwrap_or_else(|| name_after(&arguments.file));
    let on_event = &|event: Event| show(event, &name, format);
    let experiment = Experiment { fleet, name: name.clone(), ttl, holder: rand::random(), on_event };
    Ok(match experiment.run(Bytes::copy_from_slice(source.text().as_bytes()), arguments.hold).await? {
        Outcome::Done => Exit::Held,
        Outcome::Interrupted(signal) => Exit::Interrupted(signal),
        Outcome::EndedEarly(cause) => {
            print_error(&cause);
            Exit::Failed
        }
        Outcome::NeverFired(rules) => {
            print_error(&printable(&format!("never fired on any proxy: {}", rules.join(", "))));
            Exit::Inconclusive
        }
    })
}

fn show(event: Event, plan: &str, format: Format) {
    match event {
        Event::Refused(answers) if format == Format::Json => format.show_done(answers, ""),
        Event::Refused(_) => {}
        Event::Holding(ttl) => print_message(&format!(
            "{plan} is in force. Ctrl-C lifts it, and so does {} without word from this command.",
            show_duration(ttl)
        )),
        Event::RenewalFailed { address, error } => {
            warn(&printable(&format!("cannot renew the ttl on {address}: {error}")))
        }
        Event::Status(answers) => format.show_status(answers, false),
    }
}
