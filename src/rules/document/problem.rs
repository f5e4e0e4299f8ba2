//! Mistakes in a file, and how they are shown.

use std::fmt;

use indexmap::IndexSet;

/// Line and column, both from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Position {
    pub line: usize,
    pub column: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Problem {
    pub position: Option<Position>,
    /// The keys that lead to the value, such as `rules[0].fault`.
    pub path: String,
    pub message: String,
}

pub type Parsed<T> = Result<T, Problem>;

impl Problem {
    pub fn of_file(message: impl Into<String>) -> Self {
        Self { position: None, path: String::new(), message: message.into() }
    }

    pub fn at(position: Position, message: impl Into<String>) -> Self {
        Self { position: Some(position), ..Self::of_file(message) }
    }
}

/// Collects problems, so that one reading reports the mistakes of every rule and step.
///
/// It is a set, since a scenario is read once for each of its cases.
#[derive(Debug, Default)]
pub struct Problems(pub(super) IndexSet<Problem>);

impl Problems {
    pub fn keep<T>(&mut self, result: Parsed<T>) -> Option<T> {
        result.map_err(|problem| self.add(problem)).ok()
    }

    pub fn add(&mut self, problem: Problem) {
        self.0.insert(problem);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// A refused file, with its problems rendered for a terminal.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(String);

const MAX_SHOWN: usize = 20;
pub(super) const MAX_QUOTE_WIDTH: usize = 160;
const MAX_MESSAGE_LENGTH: usize = 600;

impl Invalid {
    pub fn of_file(name: &str, message: String) -> Self {
        Self::new(name, "", vec![Problem::of_file(message)])
    }

    pub(super) fn new(name: &str, text: &str, mut problems: Vec<Problem>) -> Self {
        problems.sort_by_key(|problem| problem.position);
        let mut shown: Vec<String> =
            problems.iter().take(MAX_SHOWN).map(|problem| Shown { name, text, problem }.to_string()).collect();
        if problems.len() > MAX_SHOWN {
            shown.push(format!("{name}: and {} more", problems.len() - MAX_SHOWN));
        }
        Self(shown.join("\n"))
    }
}

struct Shown<'a> {
    name: &'a str,
    text: &'a str,
    problem: &'a Problem,
}

/// Control characters would reach the terminal as commands.
fn printable(text: &str, longest: usize) -> String {
    let shown = text.chars().take(longest).map(|c| if c.is_control() { ' ' } else { c });
    shown.chain(text.chars().nth(longest).map(|_| '…')).collect()
}

impl fmt::Display for Shown<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Problem { position, path, message } = self.problem;
        write!(f, "{}", self.name)?;
        if let Some(Position { line, column }) = position {
            write!(f, ":{line}:{column}")?;
        }
        if !path.is_empty() {
            write!(f, ": {}", printable(path, MAX_QUOTE_WIDTH))?;
        }
        write!(f, ": {}", printable(message, MAX_MESSAGE_LENGTH))?;
        if let Some(Position { line, column }) = *position
            && let Some(quote) = self.text.lines().nth(line.saturating_sub(1))
            && column <= MAX_QUOTE_WIDTH
        {
            write!(f, "\n{line:>5} | {}\n      | {:>column$}", printable(quote, MAX_QUOTE_WIDTH), "^")?;
        }
        Ok(())
    }
}
