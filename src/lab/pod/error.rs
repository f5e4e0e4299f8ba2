//! Why a program cannot be run as in its pod.

use std::io;

use crate::lab::api::ApiError;

#[derive(Debug, thiserror::Error)]
pub enum PodError {
    #[error("there is no {kind} {name}. Create it in a step, before the program's `start`")]
    Missing { kind: &'static str, name: String },
    #[error("its Deployment has no container called `{name}`, only {}", .known.join(", "))]
    NoContainer { name: String, known: Vec<String> },
    #[error("{kind} {name} has no key `{key}`")]
    NoKey { kind: &'static str, name: String, key: String },
    #[error("its Deployment asks for {0}, which a lab cannot give")]
    Unsupported(String),
    #[error("the apiserver issues no token for {0}; that needs Kubernetes 1.13 or later")]
    NoToken(String),
    #[error("cannot make its serving certificate: {0}")]
    Certificate(String),
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error(transparent)]
    Io(#[from] io::Error),
}
