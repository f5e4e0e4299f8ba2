//! The `guards` of a Proxy file.

use std::time::Duration;

use http::HeaderValue;

use crate::control::guard::GuardConfig;
use crate::proxy::{Endpoint, UpstreamTls, WithoutCa};
use crate::rules::document::{Field, Parsed};
use crate::rules::plan::read_name;

pub const GUARD_KEYS: &[&str] = &["name", "url", "every", "timeout", "failures", "tls", "userAgent", "bypassProxy"];
const MAX_GUARDS: usize = 16;
const DEFAULT_USER_AGENT: HeaderValue = HeaderValue::from_static("kubefault-guard");
const MIN_PERIOD: Duration = Duration::from_millis(10);

pub fn read(list: &Field, read_tls: impl Fn(&Field) -> Parsed<UpstreamTls>) -> Parsed<Vec<GuardConfig>> {
    let mut guards: Vec<GuardConfig> = Vec::new();
    for item in list.items()? {
        item.require(guards.len() < MAX_GUARDS, format!("past the limit of {MAX_GUARDS} guards"))?;
        let fields = item.fields(GUARD_KEYS)?;
        let url = fields.required("url")?;
        let tls = fields.or_default("tls", &read_tls)?;
        let (endpoint, path) = Endpoint::split_url(url.text()?).map_err(|problem| url.problem(problem))?;
        if !endpoint.is_secure() {
            fields.forbid(&["tls"], "has no use with an http URL")?;
        }
        let without_ca = if endpoint.is_secure() { WithoutCa::TrustSystem } else { WithoutCa::Refuse };
        let guard = GuardConfig {
            name: fields.optional("name", read_name)?.unwrap_or_else(|| format!("guard-{}", guards.len() + 1)),
            endpoint,
            path,
            tls: UpstreamTls { without_ca, ..tls },
            user_agent: fields.optional("userAgent", header_value)?.unwrap_or(DEFAULT_USER_AGENT),
            bypasses_proxy: fields.or_default("bypassProxy", Field::boolean)?,
            every: fields.optional("every", Field::duration)?.unwrap_or(Duration::from_secs(2)),
            timeout: fields.optional("timeout", Field::positive_duration)?.unwrap_or(Duration::from_secs(2)),
            failures: fields.optional("failures", Field::positive_number)?.unwrap_or(3),
        };
        item.require(guard.every >= MIN_PERIOD, "`every` must be at least 10ms")?;
        let is_new = guards.iter().all(|earlier| earlier.name != guard.name);
        item.require(is_new, format!("an earlier guard is also called `{}`", guard.name))?;
        guards.push(guard);
    }
    Ok(guards)
}

fn header_value(field: &Field) -> Parsed<HeaderValue> {
    field.text()?.parse().map_err(|_| field.problem("cannot be sent in a header"))
}
