use proptest::prelude::*;

use super::cause::Cause;
use super::*;
use crate::rules::catalog;
use crate::rules::model::{Link, Preset};

const HEADER: &str = "apiVersion: kubefault/v1\nkind: Plan\n";
const CLEAN: &str = "apiVersion: kubefault/v1
kind: Plan
rules:
  - name: a
    match: {link: etcd, verb: get, resource: nodes, name: wörker-😀}
    fault: {delay: 1s}
  - name: b
    match: {link: etcd, verb: get, resource: pods, name: wörker-😀}
    fault: hang
";

fn load(bytes: impl AsRef<[u8]>) -> Result<Plan, String> {
    let plan = Source::from_bytes("plan.yaml", bytes.as_ref()).and_then(|source| Plan::from_source(&source, None));
    plan.map_err(|invalid| invalid.to_string())
}

fn rule(settings: &str) -> String {
    format!("{HEADER}rules:\n- {{name: it, {settings}}}\n")
}

#[track_caller]
fn assert_refused(file: impl AsRef<[u8]>, cause: &str) {
    let message = load(file).expect_err(cause);
    assert!(message.contains(cause), "`{cause}` is missing from:\n{message}");
}

#[test]
fn files_as_people_save_them_load_like_clean_ones() {
    let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<u8>>();
    let (first, second) = CLEAN.split_at(CLEAN.find("  - name: b").unwrap());
    let with_anchors = format!(
        "{HEADER}x-common: &common {{link: etcd, verb: get, resource: nodes, name: wörker-😀}}
rules:
- {{name: a, match: *common, fault: {{delay: 1s}}}}
- {{name: b, match: {{<<: *common, resource: pods}}, fault: hang}}"
    );
    let json = r#"{"apiVersion":"kubefault/v1","kind":"Plan","rules":[
	{"name":"a","match":{"link":"etcd","verb":"get","resource":"nodes","name":"wörker-😀"},"fault":{"delay":"1s"}},
	{"name":	"b","match":{"link":"etcd","verb":"get","resource":"pods","name":"w\u00f6rker-\ud83d\ude00"},"fault":"hang"}]}"#;
    let variants: [(&str, Vec<u8>); 12] = [
        ("byte order mark", format!("\u{feff}{CLEAN}").into()),
        ("CRLF", CLEAN.replace('\n', "\r\n").into()),
        ("PowerShell", utf16(&format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")), u16::to_le_bytes)),
        ("big-endian UTF-16", utf16(&format!("\u{feff}{CLEAN}"), u16::to_be_bytes)),
        ("markers and comments", format!("# why\n---\n{}...\n---\n", CLEAN.replace("1s}", "1s} # slow")).into()),
        ("no last newline", CLEAN.trim_end().into()),
        ("anchors and merge keys", with_anchors.into()),
        ("JSON", json.into()),
        ("two documents", format!("{first}---\n{HEADER}rules:\n{second}").into()),
        ("kinds", CLEAN.replace("nodes", "Node").replace("pods", "Pod").replace("get", "GET").into()),
        ("singulars", CLEAN.replace("nodes", "node").replace("pods", "po").into()),
        ("lists of one", CLEAN.replace("get", "[get]").replace("1s", "1000ms").into()),
    ];
    for (name, bytes) in variants {
        assert_eq!(load(bytes), Ok(load(CLEAN).unwrap()), "{name}");
    }
}

#[test]
fn a_mistake_is_shown_with_file_line_key_path_and_suggestion() {
    assert_eq!(
        load(CLEAN.replace("delay", "dealy")).unwrap_err(),
        "plan.yaml:6:13: rules[0].fault: no setting called `dealy`; did you mean `delay`?
    6 |     fault: {dealy: 1s}
      |             ^"
    );
}

#[test]
fn the_mistakes_of_all_rules_are_shown_at_once() {
    let message = load(CLEAN.replace("1s", "1").replace("hang", "hung")).unwrap_err();
    assert!(message.contains("rules[0].fault.delay: `1` has no unit"), "{message}");
    assert!(message.contains("rules[1].fault: `hung` is not known here; did you mean `hang`?"), "{message}");
}

#[test]
fn a_bad_match_names_its_cause() {
    for (matcher, cause) in [
        ("verb: get", "`link` is missing"),
        ("link: etcd, verb: patch", "a patch reaches etcd as an update"),
        ("link: etcd, verb: PUT", "did you mean `update`?"),
        ("link: etcd, verb: []", "the list is empty"),
        ("link: etcd, resource: nodse", "did you mean `nodes`?"),
        ("link: etcd, resource: minions", "did you mean `nodes`?"),
        ("link: etcd, resource: Widget", "its plural cannot be guessed"),
        ("link: etcd, resource: nodes, namespace: a", "not namespaced"),
        ("link: etcd, method: Rnage", "did you mean `Range`?"),
        ("link: etcd, method: LeaseGrant, key: a", "have no key"),
        ("link: etcd, path: /health", "does not exist on the etcd link"),
        ("link: etcd, source: localhost", "neither an IP address nor a network"),
        ("link: etcd, event: ADDED", "`hang` acts on calls"),
        ("link: etcd, verb: get, not: {verb: read}", "leaves out all"),
        ("link: etcd, name: 'a-*', not: {name: 'a*'}", "leaves out all"),
        ("link: etcd, client: [a, b], not: [{client: a}, {client: b}]", "leaves out all"),
        ("link: etcd, source: 10.0.0.0/8, not: [{source: 10.0.0.0/9}, {source: 10.128.0.0/9}]", "leaves out all"),
        ("link: kube, header: {a: b}, not: {header: {A: '*'}}", "leaves out all"),
        ("link: kube, verb: get, not: {not: {verb: list}}", "leaves out all"),
        ("link: tcp, not: {listener: '*'}", "leaves out all"),
        ("link: etcd, verb: list, name: a", "name no object"),
        ("link: etcd, resource: deployments, group: core", "no resource of this group"),
        ("link: etcd, method: Put, verb: delete", "has this verb"),
        ("link: kube, verb: list, subresource: status", "only a call on one object"),
        ("link: etcd, not: {}", "leaves out everything"),
        ("link: etcd, name: *-1", "needs quotes"),
        ("link: etcd, name: “a”", "typographic"),
        ("link: etcd, name: a, name: b", "given twice"),
        ("link: etcd, name: ", "found nothing"),
    ] {
        assert_refused(rule(&format!("match: {{{matcher}}}, fault: hang")), cause);
    }
}

#[test]
fn a_bad_when_names_its_cause() {
    for (when, cause) in [
        ("after: 10", "has no unit"),
        ("every: 1s", "needs `for`"),
        ("every: 1s, for: 2s", "cannot be shorter"),
        ("probability: 50", "up to 1"),
        ("count: 0", "from 1"),
        ("nth: 2, count: 1", "cannot go with `nth`"),
        ("trigger: {rule: if}", "did you mean `it`?"),
        ("trigger: {rule: it}", "waiting for itself"),
    ] {
        assert_refused(rule(&format!("match: {{link: etcd}}, when: {{{when}}}, fault: hang")), cause);
    }
}

#[test]
fn a_fault_that_could_never_apply_is_refused() {
    for (matcher, fault, cause) in [
        ("link: etcd", "delay", "needs a setting"),
        ("link: etcd", "{hang: {}, delay: 1s}", "not both"),
        ("link: etcd", "{error: forbidden}", "not an error of the etcd link"),
        ("link: etcd", "{error: {code: 503}}", "`503` is not known here"),
        ("link: etcd", "conflict", "needs `count`, `nth` or a `probability`"),
        ("link: etcd, verb: write", "{stale: frozen}", "acts on reads"),
        ("link: etcd, verb: get", "{timeout: {commit: true}}", "is about writes"),
        ("link: etcd, method: Status", "{timeout: {commit: true}}", "is about writes"),
        ("link: kube, not: {verb: watch}", "{watch: hold}", "acts on watches"),
        ("link: kube, subresource: log", "{stale: frozen}", "acts on reads"),
        ("link: etcd, event: ADDED", "{watch: stripPrevKv}", "MODIFIED and DELETED"),
        ("link: etcd, verb: get", "{watch: hold}", "acts on watches"),
        ("link: etcd, verb: get", "partition", "use `when.trigger`"),
        ("link: etcd, not: {verb: get}", "goaway", "use `when.trigger`"),
        ("link: etcd, client: a", "{partition: refuse}", "matches only `listener`"),
        ("link: kube", "{rewind: frozen}", "only on the etcd link"),
        ("link: kube", "{watch: stripPrevKv}", "only on the etcd link"),
        ("link: tcp", "hang", "act on bytes"),
        ("link: kube, verb: watch", "{truncate: 50%}", "unless it is given a size"),
        ("link: kube", "{truncate: 100%}", "below 100%"),
    ] {
        assert_refused(rule(&format!("match: {{{matcher}}}, fault: {fault}")), cause);
    }
}

#[test]
fn a_bad_file_names_its_cause() {
    assert_refused("", "is empty");
    assert_refused("rules: []", "`apiVersion` is missing");
    assert_refused(CLEAN.replace("v1", "v2"), "this release reads `kubefault/v1`");
    assert_refused(CLEAN.replace("Plan", "Scenario"), "a Plan is needed here");
    assert_refused(CLEAN.replace("name: b", "name: a"), "also called `a`");
    assert_refused(CLEAN.replace("kind: ", "kind:\u{a0}"), "non-breaking space");
    assert_refused(CLEAN.replace("    fault", "\tfault"), "indent with spaces");
    assert_refused([HEADER.as_bytes(), b"description: caf\xe9"].concat(), "plan.yaml:3:17: this is not UTF-8");
    assert_refused(format!("{CLEAN}\0rules: lost"), "this is not UTF-8");
}

#[test]
fn a_file_past_a_limit_is_refused() {
    assert_refused(format!("{CLEAN}#{}", " ".repeat(1 << 20)), "limit of 1 MiB");
    assert_refused(format!("{HEADER}x-deep: {}", "[".repeat(100_000)), "limit");
    let rules = (0..=1000).map(|index| format!("- {{name: r{index}, match: {{link: etcd}}, fault: hang}}\n"));
    assert_refused(format!("{HEADER}rules:\n{}", rules.collect::<String>()), "limit of 1000 rules");
    let levels = (1..12).map(|level| format!("x-{level}: &l{level} [{}]\n", format!("*l{}, ", level - 1).repeat(9)));
    assert_refused(format!("{CLEAN}x-0: &l0 lol\n{}", levels.collect::<String>()), "aliases expanded");
}

#[test]
fn a_rule_must_fit_the_proxy_that_it_is_for() {
    let listener = ListenerShape {
        name: "etcd-1".into(),
        link: Link::Etcd,
        upstreams: vec!["a:1".into()],
        verifies_clients: false,
    };
    let deployment = Deployment { listeners: vec![listener], ..Deployment::default() };
    let problem = |settings: &str| {
        let source = Source::from_bytes("plan.yaml", rule(settings).as_bytes()).unwrap();
        Plan::from_source(&source, Some(&deployment)).err().map(|invalid| invalid.to_string()).unwrap_or_default()
    };
    assert!(problem("match: {link: kube}, fault: hang").contains("no listener fits"));
    assert!(problem("match: {link: etcd, listener: etcd-2}, fault: hang").contains("there is etcd-1"));
    assert!(problem("match: {link: etcd, client: a}, fault: hang").contains("no client CA"));
    assert_eq!(problem("match: {link: kube}, fault: hang, optional: true"), "");
    let late_write = "match: {link: kube, verb: delete}, fault: {timeout: {commit: {after: 5s}}}";
    assert!(problem(late_write).contains("whatever object has its name by then"));
    for lasting in ["{rewind: frozen}", "conflict", "{watch: {mode: drop, heal: none}}"] {
        let settings = format!("match: {{link: etcd}}, when: {{count: 1}}, fault: {lasting}");
        assert!(problem(&settings).contains("--allow-destructive"), "{lasting}");
    }
}

#[test]
fn an_exclusion_that_leaves_something_is_accepted() {
    for matcher in [
        "name: 'a*', not: {name: 'a-*'}",
        "name: '*', not: {name: \"\\ue000\"}",
        "name: 'a*', not: {not: {name: '*b'}}",
        "source: 10.0.0.0/8, not: {source: 10.0.0.0/9}",
        "client: [a, b], not: {client: a}",
        "resource: '*.io', not: {group: io}",
        "resource: 'deployments.*', group: apps",
    ] {
        let loaded = load(rule(&format!("match: {{link: kube, {matcher}}}, fault: hang")));
        assert_eq!(loaded.err(), None, "{matcher}");
    }
}

#[test]
fn a_short_form_takes_the_spellings_of_its_long_form() {
    for (short, long) in [
        ("{watch: strip-prev-kv}", "{watch: {mode: strip-prev-kv}}"),
        ("{watch: STRIP_PREV_KV}", "{watch: {mode: stripPrevKv}}"),
        ("{partition: black-hole}", "{partition: {mode: black-hole}}"),
        ("{reset: refused-stream}", "{reset: {code: refused-stream}}"),
        ("{error: NoLeader}", "{error: {preset: NoLeader}}"),
        ("go-away", "{goaway: Graceful}"),
    ] {
        let [short, long] = [short, long].map(|fault| load(rule(&format!("match: {{link: etcd}}, fault: {fault}"))));
        assert_eq!(short, Ok(long.unwrap()));
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Verdict {
    Real,
    RealOnSomeCalls,
    RealButLasting,
    Buggy,
    False,
}

fn verdict(rule: &Rule) -> Verdict {
    match (rule.cause(), rule.lasting_change()) {
        (Cause::CorrectServer, None) => Verdict::Real,
        (Cause::CorrectServerOnSomeCalls(_), None) => Verdict::RealOnSomeCalls,
        (Cause::CorrectServer, Some(_)) => Verdict::RealButLasting,
        (Cause::BuggyServer(_), None) => Verdict::Buggy,
        (Cause::FalseAnswer(_), Some(_)) => Verdict::False,
        other => panic!("{other:?}"),
    }
}

#[track_caller]
fn assert_verdicts(link: Link, rules: &[(&str, &str, Verdict)]) {
    for (matcher, fault, expected) in rules {
        let plan = Plan::of(&format!(
            "- {{name: it, match: {{link: {link}, {matcher}}}, when: {{count: 1}}, fault: {fault}}}"
        ));
        assert_eq!(verdict(&plan.rules[0]), *expected, "{matcher} {fault}");
    }
}

#[test]
fn each_etcd_fault_knows_who_could_cause_it() {
    use Verdict::*;
    assert_verdicts(
        Link::Etcd,
        &[
            ("", "{timeout: {commit: true}}", Real),
            ("", "{error: {preset: no-leader, commit: true}}", False),
            ("", "{error: {code: Unavailable, commit: {after: 1s}}}", Real),
            ("", "{error: {code: Unavailable, message: 'etcdserver: no leader', commit: true}}", False),
            ("", "{error: {preset: request-timed-out, code: NotFound}}", False),
            ("", "{error: lease-not-found}", False),
            ("", "{error: {code: Unknown, message: 'etcdserver: requested lease not found'}}", False),
            ("", "{error: {code: Unknown, message: 'etcdserver: member not found'}}", False),
            ("", "{error: {code: AlreadyExists}}", False),
            ("", "{error: {code: DataLoss}}", False),
            ("", "{error: {code: FailedPrecondition}}", False),
            ("", "{error: {code: FailedPrecondition, message: 'etcdserver: not leader'}}", Real),
            ("", "{error: {code: Aborted}}", Buggy),
            ("verb: create", "{error: {preset: no-space, commit: true}}", Real),
            ("verb: write", "{error: no-space}", RealOnSomeCalls),
            ("verb: get", "{error: no-space}", Buggy),
            ("verb: get, serializable: false", "{error: leader-changed}", Real),
            ("verb: write", "{error: compacted}", Buggy),
            ("verb: write", "{error: request-too-large}", RealButLasting),
            ("verb: delete", "{error: request-too-large}", Real),
            ("", "{reset: {code: CANCEL, commit: true}}", Real),
            ("", "{reset: REFUSED_STREAM}", Real),
            ("", "{reset: {code: REFUSED_STREAM, commit: true}}", False),
            ("", "{stale: frozen}", False),
            ("serializable: [true, false]", "{stale: frozen}", False),
            ("serializable: true", "{stale: frozen}", Real),
            ("verb: read, not: {serializable: false}", "{stale: frozen}", Real),
            ("", "{rewind: frozen}", False),
            ("", "conflict", RealButLasting),
            ("", "{watch: hold}", Real),
            ("", "{watch: {error: compacted}}", Real),
            ("", "{watch: {error: no-space}}", Buggy),
            ("", "{watch: {error: lease-not-found}}", False),
            ("", "{watch: stripPrevKv}", RealButLasting),
            ("", "{watch: drop}", False),
            ("", "{watch: duplicate}", False),
        ],
    );
}

#[test]
fn each_kube_fault_knows_who_could_cause_it() {
    use Verdict::*;
    assert_verdicts(
        Link::Kube,
        &[
            ("", "{error: not-found}", False),
            ("", "{error: {code: 404}}", False),
            ("", "{error: {code: 405}}", False),
            ("", "{error: {code: 412}}", False),
            ("", "{error: {preset: not-found, code: 500}}", False),
            ("", "{error: {preset: internal, reason: NotFound}}", False),
            ("", "{error: {preset: too-many-requests, code: 404}}", False),
            ("verb: create", "{error: already-exists}", False),
            ("verb: create", "{error: {code: 409}}", False),
            ("verb: delete", "{error: conflict}", False),
            ("verb: [update, patch]", "{error: conflict}", Real),
            ("verb: update", "{error: {preset: conflict, commit: true}}", False),
            ("verb: get", "{error: conflict}", Buggy),
            ("", "conflict", Real),
            ("verb: watch", "{error: expired}", Real),
            ("verb: get", "{error: {code: 410, reason: Gone}}", False),
            ("", "{error: forbidden}", Real),
            ("", "{error: {code: 422, commit: true}}", False),
            ("", "{error: {preset: unavailable, commit: true}}", False),
            ("", "{error: {code: 503, commit: true}}", Real),
            ("", "{error: {preset: internal, commit: true}}", Real),
            ("", "{reset: {code: HTTP_1_1_REQUIRED, commit: true}}", False),
            ("", "{stale: frozen}", False),
            ("query: {resourceVersion: '0'}", "{stale: frozen}", Real),
            ("query: {resourceVersion: '*'}", "{stale: frozen}", False),
            ("query: {resourceVersion: '*'}, not: {query: {resourceVersion: ''}}", "{stale: frozen}", Real),
            ("", "{watch: {error: not-found}}", False),
            ("", "{watch: drop}", False),
        ],
    );
}

#[test]
fn a_correct_cluster_can_cause_every_built_in_plan_and_none_leaves_harm() {
    for entry in catalog::PLANS.iter().chain(catalog::MATRIX) {
        for rule in Plan::from_source(&entry.source().unwrap(), None).unwrap().rules {
            // It has to refuse the apiserver's housekeeping, where no field tells a write from a read.
            let expected = if entry.name == "full-database" { Verdict::RealOnSomeCalls } else { Verdict::Real };
            assert_eq!(verdict(&rule), expected, "{}/{}", entry.name, rule.name);
        }
    }
}

#[test]
fn a_cache_that_stays_unready_asks_for_longer_pauses() {
    let failure = Failure::of(Preset::StorageInitializing, 429);
    let pauses = [0, 11, 12, 40, 57, 100_000].map(|outage| failure.after(Duration::from_secs(outage)).retry_after);
    assert_eq!(pauses, [1, 1, 2, 11, 30, 30].map(RetryAfter::Seconds));
    let own = Failure { retry_after: RetryAfter::Absent, ..failure };
    assert_eq!(own.after(Duration::from_secs(60)), own);
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn a_damaged_file_loads_or_is_refused_with_its_name(at in 0..CLEAN.len(), lost in 0..20usize, noise in "[ -~\t\né]{0,6}") {
        let bytes = CLEAN.as_bytes();
        let damaged = [&bytes[..at], noise.as_bytes(), &bytes[bytes.len().min(at + lost)..]].concat();
        match load(damaged) {
            Ok(plan) => prop_assert!(!plan.rules.is_empty()),
            Err(message) => prop_assert!(message.starts_with("plan.yaml:"), "{}", message),
        }
    }
}

#[test]
fn a_short_name_stands_for_its_resource_unless_the_group_is_another() {
    let read = |fields: &str| load(rule(&format!("match: {{link: kube, {fields}}}, fault: hang"))).unwrap();
    assert_eq!(read("group: apps, resource: sts"), read("group: apps, resource: statefulsets"));
    assert_eq!(read("resource: rs.apps"), read("resource: replicasets.apps"));
    assert_ne!(read("group: example.com, resource: limits"), read("group: example.com, resource: limitranges"));
}

#[test]
fn a_window_is_too_short_for_a_timeout_by_the_wait_of_its_own_calls() {
    let has_remark = |verb: &str| {
        let plan = load(rule(&format!("match: {{link: kube, verb: {verb}}}, when: {{for: 45s}}, fault: timeout")));
        let rule = &plan.unwrap().rules[0];
        rule.fault.kind().remark(rule).is_some()
    };
    assert!(has_remark("list") && !has_remark("update"));
}

#[test]
fn a_long_key_is_not_copied_for_each_item_of_its_list() {
    let source = Source::from_bytes("plan.yaml", format!("? {}\n: [a]", "k".repeat(100_000)).as_bytes()).unwrap();
    let entries = crate::rules::document::Field::root(&source.documents()[0]).entries().unwrap();
    assert_eq!(entries[0].0.len(), 100_000);
    assert!(entries[0].1.items().unwrap()[0].problem("").path.len() < 200);
}
