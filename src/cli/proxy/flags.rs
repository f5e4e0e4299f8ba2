//! The flags of `kubefault proxy`, and how they join a Proxy file.

use std::path::PathBuf;
use std::time::Duration;

use super::listeners::Listeners;
use crate::Error;
use crate::cli::one_of;
use crate::control::config::DaemonConfig;
use crate::proxy::{CertifiedKeyFiles, ProxyConfig, host_and_port};
use crate::report::journal::Rotation;
use crate::report::log::LogFormat;
use crate::rules::document::Source;
use crate::rules::model::units::{parse_duration, parse_size};

#[derive(clap::Args)]
#[command(
    after_help = "SIGUSR1 lifts every fault. SIGTERM lifts them, drains and exits. Plan files and certificates are reloaded when they change."
)]
pub struct Arguments {
    /// A `kind: Proxy` file, in place of the flags for listeners, TLS and identity. Only it can have guards and limits
    #[arg(long, value_name = "FILE", conflicts_with = "listener-flags")]
    config: Option<PathBuf>,
    /// Reset the connections that are older than the interception, so that their clients come back through the proxy
    #[arg(long)]
    intercept_existing: bool,
    /// How long open calls get after SIGTERM [default: 5s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    drain_timeout: Option<Duration>,
    #[command(flatten)]
    listeners: Listeners,

    /// A plan to load at the start: a file, a folder or a name from `kubefault list` (repeatable)
    #[arg(long, value_name = "FILE", help_heading = "Faults")]
    plan: Vec<PathBuf>,
    /// The seed for every draw, in place of each plan's own
    #[arg(long, value_name = "N", help_heading = "Faults")]
    seed: Option<u64>,
    /// Count and journal what would fire, and alter nothing
    #[arg(long, help_heading = "Faults")]
    dry_run: bool,
    /// Permit faults that lie about stored data or leave lasting changes; `kubefault check` names them
    #[arg(long, help_heading = "Faults")]
    allow_destructive: bool,
    /// What held calls and events may take in all. Data that clients have not read has a limit of its own, half of this [default: 512MiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size, help_heading = "Faults")]
    max_held: Option<u64>,

    /// Serve the control API, the live page and metrics on HOST:PORT or unix:PATH
    #[arg(long, value_name = "ADDR", help_heading = "Control API")]
    admin: Option<String>,
    /// A file with its bearer token; without one, only you are admitted, and on Linux root. Needed beyond loopback
    #[arg(long, value_name = "FILE", help_heading = "Control API")]
    admin_token_file: Option<PathBuf>,
    /// Serve it over TLS, with this certificate. Needed beyond loopback
    #[arg(long, value_name = "FILE", requires = "admin_tls_key", help_heading = "Control API")]
    admin_tls_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, value_name = "FILE", requires = "admin_tls_cert", help_heading = "Control API")]
    admin_tls_key: Option<PathBuf>,
    /// Serve the metrics, and nothing else, to anybody on HOST:PORT
    #[arg(long, value_name = "ADDR", value_parser = host_and_port, help_heading = "Output")]
    metrics: Option<String>,
    /// Append every call and fault to this file as JSON Lines; `-` is stdout
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    journal: Option<PathBuf>,
    /// Leave calls and connections that no fault touched out of the journal
    #[arg(long, help_heading = "Output")]
    journal_faults_only: bool,
    /// Begin a new journal file at this size [default: 100MiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size, help_heading = "Output")]
    journal_max_size: Option<u64>,
    /// Keep this many earlier ones, as FILE.1 to FILE.N [default: 4]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(..=i64::from(Rotation::MAX_KEEP)), help_heading = "Output")]
    journal_keep: Option<u16>,
    /// The form of the log on stderr [default: text]
    #[arg(long, value_name = "FORMAT", value_parser = one_of::<LogFormat>(), help_heading = "Output")]
    pub log_format: Option<LogFormat>,
    /// Print a line for each fault even when stderr is not a terminal
    #[arg(long, short, help_heading = "Output")]
    pub verbose: bool,
}

impl Arguments {
    /// A flag beats the file, and `--plan` adds to it.
    pub fn config(self) -> Result<DaemonConfig, Error> {
        let mut config = match &self.config {
            Some(path) => Source::read(path)
                .and_then(|source| DaemonConfig::from_source(&source, path))
                .map_err(Error::bad_input)?,
            None => DaemonConfig {
                proxy: ProxyConfig { listeners: self.listeners.configs()?, ..ProxyConfig::default() },
                ..DaemonConfig::default()
            },
        };
        config.plans.extend(self.plan);
        config.proxy.seed = self.seed.or(config.proxy.seed);
        config.proxy.allow_destructive |= self.allow_destructive;
        config.proxy.dry_run |= self.dry_run;
        config.proxy.max_held = self.max_held.or(config.proxy.max_held);
        config.intercept_existing |= self.intercept_existing;
        config.drain_timeout = self.drain_timeout.or(config.drain_timeout);
        config.admin = self.admin.or(config.admin);
        config.metrics = self.metrics.or(config.metrics);
        config.admin_token_file = self.admin_token_file.or(config.admin_token_file);
        config.admin_tls = self
            .admin_tls_cert
            .zip(self.admin_tls_key)
            .map(|(cert, key)| CertifiedKeyFiles { cert, key })
            .or(config.admin_tls);
        config.journal = self.journal.or(config.journal);
        config.journal_faults_only |= self.journal_faults_only;
        config.rotation.size = self.journal_max_size.or(config.rotation.size);
        config.rotation.keep = self.journal_keep.or(config.rotation.keep);
        config.log_format = self.log_format.unwrap_or(config.log_format);
        let can_get_plans = !config.plans.is_empty() || config.admin.is_some();
        let about_faults = [
            ("--seed", self.seed.is_some()),
            ("--dry-run", self.dry_run),
            ("--allow-destructive", self.allow_destructive),
            ("--verbose", self.verbose),
        ];
        if let Some((flag, _)) = about_faults.iter().find(|(_, is_given)| *is_given && !can_get_plans) {
            return Err(Error::bad_input(format!("{flag} has no effect without --plan or --admin")));
        }
        Ok(config)
    }
}
