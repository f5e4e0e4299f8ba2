//! Why the proxy cannot stand in for a kubeconfig's server.

use std::io;

use crate::Error;
use crate::lab::LabError;
use crate::lab::kubeconfig::KubeconfigError;

#[derive(Debug, thiserror::Error)]
pub enum ClusterError {
    #[error(transparent)]
    Kubeconfig(#[from] KubeconfigError),
    /// The file may be right, and its plugin or issuer gives no credential here and now.
    #[error(transparent)]
    Login(KubeconfigError),
    #[error(transparent)]
    Pki(#[from] LabError),
    #[error("cannot write the files for the proxy: {0}")]
    Io(#[from] io::Error),
}

impl From<ClusterError> for Error {
    fn from(error: ClusterError) -> Self {
        if matches!(error, ClusterError::Kubeconfig(_)) { Self::bad_input(error) } else { Self::could_not_run(error) }
    }
}
