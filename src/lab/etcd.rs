//! What an administrator does to a lab's etcd. It bypasses the proxy.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;

use super::binaries::Program;
use super::components::home_of;
use super::member::Member;
use super::{Ending, Lab, LabError, Process, Role, START_TIMEOUT, log_tail};
use crate::inject::etcd::DirectClient;
use crate::rules::model::Roles;

const STATUS_TIMEOUT: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_millis(50);
const DATA: &str = "data";
const RESTORED_DATA: &str = "data.restored";

/// Each of these waits for as long as it takes, so its caller sets the limit.
impl Lab {
    fn etcd_members(&self) -> impl Iterator<Item = &Member> {
        self.control_plane.spec.all(Role::Etcd).flat_map(|member| self.named(std::slice::from_ref(&member.name)))
    }

    async fn etcd_client(&self, member: &str) -> io::Result<DirectClient> {
        DirectClient::over(self.control_plane.topology.connect_to_etcd(member).await?).await
    }

    /// Waits for a leader. One that has been cut off may not know yet that it has a successor.
    pub async fn etcd_roles(&self) -> Roles {
        let term_as_leader = async |member: &Member| {
            let asked = async { self.etcd_client(&member.name).await?.status().await };
            let status = tokio::time::timeout(STATUS_TIMEOUT, asked).await.ok()?.ok()?;
            status.is_leader.then(|| (status.term, Arc::from(&*member.name)))
        };
        loop {
            let claims = join_all(self.etcd_members().filter(|member| member.can_answer()).map(term_as_leader)).await;
            if let Some((_, leader)) = claims.into_iter().flatten().max() {
                return Roles::new(0, leader, self.etcd_members().map(|member| Arc::from(&*member.name)));
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    async fn client_of_leader(&self) -> io::Result<DirectClient> {
        self.etcd_client(&self.etcd_roles().await.leader).await
    }

    pub async fn etcd_revision(&self) -> io::Result<i64> {
        self.client_of_leader().await?.current_revision().await
    }

    /// Returns the oldest revision that is left.
    pub async fn compact_etcd(&self) -> io::Result<i64> {
        self.client_of_leader().await?.compact().await
    }

    pub async fn defragment(&self, member: &str) -> io::Result<()> {
        self.etcd_client(member).await?.defragment().await
    }

    /// Once it returns, `leader` in a rule means that member.
    pub async fn move_leader(&self, member: &str) -> io::Result<()> {
        let target = self.etcd_client(member).await?.status().await?;
        if !target.is_leader {
            self.client_of_leader().await?.move_leader(target.id).await?;
        }
        while self.control_plane.spec.has_peer_link() && !self.proxy().control().knows_as_leader(member) {
            tokio::time::sleep(RETRY_PAUSE).await;
        }
        Ok(())
    }

    /// Commands can read it, or bring their own.
    fn snapshot_file(&self, name: &str) -> PathBuf {
        self.shell.folder.join(format!("{name}.db"))
    }

    pub async fn save_etcd(&self, name: &str) -> io::Result<()> {
        self.client_of_leader().await?.save_snapshot(&mut File::create(self.snapshot_file(name))?).await
    }

    /// Kills all members, and starts them on the snapshot. They keep running if it cannot be restored.
    pub async fn restore_etcd(&self, name: &str, flags: &[String], log: &Path) -> Result<(), LabError> {
        let home = |member: &Member| home_of(self.control_plane.scratch.path(), &member.name);
        for member in self.etcd_members() {
            fs::remove_dir_all(home(member).join(RESTORED_DATA)).ok();
            let mut command = self.restore_command(member, name, &home(member))?;
            let ending = Process::spawn(command.args(flags), File::create(log)?)?.wait(None).await;
            if ending != Ending::Exited(0) {
                return Err(LabError::Restore(format!(
                    "{} {ending}\n{}",
                    command.get_program().display(),
                    log_tail(log, 3)
                )));
            }
        }
        let names: Vec<String> = self.etcd_members().map(|member| member.name.clone()).collect();
        self.stop_members(&names, Duration::ZERO).await;
        for home in self.etcd_members().map(home) {
            fs::remove_dir_all(home.join(DATA)).ok();
            fs::rename(home.join(RESTORED_DATA), home.join(DATA))?;
        }
        self.proxy().control().forget_history();
        self.start_members(&names, START_TIMEOUT).await
    }

    fn restore_command(&self, member: &Member, snapshot: &str, home: &Path) -> Result<Command, LabError> {
        let control_plane = &self.control_plane;
        let etcd = control_plane.installation.binaries_of(&member.name).find(|(named, _)| *named == member.version());
        // etcdutl came with 3.5, and 3.6 took the command out of etcdctl.
        let tool = etcd.and_then(|(_, etcd)| etcd.beside(Program::Etcdutl).or_else(|| etcd.beside(Program::Etcdctl)));
        let tool =
            tool.ok_or_else(|| LabError::Restore(format!("the folder of {} has no etcdutl or etcdctl", member.name)))?;
        let mut command = Command::new(tool.path);
        command.env_clear().env("ETCDCTL_API", "3").args(["snapshot", "restore"]).arg(self.snapshot_file(snapshot));
        command.args(["--name", &member.name, "--data-dir"]).arg(home.join(RESTORED_DATA));
        command.args(["--initial-cluster", &control_plane.topology.initial_cluster(&control_plane.spec)]);
        command.args(["--initial-advertise-peer-urls", &control_plane.topology.advertised_peer_url(&member.name)]);
        Ok(command)
    }
}
