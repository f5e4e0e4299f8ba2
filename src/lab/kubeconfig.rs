//! Writes a kubeconfig for one client of the lab. It names no other file, so it can be copied anywhere.

use std::fmt::Display;
use std::io;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use crate::proxy::CertifiedKeyFiles;

pub fn write(path: &Path, server: impl Display, ca: &Path, client: &CertifiedKeyFiles) -> io::Result<()> {
    let inline = |path: &Path| std::fs::read(path).map(|bytes| BASE64_STANDARD.encode(bytes));
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "lab", "cluster": {"server": format!("https://{server}"), "certificate-authority-data": inline(ca)?}}],
        "users": [{"name": "lab", "user": {"client-certificate-data": inline(&client.cert)?, "client-key-data": inline(&client.key)?}}],
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
        "current-context": "lab",
    });
    std::fs::write(path, serde_yaml::to_string(&config).map_err(io::Error::other)?)
}
