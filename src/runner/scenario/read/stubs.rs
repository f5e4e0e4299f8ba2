//! Reads a lab's `webhooks` and `aggregatedAPIs`.

use std::time::Duration;

use crate::lab::{StubApi, StubWebhook};
use crate::rules::document::{Field, Parsed};
use crate::rules::model::resources;

pub const WEBHOOK_KEYS: &[&str] = &["name", "resources", "failurePolicy", "timeout"];
pub const AGGREGATED_API_KEYS: &[&str] = &["name", "apiVersion", "resource"];
const MAX_STUBS: usize = 32;
/// As Kubernetes has it.
const MAX_TIMEOUT: Duration = Duration::from_secs(30);

pub fn webhooks(field: &Field) -> Parsed<Vec<StubWebhook>> {
    up_to_the_limit(field, webhook)
}

pub fn aggregated_apis(field: &Field) -> Parsed<Vec<StubApi>> {
    let all = up_to_the_limit(field, aggregated_api)?;
    let is_same =
        |first: &StubApi, second: &StubApi| (&first.group, &first.version) == (&second.group, &second.version);
    let is_unique = |api: &StubApi| all.iter().filter(|other| is_same(api, other)).count() == 1;
    field.require(all.iter().all(is_unique), "two of them have one `apiVersion`")?;
    Ok(all)
}

fn up_to_the_limit<T>(field: &Field, read: impl Fn(&Field) -> Parsed<T>) -> Parsed<Vec<T>> {
    if field.items().is_ok_and(|items| items.is_empty()) {
        return Ok(Vec::new());
    }
    let all = field.one_or_more(read)?;
    field.require(all.len() <= MAX_STUBS, format!("past the limit of {MAX_STUBS}"))?;
    Ok(all)
}

fn is_dns_label(text: &str) -> bool {
    text.len() <= 63
        && text.starts_with(|c: char| c.is_ascii_lowercase())
        && !text.ends_with('-')
        && text.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-')
}

fn dns_label(field: &Field) -> Parsed<String> {
    let form = "expected up to 63 lower-case letters, digits and `-`, starting with a letter";
    field.require(is_dns_label(field.text()?), form).and(field.string())
}

pub fn host_name(field: &Field) -> Parsed<String> {
    let name = field.text()?;
    field.require(name.len() <= 63 && name.split('.').all(is_dns_label), "expected a host name in lower case")?;
    field.string()
}

fn webhook(field: &Field) -> Parsed<StubWebhook> {
    if !field.is_map() {
        let name = dns_label(field)?;
        return Ok(StubWebhook { name, resources: Vec::new(), failure_policy: Default::default(), timeout: None });
    }
    let fields = field.fields(WEBHOOK_KEYS)?;
    if fields.get("resources").is_none() {
        fields.forbid(
            &["failurePolicy", "timeout"],
            "needs `resources`; without them, the scenario registers the webhook",
        )?;
    }
    let timeout = |timeout: &Field| {
        let length = timeout.positive_duration()?;
        timeout
            .require(length.subsec_nanos() == 0 && length <= MAX_TIMEOUT, "must be whole seconds, from 1s to 30s")?;
        Ok(length)
    };
    Ok(StubWebhook {
        name: dns_label(fields.required("name")?)?,
        resources: fields.or_default("resources", |all| all.one_or_more(reviewed_resource))?,
        failure_policy: fields.or_default("failurePolicy", Field::word)?,
        timeout: fields.optional("timeout", timeout)?,
    })
}

/// A webhook's rule takes only the plural, and would match nothing with another name.
pub fn parse_reviewed_resource(text: &str) -> Result<String, &'static str> {
    let (name, subresource) = text.split_at(text.find('/').unwrap_or(text.len()));
    let name = resources::by_any_name(name).map_or(name, |known| known.plural);
    let mut parts = [name].into_iter().chain(subresource.strip_prefix('/'));
    if parts.all(|part| part == "*" || is_dns_label(part)) {
        Ok(format!("{name}{subresource}"))
    } else {
        Err("expected a plural without its group, such as `pods`, `pods/status` or `*`")
    }
}

/// An API with this `apiVersion`, and the default name and resource.
pub fn parse_stub_api(api_version: &str) -> Result<StubApi, &'static str> {
    let is_valid =
        |(group, version): &(&str, &str)| group.contains('.') && group.split('.').chain([*version]).all(is_dns_label);
    let (group, version) = (api_version.split_once('/').filter(is_valid))
        .ok_or("expected GROUP/VERSION, such as `metrics.k8s.io/v1beta1`")?;
    Ok(StubApi { name: "extension".into(), group: group.into(), version: version.into(), resource: "stubs".into() })
}

fn reviewed_resource(field: &Field) -> Parsed<String> {
    parse_reviewed_resource(field.text()?).map_err(|reason| field.problem(reason))
}

fn aggregated_api(field: &Field) -> Parsed<StubApi> {
    let fields = field.fields(AGGREGATED_API_KEYS)?;
    let api_version = fields.required("apiVersion")?;
    let api = parse_stub_api(api_version.text()?).map_err(|reason| api_version.problem(reason))?;
    Ok(StubApi {
        name: dns_label(fields.required("name")?)?,
        resource: fields.optional("resource", dns_label)?.unwrap_or(api.resource),
        ..api
    })
}
