//! `kubefault report`

use std::path::PathBuf;

use super::output::{say, tell};
use super::suite::{Output, account};
use super::{Exit, Stop};
use crate::report::journal::Verdict;
use crate::report::terminal::{grid, printable};
use crate::report::{collect, overall, tally};

#[derive(clap::Args)]
#[command(mut_arg("out", |out| out.help("Write report.html, report.md, report.json and junit.xml to this folder")))]
pub struct Arguments {
    /// Folders that --out named, folders of those, or journals
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    output: Output,
}

pub fn run(Arguments { paths, output }: Arguments) -> Result<Exit, Stop> {
    let cells = collect(&paths).map_err(Stop::bad_input)?;
    for cell in cells.iter().filter(|cell| cell.verdict > Verdict::Passed) {
        tell(&format!("{} / {}\n{}\n", printable(&cell.place.suite), printable(&cell.place.name), account(cell, None)));
    }
    say(&format!("{}{}", grid(&cells), tally(&cells)));
    output.write(&cells)?;
    output.point_to_report();
    Ok(overall(&cells).into())
}
