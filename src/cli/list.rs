//! `kubefault list` and `kubefault show`

use super::Exit;
use super::output::say;
use crate::Error;
use crate::rules::catalog::{self, Entry};
use crate::rules::document::{Field, suggest};

pub fn list() -> Result<Exit, Error> {
    let width = catalog::all().map(|entry| entry.name.len()).max().unwrap_or(0);
    for (heading, entries) in [
        ("Plans, for --plan NAME", catalog::PLANS),
        ("\nPlans that kubefault matrix runs by default", catalog::MATRIX),
        ("\nIncidents, for kubefault run NAME", catalog::INCIDENTS),
    ] {
        say(heading);
        entries
            .iter()
            .for_each(|entry| say(&format!("  {:<width$}  {}", entry.name, headline(entry).unwrap_or_default())));
    }
    Ok(Exit::Held)
}

/// The first line of its description.
fn headline(entry: &Entry) -> Option<String> {
    let source = entry.source().ok()?;
    Some(Field::root(source.documents().first()?).peek("description")?.text().ok()?.lines().next()?.into())
}

pub fn show(name: &str) -> Result<Exit, Error> {
    let names: Vec<&str> = catalog::all().map(|entry| entry.name).collect();
    let entry = catalog::find(name)
        .ok_or_else(|| Error::bad_input(format!("nothing built in is called `{name}`; {}", suggest(name, &names))))?;
    say(entry.text.trim_end());
    Ok(Exit::Held)
}
