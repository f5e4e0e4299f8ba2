//! Searches among plans.

pub mod shrink;
