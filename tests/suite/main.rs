//! The tests that `cargo test` runs. They need only the programs that kubefault fetches by itself.

mod aggregated;
mod audit;
mod binaries;
mod command_line;
#[path = "../commands/mod.rs"]
mod commands;
mod consistency;
#[path = "../endurance/mod.rs"]
mod endurance;
#[path = "../etcd/mod.rs"]
mod etcd;
mod explore;
mod formats;
mod init;
mod inject;
#[path = "../kube/mod.rs"]
mod kube;
mod lifecycle;
mod proxy_files;
mod scenario_matrix;
mod scenarios;
mod schemas;
mod scripted;
mod simulation;
#[path = "../staging/mod.rs"]
mod staging;
mod stored_objects;
mod streams;
#[path = "../support/mod.rs"]
mod support;
mod tcp;
mod tls;
mod webhooks;

const ETCD_VERSION: &str = support::DEFAULT_ETCD;
