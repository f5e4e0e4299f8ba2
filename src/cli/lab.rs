//! `kubefault lab`

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use rustix::process::{Signal, getpid, kill_process};

use super::Exit;
use super::fetch::Binaries;
use super::output::{begin_activity, print_message, print_result};
use super::proxy::{ready_line, summarize};
use crate::Error;
use crate::control::admin::AdminConfig;
use crate::lab::binaries::Program;
use crate::lab::{Component, Lab, LabSpec, Role, StubApi, StubWebhook, Version, environment, log_tail};
use crate::proxy::CertifiedKeyFiles;
use crate::report::shell_words;
use crate::report::terminal::indented;
use crate::runner::interactive::{Event, InteractiveLab};
use crate::runner::scenario::{parse_reviewed_resource, parse_stub_api};

fn count(least: i64) -> impl clap::builder::TypedValueParser<Value = u8> {
    clap::value_parser!(u8).range(least..=32)
}

#[derive(clap::Args)]
pub struct Arguments {
    /// The version of the Kubernetes programs [default: 1.34.3]
    #[arg(long, value_name = "VERSION", value_parser = |text: &str| Program::KubeApiserver.parse_version(text))]
    kubernetes: Option<Version>,
    /// The version of etcd [default: one that the version of Kubernetes supports]
    #[arg(long, value_name = "VERSION", value_parser = |text: &str| Program::Etcd.parse_version(text))]
    etcd: Option<Version>,
    /// How many etcd members
    #[arg(long, value_name = "N", default_value = "1", value_parser = count(1))]
    etcd_members: u8,
    /// How many apiservers. Several are put behind a balancer
    #[arg(long, value_name = "N", default_value = "1", value_parser = count(1))]
    apiservers: u8,
    /// Start no controller-manager and no scheduler, so that only your own clients meet the faults of the kube link
    #[arg(long)]
    no_controllers: bool,
    /// How many jailed kubelets. They become Ready, and run no pods
    #[arg(long, value_name = "N", default_value = "0", value_parser = count(0))]
    nodes: u8,
    /// Add an admission webhook that allows every write of these resources, with the failure policy Fail
    #[arg(long, value_name = "RESOURCE,..", value_delimiter = ',', value_parser = parse_reviewed_resource)]
    webhook: Vec<String>,
    /// Add an aggregated API with the one resource `stubs`
    #[arg(long, value_name = "GROUP/VERSION", value_parser = parse_stub_api)]
    aggregated_api: Option<StubApi>,

    /// A plan to load once the lab is ready: a file, a folder or a built-in name (repeatable)
    #[arg(long, value_name = "FILE")]
    plan: Vec<PathBuf>,
    /// The seed for every draw, in place of each plan's own
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Serve the control API on this HOST:PORT or unix:PATH
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0")]
    admin: String,
    /// A file with the control API's bearer token; needed beyond loopback
    #[arg(long, value_name = "FILE")]
    admin_token_file: Option<PathBuf>,
    /// The control API's certificate; needed beyond loopback
    #[arg(long, value_name = "FILE", requires = "admin_tls_key")]
    admin_tls_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, value_name = "FILE", requires = "admin_tls_cert")]
    admin_tls_key: Option<PathBuf>,
    /// Keep the journal and the programs' logs in this folder
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Also end when stdin does, and so with a program that holds its other end
    #[arg(long)]
    until_eof: bool,
    #[command(flatten)]
    binaries: Binaries,
}

impl Arguments {
    fn spec(&self) -> LabSpec {
        let counts = [
            (Role::Etcd, self.etcd_members),
            (Role::Apiserver, self.apiservers),
            (Role::ControllerManager, u8::from(!self.no_controllers)),
            (Role::Scheduler, u8::from(!self.no_controllers)),
            (Role::Node, self.nodes),
        ];
        let numbered = counts
            .into_iter()
            .flat_map(|(role, count)| (1..=count).map(move |number| Component::numbered(role, number.into())));
        let components =
            numbered.map(|each| Component { version: self.etcd.filter(|_| each.role == Role::Etcd), ..each });
        let webhook = (!self.webhook.is_empty()).then(|| StubWebhook {
            name: "policy".into(),
            resources: self.webhook.clone(),
            failure_policy: Default::default(),
            timeout: None,
        });
        LabSpec {
            kubernetes: self.kubernetes,
            components: components.collect(),
            webhooks: webhook.into_iter().collect(),
            aggregated_apis: self.aggregated_api.iter().cloned().collect(),
            ..LabSpec::default()
        }
    }
}

pub async fn run(arguments: Arguments) -> Result<Exit, Error> {
    if arguments.until_eof {
        std::thread::spawn(|| {
            io::copy(&mut io::stdin(), &mut io::sink()).ok();
            kill_process(getpid(), Signal::TERM)
        });
    }
    let lab = InteractiveLab {
        spec: arguments.spec(),
        store: Arc::new(arguments.binaries.store()?),
        plans: arguments.plan,
        seed: arguments.seed,
        admin: AdminConfig {
            address: arguments.admin,
            token_file: arguments.admin_token_file,
            tls: arguments
                .admin_tls_cert
                .zip(arguments.admin_tls_key)
                .map(|(cert, key)| CertifiedKeyFiles { cert, key }),
        },
        out: arguments.out,
    };
    Ok(lab.run(&show).await?.map_or(Exit::Held, Exit::Interrupted))
}

fn show(event: Event) {
    match event {
        Event::Starting(names) => begin_activity(&format!("starting {}", names.join(", "))),
        Event::Ready { lab, admin_url } => introduce(lab, admin_url),
        Event::ComponentExited { name, status, log } => {
            print_message(&format!("{name} has ended ({status}). Its log ends:\n{}", indented("  ", &log_tail(log, 5))))
        }
        Event::Stopped(control) => summarize(control),
    }
}

/// The variables go to stdout, in a form that a shell can read.
fn introduce(lab: &Lab, admin: &str) {
    let quoted = |text: &str| shell_words([text]);
    let shell = &lab.shell;
    let is_shown = |name: &&str| *name != "PATH" && shell.proxied.iter().all(|(replacing, _)| replacing != name);
    let variables = shell.proxied.iter().chain(shell.variables.iter().filter(|(name, _)| is_shown(name)));
    let without_proxy = environment::loopback_without_proxy();
    let variables = variables.chain(&without_proxy).map(|(name, value)| (*name, quoted(&value.to_string_lossy())));
    let own =
        [("KUBEFAULT_ADMIN", quoted(admin)), ("PATH", format!("{}:\"$PATH\"", quoted(&shell.bin.to_string_lossy())))];
    print_message(&format!(
        "{}; logs are in {}\nPaste this into another shell. Ctrl-C ends the lab.\n",
        lab.summary,
        lab.logs.display()
    ));
    environment::foreign_variables().for_each(|name| print_result(&format!("unset {}", quoted(&name))));
    print_result(
        &variables.chain(own).map(|(name, value)| format!("export {name}={value}")).collect::<Vec<_>>().join("\n"),
    );
    print_message(&format!("\n{}", ready_line(lab.proxy().control(), Some(admin))));
}
