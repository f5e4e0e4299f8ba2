//! Looks at plan files and certificates again and again. Unlike inotify, that also sees a swapped link.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::health::ProxyHealth;
use super::plan_files::PlanFiles;
use crate::proxy::reloadable::Reload;
use crate::proxy::{Control, Thread};
use crate::report::journal::Journal;

const PERIOD: Duration = Duration::from_millis(250);

/// On a thread of its own, so that a slow disk holds up nothing else.
pub fn keep_reloading(
    health: Arc<ProxyHealth>,
    control: Control,
    mut plans: PlanFiles,
    others: Vec<Arc<dyn Reload>>,
) -> io::Result<Thread> {
    Thread::spawn("reload", move || async move {
        loop {
            tokio::time::sleep(PERIOD).await;
            for (path, result) in plans.catch_up(&control).await {
                health.report(&path.display().to_string(), result, &control.injector.journal());
            }
            for other in &others {
                other.reload().into_iter().for_each(|result| {
                    health.report(other.subject(), result.map(|()| ""), &control.injector.journal())
                });
            }
        }
    })
}

impl ProxyHealth {
    pub(super) fn report(&self, subject: &str, result: Result<&str, String>, journal: &Journal) {
        let mut reloads = self.reloads();
        match result {
            Ok(remark) => {
                reloads.done += 1;
                reloads.problems.remove(subject);
                journal.notice(&format!("reloaded {subject}{remark}"));
            }
            Err(cause) => {
                let problem = format!("cannot reload {subject}, so what was in force stays: {cause}");
                journal.warn(&problem);
                reloads.refused += 1;
                reloads.problems.insert(subject.into(), problem);
            }
        }
    }
}
