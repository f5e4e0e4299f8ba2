//! Runs the commands of `docs/tutorial.md`, and holds their output against the page.
//!
//! Each `sh` block must exit with 0, or as an `<!-- exit N -->` before it says. Each line of a `text` block that follows
//! it must be in its output, where `…` stands for any text.

use std::process::Command;

use regex::Regex;

use crate::support::process::{Folder, kubefault, run};

const PAGE: &str = include_str!("../../docs/tutorial.md");

fn collapsed(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn the_tutorial_goes_as_it_says() {
    let binary = kubefault();
    let binary_folder = std::path::Path::new(binary.get_program()).parent().unwrap();
    let path = format!("{}:{}", binary_folder.display(), std::env::var("PATH").unwrap());
    let folder = Folder::new();
    let block = Regex::new(r"(?ms)^(?:<!-- exit (\d) -->\s*)?```(\w*)\n(.*?)^```$").unwrap();
    let mut output = None;
    let mut exit_codes = Vec::new();
    for found in block.captures_iter(PAGE) {
        match (&found[2], output.take()) {
            ("sh", _) => {
                let code = found.get(1).map_or(0, |code| code.as_str().parse().unwrap());
                let mut shell = Command::new("sh");
                let ran = run(shell.args(["-c", &found[3]]).current_dir(folder.path()).env("PATH", &path)).exited(code);
                output = Some(format!("{}\n{}", ran.stdout, ran.stderr));
                exit_codes.push(code);
            }
            ("text", Some(output)) => {
                for line in found[3].lines().map(collapsed) {
                    let pattern: Vec<String> = line.split('…').map(regex::escape).collect();
                    let is_there = Regex::new(&pattern.join(".*")).unwrap().is_match(&collapsed(&output));
                    assert!(is_there, "`{line}` is missing from:\n{output}");
                }
            }
            _ => {}
        }
    }
    assert!(exit_codes.contains(&1) && exit_codes.last() == Some(&0), "it goes from red to green: {exit_codes:?}");
}
