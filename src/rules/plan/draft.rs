//! A plan together with the way it was written, so that it can be cut down and written again.

use serde_yaml::{Mapping, Value};

use super::{Deployment, Plan, Rule, Trigger, Unit};
use crate::rules::document::{API_VERSION, Field, Invalid, Source};
use crate::rules::model::{Call, CallKind, Initiator, Verb, Word};

/// A rule that fired more often is left as it is.
const MAX_PINNED: usize = 10_000;
const MAX_LISTED: usize = 10;

/// A unit on which a rule fired.
#[derive(Clone, Debug, Default)]
pub struct Hit {
    pub rule: String,
    pub listener: String,
    pub initiator: Option<Initiator>,
    pub number: u64,
    pub number_of_kind: Option<u64>,
    /// Empty for a connection.
    pub call: Call,
}

#[derive(Clone, Debug)]
pub struct Draft {
    pub seed: Option<u64>,
    pub rules: Vec<DraftRule>,
}

#[derive(Clone, Debug)]
pub struct DraftRule {
    /// As it was first read.
    pub rule: Rule,
    pub written: Mapping,
    comments: Vec<String>,
}

impl Draft {
    pub fn read(source: &Source, deployment: &Deployment) -> Result<(Plan, Self), Invalid> {
        let plan = Plan::from_source(source, Some(deployment))?;
        let lists = source.documents().iter().filter_map(|document| Field::root(document).peek("rules")?.items().ok());
        let draft = Self::new(&plan, &lists.flatten().collect::<Vec<_>>());
        Ok((plan, draft))
    }

    /// `written` is what the plan's rules were read from.
    pub fn new(plan: &Plan, written: &[Field]) -> Self {
        let pair = |(rule, field): (&Rule, &Field)| DraftRule {
            rule: rule.clone(),
            written: field.to_yaml().as_mapping().cloned().unwrap_or_default(),
            comments: Vec::new(),
        };
        Self { seed: plan.seed, rules: plan.rules.iter().zip(written).map(pair).collect() }
    }

    /// A rule that waited for one which is left out no longer waits.
    pub fn keeping(&self, wanted: impl Fn(&Rule) -> bool) -> Self {
        let mut rules: Vec<DraftRule> = self.rules.iter().filter(|each| wanted(&each.rule)).cloned().collect();
        let names: Vec<String> = rules.iter().map(|each| each.rule.name.clone()).collect();
        for each in &mut rules {
            if matches!(&each.rule.when.trigger, Some(Trigger::Rule(name)) if !names.contains(name)) {
                each.section("when").shift_remove("trigger");
            }
        }
        Self { seed: self.seed, rules }
    }

    pub fn without_unfired(&self, hits: &[Hit]) -> Self {
        self.keeping(|rule| hits.iter().any(|hit| hit.rule == rule.name))
    }

    /// For proxies that each counted by themselves: a copy of the rules for each proxy where some fired, which matches
    /// only there. `proxy_of` tells that from a listener's name. The hits come back under their copies' names.
    pub fn split_by_proxy(&self, hits: &[Hit], proxy_of: impl Fn(&str) -> &str) -> (Self, Vec<Hit>) {
        let mut proxies: Vec<&str> = hits.iter().map(|hit| proxy_of(&hit.listener)).collect();
        proxies.sort_unstable();
        proxies.dedup();
        let (mut rules, mut renamed_hits) = (Vec::new(), Vec::new());
        for (number, proxy) in (1..).zip(proxies) {
            let renamed = |name: &str| if number == 1 { name.into() } else { format!("{name}.{number}") };
            let own: Vec<Hit> = hits.iter().filter(|hit| proxy_of(&hit.listener) == proxy).cloned().collect();
            for mut each in self.without_unfired(&own).rules {
                let listener = own.iter().find(|hit| hit.rule == each.rule.name).map(|hit| &*hit.listener);
                each.section("match").insert("listener".into(), listener.unwrap_or_default().into());
                each.rename(renamed);
                rules.push(each);
            }
            renamed_hits.extend(own.into_iter().map(|hit| Hit { rule: renamed(&hit.rule), ..hit }));
        }
        (Self { seed: self.seed, rules }, renamed_hits)
    }

    /// Makes the chosen rules fire on exactly these units.
    pub fn pinned(mut self, hits: &[Hit], chosen: impl Fn(&Rule) -> bool) -> Self {
        for each in self.rules.iter_mut().filter(|each| chosen(&each.rule)) {
            let own: Vec<&Hit> = hits.iter().filter(|hit| hit.rule == each.rule.name).collect();
            if (1..=MAX_PINNED).contains(&own.len()) {
                *each = each.narrowed(&own).unwrap_or_else(|| each.firing_on(own.iter().map(|hit| hit.number)));
                each.comments = own
                    .iter()
                    .take(MAX_LISTED)
                    .map(|hit| hit.call.in_words())
                    .filter(|words| !words.is_empty())
                    .collect();
            }
        }
        self
    }

    pub fn plan(&self) -> Result<Plan, Invalid> {
        Plan::from_source(&Source::from_bytes("the reproducer", self.text().as_bytes())?, None)
    }

    /// A plan file.
    pub fn text(&self) -> String {
        let seed = self.seed.map(|seed| format!("seed: {seed}\n")).unwrap_or_default();
        let mut text = format!("apiVersion: {API_VERSION}\nkind: Plan\n{seed}rules:\n");
        for DraftRule { written, comments, .. } in &self.rules {
            let plain =
                |comment: &String| comment.chars().take(200).filter(|c| matches!(c, ' '..='~')).collect::<String>();
            text.extend(comments.iter().map(|comment| format!("  # hit: {}\n", plain(comment))));
            let settings = written.iter().filter(|(_, value)| value.as_mapping().is_none_or(|map| !map.is_empty()));
            let lines: Vec<String> = settings.map(|(key, value)| format!("{}: {}", flow(key), flow(value))).collect();
            text += &format!("  - {}\n", lines.join("\n    "));
        }
        text
    }
}

impl DraftRule {
    fn section(&mut self, key: &str) -> &mut Mapping {
        let section = self.written.entry(key.into()).or_insert(Value::Null);
        loop {
            match section {
                Value::Mapping(mapping) => return mapping,
                _ => *section = Mapping::new().into(),
            }
        }
    }

    /// Also the rule that it waits for.
    fn rename(&mut self, renamed: impl Fn(&str) -> String) {
        self.rule.name = renamed(&self.rule.name);
        self.written.insert("name".into(), self.rule.name.clone().into());
        if let Some(Trigger::Rule(awaited)) = &mut self.rule.when.trigger {
            *awaited = renamed(awaited);
            let trigger = Mapping::from_iter([("rule".into(), awaited.clone().into())]);
            self.section("when").get_mut("trigger").into_iter().for_each(|written| *written = trigger.clone().into());
        }
    }

    fn firing_on(&self, numbers: impl Iterator<Item = u64>) -> Self {
        let mut numbers = numbers.collect::<Vec<_>>();
        let mut pinned = self.clone();
        numbers.sort_unstable();
        numbers.dedup();
        let when = pinned.section("when");
        when.retain(|key, _| ["skip", "probability", "count"].iter().all(|replaced| key != replaced));
        when.insert("nth".into(), numbers.into());
        pinned
    }

    /// If all hits are of one kind, the rule matches only that kind. Then other traffic cannot shift its count.
    fn narrowed(&self, hits: &[&Hit]) -> Option<Self> {
        let kind = hits.first()?.call.kind()?;
        // A drawn length follows from the unit's number, which therefore has to stay.
        if self.rule.fault.draws() || hits.iter().any(|hit| hit.call.kind().as_ref() != Some(&kind)) {
            return None;
        }
        let mut narrowed =
            self.firing_on(hits.iter().map(|hit| hit.number_of_kind).collect::<Option<Vec<_>>>()?.into_iter());
        narrowed.section("match").extend(self.fields_of(&kind).into_iter().map(|(key, value)| (key.into(), value)));
        let alone = Draft { seed: None, rules: vec![narrowed.clone()] }.keeping(|_| true).plan().ok()?;
        let resources = &alone.rules.first()?.matcher.call.resource;
        resources.iter().all(|read| read.as_str() == kind.resource).then_some(narrowed)
    }

    fn fields_of(&self, kind: &CallKind) -> Vec<(&'static str, Value)> {
        let matcher = &self.rule.matcher;
        let allowed = |verb: &&Verb| matcher.call.verb.is_empty() || matcher.call.verb.contains(verb);
        let verbs: Value = match kind.verb {
            Verb::List => [Verb::List, Verb::Watch].iter().filter(allowed).map(|verb| verb.as_str()).collect(),
            verb => verb.as_str().into(),
        };
        let mut fields = Vec::from_iter((self.rule.unit() == Unit::Call).then_some(("verb", verbs)));
        fields.extend([("group", kind.group.into()), ("resource", kind.resource.into())]);
        fields.extend((!matcher.link.has_keys()).then(|| ("subresource", kind.subresource.unwrap_or_default().into())));
        fields
    }
}

/// YAML on one line, as plans are usually written.
fn flow(value: &Value) -> String {
    let joined = |parts: Vec<String>| parts.join(", ");
    let is_plain =
        |text: &str| super::is_name(text) && serde_yaml::from_str::<Value>(text).is_ok_and(|read| read == text);
    match value {
        Value::Sequence(items) => format!("[{}]", joined(items.iter().map(flow).collect())),
        Value::Mapping(map) => {
            format!(
                "{{{}}}",
                joined(map.iter().map(|(key, value)| format!("{}: {}", flow(key), flow(value))).collect())
            )
        }
        Value::String(text) if is_plain(text) => text.clone(),
        scalar => serde_json::to_string(scalar).unwrap_or_default(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::model::Object;

    fn draft(text: &str) -> (Plan, Draft) {
        let source = Source::from_bytes("test", text.as_bytes()).unwrap();
        let plan = Plan::from_source(&source, None).unwrap();
        let draft = Draft::new(&plan, &Field::root(&source.documents()[0]).peek("rules").unwrap().items().unwrap());
        (plan, draft)
    }

    fn pinned(rule: &str, hits: &[(Verb, u64, u64)]) -> String {
        let hit = |&(verb, number, of_kind): &(Verb, u64, u64)| {
            let object = Object {
                group: Some("".into()),
                resource: Some("pods".into()),
                name: Some("a\nb".into()),
                ..Object::default()
            };
            Hit {
                rule: "r".into(),
                number,
                number_of_kind: Some(of_kind),
                call: Call { verb: Some(verb), object, ..Call::default() },
                ..Hit::default()
            }
        };
        let (_, draft) = draft(&format!("apiVersion: kubefault/v1\nkind: Plan\nrules: [{{name: r, {rule}}}]"));
        let pinned = draft.pinned(&hits.iter().map(hit).collect::<Vec<_>>(), |_| true);
        pinned.plan().unwrap();
        pinned.text().split_once("- name: r\n").unwrap().1.split_whitespace().collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_plan_that_is_written_again_means_the_same() {
        let odd = r#"{apiVersion: kubefault/v1, kind: Plan, rules: [{name: "1.30", fault: hang,
            match: {link: kube, name: ["null", "true", 1.30, 1e3, "a: #b", "*", "", "\"\n"]}}]}"#;
        for text in crate::rules::catalog::PLANS
            .iter()
            .map(|entry| entry.text)
            .chain([include_str!("../../../tests/samples/plan-v1.yaml"), odd])
        {
            let (plan, draft) = draft(text);
            assert_eq!(draft.plan().unwrap(), Plan { description: None, ..plan });
        }
    }

    #[test]
    fn each_proxy_gets_its_own_copy_of_the_rules_that_fired_there() {
        let (_, draft) = draft(
            "{apiVersion: kubefault/v1, kind: Plan, rules: [{name: first, match: {link: kube}, fault: hang},
              {name: then, match: {link: kube}, when: {trigger: {rule: first}}, fault: hang}]}",
        );
        let hits = [("first", "a"), ("first", "b"), ("then", "b")].map(|(rule, listener)| Hit {
            rule: rule.into(),
            listener: listener.into(),
            ..Hit::default()
        });
        let (split, hits) = draft.split_by_proxy(&hits, |listener| listener);
        assert_eq!(Vec::from_iter(hits.iter().map(|hit| &hit.rule)), ["first", "first.2", "then.2"]);
        assert_eq!(split.plan().unwrap().rules[2].when.trigger, Some(Trigger::Rule("first.2".into())));
        assert_eq!(["listener: a", "listener: b"].map(|key| split.text().matches(key).count()), [1, 2]);
    }

    #[test]
    fn hits_of_one_kind_are_counted_within_that_kind() {
        let chance = "match: {link: kube}, when: {after: 1s, probability: 0.5, count: 9}";
        assert_eq!(
            pinned(&format!("{chance}, fault: hang"), &[(Verb::Create, 7, 1), (Verb::Create, 12, 3)]),
            r#"match: {link: kube, verb: create, group: "", resource: pods, subresource: ""} when: {after: 1s, nth: [1, 3]} fault: hang"#
        );
        for (fault, second) in
            [("hang", Verb::Update), ("{delay: {p50: 1s, p99: 2s}}", Verb::Get), ("{hang: {commit: true}}", Verb::Get)]
        {
            let text = pinned(&format!("{chance}, fault: {fault}"), &[(Verb::Get, 7, 1), (second, 12, 3)]);
            assert_eq!(text, format!("match: {{link: kube}} when: {{after: 1s, nth: [7, 12]}} fault: {fault}"));
        }
    }
}
