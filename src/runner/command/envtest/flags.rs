//! The arguments that envtest gives kube-apiserver, each of which is `--NAME=VALUE`.

use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub struct Flags(pub Vec<String>);

fn value_of<'a>(argument: &'a str, name: &str) -> Option<&'a str> {
    argument.strip_prefix("--")?.strip_prefix(name)?.strip_prefix('=')
}

impl Flags {
    pub fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(move |argument| value_of(argument, name)).filter(|value| !value.is_empty())
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.all(name).last()
    }

    pub fn set(&mut self, name: &str, value: impl std::fmt::Display) {
        self.0.retain(|argument| value_of(argument, name).is_none());
        self.0.push(format!("--{name}={value}"));
    }
}
