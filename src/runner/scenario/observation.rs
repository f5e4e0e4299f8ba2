//! The result of one look at a check.

pub struct Observation {
    pub held: bool,
    /// The line that made it hold, or else what was there in its place.
    pub seen: String,
    /// What was counted or measured.
    pub value: Option<f64>,
}

impl Observation {
    pub fn new(held: bool, seen: String) -> Self {
        Self { held, seen, value: None }
    }
}
