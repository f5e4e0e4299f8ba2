//! `cargo bench --profile release --bench labs`: what reusing labs gains. `docs/explore.md` has the method.

use std::error::Error;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use clap::{Parser, ValueEnum};
use serde_json::Value;

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/database-controller/workload.yaml");
const WAYS: [&[&str]; 2] = [&[], &["--fresh-labs"]];

#[derive(Parser)]
struct Arguments {
    #[arg(default_values = ["matrix", "explore"])]
    parts: Vec<Part>,
    /// The arguments of `explore`, in place of those for the fixed example
    #[arg(long, allow_hyphen_values = true, value_delimiter = ' ')]
    explore: Vec<String>,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    Matrix,
    Explore,
}

struct Run {
    cells: Vec<Value>,
    length: Duration,
}

fn kubefault(before: &[&str], way: &[&str], after: &[&str]) -> Result<Run, Box<dyn Error>> {
    let out = tempfile::tempdir()?;
    let began = Instant::now();
    let mut command = Command::new(env!("CARGO_BIN_EXE_kubefault"));
    command.args(before).args(way).arg("--out").arg(out.path()).args(after).stdout(Stdio::null());
    let ended = command.output()?;
    if !matches!(ended.status.code(), Some(0 | 1 | 3)) {
        return Err(String::from_utf8_lossy(&ended.stderr).into());
    }
    Ok(Run { length: began.elapsed(), cells: cells_in(out.path())? })
}

fn cells_in(folder: &Path) -> Result<Vec<Value>, Box<dyn Error>> {
    let mut report: Value = serde_json::from_slice(&std::fs::read(folder.join("report.json"))?)?;
    Ok(serde_json::from_value(report["cells"].take())?)
}

fn name_of(way: &[&'static str]) -> &'static str {
    way.first().unwrap_or(&"default")
}

/// The command makes a CRD, a Service and a ConfigMap past the proxy, so that there is something to reset. Its own time is taken out.
fn matrix() -> Result<(), Box<dyn Error>> {
    let folder = tempfile::tempdir()?;
    let times = folder.path().join("times");
    let script = r#"export KUBECONFIG=$KUBEFAULT_DIRECT_KUBECONFIG; began=$(date +%s%N)
        kubectl create -f "$1" && kubectl create service nodeport a --tcp=80 && kubectl create configmap a &&
        echo $(($(date +%s%N) - began)) >> "$2""#;
    let crd = Path::new(EXAMPLE).with_file_name("crd.json");
    for way in WAYS {
        std::fs::write(&times, "")?;
        let command = ["--", "sh", "-c", script, "sh", &crd.to_string_lossy(), &times.to_string_lossy()];
        let cells = kubefault(&["matrix", "--lab"], way, &command)?.cells;
        let own = std::fs::read_to_string(&times)?.lines().map(str::parse).collect::<Result<Vec<f64>, _>>()?;
        let cost = |(cell, nanoseconds): (&Value, f64)| {
            cell["durationMs"].as_f64().unwrap_or_default() / 1e3 - nanoseconds / 1e9
        };
        let costs: Vec<f64> = cells.iter().zip(own).skip(1).map(cost).collect();
        let mean = costs.iter().sum::<f64>() / costs.len() as f64;
        println!("matrix   {:<13} {mean:.2} s for the lab of each of {} later cells", name_of(way), costs.len());
    }
    Ok(())
}

fn explore(given: &[String]) -> Result<(), Box<dyn Error>> {
    let given: Vec<&str> = given.iter().map(String::as_str).collect();
    let arguments = if given.is_empty() { vec![EXAMPLE, "--target=controller", "--case=fixed"] } else { given };
    for way in WAYS {
        let Run { cells, length } = kubefault(&["explore"], way, &arguments)?;
        let is_trial = |cell: &&Value| cell["folder"].as_str().is_some_and(|folder| folder.contains("/trials/"));
        let (trials, minutes) = (cells.iter().filter(is_trial).count(), length.as_secs_f64() / 60.0);
        let end = cells.first().and_then(|cell| cell["reason"].as_str()?.lines().next()).unwrap_or_default();
        println!(
            "explore  {:<13} {:.1} trials a minute over {minutes:.1} minutes; {end}",
            name_of(way),
            trials as f64 / minutes
        );
    }
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments = Arguments::parse();
    arguments.parts.iter().try_for_each(|part| match part {
        Part::Matrix => matrix(),
        Part::Explore => explore(&arguments.explore),
    })
}
