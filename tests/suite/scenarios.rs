//! `kubefault run`.

use std::fs;
use std::process::{Command, Stdio};

use rustix::process::Signal;

use crate::support::process::{Finished, Folder, Running, kubefault, kubefault_on, program, run};
use crate::support::{assert_contains, wait_until};

const HEADER: &str = "apiVersion: kubefault/v1\nkind: Scenario\n";
const ONLY_ETCD: &str = "lab: {apiservers: []}\n";

/// Its lab lives below the folder's `tmp`.
fn command(folder: &Folder, scenario: &str) -> Command {
    fs::create_dir_all(folder.join("tmp")).unwrap();
    let mut command = kubefault();
    command.env("TMPDIR", folder.join("tmp")).args(["run", &folder.write("it.yaml", format!("{HEADER}{scenario}"))]);
    command
}

fn run_on_etcd(body: &str) -> Finished {
    run(&mut command(&Folder::new(), &format!("{ONLY_ETCD}{body}")))
}

/// The processes whose working folder is below this one, and what is left in its `tmp`.
fn leftovers(folder: &Folder) -> Vec<String> {
    let processes = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
    let inside = processes.filter(|path| path.join("cwd").read_link().is_ok_and(|cwd| cwd.starts_with(folder.path())));
    let files = fs::read_dir(folder.join("tmp")).unwrap().flatten().map(|entry| entry.path());
    inside.chain(files).map(|path| path.display().to_string()).collect()
}

#[test]
fn the_quickstart_shows_a_timed_out_write_that_was_applied() {
    let out = Folder::new();
    let ran = run(kubefault().args(["run", "quickstart", "--junit", &out.join("junit.xml"), "--out"]).arg(out.path()));
    assert_contains(&ran.succeeded().stdout, "2 of 2 cases passed");
    assert_contains(&out.read("quickstart/fault/step-2.log"), "etcdserver: request timed out");
    assert_contains(&out.read("quickstart/control/step-2.log"), "configmap/demo created");
    assert_contains(&out.read("quickstart/fault/apiserver-1.log"), "etcdserver: request timed out");
    assert_contains(&out.read("quickstart/fault/journal.jsonl"), r#""verdict":"passed""#);
    assert_contains(&out.read("junit.xml"), r#"tests="2""#);
}

const FULL: &str = "rules: [{name: full, match: {link: etcd, verb: write}, fault: {error: no-space}}]\n";

#[test]
fn without_its_faults_a_scenario_fails() {
    let folder = Folder::new();
    let scenario = format!("{ONLY_ETCD}{FULL}steps: [symptom: {{run: etcdctl put k v, proxy: true, contains: space}}]");
    run(&mut command(&folder, &scenario)).succeeded();
    let failed = run(command(&folder, &scenario).arg("--no-faults")).exited(1);
    assert_contains(&failed.stderr, "the symptom did not appear");
    assert_contains(&failed.stderr, "seen: OK");
    assert_eq!(leftovers(&folder), [""; 0]);
}

#[test]
fn each_way_to_go_wrong_has_its_exit_code_and_reason() {
    for (body, code, reason) in [
        (format!("{FULL}steps: [run: etcdctl put k v]"), 3, "never fired: full"),
        ("steps: [run: echo oops; exit 7]".into(), 1, "exited with code 7"),
        ("steps: [{run: sleep 600, timeout: 50ms}]".into(), 1, "did not end within 50ms"),
        ("steps: [expect: {run: echo a, contains: b, within: 200ms}]".into(), 1, "seen: a"),
        ("steps: [expect: {run: mkdir once, throughout: 200ms}]".into(), 1, "File exists"),
        ("steps: [symptom: {run: 'true'}]\ncases: {a: {symptom: absent}}".into(), 1, "the symptom appeared"),
        ("steps: [symptom: {run: no-such-tool}]\ncases: {a: {symptom: absent}}".into(), 4, "could not be run"),
        ("steps: [symptom: {run: no-such | cat, contains: a}]\ncases: {a: {symptom: absent}}".into(), 4, "not be run"),
        ("steps: [run: \"echo 'sh: x: not found'; exit 7\"]".into(), 1, "exited with code 7"),
        ("steps: [expect: {run: sleep 0.4, within: 10ms}]".into(), 1, "too late"),
        ("steps: [expect: {run: echo a; head -c 17M /dev/zero, contains: a, atMost: 0}]".into(), 4, "16 MiB"),
        ("steps: [enable: absent]".into(), 2, "has no rule called `absent`"),
        ("steps: [run: 'echo ${{ absent }}']".into(), 2, "has no variable `absent`"),
    ] {
        assert_contains(&run_on_etcd(&body).exited(code).stderr, reason);
    }
}

#[test]
fn a_component_that_does_not_start_shows_its_log() {
    let scenario = "lab: {apiservers: [], etcd: {flags: [--no-such-flag]}}\nsteps: [run: 'true']";
    let stopped = run(&mut command(&Folder::new(), scenario)).exited(4);
    assert_contains(&stopped.stderr, "etcd-1 ended while starting");
    assert_contains(&stopped.stderr, "no-such-flag");
}

#[test]
fn whatever_follows_a_programs_exit_names_it_with_the_end_of_its_log() {
    let lab = "lab: {apiservers: [], programs: [{name: op, command: 'echo last words; exit 9'}]}\n";
    let wait = "wait: {log: op, contains: words, within: 60s}, sleep: 1s";
    for (body, code) in [
        (format!("steps: [{wait}, expect: {{run: 'false'}}]"), 1),
        (format!("{FULL}steps: [{wait}]"), 3),
        (format!("steps: [{wait}]"), 0),
    ] {
        let ran = run(&mut command(&Folder::new(), &format!("{lab}{body}"))).exited(code);
        assert_contains(&ran.stderr, "op has exited with code 9");
        assert_contains(&ran.stderr, "op: last words");
    }
    let stopped = run(&mut command(&Folder::new(), &format!("{ONLY_ETCD}steps: [kill: etcd-1, run: 'false']")));
    assert!(!stopped.exited(1).stderr.contains("has exited"));
}

#[test]
fn a_manual_rule_must_be_enabled_in_some_case_with_faults() {
    let folder = Folder::new();
    let manual = "match: {link: etcd}, when: {manual: true}, fault: hang";
    let check = |then: &str, steps: &str| {
        let rules = format!("rules: [{{name: used, {manual}}}, {{name: idle, {manual}, then: [{then}]}}]");
        let cases = "cases: {one: {}, two: {}, control: {faults: false}}";
        let text = format!("{HEADER}{rules}\nsteps: [{{enable: used, cases: [one]}}, run: a, {steps}]\n{cases}");
        run(kubefault().args(["check", &folder.write("it.yaml", text)]))
    };
    check("run: a", "{enable: idle, cases: [two]}").succeeded();
    for (then, steps) in
        [("run: a", "run: a"), ("run: a", "{enable: idle, cases: [control]}"), ("enable: idle", "run: a")]
    {
        assert_contains(&check(then, steps).exited(2).stderr, "`idle` is manual, and no step enables it");
    }
}

#[test]
fn a_seed_that_would_have_no_effect_or_mislabel_a_cell_is_refused() {
    let folder = Folder::new();
    let scenario = "matrix: {seed: [1, 2]}\nsteps: [run: 'true']";
    assert_contains(&run(command(&folder, scenario).arg("--seed=3")).exited(2).stderr, "names default[seed=1]");
    assert_contains(
        &run(command(&folder, scenario).args(["--seed=3", "--no-faults"])).exited(2).stderr,
        "cannot be used",
    );
}

#[test]
fn markup_and_control_characters_stay_text_in_junit() {
    let folder = Folder::new();
    let scenario = format!("{ONLY_ETCD}steps:\n- run: \"printf '<b>]]>&\\\\033[31m\\\\377'; exit 1 # \\e\"");
    run(command(&folder, &scenario).args(["--junit", &folder.join("junit.xml")])).exited(1);
    let junit = folder.read("junit.xml");
    assert_contains(&junit, "exit 1 # \\u{1b}");
    // A command's output is quoted without its colours.
    assert_contains(&junit, "&lt;b&gt;]]&gt;&amp;\u{fffd}");
}

#[test]
fn nothing_outlives_a_run_however_it_ends() {
    program("etcd");
    for (signal, code) in [(Signal::INT, Some(130)), (Signal::TERM, Some(143)), (Signal::KILL, None)] {
        let folder = Folder::new();
        let steps = "steps:\n- run: sleep 600 &\n- run: touch $SCENARIO_DIR/started; sleep 600";
        let mut running = Running::start(command(&folder, &format!("{ONLY_ETCD}{steps}")).stdout(Stdio::null()));
        wait_until("the last step runs", || fs::exists(folder.join("started")).unwrap());
        assert!(leftovers(&folder).len() >= 4, "{:?}", leftovers(&folder));

        assert_eq!(running.end_with(signal), code);
        wait_until("all is gone", || leftovers(&folder).is_empty());
    }
}

#[test]
fn a_program_is_started_and_stopped_by_steps() {
    let scenario = r#"lab:
  apiservers: []
  programs:
    - {name: polite, start: false, env: {WORD: hello}, flags: ["a b"], command: 'trap "exit 3" TERM; f() { echo "$WORD $1"; sleep 600 & wait; }; f'}
steps:
  - expect: {log: polite, contains: hello, atMost: 0}
  - start: polite
  - expect: {log: polite, contains: hello a b, within: 30s}
  - restart: polite
  - expect: {log: polite, contains: hello, atLeast: 2, within: 30s}
  - stop: polite
  - expect: {exited: polite, exit: 3}
  - start: polite
  - kill: polite
  - expect: {exited: polite, exit: 137}
  - start: etcd-1"#;
    assert_contains(
        &run(&mut command(&Folder::new(), scenario)).exited(4).stderr,
        "step 11: etcd-1 is running already",
    );
}

#[test]
fn a_stopped_program_has_time_to_shut_down_and_its_own_exit_code() {
    let folder = Folder::new();
    folder.script("operator", "trap 'sleep 0.5; echo released; exit 3' TERM; echo up; while :; do sleep 0.05; done");
    let scenario = r#"lab:
  apiservers: []
  programs:
    - {name: direct, command: $SCENARIO_DIR/operator}
    - {name: wrapped, command: "sh -c '$SCENARIO_DIR/operator & wait'"}
steps:
  - expect: {log: direct, contains: up, within: 60s}
  - expect: {log: wrapped, contains: up, within: 60s}
  - stop: [direct, wrapped]
  - expect: {log: wrapped, contains: released}
  - expect: {exited: direct, exit: 3}"#;
    run(&mut command(&folder, scenario)).succeeded();
}

#[test]
fn a_complaint_about_a_flag_does_not_hide_the_end_of_a_log() {
    let scenario = r#"lab: {apiservers: [], programs: [{name: it, command: 'echo unknown flag; seq 4000 4100; exit 1'}]}
steps: [expect: {exited: it, within: 60s}, run: "false"]"#;
    let stderr = run(&mut command(&Folder::new(), scenario)).exited(1).stderr;
    assert_contains(&stderr, "4100");
}

#[test]
fn check_finds_a_labs_mistakes_before_anything_starts() {
    let folder = Folder::new();
    for (lab, step, cause) in [
        ("{kubernetes: latest}", "run: a", "is not a version"),
        ("{kubernetes: 3.5}", "run: a", "the lab runs kubernetes 1.x from 1.9 on"),
        ("{nodes: [{apiserver: apiserver-2}]}", "run: a", "did you mean `apiserver-1`?"),
        ("{nodes: [{name: Worker_1}]}", "run: a", "host name in lower case"),
        ("{nodes: [{address: 10.0.0.1}]}", "run: a", "expected a loopback address"),
        ("{apiservers: [], schedulers: [{}]}", "run: a", "need an apiserver"),
        ("{etcd: [{config: {a: b}}]}", "run: a", "`config` has no meaning"),
        ("{programs: [{name: a}]}", "run: a", "`command` is missing"),
        ("{tools: {kubadm: 1.30}}", "run: a", "did you mean `kubeadm`?"),
        ("{apiservers: [{start: false}], webhooks: {name: a, resources: pods}}", "run: a", "starts with the lab"),
        ("{}", "restart: etcd-2", "has no component called `etcd-2`"),
        ("{}", "reboot: etcd-1", "no setting called `reboot`"),
        ("{}", "expect: {calls: {link: kube, listener: kube-2}}", "no listener fits"),
    ] {
        let file = folder.write("it.yaml", format!("{HEADER}lab: {lab}\nsteps: [{{{step}}}]"));
        assert_contains(&run(kubefault().args(["check", &file])).exited(2).stderr, cause);
    }
}

#[test]
fn a_paused_program_does_nothing_until_it_is_resumed_and_can_be_stopped() {
    let scenario = r#"
lab:
  apiservers: []
  programs: [{name: it, command: 'trap "exit 7" TERM; echo up; setsid sh -c "until rm go; do sleep 0.05; done; echo went" & wait; sleep 600 & wait'}]
steps:
  - expect: {log: it, contains: go, within: 60s}
  - {pause: it, cases: [paused]}
  - run: touch go
  - symptom: {log: it, contains: went, within: 2s}
  - resume: it
  - expect: {log: it, contains: went, within: 60s}
  - pause: it
  - stop: it
  - expect: {exited: it, exit: 7}
cases:
  paused: {symptom: absent}
  control: {symptom: present}
"#;
    assert_contains(&kubefault_on("run", scenario, &[]).succeeded().stdout, "2 of 2 cases passed");
    let idle = "lab: {apiservers: [], programs: [{name: it, command: 'true', start: false}]}\nsteps: [pause: it]";
    assert_contains(&kubefault_on("run", idle, &[]).exited(1).stderr, "it is not running");
}
