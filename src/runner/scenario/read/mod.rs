//! From a document to a scenario. The file is read once for each case, so every case is checked before any runs.

mod cluster;
mod lab;
mod matrix;
mod single_case;
mod steady_state;
mod steps;
mod stubs;
mod variables;

use std::path::Path;

pub use cluster::CLUSTER_KEYS;
pub use lab::{COMPONENT_KEYS, LAB_KEYS, TOOLS};
use matrix::{MAX_CELLS, Matrix};
pub use steady_state::{STEADY_STATE_KEYS, WATCHED_CHECK_KEYS};
pub use steps::{CHECK_KEYS, FIELD_KEYS, OBJECT_KEYS, STEP_KEYS};
pub use stubs::{AGGREGATED_API_KEYS, WEBHOOK_KEYS};
pub use stubs::{parse_reviewed_resource, parse_stub_api};
use variables::Variables;

use super::{Action, Case, Cycle, CycleOptions, Need, Presence, Reaction, Scenario};
use crate::lab::state::{Mask, Masks};
use crate::lab::{Component, LabSpec, Role, Start};
use crate::rules::document::{Field, Fields, Invalid, Kind, Node, Parsed, Problem, Problems, Source, top_level};
use crate::rules::plan::{Draft, NAME_FORM, Plan, RULE_KEYS, is_name, name_after, read_rules};

pub const SCENARIO_KEYS: &[&str] = &[
    "description",
    "source",
    "scenarioDir",
    "seed",
    "vars",
    "matrix",
    "needs",
    "lab",
    "cluster",
    "steadyState",
    "mask",
    "rules",
    "steps",
    "cases",
];
pub const CASE_KEYS: &[&str] = &["description", "vars", "faults", "symptom"];
const MAX_CASES: usize = 64;

/// Each document of the file is a scenario. The first is named after the file, and the others also by their number.
pub fn read_scenarios(source: &Source, path: &Path) -> Result<Vec<Scenario>, Invalid> {
    source.interpret(|problems| {
        let read = source.documents().iter().enumerate().map(|(index, document)| {
            let name = if index == 0 { name_after(path) } else { format!("{}-{}", name_after(path), index + 1) };
            read_scenario(document, name, path, problems)
        });
        read.collect::<Vec<_>>().into_iter().collect()
    })
}

/// A case's own settings.
#[derive(Clone)]
struct Outline {
    name: String,
    /// Its place in the matrix.
    combination: String,
    /// A matrix's `seed`.
    seed: Option<String>,
    variables: Variables,
    faults: bool,
    symptom: Option<Presence>,
}

/// Tells which items of a list belong to the case that is being read.
struct Selector<'a> {
    case: &'a str,
    all: Vec<&'a str>,
}

impl Selector<'_> {
    /// The items with their places in the list.
    fn select<'f>(&self, list: &Field<'f>) -> Parsed<Vec<(usize, Field<'f>)>> {
        let mut selected = Vec::new();
        for (index, item) in list.items()?.into_iter().enumerate() {
            if self.includes(&item)? {
                selected.push((index, item));
            }
        }
        Ok(selected)
    }

    fn includes(&self, item: &Field) -> Parsed<bool> {
        let known = |name: &Field| {
            name.text()
                .ok()
                .filter(|text| self.all.contains(text))
                .map(String::from)
                .ok_or_else(|| name.not_among(&self.all))
        };
        let only_in = item.peek("cases").map(|cases| cases.one_or_more(known)).transpose()?;
        Ok(only_in.is_none_or(|cases| cases.iter().any(|name| name == self.case)))
    }
}

fn read_scenario(document: &Node, name: String, path: &Path, problems: &mut Problems) -> Option<Scenario> {
    let fields = problems.keep(top_level(&Field::root(document), Kind::Scenario, SCENARIO_KEYS))?;
    let plain = problems.keep(read_outlines(&fields))?;
    let outlines = problems.keep(multiply(&plain, &fields, document))?;
    let mut idle_rules = Vec::new();
    let read_one = |outline: &Outline| {
        let filled = problems.keep(outline.variables.fill_in(document, &outline.name))?;
        let fields = problems.keep(top_level(&Field::root(&filled), Kind::Scenario, SCENARIO_KEYS))?;
        let selector = Selector { case: &outline.name, all: plain.iter().map(|other| &*other.name).collect() };
        read_case(&fields, outline, &selector, &mut idle_rules, problems)
    };
    let cases: Vec<_> = outlines.iter().map(read_one).collect();
    for (rule, problem) in idle_rules {
        // A case that could not be read may be the one that enables it.
        if !cases.iter().any(|case| case.as_ref().is_none_or(|case| case.faults && case.enables(&rule))) {
            problems.add(problem);
        }
    }
    if let Some(lab) = fields.get("lab") {
        let is_used = cases.iter().any(|case| case.as_ref().is_none_or(|case| case.cluster.is_none()));
        let advice =
            "every case runs on the `cluster`; to rehearse in the lab, give `cluster` the `cases` that it is for";
        problems.keep(lab.require(is_used, advice));
    }
    let folder = std::path::absolute(path).ok().and_then(|path| Some(path.parent()?.to_owned())).unwrap_or_default();
    Some(Scenario {
        name,
        description: problems.keep(fields.optional("description", Field::string))?,
        source: problems.keep(fields.optional("source", Field::string))?,
        folder: problems
            .keep(fields.optional("scenarioDir", Field::text))?
            .map_or(folder.clone(), |own| folder.join(own)),
        cases: cases.into_iter().collect::<Option<_>>()?,
    })
}

fn read_outlines(fields: &Fields) -> Parsed<Vec<Outline>> {
    let plain = |name: &str| Outline {
        name: name.into(),
        combination: String::new(),
        seed: None,
        variables: Variables::default(),
        faults: true,
        symptom: None,
    };
    let Some(cases) = fields.get("cases") else { return Ok(vec![plain("default")]) };
    let entries = cases.entries()?;
    cases.require((1..=MAX_CASES).contains(&entries.len()), format!("there must be from 1 to {MAX_CASES} cases"))?;
    let outline = |(name, case): &(&str, Field)| {
        case.require(is_name(name), format!("`{name}` cannot be a name; use {NAME_FORM}"))?;
        if case.is_null() {
            return Ok(plain(name));
        }
        let fields = case.fields(CASE_KEYS)?;
        Ok(Outline {
            variables: Variables::default().with(fields.get("vars"))?,
            faults: fields.optional("faults", Field::boolean)?.unwrap_or(true),
            symptom: fields.optional("symptom", Field::word)?,
            ..plain(name)
        })
    };
    entries.iter().map(outline).collect()
}

/// One outline for each cell. A case's own variables beat the matrix's, and those beat the file's.
fn multiply(cases: &[Outline], fields: &Fields, document: &Node) -> Parsed<Vec<Outline>> {
    let names: Vec<&str> = cases.iter().map(|case| &*case.name).collect();
    let is_used = |name: &str| name == "seed" || Variables::is_used_in(document, name);
    let matrix = fields.or_default("matrix", |matrix| Matrix::read(matrix, &names, is_used))?;
    let defaults = Variables::default().with(fields.get("vars"))?;
    let mut cells = Vec::new();
    for case in cases {
        for (values, named) in matrix.expand(&case.name, &case.variables) {
            cells.push(Outline {
                combination: named.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(","),
                seed: values.iter().rfind(|(name, _)| name == "seed").map(|(_, seed)| seed.clone()),
                variables: defaults.with_values(&values).under(&case.variables),
                ..case.clone()
            });
        }
    }
    let count = format!("with the cases it makes {} cells, and there must be from 1 to {MAX_CELLS}", cells.len());
    fields.get("matrix").unwrap_or(&fields.whole).require((1..=MAX_CELLS).contains(&cells.len()), count)?;
    Ok(cells)
}

fn read_seed(fields: &Fields, outline: &Outline) -> Parsed<Option<u64>> {
    match (&outline.seed, fields.get("matrix")) {
        (Some(seed), Some(matrix)) => {
            seed.parse().map(Some).map_err(|_| matrix.problem(format!("the seed `{seed}` is not a whole number")))
        }
        _ => fields.optional("seed", Field::whole_number),
    }
}

/// Adds to `idle_rules` each manual rule that it does not enable, with the problem if no other case does.
fn read_case(
    fields: &Fields,
    outline: &Outline,
    selector: &Selector,
    idle_rules: &mut Vec<(String, Problem)>,
    problems: &mut Problems,
) -> Option<Case> {
    let own_cluster = |field: &Field| selector.includes(field)?.then(|| cluster::read_cluster(field)).transpose();
    let cluster = problems.keep(fields.or_default("cluster", own_cluster))?;
    let lab = match cluster {
        Some(_) => LabSpec::default(),
        None => problems.keep(lab::read_lab(fields.get("lab").filter(|lab| !lab.is_null()), selector))?,
    };
    // A cluster's proxies judge the rules by themselves, before the first fault.
    let deployment = cluster.is_none().then(|| lab.deployment());
    let listed = problems.keep(fields.or_default("rules", |rules| selector.select(rules)))?;
    let listed: Vec<Field> = listed.into_iter().map(|(_, rule)| rule).collect();
    let rules = read_rules(&listed, &[RULE_KEYS, &["cases", "then"]].concat(), deployment.as_ref(), problems)?;
    let plan = Plan { seed: problems.keep(read_seed(fields, outline))?, rules, ..Plan::default() };
    let step_list = problems.keep(fields.required("steps"))?;
    let steps = problems.keep(selector.select(step_list))?;
    problems.keep(step_list.require(!steps.is_empty(), format!("case {} has no step", outline.name)))?;
    let written_steps = steps.iter().map(|(_, step)| single_case::untagged(step)).collect();
    let names = steps::Names { lab: &lab, plan: &plan, case: &outline.name, is_on_cluster: cluster.is_some() };
    let steps: Vec<_> =
        steps.iter().map(|(index, step)| problems.keep(steps::read_step(step, index + 1, &names))).collect();
    let steps: Vec<_> = steps.into_iter().collect::<Option<_>>()?;
    let first_free = problems.keep(step_list.items())?.len() + 1;
    let reactions = problems.keep(read_reactions(&listed, first_free, &names))?;
    let first_free = first_free + reactions.iter().map(|reaction| reaction.steps.len()).sum::<usize>();
    let steady_state = fields.optional("steadyState", |field| steady_state::read(field, first_free, selector, &names));
    let (steady_state, written_steady_state) = problems.keep(steady_state)?.unzip();
    let masks = problems.keep(fields.or_default("mask", |masks| masks.one_or_more(Mask::read)))?;
    let Outline { name, combination, faults, symptom, .. } = outline.clone();
    let mut case = Case {
        name: if combination.is_empty() { name.clone() } else { format!("{name}[{combination}]") },
        base_name: name,
        needs: problems.keep(fields.or_default("needs", |needs| needs.one_or_more(Need::read)))?,
        written_needs: fields.get("needs").map(Field::to_yaml).unwrap_or_default(),
        written_lab: problems.keep(single_case::lab(fields, &lab, selector))?,
        written_steady_state: written_steady_state.unwrap_or_default(),
        written_masks: fields.get("mask").map(Field::to_yaml).unwrap_or_default(),
        draft: Draft::new(&plan, &listed),
        symptom: symptom.unwrap_or(if faults { Presence::Present } else { Presence::Absent }),
        masks: Masks::new(masks),
        combination,
        faults,
        cluster,
        lab,
        steady_state,
        plan,
        steps,
        reactions,
        written_steps,
    };
    problems.keep(fit_lab_to_steps(&mut case).map_err(|message| step_list.problem(message)));
    let has_symptom = case.steps.iter().any(|step| matches!(step.action, Action::Symptom(_)));
    let unfounded = format!("case {} sets `symptom`, and has no `symptom` step to judge that by", outline.name);
    problems.keep(step_list.require(has_symptom || symptom.is_none(), unfounded));
    for (rule, field) in case.plan.rules.iter().zip(&listed).filter(|(rule, _)| rule.when.manual && faults) {
        if !rule.optional && !case.enables(&rule.name) {
            let idle = format!("`{}` is manual, and no step enables it in any case with faults", rule.name);
            idle_rules.push((rule.name.clone(), field.problem(idle)));
        }
    }
    Some(case)
}

fn read_reactions(rules: &[Field], first_number: usize, names: &steps::Names) -> Parsed<Vec<Reaction>> {
    let mut reactions = Vec::new();
    let mut numbers = first_number..;
    for (rule, field) in names.plan.rules.iter().zip(rules) {
        let Some(then) = field.peek("then") else { continue };
        let steps = then.items()?.into_iter().zip(&mut numbers);
        let steps = steps.map(|(step, number)| steps::read_reaction_step(&step, number, names));
        reactions.push(Reaction { rule: rule.name.clone(), steps: steps.collect::<Parsed<_>>()? });
    }
    Ok(reactions)
}

fn fit_lab_to_steps(case: &mut Case) -> Result<(), String> {
    let started =
        case.all_steps().filter(|step| matches!(step.action, Action::Cycle(Cycle::Start | Cycle::Restart, ..)));
    let started: Vec<String> = started.flat_map(|step| step.action.names()).cloned().collect();
    for component in
        case.lab.components.iter_mut().filter(|each| each.start == Start::Never && started.contains(&each.name))
    {
        component.start = Start::ByStep;
    }
    let mut switches = Vec::new();
    for step in case.all_steps() {
        if let Action::Cycle(_, names, CycleOptions { version: Some(version), .. }) = &step.action {
            switches.push((names.clone(), *version));
        }
    }
    for (names, version) in switches {
        let has_a_role = names.iter().any(|name| case.lab.components.iter().all(|each| each.name != *name));
        let is_meant = |each: &&mut Component| names.contains(&each.name) || (has_a_role && each.role == Role::Etcd);
        for component in case.lab.components.iter_mut().filter(is_meant) {
            component.later_versions.retain(|listed| *listed != version);
            component.later_versions.push(version);
        }
    }
    if case.cluster.is_some() || !case.all_steps().any(|step| step.action.reads_objects()) {
        return Ok(());
    }
    let problem = "`settle` and the checks of objects read what the apiserver stores";
    if case.lab.all(Role::Apiserver).count() == 0 {
        return Err(format!("{problem}, and the lab has none"));
    }
    case.lab.store_json().map_err(|flag| format!("{problem}, and cannot with its flag `{flag}`"))
}
