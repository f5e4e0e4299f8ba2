//! The files that users hand in.

use std::path::Path;

use crate::control::config::DaemonConfig;
use crate::lab::LabSpec;
use crate::report;
use crate::rules::document::Source;
use crate::rules::plan::{Draft, Plan};
use crate::runner::scenario::read_scenarios;

/// Plans, scenarios and Proxy files. A plan that is written out again must mean the same.
pub fn documents(input: &[u8]) {
    let (Ok(source), path) = (Source::from_bytes("fuzz", input), Path::new("fuzz.yaml")) else { return };
    drop((read_scenarios(&source, path), DaemonConfig::from_source(&source, path)));
    for rule in Plan::from_source(&source, None).iter().flat_map(|plan| &plan.rules) {
        drop((rule.selection_in_words(), rule.when.to_string(), rule.effect_in_words(), rule.remarks()));
    }
    if let Ok((plan, draft)) = Draft::read(&source, &LabSpec::plain(None, None).deployment()) {
        assert_eq!(draft.plan().unwrap().rules, plan.rules, "{}", draft.text());
    }
}

fn with_file(input: &[u8], read: impl FnOnce(&Path)) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, input).unwrap();
    read(file.path());
}

/// It stops short of opening the files, and running the plugin, that the input names.
pub fn kubeconfig(input: &[u8]) {
    with_file(input, |path| {
        if let Ok(context) = crate::lab::kubeconfig::load(Some(path), None) {
            context.write(path).unwrap();
            assert_eq!(crate::lab::kubeconfig::load(Some(path), None).unwrap().cluster.name, context.cluster.name);
        }
    });
}

pub fn journal(input: &[u8]) {
    with_file(input, |path| {
        drop(crate::report::journal::hits(path, "plan"));
        if let Ok(cells) = report::collect(&[path.into()]) {
            let page = report::html::render(&cells);
            assert_eq!(page.matches("<script").count(), page.matches("</script>").count());
            report::terminal::grid(&cells);
        }
    });
}
