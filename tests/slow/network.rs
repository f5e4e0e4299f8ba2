//! A network of a test's own, in which it may change the firewall and take any port.

use std::process::Command;

use crate::support::assert_contains;
use crate::support::process::{Finished, program, run};

const INSIDE: &str = "KUBEFAULT_TEST_HAS_OWN_NETWORK";
pub const NODE: &str = "192.0.2.10";

#[track_caller]
pub fn sh(script: &str) -> Finished {
    run(Command::new("sh").args(["-ec", script]))
}

/// Runs the calling test once more, in new user and network namespaces, and does `test` there.
/// The host has [`NODE`] and 2001:db8::10 on `eth0`, whose other end is `eth1`.
pub fn in_own_network(programs: &[&str], test: impl FnOnce()) {
    run_again_with(&["unshare", "--user", "--map-root-user", "--net"], programs, test);
}

/// For a test that has to be several users, which takes root or `sudo`.
pub fn in_own_network_as_root(programs: &[&str], test: impl FnOnce()) {
    let with_sudo = ["sudo", "--non-interactive", "--preserve-env", "unshare", "--net"];
    run_again_with(if rustix::process::geteuid().is_root() { &with_sudo[3..] } else { &with_sudo }, programs, test);
}

fn run_again_with(wrapper: &[&str], programs: &[&str], test: impl FnOnce()) {
    if std::env::var_os(INSIDE).is_some() {
        sh(&format!(
            "ip link set lo up; ip link add eth0 type veth peer name eth1; ip link set eth0 up; ip link set eth1 up
            ip address add {NODE}/24 dev eth0; ip address add 2001:db8::10/64 dev eth0 nodad; ip route add default via 192.0.2.1"
        ))
        .succeeded();
        return test();
    }
    // Nothing can be fetched from inside.
    programs.iter().for_each(|wanted| drop(program(wanted)));
    let mut again = Command::new(wrapper[0]);
    again.args(&wrapper[1..]).arg(std::env::current_exe().unwrap());
    again.args(["--exact", std::thread::current().name().unwrap()]).env(INSIDE, "1");
    assert_contains(&run(&mut again).succeeded().stdout, "1 passed");
}
