//! Tells the steps whose whole effect is in etcd. A lab that is reset to a state after them need not run them again.

use crate::runner::scenario::{Action, Step};

/// Whatever could write a file, leave a process, or run another program.
const SHELL_SYNTAX: [&str; 8] = ["$(", "`", ">", "<", "|", "&", ";", "("];

pub fn only_stores_objects(step: &Step) -> bool {
    matches!(&step.action, Action::Run(shell) if !shell.proxy && is_only_kubectl(&shell.script))
}

fn is_only_kubectl(script: &str) -> bool {
    let mut lines = script.lines().filter(|line| !line.trim().is_empty());
    while let Some(line) = lines.next() {
        let (commands, delimiter) =
            line.split_once("<<").map_or((line, None), |(start, end)| (start, Some(end.trim())));
        if !commands.split("&&").all(stores_objects) {
            return false;
        }
        let Some(delimiter) = delimiter else { continue };
        let word = delimiter.trim_matches(['\'', '"']);
        let mut document = lines.by_ref().take_while(|line| *line != word);
        let runs_commands = document.any(|line| word == delimiter && (line.contains("$(") || line.contains('`')));
        if runs_commands || !word.chars().all(|c| c.is_ascii_alphanumeric()) {
            return false;
        }
    }
    true
}

/// A wait for anything but a CRD could be a wait for a controller.
fn stores_objects(command: &str) -> bool {
    let words = shlex::split(command).unwrap_or_default();
    let is_crd = |word: &String| {
        let resource = word.split(['/', '.']).next().unwrap_or_default();
        ["crd", "customresourcedefinition"].contains(&resource.strip_suffix('s').unwrap_or(resource))
    };
    let is_known = match &words[..] {
        [program, verb, rest @ ..] if program == "kubectl" => {
            verb == "apply" || verb == "create" || (verb == "wait" && rest.iter().any(is_crd))
        }
        _ => false,
    };
    is_known && !SHELL_SYNTAX.iter().any(|syntax| command.contains(syntax))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_counts_only_if_it_can_do_nothing_but_store_objects() {
        for script in [
            r#"kubectl create -f "$SCENARIO_DIR/crd.json" && kubectl wait --for=condition=Established crd --all"#,
            "kubectl wait --for=condition=Established crds/sites.example.com",
            "kubectl create namespace a\nkubectl apply --server-side -k config/default\n",
            "kubectl create -f - <<'END'\n{a: $(b)}\nEND\nkubectl create namespace a",
        ] {
            assert!(is_only_kubectl(script), "{script}");
        }
        for script in [
            "kubectl create token a > token",
            "kubectl apply -f a.yaml &",
            "kubectl apply -f a.yaml; touch b",
            "kubectl apply -f $(make manifests)",
            "kubectl apply -f a.yaml && make install",
            "kubectl wait --for=condition=Available deployment/a",
            "kubectl wait --for=condition=Available deployment/a -n crdb",
            "kubectl config set-context --current --namespace=a",
            "kubectl create -f - <<END\n{a: $(b)}\nEND",
            "kubectl create -f - <<END\n{}\nEND\ntouch a",
            "kubectl create -f - <<END > made\n{}\nEND",
        ] {
            assert!(!is_only_kubectl(script), "{script}");
        }
    }
}
