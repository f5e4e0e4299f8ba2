//! `cargo bench`: what the proxy costs beside other proxies, and how it scales. `docs/performance.md` has the method.

mod client;
mod contenders;
mod delays;
#[path = "../../tests/endurance/mod.rs"]
#[allow(dead_code, reason = "the tests use the rest")]
mod endurance;
mod fleet;
mod memory;
mod soak;
mod speed;
mod statistics;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/support/mod.rs"]
mod support;
mod workloads;

use clap::{Parser, ValueEnum};

#[derive(Parser)]
struct Arguments {
    #[arg(default_values = ["speed", "delays", "memory", "fleet"])]
    parts: Vec<Part>,
    /// How often speed measures each contender
    #[arg(long, default_value = "5", value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Only these contenders
    #[arg(long, value_delimiter = ',')]
    only: Vec<String>,
    /// Only these workloads
    #[arg(long, value_delimiter = ',')]
    loads: Vec<String>,
    /// A toxiproxy-server, to be measured beside --tcp
    #[arg(long, value_name = "FILE")]
    toxiproxy: Option<std::path::PathBuf>,
    /// The sizes of the fleet
    #[arg(long, value_delimiter = ',', default_value = "500,5000")]
    nodes: Vec<usize>,
    /// How long the soak lasts
    #[arg(long, default_value = "20")]
    minutes: u64,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    Speed,
    Delays,
    Memory,
    Fleet,
    Soak,
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let arguments = Arguments::parse();
    for part in &arguments.parts {
        match part {
            Part::Speed => speed::run(&arguments).await,
            Part::Delays => delays::run().await,
            Part::Memory => memory::run().await,
            Part::Fleet => fleet::run(&arguments.nodes).await,
            Part::Soak => soak::run(arguments.minutes).await,
        }
    }
}
