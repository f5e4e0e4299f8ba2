//! The life of a long-running proxy: its settings, control API, guards, reloading and interception.

pub mod admin;
pub mod admin_client;
pub mod config;
pub mod daemon;
pub mod fleet;
pub mod guard;
mod health;
#[cfg(target_os = "linux")]
mod intercept;
mod plan_files;
mod reload;
pub mod sidecar;
pub mod signals;
