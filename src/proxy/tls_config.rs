//! The files and names that TLS is set up from.

use std::path::PathBuf;

#[derive(Clone, Debug)]
pub struct CertifiedKeyFiles {
    pub cert: PathBuf,
    pub key: PathBuf,
}

#[derive(Clone, Debug)]
pub struct ServerTls {
    pub identity: CertifiedKeyFiles,
    pub client_ca: Option<PathBuf>,
}

#[derive(Clone, Debug, Default)]
pub struct UpstreamTls {
    pub ca: Option<PathBuf>,
    pub identity: Option<CertifiedKeyFiles>,
    /// The name to check its certificate against, in place of its host.
    pub server_name: Option<String>,
    pub without_ca: WithoutCa,
    /// `ca` is the server's own certificate.
    pub is_pinned: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum WithoutCa {
    #[default]
    Refuse,
    TrustSystem,
    TrustAny,
}

impl CertifiedKeyFiles {
    pub fn both(&self) -> [PathBuf; 2] {
        [self.cert.clone(), self.key.clone()]
    }
}

impl UpstreamTls {
    pub fn files(&self) -> Vec<PathBuf> {
        self.identity.iter().flat_map(CertifiedKeyFiles::both).chain(self.ca.clone()).collect()
    }
}
