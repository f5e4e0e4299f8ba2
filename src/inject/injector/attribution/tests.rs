use super::*;
use crate::rules::model::{Effects, Initiator::*, Object, Verb, Word};

const INFORMER: &str = "watch sites allowWatchBookmarks=true timeoutSeconds=300";
const OF_SITE: Clues = Clues { is_custom_resource: true, has_controller: false, finalizers: Finalizers::Empty };
const MS: Duration = Duration::from_millis(1);

/// One test binary. A call is written as a verb, a resource with any subresource, and parameters.
struct Suite {
    attribution: Attribution,
    user_agent: &'static str,
}

impl Suite {
    fn new(aim: Aim) -> Self {
        Self { attribution: Attribution::new(aim), user_agent: "controller.test/v0.0.0" }
    }

    fn marked(&self) -> Self {
        Self { attribution: self.attribution.clone(), user_agent: "controller.test/v0.0.0 kubefault-controller" }
    }

    fn peer(&self) -> Peer {
        Peer { user_agent: Some(self.user_agent.into()), ..Peer::listener(Link::Kube, "it".into()) }
    }

    fn begin_with(&self, line: &str, clues: Clues) -> Attributed {
        let words: Vec<&str> = line.split(' ').collect();
        let mut path = words[1].split('/').map(String::from);
        let object =
            Object { group: Some("".into()), resource: path.next(), subresource: path.next(), ..Object::default() };
        let query =
            words[2..].iter().filter_map(|word| word.split_once('=')).map(|(key, value)| (key.into(), value.into()));
        let verb = Verb::parse(words[0]);
        let mut call = Call { verb, object, query: query.collect(), ..Call::default() };
        call.effects = Effects::on_kube(&call);
        self.attribution.of_api_call(&self.peer(), &call, &clues, Instant::now())
    }

    fn begin(&self, line: &str) -> Attributed {
        self.begin_with(line, if line.contains("sites") { OF_SITE } else { Clues::default() })
    }

    fn whose(&self, line: &str) -> Option<Initiator> {
        self.begin(line).initiator
    }

    /// The server has answered, and the client has not yet got all of that.
    fn answered(&self, line: &str) -> Attributed {
        let mut call = self.begin(line);
        call.note_answer(Some(StatusCode::OK), Instant::now());
        call
    }
}

/// For a write that was answered just now.
fn pause_of(write: &mut Attributed) -> Duration {
    let now = Instant::now();
    (0..).map(|tens| 10 * tens * MS).find(|wait| !write.keeps_test_paused(now, Duration::ZERO, now + *wait)).unwrap()
}

#[tokio::test(start_paused = true)]
async fn set_up_is_spared_until_the_connection_makes_another_call() {
    for aim in [Aim::AllCalls, Aim::AllOfSuite, Aim::Controller] {
        let suite = Suite::new(aim);
        assert_eq!(suite.whose("create customresourcedefinitions"), Some(SetUp));
        assert_eq!(suite.whose("get validatingwebhookconfigurations"), Some(SetUp));
        assert!(!suite.attribution.sightings().is_past_set_up);
        suite.whose("list pods");
        assert_ne!(suite.whose("create customresourcedefinitions"), Some(SetUp));
    }
    let kubectl = Suite { user_agent: "kubectl/v1.34.3", ..Suite::new(Aim::AllCalls) };
    assert_eq!(kubectl.whose("create customresourcedefinitions"), None);
}

#[tokio::test(start_paused = true)]
async fn a_write_is_the_controllers_only_while_the_test_is_paused() {
    let suite = Suite::new(Aim::Controller);
    let informer = suite.answered(INFORMER);
    let write = suite.answered("create sites");
    assert_eq!([informer.initiator, write.initiator], [Some(Controller), Some(Test)]);
    assert_eq!(["create secrets", "update sites/status"].map(|line| suite.whose(line)), [Some(Controller); 2]);
    drop(write);
    assert_eq!(["create secrets", "update sites/status", "get sites"].map(|line| suite.whose(line)), [Some(Test); 3]);
}

#[tokio::test(start_paused = true)]
async fn what_the_test_has_used_stays_its_own_in_a_pause() {
    let suite = Suite::new(Aim::Controller);
    suite.whose("get secrets");
    suite.whose("update services");
    let _paused = suite.answered("create sites");
    assert_eq!(["get secrets", "update services"].map(|line| suite.whose(line)), [Some(Test); 2]);
    let dependent = Clues { has_controller: true, ..Clues::default() };
    assert_eq!(suite.begin_with("update services", dependent).initiator, Some(Controller));
}

#[tokio::test(start_paused = true)]
async fn with_parallel_tests_no_write_is_known_to_be_the_controllers() {
    let suite = Suite::new(Aim::Controller);
    let _paused = suite.answered("create sites");
    assert_eq!(["create sites", "create secrets"].map(|line| suite.whose(line)), [Some(Test); 2]);
    assert_eq!(suite.whose("update sites/status"), Some(Unknown));
}

#[tokio::test(start_paused = true)]
async fn a_test_that_polls_in_a_pause_may_be_the_one_that_goes_on() {
    for (write, expected) in [("delete sites", Unknown), ("create sites", Controller)] {
        let suite = Suite::new(Aim::Controller);
        suite.whose("get sites");
        let _paused = suite.answered(write);
        assert_eq!(suite.whose("create services"), Some(Controller));
        suite.whose("get sites");
        assert_eq!(suite.whose("create namespaces"), Some(expected));
    }
}

#[tokio::test(start_paused = true)]
async fn a_status_that_the_controller_never_writes_starts_a_pause() {
    let suite = Suite::new(Aim::Controller);
    let _informers = [suite.answered(INFORMER), suite.answered(&INFORMER.replace("sites", "othersites"))];
    let first = suite.answered("create sites");
    suite.whose("update sites/status");
    drop(first);
    for (write, reaction) in [("update sites/status", Test), ("update othersites/status", Controller)] {
        let _write = suite.answered(write);
        assert_eq!(suite.whose("update sites/status"), Some(reaction));
    }
}

#[tokio::test(start_paused = true)]
async fn a_finalizer_is_the_controllers_until_it_has_been_stored() {
    let suite = Suite::new(Aim::Controller);
    let _paused = suite.answered("create sites");
    let update = |status| {
        let mut call = suite.begin_with("update sites", Clues { finalizers: Finalizers::Listed([1; 32]), ..OF_SITE });
        call.note_answer(Some(status), Instant::now());
        call.initiator
    };
    let answers = [StatusCode::CONFLICT, StatusCode::OK, StatusCode::OK];
    assert_eq!(answers.map(update), [Controller, Controller, Test].map(Some));
}

#[tokio::test(start_paused = true)]
async fn a_test_that_gives_up_in_a_pause_is_noticed() {
    let suite = Suite::new(Aim::Controller);
    pause_of(&mut suite.answered("create sites"));
    assert!(!suite.attribution.sightings().has_given_up_in_pause);
    assert!(suite.answered("create secrets").keeps_test_paused(Instant::now(), Duration::ZERO, Instant::now()));
    assert!(suite.attribution.sightings().has_given_up_in_pause);
}

#[tokio::test(start_paused = true)]
async fn a_webhooks_read_is_spared_marked_or_not() {
    let suite = Suite::new(Aim::Controller);
    for reader in [&suite, &suite.marked()] {
        reader.whose("list leases resourceVersion=0");
        let _unanswered = suite.begin("create sites");
        assert_eq!(reader.whose("get secrets"), Some(Test));
    }
}

#[tokio::test(start_paused = true)]
async fn a_mark_decides_for_calls_and_connections() {
    for aim in [Aim::AllCalls, Aim::Controller, Aim::ControllerWithoutPauses] {
        let test = Suite::new(aim);
        let controller = test.marked();
        assert_eq!(controller.whose("get sites"), Some(Controller));
        assert_eq!([INFORMER, "update sites/status"].map(|line| test.whose(line)), [Some(Test); 2]);
        let connections = [&controller, &test].map(|suite| suite.attribution.of_connection(&suite.peer()));
        assert_eq!(connections, [Some(Controller), Some(Test)]);
    }
}

#[tokio::test(start_paused = true)]
async fn without_pauses_a_typical_write_is_of_unknown_origin() {
    let suite = Suite::new(Aim::ControllerWithoutPauses);
    assert_eq!(pause_of(&mut suite.answered("create sites")), Duration::ZERO);
    assert_eq!(["update sites/status", "create secrets"].map(|line| suite.whose(line)), [Some(Unknown), Some(Test)]);
}

#[tokio::test(start_paused = true)]
async fn a_pause_lasts_while_the_controller_works_and_has_a_limit() {
    let suite = Suite::new(Aim::Controller);
    let mut write = suite.answered("create sites");
    assert_eq!(pause_of(&mut write), 150 * MS);
    let busy = suite.begin("create secrets");
    assert_eq!(pause_of(&mut write), 2000 * MS);
    suite.attribution.note_fault(&Fault::Watch(WatchFault::Close), Instant::now());
    assert_eq!(pause_of(&mut write), 10_000 * MS);
    drop(busy);
    assert_eq!(pause_of(&mut write), 1500 * MS);
}

#[tokio::test(start_paused = true)]
async fn a_pause_outlasts_an_informers_growing_backoff() {
    let suite = Suite::new(Aim::Controller);
    let mut write = suite.answered("create sites");
    for _ in 0..5 {
        let _failing = suite.answered(INFORMER);
        suite.attribution.note_fault(&Fault::Watch(WatchFault::Expire), Instant::now());
    }
    assert_eq!(pause_of(&mut write), (25_600 + 1500) * MS);
    let _back = suite.answered(INFORMER);
    assert_eq!(pause_of(&mut write), 1500 * MS);
}

#[tokio::test(start_paused = true)]
async fn an_etcd_call_is_the_controllers_only_if_the_test_waits_for_nothing() {
    let suite = Suite::new(Aim::Controller);
    let whose = || suite.attribution.of_etcd_call(&Call::default());
    assert_eq!(whose(), Some(Test));
    let mut write = suite.begin("create sites");
    let _reaction = suite.begin("update sites/status");
    assert_eq!(whose(), Some(Test));
    write.note_answer(Some(StatusCode::OK), Instant::now());
    assert_eq!(whose(), Some(Controller));
}
