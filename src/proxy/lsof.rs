//! Who holds a TCP connection, by lsof(8). macOS has that, and no documented system call for it.

use std::io;
use std::net::SocketAddr;
use std::process::Stdio;

use tokio::process::Command;
use tokio::sync::Semaphore;

use super::address::canonical;

/// By its path, since the answer decides who is let in.
const LSOF: &str = if cfg!(target_os = "macos") { "/usr/sbin/lsof" } else { "/usr/bin/lsof" };

/// Anybody who can connect starts one, so only a few run at once.
static RUNNING: Semaphore = Semaphore::const_new(4);

pub struct Sockets(());

impl Sockets {
    pub fn open() -> io::Result<Self> {
        std::fs::metadata(LSOF).map(|_| Self(())).map_err(|error| io::Error::other(format!("{LSOF}: {error}")))
    }

    /// Whether the client at `source`, which dialed `destination`, is kubefault's own user on this host.
    pub async fn is_own_user(&self, source: SocketAddr, destination: SocketAddr) -> io::Result<bool> {
        let _turn = RUNNING.acquire().await.map_err(io::Error::other)?;
        let mut lsof = Command::new(LSOF);
        lsof.env_clear().stdin(Stdio::null()).kill_on_drop(true);
        // Numbers for hosts and ports, no call that can block, and of each file only its name.
        lsof.args(["-n", "-P", "-b", "-w", "-Fn"]);
        lsof.arg("-a")
            .arg(format!("-u{}", rustix::process::geteuid().as_raw()))
            .arg(format!("-iTCP:{}", source.port()));
        let output = lsof.output().await?;
        // It also exits with 1 when it has found nothing, and is then silent.
        if !output.status.success() && !output.stderr.is_empty() {
            return Err(io::Error::other(String::from_utf8_lossy(&output.stderr).trim()));
        }
        Ok(lists(&String::from_utf8_lossy(&output.stdout), source, destination))
    }
}

fn lists(output: &str, local: SocketAddr, remote: SocketAddr) -> bool {
    let is = |text: &str, address| text.parse().map(canonical) == Ok(canonical(address));
    let mut connections = output.lines().filter_map(|line| line.strip_prefix('n')?.split_once("->"));
    connections.any(|(near, far)| is(near, local) && is(far, remote))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_clients_own_end_counts() {
        let output = "p7\nf9\nn*:9900\nf10\nn127.0.0.1:9900->127.0.0.1:5000\np8\nf3\nn[::1]:5001->[::1]:9900\n";
        let has = |local: &str, remote: &str| lists(output, local.parse().unwrap(), remote.parse().unwrap());
        assert!(has("[::1]:5001", "[::1]:9900"));
        assert!(has("[::ffff:127.0.0.1]:9900", "127.0.0.1:5000"));
        assert!(!has("127.0.0.1:5000", "127.0.0.1:9900"));
        assert!(!has("[::1]:5001", "[::1]:9901"));
    }
}
