//! Runs something under faults, and judges it.

pub mod command;
pub mod exec;
pub mod explore;
pub mod init;
pub mod interactive;
pub mod matrix;
pub mod repeat;
pub mod scenario;
pub mod shrink;
pub mod suite;
