//! Versions of etcd and Kubernetes.

use std::fmt;
use std::str::FromStr;

/// Without a patch number it stands for any release of that series.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    major: u32,
    minor: u32,
    patch: Option<u32>,
}

impl Version {
    pub const fn new(major: u32, minor: u32, patch: u32) -> Self {
        Self { major, minor, patch: Some(patch) }
    }

    pub fn series(self) -> (u32, u32) {
        (self.major, self.minor)
    }

    pub fn is_exact(self) -> bool {
        self.patch.is_some()
    }

    pub fn accepts(self, found: Self) -> bool {
        self.series() == found.series() && (!self.is_exact() || self == found)
    }

    /// The first version in what a program prints about itself.
    pub fn find_in(text: &str) -> Option<Self> {
        let numbers = text.split(|c: char| !c.is_ascii_digit() && c != '.');
        numbers.filter_map(|word| word.parse::<Self>().ok()).find(|version| version.is_exact())
    }
}

impl FromStr for Version {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let numbers: Option<Vec<u32>> =
            text.strip_prefix('v').unwrap_or(text).split('.').map(|part| part.parse().ok()).collect();
        match numbers.as_deref() {
            Some(&[major, minor]) => Ok(Self { major, minor, patch: None }),
            Some(&[major, minor, patch]) => Ok(Self::new(major, minor, patch)),
            _ => Err(format!("`{text}` is not a version like 1.34 or 1.34.3")),
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)?;
        self.patch.map_or(Ok(()), |patch| write!(f, ".{patch}"))
    }
}
