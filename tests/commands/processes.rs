//! What `exec` does with its command: verdicts, clocks, signals, the terminal, and cleaning up.

use std::fs;
use std::io::Write;
use std::process::{Command, Stdio};

use rustix::process::Signal;

use super::{CLUSTER, Desk};
use crate::support::process::{Running, run};
use crate::support::{assert_contains, plan, wait_until};

const GET: &str = "kubectl get --raw $MAPS > /dev/null";

impl Desk {
    pub fn wait_for(&self, file: &str) {
        wait_until(&format!("{file} is written"), || self.folder.read(file).ends_with('\n'));
    }

    /// Whether the process whose id is in this file still runs.
    pub fn lives(&self, file: &str) -> bool {
        fs::read_to_string(format!("/proc/{}/stat", self.folder.read(file).trim()))
            .is_ok_and(|stat| !stat.contains(") Z "))
    }
}

#[test]
fn the_command_meets_the_faults_and_its_direct_kubeconfig_does_not() {
    let desk = Desk::new();
    let script =
        r#"! post a && KUBECONFIG=$KUBEFAULT_DIRECT_KUBECONFIG post b > /dev/null && echo "$KUBERNETES_SERVICE_HOST.""#;
    let ran = run(desk.command("exec --plan failed-writes.yaml", script).env("KUBERNETES_SERVICE_HOST", "192.0.2.9"));
    assert_eq!(ran.succeeded().stdout, ".\n");
    assert_eq!(["a", "b"].map(|name| CLUSTER.direct().get(&format!("{}/{name}", desk.maps())).status), [404, 200]);
}

#[test]
fn envtest_is_never_sent_to_the_users_own_cluster() {
    let desk = Desk::new();
    let script = format!("echo ${{USE_EXISTING_CLUSTER-unset}} >> seen; {GET}");
    desk.folder.script("reset", "echo ${USE_EXISTING_CLUSTER-unset}$KUBEFAULT_ADMIN >> seen");
    for subcommand in ["exec", "matrix", "shrink --tries 1"] {
        for value in ["unset", "false", "true"] {
            let mut command = desk.command(&format!("{subcommand} --plan slow.yaml --reset ./reset"), &script);
            command.env_remove("USE_EXISTING_CLUSTER").env("KUBEFAULT_ADMIN", "127.0.0.1:0");
            run(command.envs((value != "unset").then_some(("USE_EXISTING_CLUSTER", value)))).succeeded();
            let seen = desk.folder.read("seen");
            assert!(seen.lines().count() >= 2 && seen.lines().all(|line| line == value), "{subcommand}: {seen}");
            desk.folder.write("seen", "");
        }
    }
}

#[test]
fn a_flag_that_would_have_no_effect_is_refused() {
    let desk = Desk::new();
    for (arguments, cause) in [
        ("exec --kubernetes 1.30", "--kubernetes has no effect without --lab"),
        ("exec --kubeconfig config --kubernetes 1.30", "--kubernetes has no effect without --lab"),
        ("matrix --context it --etcd 3.5", "--etcd has no effect without --lab"),
        ("shrink --bin-dir tmp", "--bin-dir has no effect without --lab"),
        ("exec --lab --bin-dir tmp", "--bin-dir tmp holds none of etcd,"),
        ("matrix --lab --allow-destructive", "--allow-destructive has no effect with --lab"),
        ("matrix --jobs 2", "--jobs needs --lab"),
    ] {
        assert_contains(&desk.run(&format!("{arguments} --plan slow.yaml"), "touch ran").exited(2).stderr, cause);
    }
    assert!(!fs::exists(desk.folder.join("ran")).unwrap());
}

#[test]
fn each_ending_has_its_exit_code_and_message() {
    let desk = Desk::new();
    desk.folder
        .write("optional.yaml", plan("- {name: a, match: {link: kube, verb: delete}, fault: hang, optional: true}"));
    for (arguments, script, code, message) in [
        ("failed-writes.yaml", "post a", 1, "the command exited with code 1"),
        ("failed-writes.yaml", GET, 3, "never fired: no"),
        ("failed-writes.yaml", "true", 3, "made no call through the proxy"),
        ("failed-writes.yaml", &format!("{GET}; exit 9"), 1, "no fault had fired"),
        ("optional.yaml", GET, 0, "not-applicable"),
        ("slow.yaml", "kill -SEGV $$", 1, "was killed by signal 11"),
        ("slow.yaml --timeout 200ms", "sleep 600", 1, "did not end within 200ms"),
        ("slow.yaml", "no-such-program", 4, "could not find or run a program"),
        ("slow.yaml -- no-such-program", "", 4, "cannot run no-such-program"),
        ("slow.yaml --reset false", "true", 4, "the --reset command exited with code 1"),
    ] {
        assert_contains(&desk.run(&format!("exec --plan {arguments}"), script).exited(code).stderr, message);
    }
}

#[test]
fn clocks_start_at_the_first_call_and_the_command_can_switch_rules() {
    let desk = Desk::new();
    let rules = "- {name: early, match: {link: kube}, when: {for: 300ms}, fault: {error: forbidden}}\n\
        - {name: later, match: {link: kube, verb: create}, when: {manual: true}, fault: {error: internal}}";
    desk.folder.write("timed.yaml", plan(rules));
    let enable = "kubectl --kubeconfig=/dev/null --server=http://$KUBEFAULT_ADMIN create --raw /v1/plans/timed/rules/later/enable -f /dev/null";
    // The sleep is the command's slow start, which outlasts the window.
    let script = format!("set -e; sleep 0.6; {GET} && exit 1; until post a; do :; done; {enable}; ! post b");
    desk.run("exec --plan timed.yaml", &script).succeeded();
}

#[test]
fn what_the_command_leaves_behind_is_ended_and_named() {
    let desk = Desk::new();
    let script = format!(
        "sleep 600 & echo $! > child; setsid sleep 600 & echo $! > daemon; env -i sleep 600 & echo $! > bare; \
         env -i setsid sleep 600 & echo $! > hidden; {GET}"
    );
    assert_contains(
        &desk.run("exec --plan slow.yaml", &script).succeeded().stderr,
        "left processes running, and they were ended: sleep",
    );
    wait_until("they are gone", || !["child", "daemon", "bare", "hidden"].iter().any(|file| desk.lives(file)));
}

#[test]
fn signals_reach_the_command_and_nothing_outlives_a_kill() {
    let script = format!(
        "trap 'echo > usr1' USR1; trap 'echo > term; exit 5' TERM; {GET}; env -i setsid sleep 600 & echo $! > daemon; echo $$ > pid; while :; do sleep 0.05; done"
    );
    for (signal, code) in [(Signal::TERM, Some(143)), (Signal::INT, Some(130)), (Signal::KILL, None)] {
        let desk = Desk::new();
        let mut running = Running::start(&mut desk.command("exec --plan slow.yaml", &script));
        desk.wait_for("pid");
        running.signal(Signal::USR1);
        desk.wait_for("usr1");
        assert_eq!(running.end_with(signal), code);
        assert_eq!(desk.folder.read("term") == "\n", signal == Signal::TERM);
        wait_until("all is gone", || {
            !desk.lives("pid") && !desk.lives("daemon") && fs::read_dir(desk.folder.join("tmp")).unwrap().count() == 1
        });
    }
}

/// `script` is util-linux's, and gives kubefault a terminal.
#[test]
fn the_command_reads_the_terminal_and_gets_each_ctrl_c_once() {
    let desk = Desk::new();
    let body = format!(
        "trap 'echo >> interrupts' INT; {GET}; test -t 0 -a -t 1 && read -r word && echo $word > word; until [ -e done ]; do sleep 0.05; done; {GET}"
    );
    desk.folder.script("command", &body);
    let mut terminal = desk.equip(Command::new("script"));
    terminal.args(["-qec", "exec kubefault exec --plan slow.yaml -- ./command", "/dev/null"]).env("SHELL", "/bin/sh");
    let mut terminal = terminal.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().expect("this test needs `script`");
    let mut keys = terminal.stdin.take().unwrap();
    keys.write_all(b"hello\n").unwrap();
    desk.wait_for("word");
    keys.write_all(b"\x03").unwrap();
    desk.wait_for("interrupts");
    desk.folder.write("done", "");
    assert!(terminal.wait().unwrap().success());
    assert_eq!([desk.folder.read("word"), desk.folder.read("interrupts")], ["hello\n", "\n"]);
}

#[test]
fn in_a_lab_the_command_meets_etcd_faults_too() {
    let desk = Desk::new();
    desk.folder.write(
        "full.yaml",
        plan("- {name: full, match: {link: etcd, verb: create, name: demo}, fault: {error: no-space}}"),
    );
    let ran =
        desk.run("exec --plan full.yaml --lab", "kubectl create configmap other && kubectl create configmap demo");
    assert_contains(&ran.exited(1).stderr, "database space exceeded");
    assert_eq!(CLUSTER.direct().get("/api/v1/namespaces/default/configmaps/other").status, 404);
}
