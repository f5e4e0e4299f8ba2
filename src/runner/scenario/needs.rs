//! What a scenario needs beyond its lab's programs. It is looked for before the lab starts.

use std::path::Path;
use std::time::Duration;

use super::failure::StepFailure;
use crate::lab::{Ending, Process, SCENARIO_DIR, TempFolder, command_without_lab};
use crate::rules::document::{Field, Parsed};

pub const NEED_KEYS: &[&str] = &["name", "run", "hint"];
const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub struct Need {
    pub name: String,
    /// It exits with 0 if that is there.
    script: String,
    /// How to get it.
    hint: Option<String>,
}

impl Need {
    pub(super) fn read(field: &Field) -> Parsed<Self> {
        let fields = field.fields(NEED_KEYS)?;
        let script = fields.required("run")?;
        script.require(!script.text()?.trim().is_empty(), "the command is empty")?;
        let hint = fields.optional("hint", Field::string)?;
        Ok(Self { name: fields.required("name")?.string()?, script: script.string()?, hint })
    }

    pub(super) async fn check(&self, scenario_folder: &Path) -> Result<(), StepFailure> {
        let scratch = TempFolder::in_temp_dir()?;
        let mut command = command_without_lab(&self.script);
        command.current_dir(scratch.path()).env(SCENARIO_DIR, scenario_folder);
        match Process::spawn(&mut command, tempfile::tempfile()?)?.wait(Some(TIMEOUT)).await {
            Ending::Exited(0) => Ok(()),
            ending => {
                let problem = format!("it needs {}\n`{}` {ending}", self.name, self.script.trim());
                let lines = [Some(&*problem), self.hint.as_deref().map(str::trim)];
                Err(StepFailure::could_not_run(lines.into_iter().flatten().collect::<Vec<_>>().join("\n")))
            }
        }
    }
}
