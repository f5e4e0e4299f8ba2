//! Searches among plans.

pub mod explore;
pub mod shrink;
