//! The sleep that delays use. It is never early.

#[cfg(target_os = "linux")]
mod linux;

#[cfg(target_os = "linux")]
pub use linux::{keep_exact_time, sleep};
#[cfg(not(target_os = "linux"))]
pub use tokio::time::sleep;

/// Only Linux has a timer that is more exact than tokio's.
#[cfg(not(target_os = "linux"))]
pub async fn keep_exact_time() {}
