//! A proxy that runs for long: its control API, the ways out, `ctl`, reloading, and what it shows.

mod admin;
mod ctl;
mod experiments;
mod guards;
mod limits;
mod openapi;
mod plan_limits;
mod reload;
mod seeing;
mod unread;
mod way_out;

use serde_json::{Value, json};

use crate::support::process::Folder;
use crate::support::proxy::Proxy;

const FULL: &str = "- {name: full, match: {link: etcd, verb: write}, fault: {error: no-space}}";
const HANG: &str = "match: {link: etcd, verb: write}, fault: hang";

/// From a Proxy file with one listener in front of `upstream`, and these settings.
fn proxy_with(upstream: &str, mut settings: Value, flags: &[&str]) -> Proxy {
    let listeners = json!([{"link": "etcd", "listen": "127.0.0.1:0", "upstreams": upstream}]);
    let header = json!({"apiVersion": "kubefault/v1", "kind": "Proxy", "listeners": listeners});
    settings.as_object_mut().unwrap().extend(header.as_object().unwrap().clone());
    let folder = Folder::new();
    Proxy::start(&[&["--config", &folder.write("proxy.json", settings.to_string())], flags].concat())
}
