//! What should happen: plans, and the decisions that follow from them. Nothing here has a socket or a clock.

pub mod catalog;
pub mod document;
pub mod engine;
pub mod files;
pub mod model;
pub mod plan;
