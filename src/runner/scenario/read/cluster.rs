//! Reads `cluster`.

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::Duration;

use crate::proxy::{Endpoint, host_and_port};
use crate::rules::document::{Field, Parsed};
use crate::runner::scenario::ClusterSpec;

pub const CLUSTER_KEYS: &[&str] = &["context", "kubeconfig", "proxies", "adminTokenFile", "adminCA", "ttl", "cases"];
const DEFAULT_TTL: Duration = Duration::from_secs(5);
const MIN_TTL: Duration = Duration::from_secs(1);
const MAX_PROXIES: usize = 64;

pub fn read_cluster(field: &Field) -> Parsed<ClusterSpec> {
    let fields = field.fields(CLUSTER_KEYS)?;
    let context = fields.get("context").and_then(|name| name.string().ok()).filter(|name| !name.trim().is_empty());
    let advice =
        "`context` is missing; name one of `kubectl config get-contexts`, since the current one is never taken";
    let list = fields.required("proxies")?;
    let proxies = list.one_or_more(address)?;
    list.require(proxies.len() <= MAX_PROXIES, format!("past the limit of {MAX_PROXIES} proxies"))?;
    list.require(HashSet::<&String>::from_iter(&proxies).len() == proxies.len(), "a proxy is named twice")?;
    let ttl = |ttl: &Field| ttl.require(ttl.duration()? >= MIN_TTL, "must be at least 1s").and(ttl.duration());
    let path = |key| Ok(fields.optional(key, Field::text)?.map(PathBuf::from));
    Ok(ClusterSpec {
        context: context.ok_or_else(|| field.problem(advice))?,
        kubeconfig: path("kubeconfig")?,
        proxies,
        admin_token_file: path("adminTokenFile")?,
        admin_ca: path("adminCA")?,
        ttl: fields.optional("ttl", ttl)?.unwrap_or(DEFAULT_TTL),
    })
}

fn address(field: &Field) -> Parsed<String> {
    let address = field.text()?.trim();
    let checked = match address {
        _ if address.starts_with("unix:") => Ok(()),
        _ if address.contains("://") => address.parse::<Endpoint>().map(drop),
        _ => host_and_port(address).map(drop).map_err(|problem| problem + ", an https URL, or unix:PATH"),
    };
    checked.map(|()| address.into()).map_err(|problem| field.problem(problem))
}
