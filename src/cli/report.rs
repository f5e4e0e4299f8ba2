//! `kubefault report`

use std::path::PathBuf;

use super::Exit;
use super::output::{print_message, print_result};
use super::results::{OutputArguments, account, point_to};
use crate::Error;
use crate::report::journal::Verdict;
use crate::report::terminal::{grid, printable};
use crate::report::{collect, overall, tally};
use crate::runner::suite::Output;

#[derive(clap::Args)]
#[command(mut_arg("out", |out| out.help("Write report.html, report.md, report.json and junit.xml to this folder")))]
pub struct Arguments {
    /// Folders that --out named, folders of those, or journals
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    output: OutputArguments,
}

pub fn run(Arguments { paths, output }: Arguments) -> Result<Exit, Error> {
    let cells = collect(&paths).map_err(Error::bad_input)?;
    for cell in cells.iter().filter(|cell| cell.verdict > Verdict::Passed || cell.experiment.is_some()) {
        print_message(&format!(
            "{} / {}\n{}\n",
            printable(&cell.place.suite),
            printable(&cell.place.name),
            account(cell, None)
        ));
    }
    print_result(&format!("{}{}", grid(&cells), tally(&cells)));
    point_to(Output::from(output).write(&cells)?);
    Ok(overall(&cells).into())
}
