//! Lists a cluster's objects with the user's own kubectl, which knows every way of logging in.

use std::io::{Read, Seek};
use std::process::{Command, Stdio};
use std::time::Duration;

use serde_json::Value;

use crate::lab::state::{Id, StoredObject};
use crate::lab::{Ending, Process, Shell, items, text};
use crate::rules::plan::Objects;
use crate::runner::scenario::failure::StepFailure;
use crate::runner::scenario::text::last_lines;

const TIMEOUT: Duration = Duration::from_secs(60);
const MAX_LIST_BYTES: u64 = 128 << 20;
const MAX_MESSAGE_BYTES: u64 = 64 << 10;

pub async fn list(shell: &Shell, objects: &Objects) -> Result<Result<Vec<StoredObject>, String>, StepFailure> {
    let scope = objects.only_namespace().map_or("--all-namespaces".into(), |name| format!("--namespace={name}"));
    let mut entries = Vec::new();
    for resource in objects.resource_names().unwrap_or_default() {
        // No log gets the objects, which may be Secrets.
        let (mut output, mut messages) = (tempfile::tempfile()?, tempfile::tempfile()?);
        let mut kubectl = Command::new("kubectl");
        shell.adopt(kubectl.args(["get", "--output=json", &scope, "--", &resource]));
        kubectl.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(messages.try_clone()?);
        let ending = Process::start(&mut kubectl, false)?.wait(Some(TIMEOUT)).await;
        if ending != Ending::Exited(0) {
            let mut said = Vec::new();
            messages.rewind().and_then(|()| messages.take(MAX_MESSAGE_BYTES).read_to_end(&mut said))?;
            return Ok(Err(format!(
                "`kubectl get {resource}` {ending}\n{}",
                last_lines(&String::from_utf8_lossy(&said))
            )));
        }
        if output.metadata()?.len() > MAX_LIST_BYTES {
            return Err(StepFailure::could_not_run(format!(
                "the {resource} are past the limit of 128 MiB; name a namespace"
            )));
        }
        output.rewind()?;
        // Beside it, the plan's ttl has to be renewed.
        let parsed = tokio::task::spawn_blocking(move || {
            let list: Value = serde_json::from_reader(std::io::BufReader::new(output))?;
            serde_json::Result::Ok(Vec::from_iter(items(&list["items"]).map(|item| entry_of(&resource, item))))
        });
        entries.extend(parsed.await.map_err(StepFailure::could_not_run)?.map_err(StepFailure::could_not_run)?);
    }
    Ok(Ok(entries))
}

fn entry_of(resource: &str, item: &Value) -> StoredObject {
    let metadata = &item["metadata"];
    let id = Id {
        group: text(&item["apiVersion"]).rsplit_once('/').unwrap_or_default().0.into(),
        resource: resource.split('.').next().unwrap_or_default().into(),
        namespace: text(&metadata["namespace"]).into(),
        name: text(&metadata["name"]).into(),
    };
    let revision = text(&metadata["resourceVersion"]).parse().unwrap_or_default();
    StoredObject { id, lines: Some(Vec::new()), json: item.to_string().into(), revision, ..StoredObject::default() }
}
