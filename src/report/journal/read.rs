//! Reads a saved journal. It may be from another release, cut off, or no journal at all.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;

use super::{NamedCheck, RuleResult, START_NOTICE, Verdict};
use crate::rules::model::{Call, Link, Object, Peer, Word};
use crate::rules::plan::Hit;

const MAX_LINE_LENGTH: u64 = 4 << 20;
const MAX_HITS: usize = 200_000;

/// The fields of any record. What a record lacks is empty.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Line {
    #[serde(rename = "type")]
    pub kind: String,
    pub time: Option<Timestamp>,
    pub proxy: String,
    pub duration_ms: f64,

    pub link: String,
    pub listener: String,
    pub upstream: String,
    pub source: String,
    pub client: String,
    pub user_agent: String,
    pub initiator: String,
    pub from: String,
    pub to: String,

    verb: String,
    group: Option<String>,
    resource: Option<String>,
    subresource: Option<String>,
    namespace: Option<String>,
    name: Option<String>,
    event: String,
    method: Option<String>,
    keys: Vec<String>,
    path: Option<String>,
    review: String,
    user: Option<String>,
    serializable: Option<bool>,
    pub streaming_list: bool,
    pub from_snapshot: bool,
    pub resource_version: Option<u64>,
    pub outcome: String,
    pub revision: i64,
    pub faults: Vec<Named>,

    pub plan: String,
    pub state: String,
    pub by: String,
    pub text: String,
    pub dry_run: bool,
    pub rule: String,
    pub open: bool,
    nth: u64,
    nth_of_kind: Option<u64>,
    pub detail: String,
    pub message: String,
    pub records: u64,

    pub step: u64,
    pub action: String,
    pub names: Vec<String>,
    pub held: bool,

    pub place: String,
    pub checks: Vec<NamedCheck>,
    pub check: String,
    pub broken: bool,
    pub value: Option<f64>,

    pub scenario: String,
    pub case: String,
    pub verdict: Option<Verdict>,
    pub reason: String,
    pub rules: Vec<RuleResult>,
    pub rerun: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Named {
    pub plan: String,
    pub rule: String,
    pub fault: String,
}

impl Line {
    pub fn call(&self) -> Call {
        let [group, resource, subresource, namespace, name] =
            [&self.group, &self.resource, &self.subresource, &self.namespace, &self.name].map(Clone::clone);
        fn word<W: Word>(text: &str) -> Option<W> {
            W::ALL.iter().copied().find(|word| word.as_str() == text)
        }
        Call {
            verb: word(&self.verb),
            object: Object { group, resource, subresource, namespace, name },
            event: word(&self.event),
            method: self.method.clone(),
            keys: self.keys.iter().map(|key| key.clone().into()).collect(),
            path: self.path.clone(),
            review: word(&self.review),
            user: self.user.clone(),
            serializable: self.serializable,
            streaming_list: self.streaming_list,
            ..Call::default()
        }
    }

    /// A record is written when what it is about ends.
    pub fn start(&self) -> Timestamp {
        let took = SignedDuration::try_from_secs_f64(self.duration_ms.max(0.0) / 1e3).unwrap_or_default();
        self.time.unwrap_or_default().checked_sub(took).unwrap_or(Timestamp::MIN)
    }

    pub fn peer(&self) -> Option<Peer> {
        let known = |text: &str| (!text.is_empty()).then(|| text.into());
        Some(Peer {
            source: self.source.parse().ok(),
            upstream: known(&self.upstream),
            client: known(&self.client),
            user_agent: known(&self.user_agent),
            ..Peer::listener(Link::parse(&self.link)?, self.listener.as_str().into())
        })
    }

    /// Such as "kube: kubectl (admin)". Without a certificate, a client is known by its program and its address.
    pub fn caller(&self) -> String {
        let program =
            self.user_agent.split(['/', ' ']).next().filter(|program| !program.is_empty() && *program != "grpc-go");
        let host = self.source.rsplit_once(':').map_or("", |(host, _)| host);
        let who = if self.client.is_empty() { host } else { &self.client };
        match Link::parse(&self.link) {
            Some(Link::Peer) if !self.from.is_empty() => format!("peer: {} to {}", self.from, self.to),
            // The client is always an apiserver.
            Some(Link::Webhook | Link::Aggregated) => format!("{}: {}", self.link, self.upstream),
            Some(Link::Etcd | Link::Kube | Link::Peer | Link::Tcp) | None => match program {
                Some(program) => format!("{}: {program} ({who})", self.link),
                None => format!("{}: {who}", self.link),
            },
        }
    }

    /// It is the first record of a proxy. Its journal may go on from that of one which was killed.
    pub fn is_start_of_proxy(&self) -> bool {
        self.kind == "notice" && self.message == START_NOTICE
    }
}

/// Shows `visit` each record that has one of these types, or any if there are none. Returns how many lines were no record.
pub fn read(path: &Path, kinds: &[&str], mut visit: impl FnMut(Line)) -> io::Result<u64> {
    let mut file = BufReader::with_capacity(1 << 16, File::open(path)?);
    let mut bytes = Vec::new();
    let mut unreadable = 0;
    let quoted: Vec<String> = kinds.iter().map(|kind| format!("\"{kind}\"")).collect();
    let finders: Vec<_> = quoted.iter().map(memchr::memmem::Finder::new).collect();
    while file.by_ref().take(MAX_LINE_LENGTH).read_until(b'\n', &mut bytes)? > 0 {
        let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii();
        // Most of a journal is calls, and a search is far cheaper than parsing them.
        if !text.is_empty() && (kinds.is_empty() || finders.iter().any(|finder| finder.find(text).is_some())) {
            match serde_json::from_str::<Line>(&String::from_utf8_lossy(text)) {
                Ok(line) if line.time.is_none() => unreadable += 1,
                Ok(line) if kinds.is_empty() || kinds.contains(&&*line.kind) => visit(line),
                Ok(_) => {}
                Err(_) => unreadable += 1,
            }
        }
        bytes.clear();
    }
    Ok(unreadable)
}

/// The units that a plan's rules fired on, in order. `None` if the journal does not have them all.
pub fn hits(path: &Path, plan: &str) -> Option<Vec<Hit>> {
    let mut hits = Vec::new();
    let mut is_whole = true;
    let keep = |line: Line| {
        is_whole &= line.kind != "dropped" && hits.len() < MAX_HITS;
        if is_whole && line.plan == plan && line.outcome == "fired" {
            hits.push(Hit {
                call: line.call(),
                initiator: Word::parse(&line.initiator),
                number: line.nth,
                number_of_kind: line.nth_of_kind,
                rule: line.rule,
                listener: line.listener,
            });
        }
    };
    read(path, &["fault", "dropped"], keep).ok()?;
    is_whole.then_some(hits)
}
