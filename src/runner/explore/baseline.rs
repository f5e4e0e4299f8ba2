//! What runs without faults end with, and how another run's end differs from that.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use super::condition_logs::ConditionLogs;
use super::naming::{Naming, patterns_of};
use super::recording::{RATE_SPAN, Recording, is_derived};
use super::symptom::{Difference, DifferenceKind, Proof};
use crate::lab::state::{FieldSelection, Has, Id, Line, Masks, Secrets, Selection, StoredObject};
use crate::rules::model::EventType;
use crate::rules::plan::{Objects, Pattern};

const MAX_DIFFERENCES: usize = 20;
/// A restart or a relist can repeat every call a few times.
const STORM_FACTOR: u64 = 5;

pub struct Baseline {
    pub naming: Naming,
    /// The paths that differ between clean runs, by family.
    varying: Vec<(Id, BTreeSet<String>)>,
    pub condition_logs: ConditionLogs,
    /// The families that were written during the steps. The others are the lab's own.
    written: BTreeSet<Id>,
    /// Those that the target has written.
    own: BTreeSet<Id>,
    /// The end of each clean run.
    ends: Vec<Vec<StoredObject>>,
    pub secrets: Secrets,
    /// The families of which a clean run replaced members, with the most that one did.
    replaced: Vec<(Id, u64)>,
    pub exit: Option<i32>,
    pub exits: BTreeSet<i32>,
    calls: u64,
    idle_calls: u64,
}

/// The objects of one name or pattern.
#[derive(Default)]
struct Family<'a> {
    count: u64,
    times_created: u64,
    /// How many members have each.
    lines: BTreeMap<&'a Line, u64>,
}

impl Family<'_> {
    /// What its members have at this path.
    fn describe(&self, id: &Id, path: &str, secrets: &Secrets) -> String {
        let counted = |(line, count): (&&Line, &u64)| {
            let value = if secrets.may_quote(id, line) { format!("{:?}", line.value) } else { "set".into() };
            if self.count == 1 { value } else { format!("{value} in {count}") }
        };
        let values = listed(self.lines.iter().filter(|(line, _)| line.path == path).take(5).map(counted));
        if values.is_empty() { "absent".into() } else { values }
    }
}

type Families<'a> = BTreeMap<Id, Family<'a>>;

fn families<'a>(entries: &'a [StoredObject], naming: &Naming, masks: &Masks) -> Families<'a> {
    let mut families = Families::new();
    for (entry, counts) in entries.iter().filter_map(|entry| Some((entry, masks.of(&entry.id)?))) {
        let family = families.entry(naming.family_of(entry)).or_default();
        family.count += u64::from(entry.lines.is_some());
        family.times_created += entry.times_created;
        entry
            .lines
            .iter()
            .flatten()
            .filter(|line| counts(&line.path))
            .for_each(|line| *family.lines.entry(line).or_default() += 1);
    }
    families
}

/// For each family, how often a member was created after one had been deleted, with no request of the workload between.
fn replacements(run: &Recording, naming: &Naming) -> BTreeMap<Id, u64> {
    let family_of: HashMap<&Id, Id> = run.entries.iter().map(|entry| (&entry.id, naming.family_of(entry))).collect();
    let mut gaps = HashMap::<_, u64>::new();
    let mut replaced = BTreeMap::new();
    for (change, family) in run.changes.iter().filter_map(|change| Some((change, family_of.get(&change.id)?))) {
        // Garbage is as good as deleted, and one that is made for an owner that has just gone replaces nothing.
        let revision = change.garbage_since.unwrap_or(change.revision);
        let gap = gaps.entry((family, run.requests_before(revision))).or_default();
        match change.event {
            EventType::Deleted => *gap += 1,
            EventType::Added if *gap > 0 && change.garbage_since.is_none() => {
                *gap -= 1;
                *replaced.entry(family.clone()).or_default() += 1;
            }
            _ => {}
        }
    }
    replaced
}

fn written_families(run: &Recording, naming: &Naming) -> Vec<Id> {
    let written: BTreeSet<&Id> =
        run.changes.iter().filter(|change| run.step_of_change(change).is_some()).map(|change| &change.id).collect();
    run.entries.iter().filter(|entry| written.contains(&entry.id)).map(|entry| naming.family_of(entry)).collect()
}

fn written_by_target(run: &Recording, naming: &Naming) -> impl Iterator<Item = Id> {
    run.written_by_target().map(|id| naming.family(&id))
}

fn varying_paths(runs: &[&Family]) -> BTreeSet<String> {
    let differs = |line: &&&Line| runs.iter().any(|run| run.lines.get(**line) != runs[0].lines.get(**line));
    let paths: Vec<BTreeSet<String>> =
        runs.iter().map(|run| run.lines.keys().map(|line| line.path.clone()).collect()).collect();
    let patterns = patterns_of(&paths);
    let is_covered = |path: &String| patterns.iter().any(|pattern| Pattern::new(pattern).matches(path));
    let exact = runs.iter().flat_map(|run| run.lines.keys().filter(differs)).map(|line| line.path.clone());
    exact.filter(|path| !is_covered(path)).chain(patterns.iter().cloned()).collect()
}

fn listed<T: ToString>(items: impl Iterator<Item = T>) -> String {
    items.map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

impl Baseline {
    /// The error has a line for each thing that no mask can make alike.
    pub fn learn(runs: &[Recording], masks: &Masks) -> Result<Self, Vec<String>> {
        let secrets = Secrets::union(runs.iter().map(|run| &run.secrets));
        let naming = Naming::learn(&runs.iter().map(|run| &run.entries[..]).collect::<Vec<_>>(), secrets.clone());
        let ends: Vec<Families> = runs.iter().map(|run| families(&run.entries, &naming, masks)).collect();
        let own = runs.iter().flat_map(|run| written_by_target(run, &naming)).collect();
        let mut unsteady = Vec::new();
        let mut varying = Vec::new();
        let nothing = Family::default();
        for id in ends.iter().flat_map(Families::keys).collect::<BTreeSet<_>>() {
            let family: Vec<&Family> = ends.iter().map(|end| end.get(id).unwrap_or(&nothing)).collect();
            if !is_derived(id, &own) && family.iter().any(|run| run.count != family[0].count) {
                unsteady.push(format!("{id}: the runs ended with {}", listed(family.iter().map(|run| run.count))));
            }
            varying.extend(Some((id.clone(), varying_paths(&family))).filter(|(_, paths)| !paths.is_empty()));
        }
        let exit = runs.first().and_then(|run| run.exit);
        if runs.iter().any(|run| run.exit != exit) {
            let ending = |run: &Recording| run.exit.map_or("none".into(), |code| code.to_string());
            unsteady.push(format!("the target's exit codes were {}", listed(runs.iter().map(ending))));
        }
        if !unsteady.is_empty() {
            unsteady.truncate(MAX_DIFFERENCES);
            return Err(unsteady);
        }
        let condition_logs = ConditionLogs::default();
        runs.iter().for_each(|run| condition_logs.learn_from(run));
        Ok(Self {
            condition_logs,
            ends: runs.iter().map(|run| run.entries.clone()).collect(),
            secrets,
            replaced: runs.iter().flat_map(|run| replacements(run, &naming)).collect(),
            written: runs.iter().flat_map(|run| written_families(run, &naming)).collect(),
            own,
            exits: runs.iter().flat_map(|run| run.exits.clone()).collect(),
            calls: runs.iter().map(|run| run.calls.len() as u64).max().unwrap_or(0),
            idle_calls: runs.iter().map(Recording::recent_calls).max().unwrap_or(0),
            naming,
            varying,
            exit,
        })
    }

    /// The paths that are not compared, of the families that the workload has to do with.
    pub fn masked_paths(&self) -> impl Iterator<Item = &(Id, BTreeSet<String>)> {
        // Every lab has a port and a CA of its own.
        let is_the_labs =
            |id: &Id| id.name == "kube-root-ca.crt" || (id.namespace == "default" && id.name == "kubernetes");
        self.varying.iter().filter(move |(family, _)| self.written.contains(family) && !is_the_labs(family))
    }

    /// How this run without faults is unlike the clean runs, if it is.
    pub fn first_difference(&self, run: &Recording, masks: &Masks) -> Option<String> {
        let exit = (run.exit != self.exit).then(|| "the target ends differently".into());
        exit.or_else(|| self.differences(run, masks).first().map(Difference::headline))
    }

    /// The objects of a fixed name, each with the most times that a clean run has created it.
    pub fn creation_limits(&self, masks: &Masks) -> BTreeMap<Id, u64> {
        let mut limits = BTreeMap::new();
        for entry in
            self.ends.iter().flatten().filter(|it| masks.of(&it.id).is_some() && self.naming.family_of(it) == it.id)
        {
            let limit = limits.entry(entry.id.clone()).or_insert(1);
            *limit = entry.times_created.max(*limit);
        }
        limits
    }

    /// The most calls in [`RATE_SPAN`] that are no storm, once the cluster is idle.
    pub fn idle_limit(&self) -> u64 {
        self.idle_calls.saturating_mul(STORM_FACTOR).saturating_add(20)
    }

    /// The same for a whole run.
    pub fn call_limit(&self, length: Duration) -> u64 {
        let idle = self.idle_calls.saturating_mul(length.as_secs() / RATE_SPAN.as_secs());
        self.calls.saturating_add(idle).saturating_mul(STORM_FACTOR).saturating_add(200)
    }

    /// The gravest first. A difference stands only if a scenario's check can tell this end from that of every clean run.
    pub fn differences(&self, run: &Recording, masks: &Masks) -> Vec<Difference> {
        let Some(clean) = self.ends.first().map(|end| families(end, &self.naming, masks)) else { return Vec::new() };
        self.condition_logs.learn_from(run);
        let found = families(&run.entries, &self.naming, masks);
        let replaced = replacements(run, &self.naming);
        let secrets = Secrets::union([&self.secrets, &run.secrets]);
        let nothing = Family::default();
        let mut differences = Vec::new();
        let own: BTreeSet<Id> = written_by_target(run, &self.naming).chain(self.own.iter().cloned()).collect();
        for id in clean.keys().chain(found.keys()).filter(|id| !is_derived(id, &own)).collect::<BTreeSet<_>>() {
            let [clean, found] = [&clean, &found].map(|end| end.get(id).unwrap_or(&nothing));
            let difference = |kind, path: &str, proof, detail| Difference {
                kind,
                family: id.clone(),
                path: path.into(),
                proof,
                detail,
            };
            // A surplus that is taken back harms nobody. Replacing a good one does.
            let usual = self.replaced.iter().filter(|(family, _)| family == id).map(|(_, count)| count).max();
            if (1..found.times_created).contains(&clean.times_created)
                && replaced.get(id) > usual
                && let Some(proof) = self.prove_creations(id, run)
            {
                let detail =
                    format!("created {} times, and {} without faults", found.times_created, clean.times_created);
                differences.push(difference(DifferenceKind::MadeAgain, "", proof, detail));
            }
            if found.count != clean.count {
                let kind = if found.count < clean.count { DifferenceKind::Missing } else { DifferenceKind::LeftOver };
                let detail = format!("{} at the end, and {} without faults", found.count, clean.count);
                differences
                    .extend(self.prove_count(id, kind, None, run).map(|proof| difference(kind, "", proof, detail)));
                continue;
            }
            let mut proven_paths = BTreeSet::new();
            for line in self.unlike_lines(id, clean, found) {
                // What stands in a field that should be absent may be new in every run, as in an error's text.
                let is_quoted = clean.lines.keys().any(|other| other.path == line.path) && secrets.may_quote(id, line);
                if !proven_paths.contains(&line.path)
                    && let Some(proof) = self.prove_line(id, line, is_quoted, run)
                {
                    let [now, usually] = [found, clean].map(|family| family.describe(id, &line.path, &secrets));
                    let detail = match now == usually {
                        true => format!("{} has another value than without faults", line.path),
                        false => format!("{} is {now}, and {usually} without faults", line.path),
                    };
                    differences.push(difference(DifferenceKind::Differs, &line.path, proof, detail));
                    proven_paths.insert(&line.path);
                }
            }
        }
        // What the target has written is nearer to the cause than what other controllers have made of that.
        differences.sort_by_key(|difference| {
            (difference.kind == DifferenceKind::Differs, !own.contains(&difference.family), difference.kind)
        });
        differences.truncate(MAX_DIFFERENCES);
        differences
    }

    /// Those that a clean run has come first, since a check for them can show what stands there instead.
    fn unlike_lines<'a>(&self, id: &Id, clean: &Family<'a>, found: &Family<'a>) -> Vec<&'a Line> {
        let varying = self.varying.iter().filter(|(family, _)| family == id).flat_map(|(_, paths)| paths);
        let varying: Vec<Pattern> = varying.map(|path| Pattern::new(path)).collect();
        let unlike = clean
            .lines
            .keys()
            .chain(found.lines.keys())
            .filter(|line| clean.lines.get(*line) != found.lines.get(*line));
        unlike
            .filter(|line| !varying.iter().any(|path| path.matches(&line.path)))
            .filter(|line| !self.condition_logs.include(id, &line.path))
            .take(4 * MAX_DIFFERENCES)
            .copied()
            .collect()
    }

    fn prove_creations(&self, family: &Id, run: &Recording) -> Option<Proof> {
        let selection = Selection { objects: members_of(family), has: None };
        let most = self.ends.iter().map(|end| selection.creations(end)).max()?;
        (selection.creations(&run.entries) > most).then_some(Proof::Creations { most })
    }

    fn prove_count(&self, family: &Id, kind: DifferenceKind, has: Option<Has>, run: &Recording) -> Option<Proof> {
        let selection = Selection { objects: members_of(family), has };
        let clean: Vec<u64> = self.ends.iter().map(|end| selection.count(end)).collect();
        // Only the side that is wrong, so that the check holds after a fix that names things differently.
        let least = if kind == DifferenceKind::LeftOver { 0 } else { *clean.iter().min()? };
        let most = if kind == DifferenceKind::Missing { u64::MAX } else { *clean.iter().max()? };
        let is_outside = !(least..=most).contains(&selection.count(&run.entries));
        is_outside.then_some(Proof::Count { has: selection.has, least, most })
    }

    fn prove_line(&self, family: &Id, line: &Line, is_quoted: bool, run: &Recording) -> Option<Proof> {
        let has = Has::like(&line.path, if is_quoted { &line.value } else { "*" });
        self.prove_count(family, DifferenceKind::Differs, Some(has), run).or_else(|| {
            let field = FieldSelection { objects: members_of(family), field: Pattern::new(&line.path) };
            let clean = field.lines(self.ends.first()?);
            let is_repeatable = !clean.is_empty() && self.ends.iter().all(|end| field.lines(end) == clean);
            (is_repeatable && field.lines(&run.entries) != clean).then_some(Proof::SameWithoutFaults(clean))
        })
    }
}

fn members_of(Id { group, resource, namespace, name }: &Id) -> Objects {
    Objects::like(group, resource, namespace, name)
}
