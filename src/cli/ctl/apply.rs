//! `kubefault ctl apply`

use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;

use super::format::Format;
use super::{dry_run, name};
use crate::Error;
use crate::cli::output::{print_error, print_message, warn};
use crate::cli::{Exit, positive_duration};
use crate::control::fleet::Fleet;
use crate::control::fleet::plan::{Event, FleetPlan, Outcome, Ttl};
use crate::report::terminal::printable;
use crate::rules::files;
use crate::rules::model::units::show_duration;
use crate::rules::plan::{Plan, name_after};

const DRY_RUN_TTL: Duration = Duration::from_secs(10);
const HELD_TTL: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
pub struct Arguments {
    /// A plan's file, or a name from `kubefault list`
    file: PathBuf,
    /// What the proxies call it [default: the file's name]
    #[arg(long, value_parser = name)]
    name: Option<String>,
    /// It is lifted after this long, or never with `none` [default: 15m or the proxy's limit; 15s with --hold; 10s with --dry-run]
    #[arg(long, value_name = "DURATION", value_parser = ttl)]
    ttl: Option<Ttl>,
    /// Keep renewing the ttl until Ctrl-C. If one proxy lifts the plan or is lost, all lift it
    #[arg(long)]
    hold: bool,
    /// Alter nothing. Watch the traffic for the ttl, or with --hold until Ctrl-C, and show what the plan would have hit
    #[arg(long)]
    dry_run: bool,
}

fn ttl(text: &str) -> Result<Ttl, String> {
    if text == "none" { Ok(Ttl::Never) } else { positive_duration(text).map(Ttl::Of) }
}

pub async fn run(fleet: &Fleet, format: Format, arguments: &Arguments) -> Result<Exit, Error> {
    let Arguments { hold, dry_run, .. } = *arguments;
    let ttl = arguments.ttl.unwrap_or(match (hold, dry_run) {
        (true, _) => Ttl::Of(HELD_TTL),
        (_, true) => Ttl::Of(DRY_RUN_TTL),
        _ => Ttl::Default,
    });
    if hold && ttl == Ttl::Never {
        return Err(Error::bad_input("--hold needs a ttl, which ends the experiment if this command is lost"));
    }
    let source = files::open(&arguments.file).map_err(Error::bad_input)?;
    Plan::from_source(&source, None).map_err(Error::bad_input)?;
    let name = arguments.name.clone().unwrap_or_else(|| name_after(&arguments.file));
    let on_event = &|event: Event| show(event, &name, format);
    let plan = FleetPlan { fleet, name: name.clone(), ttl, dry_run: false, holder: rand::random(), on_event };
    let text = Bytes::copy_from_slice(source.text().as_bytes());
    let outcome = if dry_run { dry_run::run(plan, text, hold, format).await } else { plan.run(text, hold).await };
    Ok(match outcome? {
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
