//! Prints the proxies' answers, for people or for scripts.

use serde_json::{Value, json};

use super::tables;
use crate::cli::output::say;
use crate::control::fleet::Answers;
use crate::control::remote::RemoteError;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Table,
    Json,
}

impl Format {
    pub fn show_status(self, answers: &Answers, with_proxies: bool) {
        match self {
            Self::Json => say(&to_json(answers)),
            Self::Table => say(tables::status(answers, with_proxies).trim_end()),
        }
    }

    pub fn show_done(self, answers: &Answers, done: &str) {
        match self {
            Self::Json => say(&to_json(answers)),
            Self::Table => {
                for (address, _) in answers.0.iter().filter(|(_, answer)| answer.is_ok()) {
                    say(&format!("{address}: {done}"));
                }
            }
        }
    }
}

fn to_json(answers: &Answers) -> String {
    let entry = |(address, answer): &(String, Result<Value, RemoteError>)| match answer {
        Ok(Value::Null) => json!({"address": address, "ok": true}),
        Ok(status) => json!({"address": address, "ok": true, "status": status}),
        Err(error) => json!({"address": address, "ok": false, "error": error.to_string()}),
    };
    format!("{:#}", json!({"proxies": answers.0.iter().map(entry).collect::<Vec<_>>()}))
}
