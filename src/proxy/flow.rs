//! The two directions of a connection.

/// The way that bytes are going.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    Request,
    Response,
}

impl Flow {
    pub fn reversed(self) -> Self {
        match self {
            Self::Request => Self::Response,
            Self::Response => Self::Request,
        }
    }
}
