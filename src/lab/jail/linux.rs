//! The jail, seen from outside.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixDatagram;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use super::enter::{JailSetup, SYSCTLS, Step};
use super::{HOME, JailConfig, Sockets};
use crate::lab::Process;
use crate::lab::namespaces::receive_sockets;
use crate::rules::model::Word;

pub struct Jail {
    channel: UnixDatagram,
    /// It is run by its descriptor, since nobody may be unable to follow its path.
    _binary: File,
}

impl Jail {
    /// The command enters a new jail each time that it is spawned.
    pub fn around(binary: &Path, confines: &JailConfig) -> io::Result<(Self, Command)> {
        for (_, file, value) in SYSCTLS {
            fs::write(confines.home.join(file.to_string_lossy().rsplit('/').next().unwrap_or_default()), value)?;
        }
        for entry in confines.home.read_dir()? {
            fs::set_permissions(entry?.path(), Permissions::from_mode(0o644))?;
        }
        // Its parent is its owner's alone.
        fs::set_permissions(confines.home, Permissions::from_mode(0o755))?;
        let file = File::open(binary)?;
        let (channel, inner_end) = UnixDatagram::pair()?;
        channel.set_nonblocking(true)?;
        let mut command = Command::new(format!("/proc/self/fd/{}", file.as_raw_fd()));
        command.arg0(binary.file_name().unwrap_or_default()).current_dir(confines.home).env_clear().env("HOME", HOME);
        let entry = JailSetup::prepare(confines, inner_end)?;
        #[allow(unsafe_code, reason = "namespaces can be entered only between fork and exec")]
        // SAFETY: `enter` makes only system calls, on data that was prepared before the fork.
        unsafe {
            command.pre_exec(move || entry.enter())
        };
        Ok((Self { channel, _binary: file }, command))
    }

    pub fn spawn(&self, command: &mut Command, log: File) -> io::Result<(Process, Sockets)> {
        let spawned = Process::spawn(command, log);
        let mut failed_step = [u8::MAX];
        let (_, sockets) = receive_sockets(&self.channel, &mut failed_step).unwrap_or_default();
        let process = spawned.map_err(|error| match Step::ALL.get(usize::from(failed_step[0])) {
            Some(step) => {
                io::Error::other(format!("this host cannot jail a kubelet: it cannot {step}: {}", error.kind()))
            }
            None => error,
        })?;
        let [api, runtime]: [OwnedFd; 2] =
            sockets.try_into().map_err(|_| io::Error::other("the jail sent no sockets"))?;
        Ok((process, Sockets { api: api.into(), runtime: runtime.into() }))
    }
}
