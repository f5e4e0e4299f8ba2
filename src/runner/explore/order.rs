//! Orders trials so that each is as unlike the earlier ones as can be, and a small budget covers the most.

use std::collections::{HashMap, HashSet};

use super::derive::MAX_TRIALS;
use super::trial::Trial;

/// For a trial about discovery, or about a resource that the workload does not change.
const PERIPHERAL_WEIGHT: f64 = 0.25;

/// What it has in common with other trials.
fn features(trial: &Trial) -> [String; 5] {
    let (kind, topic, task) = (trial.kind(), trial.topic(), trial.task());
    [
        format!("kind {kind}"),
        format!("topic {topic}"),
        format!("kind and topic {kind} {topic}"),
        format!("kind and task {kind} {task}"),
        format!("object and task {} {task}", trial.objects()),
    ]
}

struct Candidate {
    trial: Trial,
    /// Indexes into the counts.
    features: [usize; 5],
    weight: f64,
}

/// Takes at most [`MAX_TRIALS`]. A feature is worth 1 to a trial while no earlier one has it, then 1/2, 1/3 and so on.
pub fn most_novel_first(trials: Vec<Trial>, changing_resources: &HashSet<&str>) -> Vec<Trial> {
    let mut indexes = HashMap::new();
    let candidate = |trial: Trial| Candidate {
        features: features(&trial).map(|feature| {
            let unused = indexes.len();
            *indexes.entry(feature).or_insert(unused)
        }),
        weight: if changing_resources.contains(&*trial.objects().resource) { 1.0 } else { PERIPHERAL_WEIGHT },
        trial,
    };
    let mut waiting: Vec<Candidate> = trials.into_iter().map(candidate).collect();
    let mut counts = vec![0_u32; indexes.len()];
    let mut ordered = Vec::new();
    while ordered.len() < MAX_TRIALS {
        let novelty = |each: &Candidate| {
            each.weight * each.features.iter().map(|feature| 1.0 / f64::from(1 + counts[*feature])).sum::<f64>()
        };
        // Of equals, the first in the latest task, since a later task can cover up the damage.
        let scores = waiting.iter().map(|each| (novelty(each), each.trial.task())).enumerate().rev();
        let best = scores.max_by(|(_, one), (_, other)| one.0.total_cmp(&other.0).then(one.1.cmp(&other.1)));
        let Some((index, _)) = best else { break };
        let chosen = waiting.remove(index);
        chosen.features.iter().for_each(|feature| counts[*feature] += 1);
        ordered.push(chosen.trial);
    }
    ordered
}
