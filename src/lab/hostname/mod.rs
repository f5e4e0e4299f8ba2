//! Gives a component a host name of its own. Leader election, and an apiserver's own Lease, take that for its identity.

#[cfg(target_os = "linux")]
mod linux;

#[cfg(target_os = "linux")]
pub use linux::try_set;

#[cfg(not(target_os = "linux"))]
pub fn try_set(_: &mut std::process::Command, _: &str) -> bool {
    false
}
