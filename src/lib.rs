//! kubefault is a transparent fault-injection proxy for the Kubernetes control plane.
//!
//! The supported interfaces are the command line, the control API and the file formats; the README leads to them.

mod admin;
mod catalog;
mod cli;
mod document;
mod engine;
mod etcd;
mod exchange;
mod journal;
mod kube;
mod lab;
mod model;
mod plan;
mod protobuf;
mod proxy;
mod report;
mod scenario;
mod setup;
mod switchboard;
#[cfg(test)]
mod testing;

pub use cli::main;
