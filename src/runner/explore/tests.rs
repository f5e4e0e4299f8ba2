//! What is learnt from made-up recordings: which ends differ, and which trials follow.

use std::time::Duration;

use jiff::Timestamp;

use super::baseline::Baseline;
use super::derive::{Deriver, SecondFaults};
use super::learn::lease_of;
use super::order::most_novel_first;
use super::recording::{RecordedCall, Recording};
use super::spec::{Selector, to_yaml};
use super::symptom::{Difference, Proof, Symptom};
use super::trial::{CallTarget, Timing};
use super::workload::Script;
use super::{Filter, Kind, Trial, Workload, slug};
use crate::lab::state::{Change, Id, LEADER_ANNOTATION, Line, Masks, StoredObject};
use crate::rules::document::Source;
use crate::rules::model::{Call, EventType, Verb, Word};
use crate::runner::scenario::{Mark, read_scenarios};

fn pod(name: &str) -> Id {
    Id { group: String::new(), resource: "pods".into(), namespace: "default".into(), name: name.into() }
}

/// Each object is `NAME PATH=VALUE..`. A name that comes twice was created twice.
fn ending_with(objects: &[&str]) -> Recording {
    let mut entries: Vec<StoredObject> = Vec::new();
    for mut words in objects.iter().map(|object| object.split(' ')) {
        let name = words.next().unwrap();
        let pairs = words.map(|word| word.split_once('=').unwrap());
        let lines = Some(pairs.map(|(path, value)| Line { path: path.into(), value: value.into() }).collect());
        let earlier = entries.pop_if(|entry| entry.id.name == name).map_or(0, |entry| entry.times_created);
        entries.push(StoredObject {
            id: pod(name),
            steady_name: name.into(),
            lines,
            times_created: earlier + 1,
            ..StoredObject::default()
        });
    }
    Recording { entries, ..Recording::default() }
}

fn differences(end: &[&str]) -> Vec<String> {
    let masks = Masks::new(Vec::new());
    let clean =
        ["1", "2", "3"].map(|run| ending_with(&[&format!("db size=2 token={run}"), &format!("web-{run} size=1")]));
    let found = Baseline::learn(&clean, &masks).unwrap().differences(&ending_with(end), &masks);
    found.iter().map(|each| format!("{} {}: {}", each.family.name, each.kind, each.detail)).collect()
}

#[test]
fn what_differs_between_clean_runs_is_no_difference() {
    assert_eq!(differences(&["db size=2 token=9 metadata.generation=4", "web-9 size=1"]), [""; 0]);
}

#[test]
fn each_kind_of_difference_is_named() {
    for (end, expected) in [
        (&["db size=2"][..], "web-* is missing: 0 at the end, and 1 without faults"),
        (&["db size=2", "web-8 size=1", "web-9 size=1"], "web-* is left over: 2 at the end, and 1 without faults"),
        (&["db size=3", "web-9 size=1"], r#"db differs: size is "3", and "2" without faults"#),
        (&["db size=2 more=1", "web-9 size=1"], r#"db differs: more is "1", and absent without faults"#),
    ] {
        assert_eq!(differences(end), [expected]);
    }
}

#[test]
fn conditions_are_compared_until_a_run_has_had_two_of_one_type() {
    let masks = Masks::new(Vec::new());
    let baseline = Baseline::learn(&[ending_with(&["db status.state=ready"])], &masks).unwrap();
    let paths = |run: &Recording| Vec::from_iter(baseline.differences(run, &masks).into_iter().map(|it| it.path));
    let after_an_error = ending_with(&["db status.state=ready status.conditions[error].status=True"]);
    assert_eq!(paths(&after_an_error), ["status.conditions[error].status"]);

    let mut repeating = ending_with(&["db status.state=error status.conditions.repeats=1"]);
    let changed = vec!["status.conditions.repeats".into()];
    repeating.changes.push(Change {
        id: pod("db"),
        event: EventType::Modified,
        revision: 1,
        paths: changed,
        garbage_since: None,
    });
    assert_eq!(paths(&repeating), ["status.state"]);
    assert_eq!(paths(&after_an_error), [""; 0]);
}

#[test]
fn a_field_that_should_be_absent_is_sought_whatever_its_value() {
    let masks = Masks::new(Vec::new());
    let clean = [ending_with(&["db size=2"])];
    let found =
        Baseline::learn(&clean, &masks).unwrap().differences(&ending_with(&["db size=2 error=port-4321"]), &masks);
    assert!(matches!(&found[0].proof, Proof::Count { has: Some(has), most: 0, .. } if has.as_str() == "error=*"));
}

#[test]
fn a_value_that_could_be_a_checksum_is_compared_and_not_written() {
    let masks = Masks::new(Vec::new());
    let baseline = Baseline::learn(&[ending_with(&["db sum=9f86d081884c"])], &masks).unwrap();
    for (end, detail, check) in [
        ("db sum=60303ae22b99", "sum has another value than without faults", "sameWithoutFaults"),
        ("db sum=none", r#"sum is "none", and set without faults"#, "sameWithoutFaults"),
        ("db", "sum is absent, and set without faults", "has:sum=*"),
    ] {
        let first = baseline.differences(&ending_with(&[end]), &masks).remove(0);
        assert_eq!(first.detail, detail);
        with_workload("run: a", |workload| {
            let mut script = workload.script(Duration::ZERO, TIMING.quiet, TIMING.patience);
            Symptom::State { first: Box::new(first), others: Vec::new() }.expose(
                &mut script,
                workload,
                TIMING.patience,
            );
            let last = steps_of(&script).pop().unwrap();
            assert!(last.contains(check) && !last.contains("9f86") && !last.contains("6030"), "{last}");
            assert_eq!(workload.read(&script).err(), None);
        });
    }
}

/// The target watches pods, and makes each write at the given step. Step `n` begins at second `n`.
fn recording_of(writes: &[(usize, Verb, &str)]) -> Recording {
    let at = |step: usize| Timestamp::UNIX_EPOCH + Duration::from_secs(step as u64);
    let recorded = |step, verb, id: &Id, revision| RecordedCall {
        call: Call { verb: Some(verb), object: id.object(), ..Call::default() },
        began: at(step),
        ended: at(step),
        has_succeeded: true,
        revision,
        takes_old_data: verb == Verb::List,
        ..RecordedCall::default()
    };
    let mut run = Recording {
        calls: [Verb::List, Verb::Watch].map(|verb| recorded(0, verb, &pod(""), 0)).into(),
        ..Recording::default()
    };
    for ((step, verb, name), revision) in writes.iter().zip(1..) {
        let (event, paths) = match verb {
            Verb::Create => (EventType::Added, Vec::new()),
            Verb::Delete => (EventType::Deleted, Vec::new()),
            _ => (EventType::Modified, vec!["spec.size".into()]),
        };
        run.marks.extend((run.marks.len()..=*step).map(|step| Mark { time: at(step), revision: revision - 1 }));
        run.calls.push(recorded(*step, *verb, &pod(name), revision));
        run.changes.push(Change { id: pod(name), event, revision, paths, garbage_since: None });
    }
    run
}

/// The target has a lease.
fn derive(run: &Recording) -> Vec<Trial> {
    let (naming, masks) = (Default::default(), Masks::new(Vec::new()));
    let deriver = Deriver::new(run, &[0, 1, 2, 3], &naming, &masks);
    most_novel_first(deriver.trials(true), &deriver.changing_resources())
}

#[test]
fn a_run_with_too_many_distinct_calls_is_known_to_be_cut_off() {
    let is_cut_off = |objects: usize| {
        let names = Vec::from_iter((0..objects).map(|index| format!("pod-{index}")));
        let run = recording_of(&Vec::from_iter(names.iter().map(|name| (0, Verb::Create, &**name))));
        Deriver::new(&run, &[0], &Default::default(), &Masks::new(Vec::new())).is_cut_off(&[])
    };
    assert_eq!([10, 2001].map(is_cut_off), [false, true]);
}

fn trials_of(writes: &[(usize, Verb, &str)]) -> Vec<Trial> {
    derive(&recording_of(writes))
}

/// Sorted.
fn subjects(trials: &[Trial], kind: Kind) -> Vec<String> {
    let mut subjects = Vec::new();
    with_workload("run: a, run: b, run: c", |workload| {
        subjects.extend(trials.iter().filter(|trial| trial.kind() == kind).map(|trial| trial.subject(workload)));
    });
    subjects.sort();
    subjects
}

const LIFE: [(usize, Verb, &str); 5] = [
    (0, Verb::Create, "a"),
    (0, Verb::Update, "a"),
    (0, Verb::Update, "a"),
    (1, Verb::Delete, "a"),
    (2, Verb::Create, "a"),
];

#[test]
fn of_the_groups_that_the_target_never_uses_only_one_has_its_discovery_fail() {
    let mut run = recording_of(&LIFE);
    let get = |call: Call| RecordedCall {
        call: Call { verb: Some(Verb::Get), ..call },
        has_succeeded: true,
        ..RecordedCall::default()
    };
    for path in ["/apis", "/apis/batch/v1", "/apis/policy/v1", "/openapi/v3/apis/policy/v1", "/apis/apps/v1"] {
        run.calls.push(get(Call { path: Some(path.into()), ..Call::default() }));
    }
    let deployment = Id { group: "apps".into(), resource: "deployments".into(), ..pod("web") };
    run.calls.push(get(Call { object: deployment.object(), ..Call::default() }));
    let trials = derive(&run);
    let mut paths = Vec::from_iter(trials.into_iter().filter_map(|trial| match trial {
        Trial::Call { kind: Kind::Error, aim } => aim.series.path,
        _ => None,
    }));
    paths.sort();
    assert_eq!(paths, ["/apis", "/apis/apps/v1", "/apis/batch/v1"]);
}

#[test]
fn trials_are_picked_by_any_name_of_their_resource() {
    let trials = trials_of(&LIFE);
    let filter = |name: &str| Filter { kinds: vec![Kind::Crash], resources: vec![name.into()] };
    let count = |name| trials.iter().filter(|trial| filter(name).admits(trial)).count();
    assert_eq!(["pods", "Pod", "po", "pods.apps", "secrets"].map(count), [5, 5, 5, 0, 0]);
    assert_eq!(filter("po").check(&trials), Ok(()));
    let refusal = "no trial is about the resource `pds`; there are trials about pods";
    assert_eq!(filter("pds").check(&trials), Err(refusal.into()));
}

#[test]
fn the_first_trials_have_every_kind() {
    // These two need a webhook, and a trial that has run.
    let derived =
        Vec::from_iter(Kind::ALL.iter().copied().filter(|kind| ![Kind::Webhook, Kind::SecondFault].contains(kind)));
    let mut kinds: Vec<Kind> = trials_of(&LIFE).iter().take(derived.len() + 4).map(Trial::kind).collect();
    kinds.sort();
    kinds.dedup();
    assert_eq!(kinds, derived);
}

#[test]
fn every_write_gets_a_crash_and_alike_calls_share_one_failure() {
    let updates_with = |sought: Kind| {
        let is_it = |trial: &&Trial| trial.kind() == sought && trial.topic() == "update pods";
        trials_of(&LIFE).iter().filter(is_it).count()
    };
    assert_eq!([Kind::Crash, Kind::Error, Kind::Conflict].map(updates_with), [2, 1, 1]);
}

#[test]
fn only_what_a_correct_cluster_can_do_is_tried() {
    for trial in trials_of(&LIFE) {
        let is_possible = match trial.kind() {
            Kind::Conflict => ["update pods", "delete pods"].contains(&&*trial.topic()),
            Kind::LostReply | Kind::Crash => !["list pods", "watch pods"].contains(&&*trial.topic()),
            _ => true,
        };
        assert!(is_possible, "{trial:?}");
    }
    let mut asks_for_fresh_data = recording_of(&LIFE);
    asks_for_fresh_data.calls.iter_mut().for_each(|recorded| recorded.takes_old_data = false);
    let trials = derive(&asks_for_fresh_data);
    assert!(trials.iter().all(|trial| trial.kind() != Kind::Stale));
}

#[test]
fn a_deletion_is_repeated_once_it_has_been_undone_and_before_it_is_due_again() {
    let trials = trials_of(&[(0, Verb::Delete, "a"), (1, Verb::Create, "a"), (2, Verb::Delete, "a")]);
    let first_deletion = |write: &CallTarget| write.task == 0;
    let times = trials.iter().filter_map(|trial| match trial {
        Trial::Stale { write, task, .. } | Trial::Pause { write, task } if first_deletion(write) => Some(*task),
        _ => None,
    });
    assert_eq!(times.collect::<Vec<_>>(), [2, 2, 2]);
    let of_one_cache = subjects(&trials, Kind::Stale).into_iter().filter(|subject| subject.starts_with("pods before"));
    assert_eq!(of_one_cache.count(), 2);
}

#[test]
fn a_later_call_is_counted_from_its_own_step() {
    let expected = [
        "create pods default/a",
        "create pods default/a at step 2",
        "delete pods default/a",
        "update pods default/a",
        "update pods default/a #2",
    ];
    assert_eq!(subjects(&trials_of(&LIFE), Kind::Crash), expected);
}

#[test]
fn a_cache_lags_after_each_action_and_each_further_write() {
    let expected = [
        "events of pods after update pods default/a",
        "events of pods at step 1",
        "events of pods at step 2",
        "events of pods at the start of mine",
    ];
    assert_eq!(subjects(&trials_of(&LIFE), Kind::Stall), expected);
}

#[test]
fn what_client_go_repeats_by_itself_is_tried_once_for_each_verb() {
    let mut run = recording_of(&[(0, Verb::Create, "a"), (1, Verb::Create, "b")]);
    assert_eq!(subjects(&derive(&run), Kind::Throttle).len(), 4);
    run.calls.iter_mut().for_each(|recorded| recorded.is_from_client_go = true);
    assert_eq!(
        subjects(&derive(&run), Kind::Throttle),
        ["create pods default/a", "list pods in default", "watch pods in default"]
    );
    assert_eq!(subjects(&derive(&run), Kind::Error).len(), 4);
}

#[test]
fn a_second_fault_is_on_a_retry_or_a_call_that_no_clean_run_makes() {
    let clean = [recording_of(&[(0, Verb::Create, "a"), (2, Verb::Update, "a")])];
    let naming = Default::default();
    let second_faults = SecondFaults::new(&clean, &naming);
    let is_first = |trial: &Trial| trial.kind() == Kind::Error && trial.topic() == "create pods";
    let first = derive(&clean[0]).into_iter().find(is_first).unwrap();
    let mut run =
        recording_of(&[(0, Verb::Create, "a"), (1, Verb::Delete, "a"), (1, Verb::Create, "a"), (2, Verb::Update, "a")]);
    run.firings.insert("error".into(), Timestamp::UNIX_EPOCH);
    let trials = second_faults.after(&first, &run, &naming);
    let expected = ["crash delete pods", "error create pods", "error delete pods"];
    assert_eq!(
        subjects(&trials, Kind::SecondFault),
        expected.map(|it| format!("{it} default/a after error create pods default/a"))
    );
    assert!(second_faults.after(&first, &run, &naming).is_empty());
    with_workload("run: a", |workload| {
        trials.iter().for_each(|trial| assert_eq!(workload.read(&trial.script(workload, TIMING)).err(), None));
    });
}

#[test]
fn an_object_is_made_again_only_if_no_request_lies_between_its_deletion_and_its_creation() {
    let masks = Masks::new(Vec::new());
    let baseline = Baseline::learn(&[ending_with(&["a size=1"])], &masks).unwrap();
    let differences_with = |requests: Vec<usize>| {
        let history = recording_of(&[(0, Verb::Create, "a"), (1, Verb::Delete, "a"), (2, Verb::Create, "a")]);
        let run = Recording { entries: ending_with(&["a size=1", "a size=1"]).entries, requests, ..history };
        Vec::from_iter(baseline.differences(&run, &masks).iter().map(Difference::headline))
    };
    assert_eq!(differences_with(vec![0]), ["pods default/a is deleted and made again"]);
    assert_eq!(differences_with(vec![0, 2]), [""; 0]);
}

#[test]
fn garbage_that_is_collected_after_the_next_request_is_not_made_again() {
    let masks = Masks::new(Vec::new());
    let baseline = Baseline::learn(&[ending_with(&["a size=1"])], &masks).unwrap();
    let differences_if_garbage = |changes: &[usize]| {
        let mut history = recording_of(&[(0, Verb::Create, "a"), (1, Verb::Delete, "a"), (2, Verb::Create, "a")]);
        changes.iter().for_each(|index| history.changes[*index].garbage_since = Some(1));
        let run =
            Recording { entries: ending_with(&["a size=1", "a size=1"]).entries, requests: vec![0, 1], ..history };
        baseline.differences(&run, &masks).len()
    };
    assert_eq!([&[][..], &[1], &[1, 2]].map(differences_if_garbage), [1, 0, 0]);
}

#[test]
fn what_the_target_wrote_comes_first_and_endpoints_count_only_if_it_writes_some() {
    let masks = Masks::new(Vec::new());
    let baseline = Baseline::learn(&[ending_with(&[])], &masks).unwrap();
    let mut run =
        Recording { entries: ending_with(&["a", "b", "c"]).entries, ..recording_of(&[(0, Verb::Create, "b")]) };
    run.entries[2].id.resource = "endpoints".into();
    let names =
        |run: &Recording| Vec::from_iter(baseline.differences(run, &masks).into_iter().map(|it| it.family.name));
    assert_eq!(names(&run), ["b", "a"]);
    run.calls.last_mut().unwrap().call.object = run.entries[2].id.object();
    assert_eq!(names(&run), ["c", "a", "b"]);
}

#[test]
fn clean_runs_may_differ_in_endpoints_unless_the_target_writes_some() {
    let is_repeatable = |written: &str| {
        let mut run = Recording { entries: ending_with(&["a"]).entries, ..recording_of(&[(0, Verb::Create, "a")]) };
        run.entries[0].id.resource = "endpoints".into();
        run.calls.last_mut().unwrap().call.object.resource = Some(written.into());
        let masks = Masks::new(Vec::new());
        let needs_no_wait = run.object_counts(&masks).is_empty();
        [needs_no_wait, Baseline::learn(&[run, ending_with(&[])], &masks).is_ok()]
    };
    assert_eq!(["pods", "endpoints"].map(is_repeatable), [[true; 2], [false; 2]]);
}

#[test]
fn a_successor_that_exits_fails_a_check_that_only_the_fault_sets_off() {
    with_workload("run: a, run: b", |workload| {
        for trial in trials_of(&LIFE).into_iter().filter(Trial::has_successor) {
            let mut script = trial.script(workload, TIMING);
            Symptom::SuccessorExit.expose(&mut script, workload, TIMING.patience);
            let scenario = workload.read(&script).unwrap();
            let last = scenario.cases[0].reactions[0].steps.last().unwrap();
            assert_eq!(last.action.to_string(), "expect  mine-2 is running, throughout 10s");
        }
    });
}

#[test]
fn a_slug_is_a_plain_file_name_that_tells_texts_apart() {
    let [one, other] = ["../a b", "a/b"].map(slug);
    assert!(one != other && one.starts_with("a-b-") && other.starts_with("a-b-"), "{one} {other}");
    assert!(slug(&"long ".repeat(100)).len() < 100);
}

#[test]
fn a_lease_counts_in_either_form_if_the_target_writes_it() {
    let annotation = format!(r#"lock {LEADER_ANNOTATION}={{"holderIdentity":"a","leaseDurationSeconds":15,"more":1}}"#);
    for lock in ["lock spec.leaseDurationSeconds=15", &annotation] {
        let lease_after_writing = |name| {
            lease_of(&Recording { entries: ending_with(&[lock]).entries, ..recording_of(&[(0, Verb::Update, name)]) })
        };
        assert_eq!(["lock", "other"].map(lease_after_writing), [Some(Duration::from_secs(15)), None]);
    }
}

#[test]
fn resources_of_one_name_in_two_groups_are_told_apart() {
    let foreign = Id { group: "example.com".into(), ..pod("a") };
    assert_eq!([pod("a").to_string(), foreign.to_string()], ["pods default/a", "pods.example.com default/a"]);
    assert_eq!(to_yaml(&Selector::of(&pod("a")))["group"], "");
}

const TIMING: Timing =
    Timing { patience: Duration::from_secs(10), quiet: Duration::from_secs(2), takeover: Duration::ZERO };

/// Its target is `mine`, whose start is task 0.
fn with_workload(steps: &str, test: impl FnOnce(&Workload)) {
    let lab = "{programs: [{name: mine, command: 'true'}]}";
    let text = format!("apiVersion: kubefault/v1\nkind: Scenario\nlab: {lab}\nsteps: [{steps}]");
    let scenarios = read_scenarios(&Source::from_bytes("test", text.as_bytes()).unwrap(), "it.yaml".as_ref()).unwrap();
    test(&Workload::new(&scenarios[0], &scenarios[0].cases[0], "mine").unwrap());
}

fn steps_of(script: &Script) -> Vec<String> {
    script.steps.iter().map(|(_, step)| serde_json::to_string(step).unwrap().replace('"', "")).collect()
}

#[test]
fn every_trial_is_a_valid_scenario_whatever_the_names() {
    with_workload("run: a, run: b", |workload| {
        for name in ["a", r#"system:"a", {b}: #c"#, "${{ a }}", "\u{7}é"] {
            for trial in trials_of(&LIFE.map(|(step, verb, _)| (step, verb, name))) {
                assert_eq!(workload.read(&trial.script(workload, TIMING)).err(), None, "{trial:?}");
            }
        }
    });
}

#[test]
fn no_trial_restarts_a_target_that_the_workload_has_stopped() {
    with_workload("stop: mine", |workload| {
        let trials = trials_of(&[(0, Verb::Create, "a"), (1, Verb::Delete, "a")]);
        let restarts =
            trials.iter().filter(|trial| [Kind::Crash, Kind::Stale].contains(&trial.kind()) || trial.has_successor());
        let left: Vec<String> = restarts.filter(|trial| trial.fits(workload)).map(Trial::topic).collect();
        assert_eq!(left, ["create pods"]);
    });
}

#[test]
fn an_exit_is_checked_before_the_workload_can_cover_it_up() {
    with_workload("restart: mine, stop: mine", |workload| {
        let mut script = workload.script(Duration::ZERO, TIMING.quiet, TIMING.patience);
        Symptom::Exit { code: Some(1), clean: None }.expose(&mut script, workload, TIMING.patience);
        let runs = "{expect:{running:mine}}";
        assert_eq!(steps_of(&script)[1..], [runs, "{restart:mine}", runs, "{stop:mine}", "{settle:2s,timeout:10s}"]);
    });
}

#[test]
fn a_fault_stretches_every_limit_that_it_could_break() {
    with_workload("{run: a, timeout: 5s}, expect: {run: b, timeout: 5s, within: 7s}, expect: {run: c}", |workload| {
        let stretched =
            |seconds| steps_of(&workload.script(Duration::from_secs(seconds), TIMING.quiet, TIMING.patience));
        let expected = ["{run:a,timeout:15s}", "{expect:{run:b,timeout:15s,within:17s}}", "{expect:{run:c}}"];
        assert_eq!(stretched(10)[1..4], expected);
        assert_eq!(stretched(180)[3], "{expect:{run:c,timeout:5m}}");
    });
}

/// Such a count takes in the whole run, so the wait would be over at once.
#[test]
fn no_trial_waits_for_calls_that_may_have_come_before() {
    with_workload("run: a, run: b", |workload| {
        let steps = trials_of(&LIFE).into_iter().flat_map(|trial| steps_of(&trial.script(workload, TIMING)));
        let waits: Vec<String> = steps.filter(|step| step.starts_with("{wait:")).collect();
        assert!(waits.contains(&"{wait:{fired:stale,within:10s}}".into()));
        assert!(waits.iter().all(|wait| !wait.contains("calls:") || wait.contains("over:")), "{waits:?}");
    });
}

#[test]
fn a_count_is_checked_only_on_the_side_that_is_wrong() {
    let masks = Masks::new(Vec::new());
    let clean = [ending_with(&["db size=2"])];
    let baseline = Baseline::learn(&clean, &masks).unwrap();
    for (end, bound) in [(&[][..], "name:db},atLeast:1,within"), (&["db size=2", "more"], "name:more},atMost:0,within")]
    {
        let first = baseline.differences(&ending_with(end), &masks).remove(0);
        with_workload("run: a", |workload| {
            let mut script = workload.script(Duration::ZERO, TIMING.quiet, TIMING.patience);
            Symptom::State { first: Box::new(first), others: Vec::new() }.expose(
                &mut script,
                workload,
                TIMING.patience,
            );
            let check = steps_of(&script).pop().unwrap();
            assert!(check.contains(bound), "{check}");
        });
    }
}

#[test]
fn a_storm_is_named_by_its_commonest_call() {
    assert_eq!(recording_of(&[LIFE[0], LIFE[1], LIFE[2]]).commonest_call(), "update pods");
}
