//! Files of every released format keep opening, and the schemas and docs agree with the reader.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::schemas::{Schema, as_an_editor_reads};
use crate::support::below;
use crate::support::process::{Folder, kubefault, run};

fn files(folder: &str, ending: &str) -> Vec<PathBuf> {
    let mut found = below(Path::new(env!("CARGO_MANIFEST_DIR")).join(folder));
    found.retain(|path| path.extension().is_some_and(|found| found == ending));
    assert!(!found.is_empty(), "no .{ending} file in {folder}");
    found
}

fn schema_problem(yaml: &str) -> Option<String> {
    let document = as_an_editor_reads(yaml);
    Schema::for_document(&document).problem(&document)
}

#[test]
fn every_shipped_file_is_valid_for_check_and_for_its_schema() {
    for path in ["examples", "faults", "tests/samples"].into_iter().flat_map(|folder| files(folder, "yaml")) {
        run(kubefault().arg("check").arg(&path)).succeeded();
        assert_eq!(schema_problem(&fs::read_to_string(&path).unwrap()), None, "{}", path.display());
    }
}

#[test]
fn the_schema_refuses_misspelt_and_mistyped_settings() {
    let sample = include_str!("../samples/plan-v1.yaml");
    for (right, wrong) in [("probability:", "probabilty:"), ("after: 10s", "after: 10"), ("watch: hold", "watch: held")]
    {
        assert!(schema_problem(&sample.replacen(right, wrong, 1)).is_some(), "{wrong}");
    }
}

/// Each sample's `.txt` is its meaning at the release that saved it. Only the wording may change.
#[test]
fn saved_samples_keep_their_meaning() {
    for path in
        files("tests/samples", "txt").iter().map(|meaning| meaning.with_extension("yaml")).filter(|path| path.exists())
    {
        let said = run(kubefault().current_dir(path.parent().unwrap()).arg("check").arg(path.file_name().unwrap()));
        assert_eq!(said.succeeded().stdout, fs::read_to_string(path.with_extension("txt")).unwrap());
    }
}

#[test]
fn a_new_journal_has_every_field_of_the_saved_one() {
    let shape = |journal: &str| -> BTreeSet<String> {
        let records = journal.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        let fields = records.flat_map(|record| {
            let named = |(key, value): (&String, &Value)| {
                format!("{}.{key} {:?}", record["type"], std::mem::discriminant(value))
            };
            record.as_object().unwrap().iter().map(named).collect::<Vec<_>>()
        });
        fields.collect()
    };
    let out = Folder::new();
    let scenario = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/samples/scenario-v1.yaml");
    run(kubefault().args(["run", scenario, "--case=faulty", "--out"]).arg(out.path())).succeeded();
    let saved = shape(include_str!("../samples/journal-v1.jsonl"));
    let new = shape(&out.read("scenario-v1/faulty/journal.jsonl"));
    assert!(saved.len() > 50);
    assert_eq!(saved.difference(&new).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn every_whole_file_in_the_docs_is_valid() {
    let folder = Folder::new();
    let mut checked = 0;
    for page in files("docs", "md").into_iter().chain([Path::new(env!("CARGO_MANIFEST_DIR")).join("README.md")]) {
        let text = fs::read_to_string(&page).unwrap();
        let blocks = text.split("```yaml\n").skip(1).map(|rest| rest.split("```").next().unwrap());
        for block in blocks.filter(|block| block.contains("apiVersion: kubefault")) {
            run(kubefault().args(["check", &folder.write("block.yaml", block)])).succeeded();
            checked += 1;
        }
    }
    assert!(checked > 2);
}

#[test]
fn every_file_in_faults_is_built_in_under_its_name() {
    let elsewhere = Folder::new();
    let listed = run(kubefault().arg("list")).succeeded().stdout;
    for path in files("faults", "yaml") {
        let name = path.file_stem().unwrap().to_str().unwrap();
        assert!(listed.contains(&format!("  {name}  ")), "{name}");
        assert_eq!(run(kubefault().args(["show", name])).succeeded().stdout, fs::read_to_string(&path).unwrap());
        run(kubefault().current_dir(elsewhere.path()).args(["check", name])).succeeded();
    }
    let refused = run(kubefault().args(["check", "slow-disc"])).exited(2);
    assert!(refused.stderr.contains("did you mean `slow-disk`?"), "{}", refused.stderr);
}
