//! The tests that `cargo test` runs. They need only the programs that kubefault fetches by itself.

mod admin;
mod binaries;
mod command_line;
#[path = "../etcd/mod.rs"]
mod etcd;
mod formats;
mod scenarios;
mod scripted;
#[path = "../support/mod.rs"]
mod support;
mod tls;

const ETCD_VERSION: &str = support::DEFAULT_ETCD;
