//! Prints the proxies' answers, for people or for scripts.

use serde_json::{Value, json};

use super::tables;
use crate::cli::output::print_result;
use crate::control::admin_client::AdminClientError;
use crate::control::fleet::Answers;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Table,
    Json,
}

impl Format {
    pub fn show_status(self, answers: &Answers, with_proxies: bool) {
        match self {
            Self::Json => print_result(&to_json(answers)),
            Self::Table => print_result(tables::status(answers, with_proxies).trim_end()),
        }
    }

    pub fn show_done(self, answers: &Answers, done: &str) {
        match self {
            Self::Json => print_result(&to_json(answers)),
            Self::Table => {
                for (address, _) in answers.0.iter().filter(|(_, answer)| answer.is_ok()) {
                    print_result(&format!("{address}: {done}"));
                }
            }
        }
    }
}

fn to_json(answers: &Answers) -> String {
    let entry = |(address, answer): &(String, Result<Value, AdminClientError>)| match answer {
        Ok(Value::Null) => json!({"address": address, "ok": true}),
        Ok(status) => json!({"address": address, "ok": true, "status": status}),
        Err(error) => json!({"address": address, "ok": false, "error": error.to_string()}),
    };
    format!("{:#}", json!({"proxies": answers.0.iter().map(entry).collect::<Vec<_>>()}))
}
