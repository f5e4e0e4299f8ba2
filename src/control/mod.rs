//! The life of a long-running proxy: its settings, control API, guards, reloading and interception.

pub mod admin;
pub mod daemon;
pub mod fleet;
pub mod intercept;
pub mod remote;
pub mod setup;
pub mod signals;
pub mod upkeep;
