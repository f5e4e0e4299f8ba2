//! What runs without faults end with, and how another run's end differs from that.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::naming::{Naming, patterns_of};
use super::recording::{RATE_SPAN, Recording};
use super::symptom::{Difference, Flaw};
use crate::model::EventType;
use crate::plan::{Objects, Pattern};
use crate::state::{Entry, Id, Line, Masks, Selection};

const MOST_DIFFERENCES: usize = 20;
/// A restart or a relist can repeat every call a few times.
const STORM_FACTOR: u64 = 5;

#[derive(Serialize, Deserialize)]
pub struct Baseline {
    pub naming: Naming,
    /// The paths that differ between clean runs, by family.
    varying: Vec<(Id, BTreeSet<String>)>,
    /// The families that were written during the steps. The others are the lab's own.
    written: BTreeSet<Id>,
    /// The end of each clean run.
    ends: Vec<Vec<Entry>>,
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

type Families<'a> = BTreeMap<Id, Family<'a>>;

fn families<'a>(entries: &'a [Entry], naming: &Naming, masks: &Masks) -> Families<'a> {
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

/// For each family, how often a member was created after one had been deleted in the same step.
fn replacements(run: &Recording, naming: &Naming) -> BTreeMap<Id, u64> {
    let family_of: HashMap<&Id, Id> = run.entries.iter().map(|entry| (&entry.id, naming.family_of(entry))).collect();
    let (mut gaps, mut replaced) = (HashMap::<_, u64>::new(), BTreeMap::new());
    for (change, family) in run.changes.iter().filter_map(|change| Some((change, family_of.get(&change.id)?))) {
        let gap = gaps.entry((family, run.step_of_change(change))).or_default();
        match change.event {
            EventType::Deleted => *gap += 1,
            EventType::Added if *gap > 0 => {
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
        let naming = Naming::learn(&runs.iter().map(|run| &run.entries[..]).collect::<Vec<_>>());
        let ends: Vec<Families> = runs.iter().map(|run| families(&run.entries, &naming, masks)).collect();
        let (mut unsteady, mut varying, nothing) = (Vec::new(), Vec::new(), Family::default());
        for id in ends.iter().flat_map(Families::keys).collect::<BTreeSet<_>>() {
            let family: Vec<&Family> = ends.iter().map(|end| end.get(id).unwrap_or(&nothing)).collect();
            if family.iter().any(|run| run.count != family[0].count) {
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
            unsteady.truncate(MOST_DIFFERENCES);
            return Err(unsteady);
        }
        Ok(Self {
            ends: runs.iter().map(|run| run.entries.clone()).collect(),
            replaced: runs.iter().flat_map(|run| replacements(run, &naming)).collect(),
            written: runs.iter().flat_map(|run| written_families(run, &naming)).collect(),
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

    /// The most calls in [`RATE_SPAN`] that are no storm, once the cluster is at rest.
    pub fn idle_limit(&self) -> u64 {
        self.idle_calls.saturating_mul(STORM_FACTOR).saturating_add(20)
    }

    /// The same for a whole run.
    pub fn call_limit(&self, length: Duration) -> u64 {
        let idle = self.idle_calls.saturating_mul(length.as_secs() / RATE_SPAN.as_secs());
        self.calls.saturating_add(idle).saturating_mul(STORM_FACTOR).saturating_add(200)
    }

    /// The gravest first.
    pub fn differences(&self, run: &Recording, masks: &Masks) -> Vec<Difference> {
        let Some(clean) = self.ends.first().map(|end| families(end, &self.naming, masks)) else { return Vec::new() };
        let (found, nothing, mut suspects) =
            (families(&run.entries, &self.naming, masks), Family::default(), Vec::new());
        let replaced = replacements(run, &self.naming);
        for id in clean.keys().chain(found.keys()).collect::<BTreeSet<_>>() {
            let [clean, found] = [&clean, &found].map(|end| end.get(id).unwrap_or(&nothing));
            let suspect = |kind, detail| Difference {
                kind,
                family: id.clone(),
                has: None,
                path: String::new(),
                bounds: (0, 0),
                detail,
            };
            // With generated names, a surplus that is taken back harms nobody. Replacing a good one does.
            let usual = self.replaced.iter().filter(|(family, _)| family == id).map(|(_, count)| count).max();
            if found.times_created > clean.times_created.max(1) && (!id.name.contains('*') || replaced.get(id) > usual)
            {
                let detail =
                    format!("created {} times, and {} without faults", found.times_created, clean.times_created);
                suspects.push(suspect(Flaw::MadeAgain, detail));
            }
            if found.count != clean.count {
                let kind = if found.count < clean.count { Flaw::Missing } else { Flaw::LeftOver };
                suspects.push(suspect(kind, format!("{} at the end, and {} without faults", found.count, clean.count)));
                continue;
            }
            for line in self.unlike_lines(id, clean, found) {
                let values = |family: &Family| {
                    let of_path = family.lines.iter().filter(|(other, _)| other.path == line.path);
                    let counted = |(line, count): (&&Line, &u64)| match family.count {
                        1 => format!("{:?}", line.value),
                        _ => format!("{:?} in {count}", line.value),
                    };
                    Some(listed(of_path.take(5).map(counted)))
                        .filter(|text| !text.is_empty())
                        .unwrap_or("absent".into())
                };
                let detail = format!("{} is {}, and {} without faults", line.path, values(found), values(clean));
                // What stands in a field that should be absent may be new in every run, as in an error's text.
                let is_new_field = !clean.lines.keys().any(|other| other.path == line.path);
                suspects.push(Difference {
                    has: Some(if is_new_field { format!("{}=*", line.path) } else { line.to_string() }),
                    path: line.path.clone(),
                    ..suspect(Flaw::Differs, detail)
                });
            }
        }
        suspects.sort_by_key(|difference| difference.kind);
        let mut named = BTreeSet::new();
        let proven = suspects.into_iter().filter_map(|suspect| self.prove(suspect, &run.entries));
        proven.filter(|it| named.insert((it.kind, it.family.clone(), it.path.clone()))).take(MOST_DIFFERENCES).collect()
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
            .take(4 * MOST_DIFFERENCES)
            .copied()
            .collect()
    }

    /// A difference stands only if a scenario's check can tell this end from that of every clean run.
    fn prove(&self, suspect: Difference, entries: &[Entry]) -> Option<Difference> {
        let Id { group, resource, namespace, name } = &suspect.family;
        let selection = Selection {
            objects: Objects::like(group, resource, namespace, name),
            has: suspect.has.as_deref().map(Pattern::new),
        };
        let counts_creations = suspect.kind == Flaw::MadeAgain;
        let count =
            |entries: &[Entry]| if counts_creations { selection.creations(entries) } else { selection.count(entries) };
        let clean = self.ends.iter().map(|end| count(end));
        // Only the side that is wrong, so that the check holds after a fix that names things differently.
        let bounds = match suspect.kind {
            Flaw::MadeAgain | Flaw::LeftOver => (0, clean.max()?),
            Flaw::Missing => (clean.min()?, u64::MAX),
            Flaw::Differs => (clean.clone().min()?, clean.max()?),
        };
        (!(bounds.0..=bounds.1).contains(&count(entries))).then_some(Difference { bounds, ..suspect })
    }
}
