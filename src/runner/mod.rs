//! Runs something under faults, and judges it.

pub mod cell;
pub mod explore;
pub mod harness;
pub mod scenario;
pub mod shrink;
