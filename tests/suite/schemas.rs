//! Each JSON Schema agrees with its reader, on the samples and on every small change to them.

use std::path::Path;

use serde_json::{Value, json};

use crate::support::below;
use crate::support::process::{Folder, kubefault, run};

pub struct Schema {
    schemas: boon::Schemas,
    index: boon::SchemaIndex,
}

impl Schema {
    pub fn for_document(document: &Value) -> Self {
        let kind = document["kind"].as_str().unwrap().to_lowercase();
        let schema = serde_json::from_str(&run(kubefault().args(["schema", &kind])).succeeded().stdout).unwrap();
        let mut compiler = boon::Compiler::new();
        let mut schemas = boon::Schemas::new();
        compiler.add_resource("urn:schema", schema).unwrap();
        Self { index: compiler.compile("urn:schema", &mut schemas).unwrap(), schemas }
    }

    pub fn problem(&self, document: &Value) -> Option<String> {
        self.schemas.validate(document, self.index).err().map(|error| format!("{error:#}"))
    }
}

pub fn as_an_editor_reads(yaml: &str) -> Value {
    let mut document: serde_yaml::Value = serde_yaml::from_str(yaml).unwrap();
    document.apply_merge().unwrap();
    serde_json::to_value(document).unwrap()
}

/// The JSON pointers of a value and of all that is in it, but for the free `x-` keys.
fn pointers(value: &Value, own: String) -> Vec<String> {
    let children: Vec<(String, &Value)> = match value {
        Value::Object(map) => map.iter().map(|(key, child)| (key.replace('/', "~1"), child)).collect(),
        Value::Array(items) => items.iter().enumerate().map(|(index, child)| (index.to_string(), child)).collect(),
        _ => Vec::new(),
    };
    let checked = children.into_iter().filter(|(key, _)| !key.starts_with("x-"));
    checked.flat_map(|(key, child)| pointers(child, format!("{own}/{key}"))).chain([own.clone()]).collect()
}

struct Mutation {
    name: String,
    document: Value,
    /// Otherwise the reader may refuse what the schema takes, since it also checks sense.
    is_about_form: bool,
}

fn mutations(sample: &Value) -> Vec<Mutation> {
    let mut all = Vec::new();
    for pointer in pointers(sample, String::new()) {
        let mut add = |change: &str, is_about_form, edit: &dyn Fn(&mut Value)| {
            let mut document = sample.clone();
            edit(document.pointer_mut(&pointer).unwrap());
            all.push(Mutation { name: format!("{pointer}: {change}"), document, is_about_form });
        };
        match sample.pointer(&pointer).unwrap() {
            Value::Object(map) => {
                add("an unknown key", true, &|map| map["unheardOf"] = json!({"a": [{}]}));
                for key in map.keys() {
                    add(&format!("without {key}"), false, &|map| drop(map.as_object_mut().unwrap().remove(key)));
                }
            }
            _ => add("of a wrong type", true, &|value| *value = json!({"a": [{}]})),
        }
    }
    all
}

#[test]
fn the_schemas_and_the_readers_agree() {
    let mut samples = below(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/samples"));
    samples.retain(|path| path.with_extension("txt").exists() && path.extension().is_some_and(|it| it == "yaml"));
    assert!(samples.len() >= 7);
    let mut disagreements = Vec::new();
    for path in samples {
        let sample = as_an_editor_reads(&std::fs::read_to_string(&path).unwrap());
        let schema = Schema::for_document(&sample);
        let mutations = mutations(&sample);
        let folder = Folder::new();
        for (number, mutation) in mutations.iter().enumerate() {
            folder.write(&format!("{number}.json"), mutation.document.to_string());
        }
        let valid = run(kubefault().arg("check").arg(folder.path())).exited(2).stdout;
        for (number, Mutation { name, document, is_about_form }) in mutations.iter().enumerate() {
            let reader_accepts = valid.contains(&format!("/{number}.json: a valid"));
            if (reader_accepts || *is_about_form) && reader_accepts != schema.problem(document).is_none() {
                disagreements.push(format!("{} {name}; the reader accepts it: {reader_accepts}", path.display()));
            }
        }
    }
    assert!(disagreements.is_empty(), "\n{}", disagreements.join("\n"));
}
