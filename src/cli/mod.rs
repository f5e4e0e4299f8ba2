//! The command line.

mod check;
mod ctl;
mod exec;
mod explore;
mod fetch;
mod init;
mod lab;
mod list;
mod matrix;
mod output;
mod proxy;
mod report;
mod results;
mod run;
mod shrink;
mod sidecar;
mod target;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{CommandFactory, Parser, Subcommand, ValueEnum};
use output::print_result;
use rustix::process::Signal;

use crate::Error;
use crate::lab::sandbox;
use crate::report::journal::Verdict;
use crate::rules::model::Word;
use crate::rules::model::units::parse_duration;
use crate::runner::command::envtest::stand_in;

/// A transparent fault-injection proxy for the Kubernetes control plane.
#[derive(Parser)]
#[command(name = "kubefault", version, after_help = EXIT_CODES)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

const EXIT_CODES: &str = "Exit codes:
  0  all held
  1  an expectation or the command under test failed, or a search found something
  2  bad usage, or a bad file
  3  inconclusive: a rule that was switched on never fired, or there was nothing to explore
  4  could not run: a missing binary, a port in use, a lab that did not start
  128+N  interrupted by signal N";

#[derive(Subcommand)]
enum Command {
    /// Run the proxy in front of etcd or the apiservers
    Proxy(Box<proxy::Arguments>),
    /// Apply, watch and lift plans on running proxies
    Ctl(ctl::Arguments),
    /// Print manifests with the proxy as a sidecar beside their controller
    Inject(sidecar::InjectArguments),
    /// Print manifests with that sidecar taken out again
    Uninject(sidecar::Input),
    /// Validate plans, scenarios and Proxy files, and say in words what they do
    Check(check::Arguments),
    /// Run scenarios in a lab of real etcd and Kubernetes programs, or on the cluster that they name
    Run(run::Arguments),
    /// Run a command through the proxy, against a kubeconfig's cluster, a fresh lab or envtest
    Exec(exec::Arguments),
    /// Run a test command under many plans and seeds, and leave a reproducer for each failure
    Matrix(matrix::Arguments),
    /// Cut a plan that makes a command fail down to the fewest rules and firings
    Shrink(shrink::Arguments),
    /// Write a workload for `explore`, from an operator's repository
    Init(init::Arguments),
    /// Find a controller's bugs from a workload alone, with no plan
    Explore(explore::Arguments),
    /// Merge runs, shards and journals into one report
    Report(report::Arguments),
    /// Start a cluster with the proxy in both links, for trying faults by hand
    Lab(lab::Arguments),
    /// List the built-in plans and scenarios
    List,
    /// Print a built-in plan or scenario, to read or to adapt
    Show {
        /// A name that `kubefault list` prints
        name: String,
    },
    /// Get the programs that a lab runs, and print their paths
    Fetch(fetch::Arguments),
    /// Print a JSON Schema for editors
    Schema {
        #[arg(value_enum, default_value = "plan")]
        kind: SchemaKind,
    },
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    #[command(name = crate::control::sidecar::COMMAND, hide = true)]
    Sidecar(sidecar::SidecarArguments),
    #[command(name = sandbox::COMMAND, hide = true)]
    PodSandbox { config: PathBuf },
    #[command(name = stand_in::COMMAND, hide = true)]
    EnvtestApiserver {
        socket: PathBuf,
        /// Empty for the suite's own.
        apiserver: OsString,
        #[arg(last = true)]
        arguments: Vec<String>,
    },
}

#[derive(Clone, Copy, ValueEnum)]
enum SchemaKind {
    Plan,
    Scenario,
    Proxy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Exit {
    Held,
    Inconclusive,
    Failed,
    CouldNotRun,
    BadInput,
    Interrupted(Signal),
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(match exit {
            Exit::Held => 0,
            Exit::Failed => 1,
            Exit::BadInput => 2,
            Exit::Inconclusive => 3,
            Exit::CouldNotRun => 4,
            Exit::Interrupted(signal) => 128 + signal.as_raw() as u8,
        })
    }
}

impl From<Verdict> for Exit {
    fn from(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Recorded | Verdict::NotApplicable | Verdict::Passed => Self::Held,
            Verdict::Inconclusive => Self::Inconclusive,
            Verdict::Failed => Self::Failed,
            Verdict::CouldNotRun => Self::CouldNotRun,
        }
    }
}

/// Runs the `kubefault` command with the arguments of this process.
pub fn main() -> ExitCode {
    let command = Arguments::parse().command;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Error::could_not_run);
    let ended = runtime.and_then(|runtime| {
        let ended = runtime.block_on(dispatch(command));
        // A download that was interrupted is not waited for.
        runtime.shutdown_background();
        ended
    });
    let ended = ended.and_then(|exit| match output::stdout_error() {
        Some(error) => Err(Error::CouldNotRun(format!("cannot write to stdout: {error}"))),
        None => Ok(exit),
    });
    let exit = ended.unwrap_or_else(|error| {
        output::print_error(&error.to_string());
        match error {
            Error::BadInput(_) => Exit::BadInput,
            Error::CouldNotRun(_) => Exit::CouldNotRun,
        }
    });
    exit.into()
}

async fn dispatch(command: Command) -> Result<Exit, Error> {
    match command {
        Command::Proxy(arguments) => proxy::run(*arguments).await,
        Command::Ctl(arguments) => ctl::run(arguments).await,
        Command::Inject(arguments) => sidecar::inject(arguments),
        Command::Uninject(arguments) => sidecar::uninject(arguments),
        Command::Sidecar(arguments) => sidecar::run(arguments).await,
        Command::Check(arguments) => check::run(&arguments),
        Command::Run(arguments) => run::run(arguments),
        Command::Exec(arguments) => exec::run(arguments),
        Command::Matrix(arguments) => matrix::run(arguments),
        Command::Shrink(arguments) => shrink::run(arguments),
        Command::Init(arguments) => init::run(arguments),
        Command::Explore(arguments) => explore::run(arguments),
        Command::Report(arguments) => report::run(arguments),
        Command::Lab(arguments) => lab::run(arguments).await,
        Command::List => list::list(),
        Command::Show { name } => list::show(&name),
        Command::Fetch(arguments) => fetch::run(arguments),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "kubefault", &mut script);
            print_result(String::from_utf8_lossy(&script).trim_end());
            Ok(Exit::Held)
        }
        Command::PodSandbox { config } => {
            sandbox::run(&config).map(|never| match never {}).map_err(Error::could_not_run)
        }
        Command::EnvtestApiserver { socket, apiserver, arguments } => {
            let apiserver = (!apiserver.is_empty()).then(|| apiserver.into());
            stand_in::run(&socket, apiserver, arguments).map(|never| match never {})
        }
        Command::Schema { kind } => {
            let schema = match kind {
                SchemaKind::Plan => crate::rules::plan::schema::plan(),
                SchemaKind::Scenario => crate::runner::scenario::schema(),
                SchemaKind::Proxy => crate::control::config::schema(),
            };
            print_result(&format!("{schema:#}"));
            Ok(Exit::Held)
        }
    }
}

/// For an argument that is one of a set of words.
fn one_of<W: Word + Default + Send + Sync>() -> impl TypedValueParser<Value = W> {
    PossibleValuesParser::new(W::names()).map(|name| W::parse(&name).unwrap_or_default())
}

fn positive_duration(text: &str) -> Result<Duration, String> {
    let duration = parse_duration(text).map_err(|error| error.to_string())?;
    if duration.is_zero() { Err("must be longer than 0s".into()) } else { Ok(duration) }
}
