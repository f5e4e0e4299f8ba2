//! kubefault is a transparent fault-injection proxy for the Kubernetes control plane.
//!
//! From a test, start a [`Lab`] or a [`Proxy`], apply a plan, and read its [`Counters`]. Every call blocks, and none
//! minds being made inside an async runtime. `examples/from_rust.rs` shows a whole test.

#![warn(missing_docs)]
#![cfg_attr(all(fuzzing, feature = "fuzz"), no_main)]

mod admin;
mod api;
mod catalog;
mod cell;
mod cli;
mod document;
mod engine;
mod etcd;
mod exchange;
#[cfg(any(test, all(fuzzing, feature = "fuzz")))]
mod fuzz;
mod harness;
mod intercept;
mod journal;
mod kube;
mod kubeconfig;
mod lab;
mod metrics;
mod model;
mod netlink;
mod plan;
mod protobuf;
mod proxy;
mod remote;
mod renewable;
mod report;
mod scenario;
mod search;
mod setup;
mod signals;
mod state;
mod switchboard;
#[cfg(test)]
mod testing;
mod upkeep;

pub use api::{Counters, Error, Faults, Lab, Proxy};
pub use cli::main;
