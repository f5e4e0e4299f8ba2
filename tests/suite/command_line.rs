//! `check`, and the exit codes of bad usage.

use std::net::TcpListener;

use crate::support::process::{Folder, kubefault, run};
use crate::support::{assert_contains, plan};

#[test]
fn check_says_what_each_rule_does_and_who_could_cause_it() {
    let folder = Folder::new();
    let rules = r#"- name: ambiguous
  match: {link: etcd, verb: update, resource: Node, name: "worker-*"}
  when: {after: 10s, count: 1}
  fault: {timeout: {commit: true}}
- {name: lossy, match: {link: etcd, resource: pods}, fault: {watch: drop}}"#;
    folder.write("plan.yaml", plan(rules));
    assert_eq!(
        run(kubefault().current_dir(folder.path()).args(["check", "plan.yaml"])).succeeded().stdout,
        r#"plan.yaml: a valid plan
  rule ambiguous
    on    etcd calls with verb update, resource nodes, name "worker-*"
    when  10s after the plan is loaded, one time
    does  answers "etcdserver: request timed out" after 7s, although the write is applied
    note  a correct server could cause this
  rule lossy
    on    etcd watch events with resource pods
    when  once the plan is loaded
    does  drops the event, and expires the watch when the window ends
    note  only a buggy server could cause this; a correct one guarantees that a watch delivers every event
    note  a cache that lost an event stays wrong if the proxy cannot expire its watch, so outside a lab it needs --allow-destructive
"#
    );
}

#[test]
fn check_reports_every_bad_file_and_exits_2() {
    let folder = Folder::new();
    let bad = folder.write("bad.yaml", plan("- {name: a, match: {link: etcd}, fault: hnag}"));
    let refused = run(kubefault().args(["check", &bad, &folder.join("absent.yaml")])).exited(2);
    assert_contains(&refused.stderr, "bad.yaml:4:41: rules[0].fault: `hnag` is not known here; did you mean `hang`?");
    assert_contains(&refused.stderr, "absent.yaml: cannot be read");
}

#[test]
fn a_proxy_that_cannot_start_says_why() {
    let folder = Folder::new();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let in_use = format!("--etcd={}=http://127.0.0.1:1", taken.local_addr().unwrap());
    let lasting = folder.write("p.yaml", plan("- {name: a, match: {link: etcd}, fault: {rewind: frozen}}"));
    let route = "--etcd=127.0.0.1:0=http://127.0.0.1:1";
    for (flags, code, cause) in [
        (&["--etcd=127.0.0.1:0"][..], 2, "expected LISTEN=URL"),
        (&["--etcd=12379=http://127.0.0.1:1"], 2, "is not HOST:PORT"),
        (&["--etcd=127.0.0.1:0=127.0.0.1:1"], 2, "is not a URL"),
        (&["--etcd=127.0.0.1:0=https://127.0.0.1:1"], 2, "needs --upstream-ca"),
        (&[route, "--plan", &lasting], 2, "--allow-destructive"),
        (&[route, "--journal", &folder.join("no/such/folder")], 4, "cannot write the journal"),
        (&[&in_use], 4, "cannot listen on"),
    ] {
        assert_contains(&run(kubefault().arg("proxy").args(flags)).exited(code).stderr, cause);
    }
}

#[test]
fn a_result_that_cannot_be_written_is_an_error_unless_its_reader_has_left() {
    let show_into =
        |stdout: std::process::Stdio| kubefault().args(["show", "slow-disk"]).stdout(stdout).output().unwrap();
    let to_full_disk = show_into(std::fs::File::options().write(true).open("/dev/full").unwrap().into());
    assert_eq!(to_full_disk.status.code(), Some(4));
    assert_contains(&String::from_utf8_lossy(&to_full_disk.stderr), "cannot write to stdout: No space left");
    let (_, without_reader) = std::io::pipe().unwrap();
    assert!(show_into(without_reader.into()).status.success());
}
