//! A shell that reads from a pipe which only kubefault holds open. However kubefault ends, the pipe closes and the shell
//! cleans up.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use rustix::process::Pid;

/// Dropping it runs the clean-up, and waits for that.
pub struct Watchdog(Child);

impl Watchdog {
    /// `cleanup` is a script, with the argument in `$1`.
    pub fn start(cleanup: &str, argument: impl AsRef<OsStr>) -> io::Result<Self> {
        let script = format!("trap '' HUP INT QUIT TERM USR1 USR2; read -r line; {cleanup}");
        let mut command = Command::new("/bin/sh");
        command.args(["-c", &script, "kubefault-watchdog"]).arg(argument);
        command.env_clear().env("PATH", format!("/usr/bin:/bin:{}", std::env::var("PATH").unwrap_or_default()));
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0).spawn().map(Self)
    }

    /// It leads a process group of its own, so that Ctrl-C at the terminal does not reach it.
    pub fn group(&self) -> Pid {
        Pid::from_child(&self.0)
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        // Closing the pipe might not do: on macOS, a child that another thread started at the same moment can hold it too.
        if let Some(pipe) = &mut self.0.stdin {
            pipe.write_all(b"\n").ok();
        }
        self.0.wait().ok();
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsFd;

    use super::*;

    #[test]
    fn it_cleans_up_although_somebody_else_holds_its_pipe() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let watchdog = Watchdog::start(r#"rm "$1""#, file.path()).unwrap();
        let _leaked = watchdog.0.stdin.as_ref().unwrap().as_fd().try_clone_to_owned().unwrap();
        assert!(file.path().exists());
        drop(watchdog);
        assert!(!file.path().exists());
    }
}
