//! A scenario's `matrix`, and the reproducers of its cases.

use crate::support::assert_contains;
use crate::support::process::{Finished, Folder, kubefault, run};

const HEADER: &str = "apiVersion: kubefault/v1\nkind: Scenario\n";

fn in_folder(folder: &Folder, arguments: &str) -> Finished {
    run(kubefault().current_dir(folder.path()).args(arguments.split(' ')))
}

fn check(body: &str) -> Finished {
    let folder = Folder::new();
    folder.write(
        "it.yaml",
        format!(
            "{HEADER}vars: {{c: none}}\nsteps: [run: 'echo ${{{{ a }}}} ${{{{ matrix.b }}}} ${{{{ c }}}}']\n{body}"
        ),
    );
    in_folder(&folder, "check it.yaml")
}

fn cells(body: &str) -> Vec<String> {
    let said = check(body).succeeded().stdout;
    let names = said.lines().filter_map(|line| line.strip_prefix("  case ")?.split(':').next());
    names
        .zip(said.lines().filter_map(|line| line.split("echo ").nth(1)))
        .map(|(name, values)| format!("{name} {values}"))
        .collect()
}

#[test]
fn include_and_exclude_work_as_in_github_actions() {
    assert_eq!(
        cells("matrix: {a: [1.30, 2], b: [x, y], exclude: [{a: 2, b: y}], include: [{b: x, c: extra}, {a: 3, b: z}]}"),
        [
            "default[a=1.30,b=x] 1.30 x extra",
            "default[a=1.30,b=y] 1.30 y none",
            "default[a=2,b=x] 2 x extra",
            "default[a=3,b=z] 3 z none"
        ]
    );
    assert_eq!(
        cells(
            "matrix: {a: [1, 2], b: x, exclude: [{case: free, a: 1}], include: [{a: 2, c: extra}]}\ncases: {free: {}, fixed: {vars: {a: 9}}}"
        ),
        ["free[a=2,b=x] 2 x extra", "fixed[b=x] 9 x none"]
    );
}

#[test]
fn a_matrix_that_would_mislead_is_refused() {
    let many = format!("{:?}", Vec::from_iter(0..17));
    for (matrix, cause) in [
        ("{a: 1, b: 1, version: [1, 2]}", "nothing uses `${{ version }}`"),
        ("{a: 1, b: 1, exclude: [{a: 2}]}", "`2` is not known here"),
        ("{a: 1, b: 1, exclude: [{aa: 1}]}", "did you mean `a`?"),
        ("{a: 1, b: 1, exclude: [{case: other}]}", "`other` is not known here"),
        ("{a: 1, b: 1, exclude: [{a: 1}]}", "makes 0 cells"),
        ("{a: [1, 1], b: 1}", "given twice"),
        ("{a: [], b: 1}", "the list is empty"),
        ("{a: 1, b: 1, seed: [x]}", "not a whole number"),
        (&format!("{{a: {many}, b: {many}}}"), "limit of 256"),
    ] {
        assert_contains(&check(&format!("matrix: {matrix}")).exited(2).stderr, cause);
    }
}

#[test]
fn a_failed_cell_leaves_a_scenario_that_fails_alike() {
    let folder = Folder::new();
    let body = r#"matrix: {seed: [1, 2], key: [a/b, safe]}
lab: {apiservers: [], etcd: [{cases: [control]}, {cases: [faulty]}]}
rules: [{name: dice, match: {link: etcd, verb: write}, when: {probability: 0.5}, fault: {error: no-space}}]
steps:
  - {run: exit 1, cases: [control]}
  - expect: {log: etcd-2, contains: ready, within: 30s}
    cases: [faulty]
  - {run: '. "$SCENARIO_DIR/writes"; [ "${{ key }}" = safe ] # hush', proxy: true}
cases: {faulty: {}, control: {faults: false}}"#;
    folder.write("it.yaml", format!("{HEADER}{body}"));
    folder.write("writes", "for n in 1 2 3 4 5 6; do etcdctl put k v > /dev/null 2>&1 || printf '%s ' $n; done");
    let ran = in_folder(&folder, "run it.yaml --case faulty --jobs 2 --out out").exited(1);
    assert_contains(&ran.stdout, "2 of 4 cases passed");
    assert_contains(&ran.stderr, "run it again: kubefault run out/it/faulty/seed-2-key-a-b/repro.yaml");
    let lost = |cell: &str| folder.read(&format!("{cell}/step-3.log"));
    assert_ne!(lost("out/it/faulty/seed-1-key-a-b"), lost("out/it/faulty/seed-2-key-a-b"));
    assert!(!folder.read("out/it/faulty/seed-2-key-a-b/journal.jsonl").contains("hush"));
    assert!(!folder.read("out/it/faulty/seed-2-key-a-b/repro.yaml").contains("probability"));
    assert_contains(&folder.read("out/report.html"), "2. expect etcd-2");

    in_folder(&folder, "run out/it/faulty/seed-2-key-a-b/repro.yaml --seed 9 --out again").exited(1);
    assert_eq!(folder.read("again/repro/faulty/step-2.log"), lost("out/it/faulty/seed-2-key-a-b"));

    for shard in ["1/2", "2/2"] {
        in_folder(&folder, &format!("run it.yaml --case faulty --shard {shard} --out parts"));
    }
    let grid = |path| in_folder(&folder, &format!("report {path}")).exited(1).stdout;
    assert_eq!(grid("parts"), grid("out"));
}
