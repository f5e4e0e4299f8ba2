//! `shrink`.

use super::Desk;
use crate::support::{assert_contains, plan};

const NOISY: &str = "- {name: slow, match: {link: kube}, fault: {delay: 1ms}}
- {name: idle, match: {link: kube, verb: watch}, fault: hang}
- {name: refused, match: {link: kube, verb: create}, when: {nth: 1}, fault: {error: internal}}
- {name: lost, match: {link: kube, verb: create}, when: {nth: [2, 4]}, fault: {timeout: {after: 1ms, commit: true}}}";

/// It repeats a write that failed, and gives up if the second object then exists already.
const CLIENT: &str = r#"for name in a b; do until post $name-$$ 2> error; do grep -q exists error && { [ $name = a ] && break; exit 1; }; done; done"#;

#[test]
fn a_plan_is_cut_down_to_the_one_firing_that_matters() {
    let desk = Desk::new();
    desk.folder.write("noisy.yaml", plan(NOISY));
    let ran = desk.run("shrink --plan noisy.yaml --tries 1 --out small", CLIENT).exited(1);
    assert_contains(&ran.stdout, "# 1 rule (lost), 1 firing: failed 1 of 1");
    assert_contains(&desk.folder.read("small/repro.yaml"), "when: {nth: [2]}");
    assert_contains(&desk.run_again(&ran.stderr).exited(1).stderr, "exited with code 1");
}

#[test]
fn a_test_that_fails_only_at_times_is_shrunk_and_counted() {
    let desk = Desk::new();
    desk.folder.write("two.yaml", plan(&format!("{}\n{}", super::SLOW, super::FAILED_WRITES)));
    let ran = desk
        .run("shrink --plan two.yaml --tries 4", "post a-$$ || { echo >> hits; [ $(($(wc -l < hits) % 2)) = 1 ]; }")
        .exited(1);
    assert_contains(&ran.stdout, "# 1 rule (no), 1 firing: failed 2 of 4");
    assert_contains(&ran.stderr, "without faults: passed 4 of 4");
}

#[test]
fn a_failure_that_does_not_come_again_or_that_lingers_gives_no_reproducer() {
    let desk = Desk::new();
    desk.folder.write("dice.yaml", plan(&super::FAILED_WRITES.replace("fault:", "when: {probability: 0.999}, fault:")));
    let once = desk.run("shrink --plan dice.yaml --tries 1", "post a-$$ || ! mkdir once").exited(3);
    assert_contains(&once.stdout, "failed once, and then 0 of 1");
    let spoils_the_cluster = "post a-$$ || touch spoilt; [ ! -e spoilt ]";
    let lingering = desk.run("shrink --plan failed-writes.yaml --tries 1", spoils_the_cluster).exited(4);
    assert_contains(&lingering.stderr, "even without faults");
}

#[test]
fn there_is_nothing_to_shrink_unless_the_plan_is_the_cause() {
    let desk = Desk::new();
    let shrink = |plan, script| desk.run(&format!("shrink --plan {plan}.yaml --tries 2"), script);
    assert_contains(&shrink("slow", "post a-$$").succeeded().stdout, "failed 0 of 2, so there is nothing to shrink");
    assert_contains(&shrink("failed-writes", "true").exited(3).stderr, "never fired");
    assert_contains(&shrink("slow", "false").exited(4).stderr, "even without faults");
    let every_other_run = "post a-$$; echo >> runs; [ $(($(wc -l < runs) % 2)) = 1 ]";
    assert_contains(&shrink("slow", every_other_run).exited(4).stderr, "even without faults");
}
