//! `kubefault list` and `kubefault show`

use super::Exit;
use super::output::print_result;
use crate::Error;
use crate::rules::catalog::{self, BuiltIn};
use crate::rules::document::{Field, suggest};

pub fn list() -> Result<Exit, Error> {
    let width = catalog::all().map(|entry| entry.name.len()).max().unwrap_or(0);
    for (heading, entries) in [
        ("Plans, for --plan NAME", catalog::PLANS),
        ("\nPlans that kubefault matrix runs by default", catalog::MATRIX),
        ("\nIncidents, for kubefault run NAME", catalog::INCIDENTS),
        ("\nA first scenario, for kubefault run NAME", catalog::EXAMPLES),
    ] {
        print_result(heading);
        entries.iter().for_each(|entry| {
            print_result(&format!("  {:<width$}  {}", entry.name, headline(entry).unwrap_or_default()))
        });
    }
    Ok(Exit::Held)
}

/// The first line of its description.
fn headline(entry: &BuiltIn) -> Option<String> {
    let source = entry.source().ok()?;
    Some(Field::root(source.documents().first()?).peek("description")?.text().ok()?.lines().next()?.into())
}

pub fn show(name: &str) -> Result<Exit, Error> {
    let names: Vec<&str> = catalog::all().map(|entry| entry.name).collect();
    let entry = catalog::find(name)
        .ok_or_else(|| Error::bad_input(format!("nothing built in is called `{name}`; {}", suggest(name, &names))))?;
    print_result(entry.text.trim_end());
    Ok(Exit::Held)
}
