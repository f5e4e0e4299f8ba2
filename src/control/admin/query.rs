//! A request's query parameters.

use super::answer::Refusal;

pub struct Query(pub Vec<(String, String)>);

impl Query {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().rev().find(|(known, _)| known == name).map(|(_, value)| &**value)
    }

    pub fn flag(&self, name: &str) -> Result<bool, Refusal> {
        self.get(name).map_or(Ok(false), |text| {
            text.parse().map_err(|_| Refusal::bad(format!("{name}: must be `true` or `false`")))
        })
    }
}
