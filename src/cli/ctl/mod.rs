//! `kubefault ctl`

mod apply;
mod dry_run;
mod events;
mod format;
mod tables;

use std::path::PathBuf;
use std::time::Duration;

use format::Format;
use http::Method;

use super::output::warn;
use super::{Exit, positive_duration};
use crate::Error;
use crate::control::admin::read_token;
use crate::control::admin_client::{AdminAccess, AdminClient};
use crate::control::fleet::Fleet;
use crate::rules::plan::{NAME_FORM, is_name};

#[derive(clap::Args)]
#[command(subcommand_precedence_over_arg = true, mut_subcommands = |action| action.arg(admin_after_action()))]
pub struct Arguments {
    /// The proxies' control APIs: HOST:PORT, https://HOST:PORT or unix:PATH
    #[arg(long, global = true, env = "KUBEFAULT_ADMIN", value_name = "ADDR", num_args = 1.., value_delimiter = ',')]
    admin: Vec<String>,
    /// A file with their bearer token
    #[arg(long, global = true, env = "KUBEFAULT_ADMIN_TOKEN_FILE", value_name = "FILE", alias = "token-file")]
    admin_token_file: Option<PathBuf>,
    /// The CA of their certificates. With it, HOST:PORT means https
    #[arg(long, global = true, env = "KUBEFAULT_ADMIN_CA", value_name = "FILE")]
    admin_ca: Option<PathBuf>,
    /// How long a proxy gets to answer
    #[arg(long, global = true, value_name = "DURATION", default_value = "5s", value_parser = positive_duration)]
    timeout: Duration,
    /// Tables for people, or JSON for scripts
    #[arg(long, short, global = true, value_name = "FORMAT", default_value = "table")]
    output: Format,
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Put a plan in force on all proxies at the same moment, or on none
    Apply(apply::Arguments),
    /// Show each proxy, its guards, and its rules' counters
    Status,
    /// Follow the traffic and the faults
    Events {
        /// Leave out what no fault touched
        #[arg(long)]
        faults_only: bool,
    },
    /// Start a rule's clock
    Enable {
        /// A loaded plan, and one of its rules
        #[arg(value_name = "PLAN/RULE", value_parser = rule_path)]
        rule: String,
    },
    /// Close a rule's window
    Disable {
        /// A loaded plan, and one of its rules
        #[arg(value_name = "PLAN/RULE", value_parser = rule_path)]
        rule: String,
    },
    /// Lift every plan, or one, on each proxy that can be reached
    Clear {
        /// Only this one
        #[arg(value_parser = name)]
        plan: Option<String>,
    },
}

/// There it takes one word, so that it leaves the action's own argument alone.
fn admin_after_action() -> clap::Arg {
    let arg =
        clap::Arg::new("admin").long("admin").value_name("ADDR").value_delimiter(',').action(clap::ArgAction::Append);
    arg.help("The proxies' control APIs, with commas between them")
}

fn name(text: &str) -> Result<String, String> {
    if is_name(text) { Ok(text.into()) } else { Err(format!("a name is {NAME_FORM}")) }
}

fn rule_path(text: &str) -> Result<String, String> {
    let (plan, rule) = text.split_once('/').ok_or("expected PLAN/RULE, as `ctl status` shows it")?;
    Ok(format!("/v1/plans/{}/rules/{}", name(plan)?, name(rule)?))
}

impl Arguments {
    fn fleet(&self) -> Result<Fleet, Error> {
        let token = self.admin_token_file.as_deref().map(read_token).transpose()?;
        let access = AdminAccess { token, ca: self.admin_ca.clone(), timeout: self.timeout };
        let mut proxies: Vec<AdminClient> = Vec::new();
        for address in self.admin.iter().map(|address| address.trim()).filter(|address| !address.is_empty()) {
            if proxies.iter().any(|earlier| earlier.address == address) {
                warn(&format!("{address} is named twice"));
            } else {
                proxies.push(AdminClient::new(address, &access));
            }
        }
        match proxies.is_empty() {
            true => Err(Error::bad_input("name the proxies with --admin, or in KUBEFAULT_ADMIN")),
            false => Ok(Fleet { proxies }),
        }
    }
}

pub async fn run(arguments: Arguments) -> Result<Exit, Error> {
    let fleet = arguments.fleet()?;
    let format = arguments.output;
    let (answers, done, not_done) = match arguments.action {
        Action::Apply(arguments) => return apply::run(&fleet, format, &arguments).await,
        Action::Events { faults_only } => return events::run(&fleet, format, faults_only).await,
        Action::Status => {
            let answers = fleet.status(None).await;
            format.show_status(&answers, true);
            return answers.require_all("nothing is known of").map(|()| Exit::Held);
        }
        Action::Enable { rule } => {
            (fleet.ask(Method::POST, &format!("{rule}/enable")).await, "enabled", "the rule is not enabled on")
        }
        Action::Disable { rule } => {
            (fleet.ask(Method::POST, &format!("{rule}/disable")).await, "disabled", "the rule is not disabled on")
        }
        Action::Clear { plan } => (fleet.lift(plan.as_deref()).await, "cleared", "faults may still be in force on"),
    };
    format.show_done(&answers, done);
    answers.require_all(not_done).map(|()| Exit::Held)
}
