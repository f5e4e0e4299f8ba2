use http::HeaderMap;
use proptest::collection::vec;
use proptest::prelude::*;

use super::*;
use crate::rules::model::{Call, Link, Peer, Verb};

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

fn engine(rules: &str, seed: u64) -> Engine {
    let mut engine = Engine::default();
    let options = LoadOptions { seed: Some(seed), ..LoadOptions::default() };
    engine.load("plan", Plan::of(rules), options, Duration::ZERO).unwrap();
    engine
}

fn hanging(when: &str) -> Engine {
    engine(&format!("- {{name: it, match: {{link: etcd}}, when: {{{when}}}, fault: hang}}"), 7)
}

fn choices(engine: &mut Engine, verb: Verb, now: Duration) -> Vec<Choice> {
    let peer = Peer::listener(Link::Etcd, "etcd-1".into());
    let headers = HeaderMap::new();
    let call = Call { verb: Some(verb), ..Call::default() };
    let subject = Subject::call(&peer, &call, &headers);
    engine.observe(&subject, now);
    engine.decide(Offer::Call, &subject, None, now)
}

/// Makes a call and carries out what is chosen. Gives each rule's name, with its delay.
fn call(engine: &mut Engine, verb: Verb, now: Duration) -> Vec<(String, Duration)> {
    let chosen = choices(engine, verb, now);
    let fire = |choice: Choice| {
        engine.settle(&choice, true, now);
        (choice.rule.rule.name.clone(), choice.delay)
    };
    chosen.into_iter().filter(|choice| choice.is_claimed.get()).map(fire).collect()
}

/// Makes one call at each of these seconds, and gives the seconds at which a rule fired.
fn fires_at(engine: &mut Engine, times: std::ops::Range<u64>) -> Vec<u64> {
    times.filter(|time| !call(engine, Verb::Get, seconds(*time)).is_empty()).collect()
}

#[test]
fn windows_open_close_and_repeat() {
    assert_eq!(fires_at(&mut hanging(""), 0..3), [0, 1, 2]);
    assert_eq!(fires_at(&mut hanging("after: 2s, for: 2s"), 0..12), [2, 3]);
    assert_eq!(fires_at(&mut hanging("after: 1s, for: 2s, every: 5s"), 0..12), [1, 2, 6, 7, 11]);
}

#[test]
fn the_next_deadline_is_the_next_turn_of_a_window() {
    let mut engine = hanging("after: 1s, for: 2s, every: 5s");
    let deadlines = std::iter::from_fn(|| engine.next_deadline().inspect(|deadline| engine.advance(*deadline)));
    assert_eq!(deadlines.take(4).collect::<Vec<_>>(), [1, 3, 6, 8].map(seconds));
}

#[test]
fn skip_count_and_nth_go_by_matching_units() {
    assert_eq!(fires_at(&mut hanging("skip: 2, count: 2"), 0..9), [2, 3]);
    assert_eq!(fires_at(&mut hanging("nth: [5, 1]"), 0..9), [0, 4]);
    assert_eq!(fires_at(&mut hanging("for: 1s, every: 2s, skip: 1, count: 2"), 0..12), [2, 4]);
}

#[test]
fn a_skipped_fault_gives_its_count_back() {
    let mut engine = hanging("count: 1");
    let under_way = choices(&mut engine, Verb::Get, seconds(0)).remove(0);
    assert_eq!(fires_at(&mut engine, 1..2), [0; 0]);
    engine.settle(&under_way, false, seconds(2));
    assert_eq!(fires_at(&mut engine, 2..5), [2]);
    let status = &engine.status("plan", Duration::ZERO).unwrap().rules[0];
    assert_eq!((status.matched, status.fired, status.skipped), (5, 1, 1));
}

#[test]
fn a_manual_rule_runs_from_enable_to_disable_and_can_run_again() {
    let mut engine = hanging("manual: true, after: 1s, for: 2s");
    assert_eq!(fires_at(&mut engine, 0..5), [0; 0]);
    assert!(!engine.status("plan", Duration::ZERO).unwrap().rules[0].never_fired());
    engine.switch("plan", "it", true, seconds(5)).unwrap();
    assert!(engine.status("plan", Duration::ZERO).unwrap().rules[0].never_fired());
    assert_eq!(fires_at(&mut engine, 5..10), [6, 7]);

    engine.switch("plan", "it", true, seconds(10)).unwrap();
    assert_eq!(fires_at(&mut engine, 10..12), [11]);
    engine.switch("plan", "it", false, seconds(12)).unwrap();
    assert_eq!(fires_at(&mut engine, 12..15), [0; 0]);
}

#[test]
fn the_call_that_pulls_a_trigger_is_inside_the_window() {
    let mut engine = hanging("trigger: {verb: delete}, for: 2s");
    assert_eq!(fires_at(&mut engine, 0..3), [0; 0]);
    assert_eq!(call(&mut engine, Verb::Delete, seconds(3)).len(), 1);
    assert_eq!(fires_at(&mut engine, 4..8), [4]);
    assert_eq!(call(&mut engine, Verb::Delete, seconds(8)), []);
}

#[test]
fn a_rule_can_wait_for_another_to_fire() {
    let mut engine = engine(
        "- {name: first, match: {link: etcd}, when: {nth: 3}, fault: hang}
- {name: second, match: {link: etcd}, when: {trigger: {rule: first}, after: 2s, count: 1}, fault: reset}",
        7,
    );
    assert_eq!(fires_at(&mut engine, 0..9), [2, 4]);
}

#[test]
fn plans_go_in_name_order_and_only_delays_add_up() {
    let rule = |name, fault| format!("- {{name: {name}, match: {{link: etcd}}, fault: {fault}}}\n");
    let mut engine = engine(&[rule("loses", "reset"), rule("adds", "{delay: 2s}")].concat(), 7);
    let earlier = Plan::of(&[rule("waits", "{delay: 1s}"), rule("wins", "hang")].concat());
    engine.load("a", earlier, LoadOptions::default(), seconds(0)).unwrap();
    let expected = [("waits", 1), ("wins", 0), ("adds", 2)].map(|(name, delay)| (name.to_owned(), seconds(delay)));
    assert_eq!(call(&mut engine, Verb::Get, seconds(0)), expected);
}

#[test]
fn the_same_plan_again_renews_its_ttl_and_keeps_its_counters() {
    let plan = Plan::of("- {name: it, match: {link: etcd}, when: {skip: 1}, fault: hang}");
    let mut engine = Engine::default();
    let options = LoadOptions { ttl: Some(seconds(3)), ..LoadOptions::default() };
    engine.load("plan", plan.clone(), options.clone(), seconds(0)).unwrap();
    assert_eq!(fires_at(&mut engine, 0..2), [1]);
    engine.load("plan", plan.clone(), options.clone(), seconds(2)).unwrap();
    assert_eq!(fires_at(&mut engine, 2..8), [2, 3, 4]);
    assert_eq!(engine.status("plan", Duration::ZERO).unwrap().state, PlanState::Expired);

    engine.load("plan", plan, options.clone(), seconds(8)).unwrap();
    assert_eq!(fires_at(&mut engine, 8..10), [9]);
}

#[test]
fn lifted_plans_make_room_and_active_ones_do_not() {
    let mut engine = Engine::default();
    let plan = Plan::of("- {name: it, match: {link: etcd}, fault: hang}");
    let load = |engine: &mut Engine, name: &str| engine.load(name, plan.clone(), LoadOptions::default(), seconds(0));
    (0..MAX_PLANS).for_each(|index| load(&mut engine, &index.to_string()).unwrap());
    assert_eq!(load(&mut engine, "extra"), Err(EngineError::TooManyPlans));
    engine.delete("7", None, seconds(0)).unwrap();
    assert_eq!(load(&mut engine, "extra"), Ok(()));
    assert_eq!(engine.statuses(Duration::ZERO).len(), MAX_PLANS);
}

/// A saved plan has to hit the same calls in every later release.
#[test]
fn a_seed_gives_these_draws_for_good() {
    assert_eq!(fires_at(&mut hanging("probability: 0.25"), 0..24), [0, 6, 9, 16, 19]);
    for (delay, expected) in
        [("{duration: 1s, jitter: 500ms}", [1126, 735, 785]), ("{p50: 1s, p99: 5s}", [1190, 375, 670])]
    {
        let mut engine = engine(&format!("- {{name: it, match: {{link: etcd}}, fault: {{delay: {delay}}}}}"), 7);
        assert_eq!([(); 3].map(|()| call(&mut engine, Verb::Get, seconds(0))[0].1.as_millis()), expected);
    }
}

#[test]
fn draws_have_the_shape_that_was_asked_for() {
    let rule = "- {name: it, match: {link: etcd}, when: {probability: 0.5}, fault: {delay: {p50: 100ms, p99: 1s}}}";
    let mut engine = engine(rule, 7);
    let draws = (0..20_000).flat_map(|_| call(&mut engine, Verb::Get, seconds(0)));
    let mut millis: Vec<u128> = draws.map(|(_, delay)| delay.as_millis()).collect();
    millis.sort_unstable();
    assert!((9700..10_300).contains(&millis.len()));
    assert!((95..105).contains(&millis[millis.len() / 2]));
    assert!((900..1100).contains(&millis[millis.len() * 99 / 100]));
}

const CHANCY: &str = "- {name: slow, match: {link: etcd, verb: get}, when: {probability: 0.5},
   fault: {delay: {duration: 1s, jitter: 1s}}}\n";
const OTHER: &str = "- {name: other, match: {link: etcd}, when: {probability: 0.3, for: 2s, every: 3s}, fault: hang}\n";

fn decisions(rules: &str, seed: u64, calls: &[(bool, u64)]) -> Vec<Vec<(String, Duration)>> {
    let mut engine = engine(rules, seed);
    let mut now = Duration::ZERO;
    let decide = |(is_get, pause): &(bool, u64)| {
        now += Duration::from_millis(*pause);
        call(&mut engine, if *is_get { Verb::Get } else { Verb::Update }, now)
    };
    calls.iter().map(decide).collect()
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn the_same_seed_and_calls_give_the_same_decisions(seed: u64, calls in vec((any::<bool>(), 0..900u64), 80..100)) {
        let rules = [CHANCY, OTHER].concat();
        prop_assert_eq!(decisions(&rules, seed, &calls), decisions(&rules, seed, &calls));
        prop_assert_ne!(decisions(&rules, seed, &calls), decisions(&rules, seed ^ 1, &calls));
    }

    #[test]
    fn a_rules_draws_depend_on_no_other_rule_call_or_time(seed: u64, calls in vec((any::<bool>(), 0..900u64), 0..60)) {
        let of_slow = |all: Vec<Vec<(String, Duration)>>| all.concat().into_iter().filter(|(name, _)| name == "slow").collect::<Vec<_>>();
        let only_gets: Vec<_> = calls.iter().filter(|(is_get, _)| *is_get).map(|_| (true, 0)).collect();
        prop_assert_eq!(of_slow(decisions(&[OTHER, CHANCY].concat(), seed, &calls)), of_slow(decisions(CHANCY, seed, &only_gets)));
    }
}
