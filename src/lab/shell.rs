//! The surroundings of the user's own commands: a scratch folder, and tools that lead to this lab.

use std::fs;
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use super::binaries::{Binary, Program};
use super::environment::{self, Variables};
use super::{NOT_RUNNABLE, ProcessTree};
use crate::rules::model::Word;

/// Keeps kubectl's caches, and the user's own preferences, apart from each other. Go's settings save a third of its CPU.
const KUBECTL_WRAPPER: &str = "#!/bin/sh\nGOGC=400 GOMAXPROCS=1 KUBERC=off HOME=\"${0%/*}/../kubectl\" exec \"${0%/*}/../kubectl/kubectl\" \"$@\"\n";

pub const SCENARIO_DIR: &str = "SCENARIO_DIR";

/// What the shell calls itself, so that its complaints can be told from those that a command merely prints.
const SHELL_NAME: &str = "kubefault-sh";

/// In a pipeline, only the shell's complaint shows it.
pub fn could_not_run(code: i32, output: &str) -> bool {
    NOT_RUNNABLE.contains(&code)
        || output.lines().any(|line| line.starts_with(SHELL_NAME) && line.ends_with("not found"))
}

pub fn words_for(script: &str) -> [String; 4] {
    ["sh", "-c", script, SHELL_NAME].map(String::from)
}

/// `sh -c script`, which is led to no cluster at all.
pub fn command_without_lab(script: &str) -> Command {
    let [shell, arguments @ ..] = words_for(script);
    let mut command = Command::new(shell);
    leave_own_cluster(command.args(arguments));
    command.envs(environment::lab_kubeconfig(Path::new("/dev/null")));
    command
}

fn leave_own_cluster(command: &mut Command) {
    environment::isolate(command);
    for name in environment::foreign_variables() {
        command.env_remove(name);
    }
}

pub struct Shell {
    pub folder: PathBuf,
    /// Holds the tools.
    pub bin: PathBuf,
    pub variables: Variables,
    /// What takes their place for a command that goes through the proxy.
    pub proxied: Variables,
    /// All that its commands have started.
    process_tree: ProcessTree,
}

impl Shell {
    pub fn new(root: &Path, tools: &[(Program, Binary)], mut variables: Variables) -> io::Result<Self> {
        let [folder, bin, kubectl_home] = ["work", "bin", "kubectl"].map(|name| root.join(name));
        [&folder, &bin, &kubectl_home].into_iter().try_for_each(fs::create_dir)?;
        for (program, binary) in tools {
            let link = bin.join(program.as_str());
            if *program == Program::Kubectl {
                symlink(&binary.path, kubectl_home.join("kubectl"))?;
                fs::write(&link, KUBECTL_WRAPPER)?;
                fs::set_permissions(link, fs::Permissions::from_mode(0o755))?;
            } else {
                symlink(&binary.path, link)?;
            }
        }
        let inherited = std::env::var_os("PATH").unwrap_or_default();
        let path = std::env::join_paths([bin.clone()].into_iter().chain(std::env::split_paths(&inherited)));
        variables.push(("PATH", path.map_err(io::Error::other)?));
        Ok(Self { folder, bin, variables, proxied: Vec::new(), process_tree: ProcessTree::new()? })
    }

    /// `sh -c script`
    pub fn command(&self, script: &str, through_proxy: bool) -> Command {
        let [shell, arguments @ ..] = words_for(script);
        let mut command = Command::new(shell);
        self.adopt(command.args(arguments));
        command.envs(self.proxied.iter().filter(|_| through_proxy).cloned());
        command
    }

    /// Has a command run in its folder, with its variables, and end with it.
    pub fn adopt(&self, command: &mut Command) {
        self.apply_environment(command.current_dir(&self.folder));
        self.process_tree.include(command);
    }

    /// Gives a command the tools, and the variables that bypass the proxy.
    pub fn apply_environment(&self, command: &mut Command) {
        leave_own_cluster(command);
        command.envs(self.variables.iter().cloned());
    }

    /// An administrator's: one through the proxy, and one that bypasses it.
    pub fn kubeconfigs(&self) -> [PathBuf; 2] {
        ["kubeconfig", "direct.kubeconfig"].map(|name| self.folder.with_file_name(name))
    }
}
