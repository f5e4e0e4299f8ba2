//! Names the components that have ended by themselves, which is often why a later step fails.

use super::Probe;
use super::session::Session;
use crate::lab::log_tail;

const SHOWN_LINES: usize = 10;
const MAX_SHOWN_LOGS: usize = 4;

impl Session<'_> {
    /// Each name with its exit code.
    pub fn own_exits(&self) -> Vec<(&str, i32)> {
        let names = self.case.lab.components.iter().map(|component| &*component.name);
        names.filter_map(|name| Some((name, self.own_exit_code(name)?))).collect()
    }

    /// Those with an error, which no step asks about.
    pub(super) fn unnoticed_exits(&self) -> Vec<(&str, i32)> {
        let is_checked = |name: &str| {
            let mut checks = self.case.all_steps().filter_map(|step| step.action.check());
            checks.any(|check| matches!(&check.probe, Probe::Exited(it) | Probe::Running(it) if it == name))
        };
        self.own_exits().into_iter().filter(|(name, code)| *code != 0 && !is_checked(name)).collect()
    }

    /// With the end of each one's log. It is empty if there are none.
    pub async fn describe_exits(&self, exits: &[(&str, i32)]) -> String {
        let mut lines = Vec::new();
        for (index, (name, code)) in exits.iter().enumerate() {
            lines.push(format!("{name} has exited with code {code}"));
            if index < MAX_SHOWN_LOGS {
                let tail = self.redact(&log_tail(&self.lab.log(name), SHOWN_LINES)).await;
                lines.extend(tail.lines().map(|line| format!("  {name}: {line}")));
            }
        }
        lines.join("\n")
    }
}
