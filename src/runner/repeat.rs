//! Repeats a run until it is known whether it fails.

/// It failed in so many of so many runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Repeats {
    pub failed: usize,
    pub runs: usize,
}

/// How many runs decide it: whichever count is reached first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Evidence {
    pub failures: usize,
    pub passes: usize,
}

impl Evidence {
    /// For a plan that failed `failed` times in `tries`. A candidate is given up after so many passes that an equally
    /// good one would have failed with a chance of 95%. It must fail twice, so that one stray failure misleads nobody.
    pub fn needed(failed: usize, tries: usize) -> Self {
        let chance_to_pass = 1.0 - (failed as f64 + 1.0) / (tries as f64 + 2.0);
        let passes = (0.05f64.ln() / chance_to_pass.ln()).ceil() as usize;
        Self { failures: tries.min(2), passes: passes.clamp(1, tries) }
    }

    pub fn proves_failure(self, repeats: Repeats) -> bool {
        repeats.failed >= self.failures
    }

    /// `run` is told the fewest further runs that could settle it, and may make fewer.
    pub async fn gather<E>(
        self,
        mut repeats: Repeats,
        mut run: impl AsyncFnMut(usize) -> Result<Repeats, E>,
    ) -> Result<Repeats, E> {
        loop {
            let missing_failures = self.failures.saturating_sub(repeats.failed);
            let missing_passes = self.passes.saturating_sub(repeats.runs - repeats.failed);
            let missing @ 1.. = missing_failures.min(missing_passes) else { return Ok(repeats) };
            let new = run(missing).await?;
            repeats = Repeats { failed: repeats.failed + new.failed, runs: repeats.runs + new.runs };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flaky_plan_gets_more_tries() {
        let needed = |failed, tries| (Evidence::needed(failed, tries).failures, Evidence::needed(failed, tries).passes);
        assert_eq!([needed(1, 1), needed(10, 10), needed(5, 10), needed(1, 10)], [(1, 1), (2, 2), (2, 5), (2, 10)]);
    }
}
