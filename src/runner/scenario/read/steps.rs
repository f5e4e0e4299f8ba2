//! Reads steps and their checks.

use std::time::Duration;

use regex::{Regex, RegexBuilder};

use super::lab;
use crate::lab::state::{FieldSelection, Has, Selection};
use crate::lab::{LabSpec, PodSelector, Pods, Role, Version};
use crate::rules::document::{Field, Fields, Parsed, suggest};
use crate::rules::model::{MemberRole, Word};
use crate::rules::plan::{Match, Objects, Pattern, Plan, check_reach, read_match, read_name};
use crate::runner::scenario::{
    Action, Check, Cycle, CycleOptions, HttpProbe, Maintenance, Probe, Query, Shell, Step, WhichPods,
};

#[rustfmt::skip]
pub const STEP_KEYS: &[&str] = &[
    "run", "start", "stop", "kill", "restart", "pause", "resume", "sleep", "settle", "enable", "disable", "expect", "symptom", "wait", "pod",
    "compact", "defragment", "moveLeader", "snapshot", "restore",
    "timeout", "proxy", "keepCounts", "becomes", "next", "always", "version", "mayFail", "flags", "cases",
];
const ACTIONS: &[&str] = STEP_KEYS.split_at(20).0;
const MAINTENANCE: &[&str] = ACTIONS.split_at(15).1;
#[rustfmt::skip]
pub const CHECK_KEYS: &[&str] = &[
    "run", "log", "exited", "running", "fired", "calls", "objects", "created", "sameWithoutFaults", "http", "prometheus",
    "contains", "matches", "exit", "atLeast", "atMost", "within", "throughout", "over", "timeout", "proxy",
    "status", "query", "ca", "tokenFile",
];
const PROBES: &[&str] = CHECK_KEYS.split_at(11).0;
/// The others need what only a lab has: its components, or its etcd.
const ON_CLUSTER: &[&str] = &[
    "run",
    "sleep",
    "enable",
    "disable",
    "expect",
    "symptom",
    "wait",
    "fired",
    "calls",
    "objects",
    "http",
    "prometheus",
];
pub const OBJECT_KEYS: &[&str] = &["group", "resource", "namespace", "name", "has"];
pub const FIELD_KEYS: &[&str] = &["group", "resource", "namespace", "name", "field"];
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);

/// What a step can refer to.
pub struct Names<'a> {
    pub lab: &'a LabSpec,
    pub plan: &'a Plan,
    pub case: &'a str,
    pub is_on_cluster: bool,
}

impl Names<'_> {
    fn require_lab_for(&self, key: &str, field: &Field) -> Parsed<()> {
        let advice = "with `cases`, it can be left to one that runs in a lab";
        let problem = format!("`{key}` needs a lab, and case {} runs on a cluster; {advice}", self.case);
        field.require(!self.is_on_cluster || ON_CLUSTER.contains(&key), problem)
    }

    fn among<'n>(&self, field: &Field, kind: &str, known: impl Iterator<Item = &'n String>) -> Parsed<String> {
        let name = field.text()?;
        let known: Vec<&str> = known.map(String::as_str).collect();
        field.require(
            known.contains(&name),
            format!("case {} has no {kind} called `{name}`; {}", self.case, suggest(name, &known)),
        )?;
        Ok(name.into())
    }

    fn rule(&self, field: &Field) -> Parsed<String> {
        self.among(field, "rule", self.plan.rules.iter().map(|rule| &rule.name))
    }

    /// A match that can see nothing would pass for an absent symptom.
    fn calls(&self, field: &Field) -> Parsed<Match> {
        let matcher = read_match(field, None)?;
        if self.is_on_cluster {
            let problem = "on a cluster, calls are counted from the journal, which has no `header`, `query` or `event`";
            return field.require(!matcher.asks_beyond_journal(), problem).map(|()| matcher);
        }
        check_reach(&matcher, field, &self.lab.deployment()).map(|()| matcher)
    }

    fn component(&self, field: &Field) -> Parsed<String> {
        self.among(field, "component", self.lab.components.iter().map(|component| &component.name))
    }

    /// One of these components, or an etcd member by its role. A component that is called so comes first.
    fn subject(&self, field: &Field, is_wanted: impl Fn(Role) -> bool) -> Parsed<String> {
        let components = &self.lab.components;
        let mut roles: Vec<String> = MemberRole::names().into_iter().map(String::from).collect();
        roles.retain(|role| components.iter().all(|component| component.name != *role));
        if roles.iter().any(|role| field.text().is_ok_and(|text| text == role && role == MemberRole::Follower.as_str()))
        {
            field.require(self.lab.all(Role::Etcd).count() > 1, "an etcd of one member has no follower")?;
        }
        let wanted = components.iter().filter(|component| is_wanted(component.role)).map(|component| &component.name);
        self.among(field, if is_wanted(Role::Program) { "component" } else { "etcd member" }, wanted.chain(&roles))
    }

    fn etcd_member(&self, field: &Field) -> Parsed<String> {
        self.subject(field, |role| role == Role::Etcd)
    }

    /// It has to be a version of each one's program.
    fn version_for(&self, field: &Field, subjects: &[String]) -> Parsed<Version> {
        let mut version = None;
        for name in subjects {
            let role = self.lab.components.iter().find(|each| each.name == *name).map_or(Role::Etcd, |each| each.role);
            let program =
                role.program().ok_or_else(|| field.problem(format!("{name} is a program, and has no version")))?;
            version = Some(lab::version(field, program)?);
        }
        version.ok_or_else(|| field.problem("no component is named"))
    }
}

pub fn read_step(field: &Field, number: usize, names: &Names) -> Parsed<Step> {
    let fields = field.fields(STEP_KEYS)?;
    let key = fields.exactly_one(ACTIONS)?;
    let value = fields.required(key)?;
    names.require_lab_for(key, value)?;
    let cycle = Cycle::parse(key);
    if cycle.is_some() || key == "settle" || MAINTENANCE.contains(&key) {
        fields.forbid(&["proxy"], "goes beside `run`")?;
    } else {
        only_beside_run(&fields)?;
    }
    if matches!(cycle, Some(Cycle::Pause | Cycle::Resume)) {
        fields.forbid(&["timeout"], &format!("has no meaning for `{key}`, which takes no time"))?;
    }
    if !matches!(cycle, Some(Cycle::Start | Cycle::Restart)) {
        fields.forbid(&["version", "mayFail"], "goes beside `start` or `restart`")?;
    }
    if key != "restore" {
        fields.forbid(&["flags"], "goes beside `restore`")?;
    }
    if key != "enable" {
        fields.forbid(&["keepCounts"], "goes beside `enable`")?;
    }
    if key != "pod" {
        fields.forbid(&["becomes", "next", "always"], "goes beside `pod`")?;
    }
    let timeout = fields.optional("timeout", Field::positive_duration)?.unwrap_or(DEFAULT_TIMEOUT);
    let action = match key {
        _ if let Some(cycle) = cycle => {
            let subjects = value.one_or_more(|name| names.subject(name, |_| true))?;
            let version = fields.optional("version", |version| names.version_for(version, &subjects))?;
            let may_fail = fields.or_default("mayFail", Field::boolean)?;
            Action::Cycle(cycle, subjects, CycleOptions { timeout, version, may_fail })
        }
        _ if MAINTENANCE.contains(&key) => Action::Maintain(maintenance(key, &fields, names)?, timeout),
        "run" => Action::Run(shell(&fields)?),
        "settle" => {
            let quiet = value.positive_duration()?;
            value.require(quiet < timeout, "must be shorter than the step's `timeout`")?;
            Action::Settle { quiet, timeout }
        }
        "wait" => {
            value.require(value.peek("within").is_some(), "`within` is missing; it says how long to wait at most")?;
            Action::Wait(check(value, names)?)
        }
        "pod" => {
            value.require(names.lab.pods == Pods::Simulated, "needs `pods: simulated` in the lab")?;
            let (namespace, name) = value.text()?.split_once('/').unwrap_or(("default", value.text()?));
            let next = fields.or_default("next", Field::boolean)?;
            let always = fields.or_default("always", Field::boolean)?;
            value.require(!(next && always), "takes `next` or `always`, and not both")?;
            Action::Pod {
                pods: PodSelector { namespace: Pattern::new(namespace), name: Pattern::new(name) },
                state: fields.required("becomes")?.word()?,
                which: match (next, always) {
                    (true, _) => WhichPods::Next,
                    (_, true) => WhichPods::AllLater,
                    _ => WhichPods::Running,
                },
            }
        }
        "sleep" => Action::Sleep(value.duration()?),
        "enable" => Action::Enable {
            rules: value.one_or_more(|rule| names.rule(rule))?,
            keeps_counts: fields.or_default("keepCounts", Field::boolean)?,
        },
        "disable" => Action::Disable(value.one_or_more(|rule| names.rule(rule))?),
        "expect" => Action::Expect(check(value, names)?),
        _ => Action::Symptom(check(value, names)?),
    };
    Ok(Step { number, action })
}

fn maintenance(key: &str, fields: &Fields, names: &Names) -> Parsed<Maintenance> {
    let value = fields.required(key)?;
    Ok(match key {
        "compact" => value.require(value.is_word("all"), "expected `all`").map(|()| Maintenance::Compact)?,
        "defragment" => Maintenance::Defragment(value.one_or_more(|name| names.etcd_member(name))?),
        "moveLeader" => Maintenance::MoveLeader(names.etcd_member(value)?),
        "snapshot" => Maintenance::Snapshot(read_name(value)?),
        _ => Maintenance::Restore { snapshot: read_name(value)?, flags: fields.or_default("flags", lab::flags)? },
    })
}

/// A step of a rule's `then`.
pub fn read_reaction_step(field: &Field, number: usize, names: &Names) -> Parsed<Step> {
    names.require_lab_for("then", field)?;
    field.fields(STEP_KEYS)?.forbid(&["symptom", "settle", "cases"], "cannot stand in a `then`")?;
    let step = read_step(field, number, names)?;
    let compares = step.action.check().is_some_and(|check| matches!(check.probe, Probe::SameWithoutFaults(_)));
    field.require(!compares, "`sameWithoutFaults` cannot stand in a `then`, which does not run without faults")?;
    Ok(step)
}

fn selection(field: &Field, counts_creations: bool) -> Parsed<Selection> {
    let fields = field.fields(OBJECT_KEYS)?;
    fields.required("resource")?;
    if counts_creations {
        fields.forbid(&["has"], "has no meaning for `created`")?;
    }
    let has = |has: &Field| Has::parse(has.text()?).map_err(|message| has.problem(message));
    Ok(Selection { objects: Objects::read(&fields)?, has: fields.optional("has", has)? })
}

fn field_selection(field: &Field) -> Parsed<FieldSelection> {
    let fields = field.fields(FIELD_KEYS)?;
    fields.required("resource")?;
    Ok(FieldSelection { objects: Objects::read(&fields)?, field: Pattern::new(fields.required("field")?.text()?) })
}

fn only_beside_run(fields: &Fields) -> Parsed<()> {
    if fields.get("run").is_some() { Ok(()) } else { fields.forbid(&["timeout", "proxy"], "goes beside `run`") }
}

fn shell(fields: &Fields) -> Parsed<Shell> {
    let script = fields.required("run")?;
    script.require(!script.text()?.trim().is_empty(), "the command is empty")?;
    Ok(Shell {
        script: script.string()?,
        timeout: fields.optional("timeout", Field::positive_duration)?.unwrap_or(DEFAULT_TIMEOUT),
        proxy: fields.or_default("proxy", Field::boolean)?,
    })
}

fn check(field: &Field, names: &Names) -> Parsed<Check> {
    let fields = field.fields(CHECK_KEYS)?;
    if ["run", "http", "prometheus"].iter().all(|key| fields.get(key).is_none()) {
        fields.forbid(&["timeout"], "goes beside `run`, `http` or `prometheus`")?;
    }
    read_check(&fields, names)
}

/// The caller has checked the keys.
pub fn read_check(fields: &Fields, names: &Names) -> Parsed<Check> {
    let field = &fields.whole;
    let key = fields.exactly_one(PROBES)?;
    let value = fields.required(key)?;
    names.require_lab_for(key, value)?;
    let (probe, meaningless): (_, &[&str]) = match key {
        "http" => (Probe::Http(HttpProbe::read(value, fields)?.into()), &["exit"]),
        "prometheus" => (Probe::Prometheus(Query::read(value, fields)?.into()), &["contains", "matches", "exit"]),
        "run" => (Probe::Run(shell(fields)?), &[]),
        "log" => (Probe::Log(names.component(value)?), &["exit"]),
        "exited" => (Probe::Exited(names.component(value)?), &["contains", "matches", "atLeast", "atMost"]),
        "running" => (Probe::Running(names.component(value)?), &["contains", "matches", "exit", "atLeast", "atMost"]),
        "objects" => (Probe::Objects(selection(value, false)?), &["contains", "matches", "exit"]),
        "created" => (Probe::Created(selection(value, true)?), &["contains", "matches", "exit"]),
        "sameWithoutFaults" => {
            (Probe::SameWithoutFaults(field_selection(value)?), &["contains", "matches", "exit", "atLeast", "atMost"])
        }
        "fired" => (Probe::Fired(names.rule(value)?), &["contains", "matches", "exit"]),
        _ => (Probe::Calls(Box::new(names.calls(value)?)), &["contains", "matches", "exit"]),
    };
    fields.forbid(meaningless, &format!("has no meaning for `{key}`"))?;
    let companions: [(&[&str], &[&str]); 5] = [
        (&["proxy"], &["run"]),
        (&["over"], &["calls"]),
        (&["status"], &["http"]),
        (&["query"], &["prometheus"]),
        (&["ca", "tokenFile"], &["http", "prometheus"]),
    ];
    for (settings, probes) in companions.iter().filter(|(_, probes)| !probes.contains(&key)) {
        fields.forbid(settings, &format!("goes beside `{}`", probes.join("` or `")))?;
    }
    if let (Probe::Objects(selection), true) = (&probe, names.is_on_cluster) {
        value.require(selection.objects.resource_names().is_some(), "on a cluster, `resource` cannot have a `*`")?;
    }
    // A query has bounds of its own, which need not be whole.
    let bound =
        |key| if matches!(probe, Probe::Prometheus(_)) { Ok(None) } else { fields.optional(key, Field::whole_number) };
    let (at_least, at_most) = (bound("atLeast")?, bound("atMost")?);
    let check = Check {
        probe,
        contains: fields.optional("contains", |text| {
            text.require(!text.text()?.is_empty(), "everything contains the empty text").and(text.string())
        })?,
        matches: fields.optional("matches", regex)?,
        exit: fields.optional("exit", |code| {
            code.text()?.parse::<u8>().map(i32::from).map_err(|_| code.problem("expected an exit code from 0 to 255"))
        })?,
        at_least,
        at_most,
        within: fields.or_default("within", Field::duration)?,
        over: fields.optional("over", Field::positive_duration)?,
        throughout: fields.or_default("throughout", Field::duration)?,
    };
    if !check.looks_for_text() {
        field.require(key != "log", "`log` needs `contains` or `matches`")?;
        if matches!(key, "run" | "http") {
            fields
                .forbid(&["atLeast", "atMost"], "counts what `contains` or `matches` finds, so it needs one of them")?;
        }
    }
    let bounds = check.bounds();
    field.require(!bounds.is_empty(), "`atLeast` is above `atMost`, so the check can never hold")?;
    field.require(bounds != (0..=u64::MAX), "`atLeast: 0` always holds; for none, write `atMost: 0`")?;
    Ok(check)
}

fn regex(field: &Field) -> Parsed<Regex> {
    let built = RegexBuilder::new(field.text()?).multi_line(true).crlf(true).size_limit(1 << 20).build();
    built.map_err(|error| {
        field.problem(format!("not a regular expression: {}", error.to_string().lines().last().unwrap_or_default()))
    })
}
