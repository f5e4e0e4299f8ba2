//! The command line.

mod check;
mod fetch;
mod files;
mod lab;
mod list;
mod listeners;
mod output;
mod proxy;
mod run;

use std::process::ExitCode;

use clap::{Parser, Subcommand, ValueEnum};
use output::{say, tell};
use tokio::signal::unix::{SignalKind, signal};

/// A transparent fault-injection proxy for the Kubernetes control plane.
#[derive(Parser)]
#[command(name = "kubefault", version, after_help = EXIT_CODES)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

const EXIT_CODES: &str = "Exit codes:
  0  all held
  1  an expectation failed
  2  bad usage, or a bad file
  3  inconclusive: a rule that was switched on never fired
  4  could not run: a missing binary, a port in use, a lab that did not start";

#[derive(Subcommand)]
enum Command {
    /// Run the proxy in front of etcd or the apiservers
    Proxy(Box<proxy::Arguments>),
    /// Validate plans, scenarios and Proxy files, and say in words what they do
    Check(check::Arguments),
    /// Run scenarios against real etcd and Kubernetes programs
    Run(run::Arguments),
    /// Start a cluster with the proxy in both links, for trying faults by hand
    Lab(lab::Arguments),
    /// List the built-in plans and incidents
    List,
    /// Print a built-in plan or incident, to read or to adapt
    Show { name: String },
    /// Get the programs that a lab runs, and print their paths
    Fetch(fetch::Arguments),
    /// Print a JSON Schema for editors
    Schema {
        #[arg(value_enum, default_value = "plan")]
        kind: SchemaKind,
    },
}

#[derive(Clone, Copy, ValueEnum)]
enum SchemaKind {
    Plan,
    Scenario,
    Proxy,
}

/// In rising order of precedence, for a run that meets several.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Exit {
    Held,
    Inconclusive,
    Failed,
    CouldNotRun,
    BadInput,
    Interrupted { signal: u8 },
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(match exit {
            Exit::Held => 0,
            Exit::Failed => 1,
            Exit::BadInput => 2,
            Exit::Inconclusive => 3,
            Exit::CouldNotRun => 4,
            Exit::Interrupted { signal } => 128 + signal,
        })
    }
}

/// Why a command stops before it has done its work.
struct Stop(Exit, String);

impl Stop {
    fn bad_input(message: impl ToString) -> Self {
        Self(Exit::BadInput, message.to_string())
    }

    fn could_not_run(message: impl ToString) -> Self {
        Self(Exit::CouldNotRun, message.to_string())
    }
}

/// Runs the `kubefault` command with the arguments of this process.
pub fn main() -> ExitCode {
    let command = Arguments::parse().command;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Stop::could_not_run);
    let ended = runtime.and_then(|runtime| {
        let ended = runtime.block_on(dispatch(command));
        // A download that was interrupted is not waited for.
        runtime.shutdown_background();
        ended
    });
    let exit = ended.unwrap_or_else(|Stop(exit, message)| {
        tell(&format!("error: {message}"));
        exit
    });
    exit.into()
}

async fn dispatch(command: Command) -> Result<Exit, Stop> {
    match command {
        Command::Proxy(arguments) => proxy::run(*arguments).await,
        Command::Check(arguments) => check::run(&arguments),
        Command::Run(arguments) => run::run(arguments).await,
        Command::Lab(arguments) => lab::run(arguments).await,
        Command::List => list::list(),
        Command::Show { name } => list::show(&name),
        Command::Fetch(arguments) => fetch::run(arguments),
        Command::Schema { kind } => {
            let schema = match kind {
                SchemaKind::Plan => crate::plan::schema::plan(),
                SchemaKind::Scenario => crate::scenario::schema(),
                SchemaKind::Proxy => crate::setup::schema(),
            };
            say(&format!("{schema:#}"));
            Ok(Exit::Held)
        }
    }
}

/// Catches SIGINT and SIGTERM from now on. The future gives the number of the first.
fn interruption() -> Result<impl Future<Output = u8>, Stop> {
    let catch = |kind| signal(kind).map_err(Stop::could_not_run);
    let (mut interrupt, mut terminate) = (catch(SignalKind::interrupt())?, catch(SignalKind::terminate())?);
    Ok(async move {
        let kind = tokio::select! {
            _ = interrupt.recv() => SignalKind::interrupt(),
            _ = terminate.recv() => SignalKind::terminate(),
        };
        kind.as_raw_value() as u8
    })
}
