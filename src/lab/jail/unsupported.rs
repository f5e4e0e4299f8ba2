//! Without namespaces there is no jail, and so no kubelet.

use std::fs::File;
use std::io;
use std::path::Path;
use std::process::Command;

use super::{JailConfig, Sockets};
use crate::lab::Process;

pub enum Jail {}

impl Jail {
    pub fn around(_: &Path, _: &JailConfig) -> io::Result<(Self, Command)> {
        Err(io::Error::other("a kubelet needs Linux"))
    }

    pub fn spawn(&self, _: &mut Command, _: File) -> io::Result<(Process, Sockets)> {
        match *self {}
    }
}
