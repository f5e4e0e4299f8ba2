//! Keeps `go test` from replaying a cached pass, in which no fault could fire.

use std::process::{Command, Stdio};
use std::sync::LazyLock;

/// The variable would hide what `go env -w` has saved, so Go is asked for the flags in force.
static FLAGS: LazyLock<Option<String>> = LazyLock::new(|| {
    let mut go = Command::new("go");
    let asked = go.args(["env", "GOFLAGS"]).env("GOTOOLCHAIN", "local").stdin(Stdio::null()).output().ok()?;
    let flags = String::from_utf8(asked.stdout).ok().filter(|_| asked.status.success())?;
    // Of two, the later one counts.
    Some(format!("-count=1 {flags}").trim().into())
});

pub fn disable_test_cache(command: &mut Command) {
    command.envs(FLAGS.iter().map(|flags| ("GOFLAGS", flags)));
}
