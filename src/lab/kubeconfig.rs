//! Writes a kubeconfig for one client of the lab.

use std::io;
use std::path::Path;

use serde_json::json;

use crate::proxy::CertifiedKeyFiles;

pub fn write(path: &Path, server: &str, ca: &Path, client: &CertifiedKeyFiles) -> io::Result<()> {
    let text = |path: &Path| path.to_string_lossy().into_owned();
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "lab", "cluster": {"server": server, "certificate-authority": text(ca)}}],
        "users": [{"name": "lab", "user": {"client-certificate": text(&client.cert), "client-key": text(&client.key)}}],
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
        "current-context": "lab",
    });
    std::fs::write(path, serde_yaml::to_string(&config).map_err(io::Error::other)?)
}
