//! A `kubefault proxy` process, with its control API and journal.

use std::net::SocketAddr;
use std::process::Command;

use serde_json::Value;

use super::process::{Folder, Running, kubefault};
use super::{eventually, http, plan, wait_until};

pub struct Proxy {
    pub process: Running,
    /// Of the first listener.
    pub address: SocketAddr,
    /// Each name and address of the ready line.
    ready: Vec<(String, String)>,
    folder: Folder,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Counters {
    pub matched: u64,
    pub fired: u64,
    pub skipped: u64,
}

impl Proxy {
    pub fn in_front_of(url: &str, flags: &[&str]) -> Self {
        Self::start(&[&["--etcd", &format!("127.0.0.1:0={url}")], flags].concat())
    }

    pub fn start(flags: &[&str]) -> Self {
        let folder = Folder::new();
        let mut command = kubefault();
        command.args(["proxy", "--admin", "127.0.0.1:0", "--journal", &folder.join("journal")]).args(flags);
        let mut proxy = Self::of(&mut command);
        proxy.folder = folder;
        proxy
    }

    pub fn of(command: &mut Command) -> Self {
        let mut process = Running::start(command);
        let ready_line = |log: String| Some(log.split_once("kubefault ready ")?.1.split_once('\n')?.0.to_owned());
        wait_until("the proxy is ready", || {
            process.assert_alive();
            ready_line(process.log()).is_some()
        });
        let line = ready_line(process.log()).unwrap();
        let pairs = line.split(' ').map(|pair| pair.split_once('=').unwrap());
        let ready: Vec<(String, String)> = pairs.map(|(name, address)| (name.into(), address.into())).collect();
        Self { process, address: ready[0].1.parse().unwrap(), ready, folder: Folder::new() }
    }

    pub fn listener(&self, name: &str) -> SocketAddr {
        self.ready.iter().find(|(known, _)| known == name).unwrap().1.parse().unwrap()
    }

    pub fn admin_with(&self, method: &str, path: &str, headers: &[(&str, &str)], body: &str) -> (u16, Value) {
        let url = format!("http://127.0.0.1:{}{path}", self.listener("admin").port());
        let (status, body) = http(method, &url, headers, body.as_bytes()).unwrap();
        (status, if body.is_empty() { Value::Null } else { serde_json::from_str(&body).unwrap() })
    }

    pub fn admin(&self, method: &str, path: &str, body: &str) -> (u16, Value) {
        self.admin_with(method, path, &[], body)
    }

    pub fn metrics(&self) -> String {
        http("GET", &format!("http://{}/metrics", self.listener("admin")), &[], b"").unwrap().1
    }

    /// Of a series such as `calls_total{..}`. It is NaN until that exists.
    pub fn metric(&self, series: &str) -> f64 {
        let start = format!("kubefault_{series} ");
        self.metrics()
            .lines()
            .find_map(|line| line.strip_prefix(&start))
            .map_or(f64::NAN, |value| value.parse().unwrap())
    }

    /// Loads these rules as the plan `test`.
    #[track_caller]
    pub fn load(&self, rules: &str) {
        let (status, body) = self.admin("PUT", "/v1/plans/test", &plan(rules));
        assert_eq!(status, 200, "{}", body["message"].as_str().unwrap_or_default());
    }

    /// Loads one rule, given as the inside of a YAML flow map without its name.
    #[track_caller]
    pub fn inject(&self, rule: &str) {
        self.lift();
        self.load(&format!("- {{name: it, {}}}", rule.replace('\n', " ")));
    }

    pub fn lift(&self) {
        assert_eq!(self.admin("DELETE", "/v1/plans", "").0, 204);
    }

    pub fn switch(&self, rule: &str, action: &str) {
        assert_eq!(self.admin("POST", &format!("/v1/plans/test/rules/{rule}/{action}"), "").0, 204);
    }

    pub fn rule(&self, index: usize) -> Value {
        self.admin("GET", "/v1/plans/test", "").1["rules"][index].take()
    }

    /// Of the first rule.
    pub fn counters(&self) -> Counters {
        let rule = self.rule(0);
        let number = |name: &str| rule[name].as_u64().unwrap();
        Counters { matched: number("matched"), fired: number("fired"), skipped: number("skipped") }
    }

    pub async fn has_fired(&self, times: u64) {
        eventually(&format!("the rule has fired {times} times"), async || self.counters().fired >= times).await;
    }

    pub fn journal(&self) -> Vec<Value> {
        let text = self.folder.read("journal");
        let whole_lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        whole_lines.map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Waits for a record that has these fields. For text, a part of it is enough.
    pub async fn record(&self, fields: Value) -> Value {
        let has = |found: &Value, wanted: &Value| match (found.as_str(), wanted.as_str()) {
            (Some(found), Some(wanted)) => found.contains(wanted),
            _ => found == wanted,
        };
        let fits = |record: &Value| fields.as_object().unwrap().iter().all(|(key, value)| has(&record[key], value));
        eventually(&format!("the journal has {fields}"), async || self.journal().iter().any(fits)).await;
        self.journal().into_iter().find(fits).unwrap()
    }

    pub async fn has_skipped(&self, reason: &str) {
        self.record(serde_json::json!({"type": "fault", "outcome": "skipped", "detail": reason})).await;
    }

    pub async fn has_noted(&self, message: &str) {
        self.record(serde_json::json!({"type": "note", "message": message})).await;
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let journal = self.folder.read("journal");
            let lines: Vec<&str> = journal.lines().collect();
            eprintln!("--- journal\n{}", lines[lines.len().saturating_sub(40)..].join("\n"));
        } else {
            assert!(!self.process.log().contains("panicked"), "{}", self.process.log());
        }
    }
}
