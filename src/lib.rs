//! kubefault is a transparent fault-injection proxy for the Kubernetes control plane.
//!
//! From a test, start a [`Lab`] or a [`Proxy`], apply a plan, and read its [`Counters`]. Every call blocks, and none
//! minds being made inside an async runtime. `examples/from_rust.rs` shows a whole test.

#![warn(missing_docs)]
#![cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "some items serve only the modules for Linux"))]
#![cfg_attr(all(fuzzing, feature = "fuzz"), no_main)]

mod api;
mod cli;
mod control;
mod error;
#[cfg(any(test, all(fuzzing, feature = "fuzz")))]
#[path = "../fuzz/targets/mod.rs"]
mod fuzz;
mod inject;
mod lab;
mod proxy;
mod report;
mod rules;
mod runner;
#[cfg(test)]
mod testing;

pub use api::{Counters, Faults, Lab, Proxy};
pub use cli::main;
pub use error::Error;
