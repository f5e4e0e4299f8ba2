//! Whether a correct server could cause a fault, and whether the fault can do harm that outlasts it.

use super::Rule;
use super::coverage::Coverage;
use super::fault::{Commit, Fault, REFUSED_WRITE, Violation};
use crate::rules::model::{Call, Review, shapes};

/// Who could cause what a rule does. The text is the guarantee that a correct server gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    CorrectServer,
    /// The rule also matches calls that never get this error.
    CorrectServerOnSomeCalls(&'static str),
    /// No call that the rule matches gets this error, but it says nothing about stored data.
    BuggyServer(&'static str),
    /// An answer can be false about stored data.
    FalseAnswer(&'static str),
}

impl Rule {
    pub fn cause(&self) -> Cause {
        let violations: Vec<Option<Violation>> =
            self.targets().map(|call| self.fault.kind().violation(self.matcher.link, call)).collect();
        // Of those that are equally bad, the one about a commit says most.
        let worst = violations.iter().flatten().max_by_key(|violation| (**violation == REFUSED_WRITE, **violation));
        match worst {
            None => Cause::CorrectServer,
            Some(Violation::FalseAnswer(guarantee)) => Cause::FalseAnswer(guarantee),
            Some(Violation::WrongError(guarantee)) if violations.contains(&None) => {
                Cause::CorrectServerOnSomeCalls(guarantee)
            }
            Some(Violation::WrongError(guarantee)) => Cause::BuggyServer(guarantee),
        }
    }

    /// The guarantee that the fault breaks, or `None` if a correct server could cause it.
    pub fn broken_guarantee(&self) -> Option<&'static str> {
        match self.cause() {
            Cause::CorrectServer | Cause::CorrectServerOnSomeCalls(_) => None,
            Cause::BuggyServer(guarantee) | Cause::FalseAnswer(guarantee) => Some(guarantee),
        }
    }

    /// The harm that can outlast the rule. Outside a lab, a rule that has one needs `--allow-destructive`.
    pub fn lasting_change(&self) -> Option<&'static str> {
        if let Some(change) = self.fault.kind().lasting_change(self) {
            return Some(change);
        }
        if matches!(self.cause(), Cause::FalseAnswer(_)) {
            return Some("an answer can be false about stored data, and what a client does on it is not undone");
        }
        if self.can_skip_admission() {
            return Some("if the webhook's failurePolicy is Ignore, objects are stored without its review");
        }
        // On etcd the apiserver's writes compare a revision, so a late one fails.
        let is_late = matches!(self.fault.commit(), Commit::After(_)) && !self.matcher.link.has_keys();
        is_late.then_some("a late write acts on whatever object has its name by then")
    }

    /// Any fault but a denial can make the call fail, if only by its deadline.
    fn can_skip_admission(&self) -> bool {
        let denies = matches!(&self.fault, Fault::Error(error) if error.failure.is_denial());
        let coverage = Coverage::of(&self.matcher);
        let is_reviewed = |shape: &Call| shape.review == Some(Review::Admission) && coverage.includes(shape);
        !denies && shapes::of(self.matcher.link).iter().any(is_reviewed)
    }
}
