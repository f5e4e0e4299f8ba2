//! `kubefault inject` and `uninject`, and the command that the sidecar's container runs.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use super::output::{print_message, print_result};
use super::{Exit, proxy};
use crate::Error;
use crate::control::daemon::DaemonSignals;
use crate::control::sidecar::{Change, Edited, Manifests, Selection, Settings, Sidecar};
use crate::report::terminal::printable;
use crate::rules::document::Source;
use crate::rules::files;
use crate::rules::plan::{Plan, name_after};

#[derive(clap::Args)]
pub struct InjectArguments {
    #[command(flatten)]
    input: Input,
    /// An image with `kubefault` on its PATH, and a numeric user other than root
    #[arg(long, value_name = "IMAGE", env = "KUBEFAULT_IMAGE", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    image: String,
    /// The container whose calls the sidecar gets [default: the pod's default container, or `manager`, or its only one]
    #[arg(long, value_name = "NAME")]
    container: Option<String>,
    /// Also print a ConfigMap with this plan: a file, a folder or a name from `kubefault list` (repeatable)
    #[arg(long, value_name = "FILE")]
    plan: Vec<PathBuf>,
    /// A file with `limits`, as a Proxy file has them
    #[arg(long, value_name = "FILE")]
    limits: Option<PathBuf>,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args)]
pub struct Input {
    /// Manifests in YAML or JSON; `-` is stdin
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Only this workload, such as `shop` or `deployment/shop` (repeatable) [default: all]
    #[arg(long, value_name = "NAME")]
    workload: Vec<String>,
}

#[derive(clap::Args)]
struct Options {
    /// The port on the pod's loopback at which the container reaches the sidecar
    #[arg(long, value_name = "PORT", default_value = "19443", value_parser = clap::value_parser!(u16).range(1024..))]
    port: u16,
    /// The port of the control API, on the pod's loopback
    #[arg(long, value_name = "PORT", default_value = "9797", value_parser = clap::value_parser!(u16).range(1024..))]
    admin_port: u16,
    /// Serve the metrics, and nothing else, to the cluster on this port
    #[arg(long, value_name = "PORT", value_parser = clap::value_parser!(u16).range(1024..))]
    metrics_port: Option<u16>,
    /// Permit faults that lie about stored data or leave lasting changes
    #[arg(long)]
    allow_destructive: bool,
}

#[derive(clap::Args)]
pub struct SidecarArguments {
    /// The limits, in YAML
    #[arg(long, value_name = "YAML")]
    limits: Option<String>,
    #[command(flatten)]
    options: Options,
}

impl Options {
    fn settings(self, limits: Option<String>) -> Result<Settings, Error> {
        let Self { port, admin_port, metrics_port, allow_destructive } = self;
        if port == admin_port || metrics_port.is_some_and(|own| [port, admin_port].contains(&own)) {
            return Err(Error::bad_input("--port, --admin-port and --metrics-port have to differ"));
        }
        Ok(Settings { port, admin_port, metrics_port, allow_destructive, limits })
    }
}

impl Input {
    fn read(self) -> Result<(Manifests, Selection), Error> {
        let open = |path: &PathBuf| match path == Path::new("-") {
            true => ("stdin".into(), Ok(Box::new(std::io::stdin()) as Box<dyn Read>)),
            false => (path.display().to_string(), File::open(path).map(|file| Box::new(file) as Box<dyn Read>)),
        };
        Ok((Manifests::read(self.files.iter().map(open))?, Selection(self.workload)))
    }
}

pub fn inject(
    InjectArguments { input, image, container, plan, limits, options }: InjectArguments,
) -> Result<Exit, Error> {
    let source = limits.as_deref().map(Source::read).transpose().map_err(Error::bad_input)?;
    let settings = options.settings(source.map(|source| source.text().into()))?;
    let deployment = settings.deployment(&limits.unwrap_or_default().display().to_string())?;
    let plans = files::read_all(&plan, |path, source| {
        Plan::from_source(source, Some(&deployment)).map(|_| (name_after(path), source.text().to_owned()))
    })?;
    files::require_distinct("plan", plans.iter().map(|(name, _)| name))?;
    let (manifests, selection) = input.read()?;
    Ok(show(manifests.inject(&selection, &Sidecar { image, settings, container }, &plans)?))
}

pub fn uninject(input: Input) -> Result<Exit, Error> {
    let (manifests, selection) = input.read()?;
    Ok(show(manifests.uninject(&selection)?))
}

fn show(Edited { text, changes }: Edited) -> Exit {
    print_result(text.strip_suffix('\n').unwrap_or(&text));
    for Change { workload, container, config_map } in changes {
        print_message(&printable(&match container {
            Some(name) => {
                format!(
                    "{workload}: container {name} has a sidecar, which runs whatever plans the ConfigMap {config_map} holds"
                )
            }
            None => format!("{workload}: the sidecar is out; delete the ConfigMap {config_map}, if there is one"),
        }));
    }
    Exit::Held
}

pub async fn run(SidecarArguments { limits, options }: SidecarArguments) -> Result<Exit, Error> {
    let mut signals = DaemonSignals::catch()?;
    proxy::serve(options.settings(limits)?.prepare()?, true, &mut signals).await
}
