//! Writes a kubeconfig for one client of the lab. It names no other file, so it can be copied anywhere.

use std::fmt::Display;
use std::io;
use std::path::Path;

use crate::lab::kubeconfig::{Context, NamedSection};
use crate::proxy::CertifiedKeyFiles;

pub fn write(path: &Path, server: impl Display, ca: &Path, client: &CertifiedKeyFiles) -> io::Result<()> {
    let mut cluster = NamedSection::named("lab");
    let mut user = NamedSection::named("lab");
    cluster.set("server", format!("https://{server}"));
    cluster.embed("certificate-authority", ca)?;
    user.embed("client-certificate", &client.cert)?;
    user.embed("client-key", &client.key)?;
    Context { name: "lab".into(), namespace: None, cluster, user }.write(path)
}
