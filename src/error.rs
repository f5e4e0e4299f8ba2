//! The error of a whole command or API call. The typed errors of the layers below turn into it.

use std::fmt;

/// What went wrong, in the words that the command line would use.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A bad plan, file, name or version.
    #[error("{0}")]
    BadInput(String),
    /// A missing program, a port in use, or a cluster that cannot be reached.
    #[error("{0}")]
    CouldNotRun(String),
}

/// A test that returns an error prints this form, and a plan's mistakes take several lines.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Error {
    pub(crate) fn bad_input(cause: impl ToString) -> Self {
        Self::BadInput(cause.to_string())
    }

    pub(crate) fn could_not_run(cause: impl ToString) -> Self {
        Self::CouldNotRun(cause.to_string())
    }

    /// The same kind of error, with one more line.
    pub(crate) fn with_line(self, line: impl fmt::Display) -> Self {
        match self {
            Self::BadInput(message) => Self::BadInput(format!("{message}\n{line}")),
            Self::CouldNotRun(message) => Self::CouldNotRun(format!("{message}\n{line}")),
        }
    }
}
