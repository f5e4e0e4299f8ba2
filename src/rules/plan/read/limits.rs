//! Reads `limits`.

use super::{Deployment, check_reach, read_match};
use crate::rules::document::{Field, Parsed};
use crate::rules::model::{Link, Word};
use crate::rules::plan::limits::Protected;
use crate::rules::plan::{Fault, Limits, Match};

const LIMIT_KEYS: &[&str] = &["maxTTL", "faults", "protect", "maxShare"];
pub const PROTECTED_KEYS: &[&str] =
    &["link", "listener", "source", "client", "userAgent", "user", "group", "resource", "namespace", "name"];
const MAX_PROTECTED: usize = 64;

/// The deployment is needed to refuse an entry that would protect nothing.
pub fn read_limits(field: &Field, deployment: &Deployment) -> Parsed<Limits> {
    let fields = field.fields(LIMIT_KEYS)?;
    let fault = |name: &Field| name.text().and(name.choice(&Fault::keys())).map(|(key, _)| key);
    let protected = fields.or_default("protect", |list| {
        let entries = list.one_or_more(|entry| protected(entry, deployment))?;
        list.require(entries.len() <= MAX_PROTECTED, format!("past the limit of {MAX_PROTECTED} entries"))?;
        Ok(entries)
    })?;
    Ok(Limits {
        max_ttl: fields.optional("maxTTL", Field::positive_duration)?,
        faults: fields.optional("faults", |faults| faults.one_or_more(fault))?,
        protected,
        max_share: fields.optional("maxShare", Field::probability)?.filter(|share| *share < 1.0),
    })
}

fn protected(field: &Field, deployment: &Deployment) -> Parsed<Protected> {
    let is_for_every_link = field.fields(PROTECTED_KEYS)?.get("link").is_none();
    field.require(!field.entries()?.is_empty(), "an empty entry would protect everything")?;
    let matcher = read_match(field, Some(Link::Kube))?;
    let reach = |link: &Link| check_reach(&Match { link: *link, ..matcher.clone() }, field, deployment);
    if !is_for_every_link || Link::ALL.iter().all(|link| reach(link).is_err()) {
        let first = deployment.listeners.first().filter(|_| is_for_every_link);
        reach(first.map_or(&matcher.link, |listener| &listener.link))?;
    }
    Ok(Protected { matcher, is_for_every_link })
}
