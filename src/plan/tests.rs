use proptest::prelude::*;

use super::*;
use crate::model::Link;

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
        ("UTF-16 without a mark", utf16(CLEAN, u16::to_be_bytes)),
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
        ("link: etcd, verb: get", "{watch: hold}", "act on watches"),
        ("link: etcd, verb: get", "partition", "use `when.trigger`"),
        ("link: etcd, not: {verb: get}", "goaway", "use `when.trigger`"),
        ("link: etcd, client: a", "{partition: refuse}", "matches only `listener`"),
        ("link: kube", "{rewind: frozen}", "only on the etcd link"),
        ("link: kube", "{watch: stripPrevKv}", "only on the etcd link"),
        ("link: tcp", "hang", "sees only bytes"),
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
    let deployment = Deployment { listeners: vec![listener], allow_destructive: false };
    let problem = |settings: &str| {
        let source = Source::from_bytes("plan.yaml", rule(settings).as_bytes()).unwrap();
        Plan::from_source(&source, Some(&deployment)).err().map(|invalid| invalid.to_string()).unwrap_or_default()
    };
    assert!(problem("match: {link: kube}, fault: hang").contains("no listener fits"));
    assert!(problem("match: {link: etcd, listener: etcd-2}, fault: hang").contains("there is etcd-1"));
    assert!(problem("match: {link: etcd, client: a}, fault: hang").contains("no client CA"));
    assert_eq!(problem("match: {link: kube}, fault: hang, optional: true"), "");
    for lasting in ["{rewind: frozen}", "conflict", "{watch: {mode: drop, heal: none}}"] {
        let settings = format!("match: {{link: etcd}}, when: {{count: 1}}, fault: {lasting}");
        assert!(problem(&settings).contains("--allow-destructive"), "{lasting}");
    }
}

#[test]
fn each_fault_knows_whether_a_correct_server_could_cause_it() {
    for (matcher, fault, is_legal) in [
        ("", "{timeout: {commit: true}}", true),
        ("", "{error: {preset: no-leader, commit: true}}", false),
        ("verb: get", "{error: no-space}", false),
        ("", "{stale: frozen}", false),
        ("serializable: true", "{stale: frozen}", true),
        ("", "{rewind: frozen}", false),
        ("", "{watch: hold}", true),
        ("", "{watch: stripPrevKv}", true),
        ("", "{watch: drop}", false),
        ("", "{watch: duplicate}", false),
    ] {
        let plan = Plan::of(&format!("- {{name: it, match: {{link: etcd, {matcher}}}, fault: {fault}}}"));
        assert_eq!(plan.rules[0].broken_guarantee().is_none(), is_legal, "{matcher} {fault}");
    }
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
