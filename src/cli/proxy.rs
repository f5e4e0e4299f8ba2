//! `kubefault proxy`

use std::fs::File;
use std::io::IsTerminal;
use std::path::PathBuf;
use std::sync::Arc;

use super::output::tell;
use super::{Exit, Stop, files, interruption};
use crate::admin::{Admin, AdminError};
use crate::document::Source;
use crate::journal::Journal;
use crate::model::Link;
use crate::plan::{Plan, name_after};
use crate::proxy::{
    CertifiedKeyFiles, Control, Endpoint, ListenerConfig, Proxy, ProxyConfig, ServerTls, StartError, UpstreamTls,
};
use crate::report::terminal::{live_log, rule_table};

#[derive(clap::Args)]
pub struct Arguments {
    /// Listen on HOST:PORT and relay to this etcd member; repeat it for each member. Several URLs are balanced
    #[arg(long, required = true, value_name = "LISTEN=URL[,URL..]", value_parser = route)]
    etcd: Vec<Route>,
    /// The apiserver's --etcd-prefix
    #[arg(long, value_name = "PREFIX", default_value = ListenerConfig::DEFAULT_ETCD_PREFIX)]
    etcd_prefix: String,

    /// A plan to load at the start, or a folder of them (repeatable)
    #[arg(long, value_name = "FILE", help_heading = "Faults")]
    plan: Vec<PathBuf>,
    /// The seed for every draw, in place of each plan's own
    #[arg(long, value_name = "N", help_heading = "Faults")]
    seed: Option<u64>,
    /// Permit faults that leave lasting changes: rewind, conflict on etcd, and heal: none
    #[arg(long, help_heading = "Faults")]
    allow_destructive: bool,
    /// Serve the control API on HOST:PORT or unix:PATH
    #[arg(long, value_name = "ADDR", help_heading = "Faults")]
    admin: Option<String>,
    /// A file with the control API's bearer token; needed beyond loopback
    #[arg(long, value_name = "FILE", requires = "admin", help_heading = "Faults")]
    admin_token_file: Option<PathBuf>,

    /// Append every call and fault to this file as JSON Lines; `-` is stdout
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    journal: Option<PathBuf>,
    /// Leave calls and connections that no fault touched out of the journal
    #[arg(long, requires = "journal", help_heading = "Output")]
    journal_faults_only: bool,
    /// Print a line for each fault even when stderr is not a terminal
    #[arg(long, short, help_heading = "Output")]
    verbose: bool,

    #[command(flatten)]
    tls: Tls,
}

#[derive(clap::Args)]
#[command(next_help_heading = "TLS")]
struct Tls {
    /// The certificate that clients are shown
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// The CA that clients' certificates are checked against
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    client_ca: Option<PathBuf>,
    /// The CA that an https upstream's certificate is checked against
    #[arg(long, value_name = "FILE")]
    upstream_ca: Option<PathBuf>,
    /// The client certificate that the upstream is shown. Every client must then have one from --client-ca
    #[arg(long, value_name = "FILE", requires = "upstream_key")]
    upstream_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, value_name = "FILE", requires = "upstream_cert")]
    upstream_key: Option<PathBuf>,
}

#[derive(Clone)]
struct Route {
    listen: String,
    upstreams: Vec<Endpoint>,
}

fn route(text: &str) -> Result<Route, String> {
    let (listen, urls) =
        text.split_once('=').ok_or("expected LISTEN=URL, such as 127.0.0.1:12379=http://127.0.0.1:2379")?;
    let is_address = listen
        .rsplit_once(':')
        .is_some_and(|(host, port)| !host.is_empty() && !host.contains('/') && port.parse::<u16>().is_ok());
    if !is_address {
        return Err(format!("`{listen}` is not HOST:PORT, such as 127.0.0.1:12379"));
    }
    Ok(Route { listen: listen.into(), upstreams: urls.split(',').map(str::parse).collect::<Result<_, _>>()? })
}

impl Arguments {
    fn config(&self) -> ProxyConfig {
        let pair = |cert: &Option<PathBuf>, key: &Option<PathBuf>| {
            Some(CertifiedKeyFiles { cert: cert.clone()?, key: key.clone()? })
        };
        let tls = &self.tls;
        let listener = |(index, route): (usize, &Route)| ListenerConfig {
            tls: pair(&tls.tls_cert, &tls.tls_key)
                .map(|identity| ServerTls { identity, client_ca: tls.client_ca.clone() }),
            upstream_tls: UpstreamTls {
                ca: tls.upstream_ca.clone(),
                identity: pair(&tls.upstream_cert, &tls.upstream_key),
            },
            etcd_prefix: self.etcd_prefix.clone(),
            ..ListenerConfig::new(
                format!("etcd-{}", index + 1),
                Link::Etcd,
                route.listen.clone(),
                route.upstreams.clone(),
            )
        };
        ProxyConfig {
            listeners: self.etcd.iter().enumerate().map(listener).collect(),
            seed: self.seed,
            allow_destructive: self.allow_destructive,
        }
    }

    fn open_journal(&self) -> Result<Journal, Stop> {
        let shows_faults = self.verbose || std::io::stderr().is_terminal();
        let journal = Journal::new("kubefault").with_sink(std::io::stderr(), live_log(shows_faults), false);
        let traffic = !self.journal_faults_only;
        Ok(match &self.journal {
            None => journal,
            Some(path) if path.as_os_str() == "-" => journal.with_json(std::io::stdout(), traffic),
            Some(path) => {
                let file = File::options().create(true).append(true).open(path);
                journal.with_json(
                    file.map_err(|error| {
                        Stop::could_not_run(format!("cannot write the journal {}: {error}", path.display()))
                    })?,
                    traffic,
                )
            }
        })
    }
}

pub async fn run(arguments: Arguments) -> Result<Exit, Stop> {
    let config = arguments.config();
    let deployment = config.deployment();
    let plans = files::read_all(&arguments.plan, |path| {
        Ok((name_after(path), Plan::from_source(&Source::read(path)?, Some(&deployment))?))
    })?;
    files::require_distinct("plan", plans.iter().map(|(name, _)| name))?;
    let interrupted = interruption()?;
    let admin = match &arguments.admin {
        Some(address) => Some(Admin::bind(address, arguments.admin_token_file.as_deref()).await?),
        None => None,
    };
    let journal = Arc::new(arguments.open_journal()?);
    let proxy = Proxy::start(&config, journal.clone())?;
    let control = proxy.control().clone();
    for (name, plan) in plans {
        control.load(&name, plan, None).await.map_err(Stop::bad_input)?;
    }
    control.open().await;
    let listeners = proxy.addresses().iter().map(|(name, address)| format!("{name}={address}"));
    let addresses: Vec<String> =
        listeners.chain(admin.iter().map(|admin| format!("admin={}", admin.address))).collect();
    tell(&format!("kubefault ready {}", addresses.join(" ")));
    match admin {
        Some(admin) => tokio::select! {
            _ = interrupted => {}
            never = admin.serve(control.clone()) => match never {},
        },
        None => drop(interrupted.await),
    }
    drop(proxy);
    summarize(&control, journal.flush());
    Ok(Exit::Held)
}

fn summarize(control: &Control, lost_records: u64) {
    let plans = control.statuses();
    if !plans.is_empty() {
        let rules =
            plans.iter().flat_map(|plan| plan.rules.iter().map(|rule| (format!("{}/{}", plan.name, rule.name), rule)));
        tell(rule_table(rules).trim_end());
    }
    if lost_records > 0 {
        tell(&format!("{lost_records} journal records were lost, since an output was too slow or full"));
    }
}

impl From<StartError> for Stop {
    fn from(error: StartError) -> Self {
        match error {
            StartError::Tls(_) | StartError::Config { .. } => Self::bad_input(error),
            StartError::Listen { .. } | StartError::Threads(_) => Self::could_not_run(error),
        }
    }
}

impl From<AdminError> for Stop {
    fn from(error: AdminError) -> Self {
        if matches!(error, AdminError::Listen { .. }) { Self::could_not_run(error) } else { Self::bad_input(error) }
    }
}
