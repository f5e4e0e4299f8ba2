//! The setting of `stale` and `rewind`.

use std::fmt::{self, Display, Formatter};
use std::time::Duration;

use serde_json::{Value, json};

use crate::rules::document::schema::only;
use crate::rules::document::{Field, Parsed};
use crate::rules::model::units::show_duration;

/// Which moment of history a read is taken from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Past {
    Frozen,
    Age(Duration),
    Versions(u64),
}

impl Past {
    /// How far back the proxy remembers which revision was current.
    pub const OLDEST: Duration = Duration::from_secs(3600);
    pub const MAX_VERSIONS: u64 = 100;
}

pub fn read(field: &Field, forms: &[&'static str]) -> Parsed<Past> {
    match field.choice(forms)? {
        ("frozen", None) => Ok(Past::Frozen),
        ("age", Some(age)) => {
            age.require(age.positive_duration()? <= Past::OLDEST, "the proxy remembers revisions for at most 1h")?;
            age.duration().map(Past::Age)
        }
        ("versions", Some(count)) => {
            count.require(
                count.positive_number()? <= Past::MAX_VERSIONS,
                format!("can be at most {}", Past::MAX_VERSIONS),
            )?;
            count.whole_number().map(Past::Versions)
        }
        _ => Err(field.problem("expected `frozen`, or a map such as `{versions: 1}`")),
    }
}

pub fn versions_schema() -> Value {
    only("versions", json!({"type": "integer", "minimum": 1, "maximum": Past::MAX_VERSIONS}))
}

impl Display for Past {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Frozen => write!(f, "what was stored when the window opened"),
            Self::Age(age) => write!(f, "what was stored {} ago", show_duration(*age)),
            Self::Versions(1) => write!(f, "what was stored before the last write"),
            Self::Versions(count) => write!(f, "what was stored before the last {count} writes"),
        }
    }
}
