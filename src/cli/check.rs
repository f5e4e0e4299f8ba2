//! `kubefault check`

use std::path::{Path, PathBuf};

use super::Exit;
use super::output::print_result;
use crate::Error;
use crate::control::config::DaemonConfig;
use crate::lab::{Component, Pods, Start};
use crate::report::terminal::{counted, indented, printable};
use crate::rules::document::{Field, Invalid, Kind, Source, kind_of};
use crate::rules::files;
use crate::rules::model::units::show_duration;
use crate::rules::plan::{Plan, Rule};
use crate::runner::scenario::{Action, Case, ClusterSpec, Scenario, SteadyState, read_scenarios};

#[derive(clap::Args)]
pub struct Arguments {
    /// Plans, scenarios, Proxy files, folders of them, or built-in names
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
}

pub fn run(arguments: &Arguments) -> Result<Exit, Error> {
    files::read_all(&arguments.files, |path, source| {
        explain(path, source).map(|lines| print_result(&lines.join("\n")))
    })?;
    Ok(Exit::Held)
}

fn explain(path: &Path, source: &Source) -> Result<Vec<String>, Invalid> {
    let kind = source.interpret(|problems| problems.keep(kind_of(&Field::root(source.documents().first()?))))?;
    let heading = format!("{}: a valid {}", path.display(), kind.to_string().to_lowercase());
    let body = match kind {
        Kind::Plan => plan_lines(&Plan::from_source(source, None)?),
        Kind::Scenario => read_scenarios(source, path)?.iter().flat_map(scenario_lines).collect(),
        Kind::Proxy => super::proxy::describe(&DaemonConfig::from_source(source, path)?),
    };
    Ok([heading].into_iter().chain(body).collect())
}

fn plan_lines(plan: &Plan) -> Vec<String> {
    let description = plan.description.iter().map(|text| indented("  ", text));
    let seed = plan.seed.map(|seed| format!("  seed {seed}"));
    description.chain(seed).chain(plan.rules.iter().flat_map(|rule| rule_lines(rule, "  "))).collect()
}

fn rule_lines(rule: &Rule, indent: &str) -> Vec<String> {
    let heading = format!("{indent}rule {}{}", rule.name, if rule.optional { " (optional)" } else { "" });
    let parts = [("on", rule.selection_in_words()), ("when", rule.when.to_string()), ("does", rule.effect_in_words())];
    let parts = parts.into_iter().chain(rule.remarks().into_iter().map(|remark| ("note", remark)));
    [heading].into_iter().chain(parts.map(|(label, text)| indented(&format!("{indent}  {label:<5} "), &text))).collect()
}

fn scenario_lines(scenario: &Scenario) -> Vec<String> {
    let about = scenario.description.iter().chain(&scenario.source).map(|text| indented("  ", text));
    about.chain(scenario.cases.iter().flat_map(case_lines)).collect()
}

fn steady_state_lines(SteadyState { baseline, recover_within, checks }: &SteadyState) -> Vec<String> {
    let [baseline, recovery] = [baseline, recover_within].map(|span| show_duration(*span));
    let heading = format!(
        "    the steady state holds for {baseline} before the faults, and is back within {recovery} after them"
    );
    let lines = checks.iter().filter_map(|watched| {
        let failures = counted(watched.failures as usize, "failure");
        let pace = format!("every {}; {failures} in a row will abort", show_duration(watched.every));
        Some(indented(&format!("      {}: ", watched.name), &format!("{} ({pace})", watched.step.action.check()?)))
    });
    [heading].into_iter().chain(lines).collect()
}

fn case_lines(case: &Case) -> Vec<String> {
    let has_symptom = case.steps.iter().any(|step| matches!(step.action, Action::Symptom(_)));
    let symptom = if has_symptom { format!("; the symptom must be {}", case.symptom) } else { String::new() };
    let mut lines = vec![format!(
        "  case {}: faults are {}{symptom}",
        printable(&case.name),
        if case.faults { "on" } else { "off" }
    )];
    lines.extend(case.needs.iter().map(|need| indented("    needs ", &need.name)));
    if let Some(ClusterSpec { context, proxies, .. }) = &case.cluster {
        lines.push(indented(
            "    runs on a real cluster: ",
            &format!("context {context}, through {}", proxies.join(", ")),
        ));
    }
    lines.extend(case.lab.kubernetes.map(|version| format!("    Kubernetes {version}")));
    lines.extend(case.lab.tools.iter().map(|(tool, version)| format!("    tool {tool} {version}")));
    let component = |component: &Component| {
        let version = component.version.iter().map(ToString::to_string);
        let env = component.env.iter().map(|(name, value)| format!("{name}={value}"));
        let command = (!component.command.is_empty()).then(|| format!("`{}`", component.command.trim()));
        let config = (!component.config.is_empty()).then(|| serde_json::json!(component.config).to_string());
        let apiserver = component.apiserver.iter().map(|name| format!("(on {name})"));
        let start = (component.start != Start::WithLab).then(|| "(not started with the lab)".into());
        let parts = [component.name.clone()]
            .into_iter()
            .chain(version)
            .chain(env)
            .chain(command)
            .chain(component.flags.clone());
        parts.chain(config).chain(apiserver).chain(start).collect::<Vec<_>>().join(" ")
    };
    lines.extend(case.lab.components.iter().map(|each| indented("    runs ", &component(each))));
    lines.extend(case.lab.webhooks.iter().map(|webhook| indented("    serves ", &webhook.to_string())));
    lines.extend(case.lab.aggregated_apis.iter().map(|api| indented("    serves ", &api.to_string())));
    lines.extend((case.lab.pods == Pods::Simulated).then(|| "    pods are simulated".into()));
    lines.extend(case.masks.own().iter().map(|mask| indented("    masks ", &mask.to_string())));
    lines.extend(case.steady_state.iter().flat_map(steady_state_lines));
    for rule in case.plan.rules.iter().filter(|_| case.faults) {
        let then =
            case.reactions.iter().filter(|reaction| reaction.rule == rule.name).flat_map(|reaction| &reaction.steps);
        lines.extend(
            rule_lines(rule, "    ")
                .into_iter()
                .chain(then.map(|step| indented("      then  ", &step.action.to_string()))),
        );
    }
    lines
        .extend(case.steps.iter().map(|step| indented(&format!("    {:>2}. ", step.number), &step.action.to_string())));
    lines
}
