//! Without namespaces there is no sandbox.

use std::convert::Infallible;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use super::NEEDS_LINUX;

pub fn run(_: &Path) -> io::Result<Infallible> {
    Err(io::Error::other(NEEDS_LINUX))
}

pub fn receive_sockets(_: impl AsFd, _: &mut [u8]) -> io::Result<(usize, Vec<OwnedFd>)> {
    Err(io::Error::other(NEEDS_LINUX))
}
