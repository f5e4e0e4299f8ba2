//! What the calls so far have shown about the test and the controller.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, Hash, RandomState};

use super::clues::{Clues, Finalizers};
use crate::rules::model::{Call, Initiator, Verb};

const MAX_ENTRIES: usize = 65_536;

/// Keeps only hashes. Once it is full, it claims to hold everything, which errs towards sparing a call.
#[derive(Default)]
struct BoundedSet {
    hasher: RandomState,
    hashes: HashSet<u64>,
}

impl BoundedSet {
    fn insert(&mut self, item: impl Hash) -> bool {
        self.hashes.len() < MAX_ENTRIES && self.hashes.insert(self.hasher.hash_one(item))
    }

    fn contains(&self, item: impl Hash) -> bool {
        self.hashes.len() >= MAX_ENTRIES || self.hashes.contains(&self.hasher.hash_one(item))
    }
}

#[derive(Default)]
pub struct Known {
    connections_past_set_up: BoundedSet,
    /// Resources.
    read_by_test: BoundedSet,
    written_by_test: BoundedSet,
    paused_for: BoundedSet,
    created_by_controller: BoundedSet,
    /// Kinds of write, apart from those that show it by themselves.
    made_by_controller: BoundedSet,
    /// Those that do.
    typical_of_controller: BoundedSet,
    /// By the hash of the object's name.
    finalizers: HashMap<u64, Finalizers>,
    hasher: RandomState,
    /// Then one test goes on while another is paused.
    has_parallel_tests: bool,
    is_paused_for_create: bool,
    /// A controller also updates and deletes on a timer. If such a write was paused, the test goes on polling.
    may_have_paused_controller: bool,
}

#[derive(Clone, Copy)]
pub struct ObjectFinalizers {
    object: u64,
    finalizers: Finalizers,
}

impl Known {
    /// A connection's set-up ends with its first other call.
    pub fn is_setting_up(&mut self, connection: u64, is_set_up_call: bool) -> bool {
        if !is_set_up_call {
            self.connections_past_set_up.insert(connection);
        }
        is_set_up_call && !self.connections_past_set_up.contains(connection)
    }

    pub fn is_first_write(&mut self, resource: String) -> bool {
        self.paused_for.insert(resource)
    }

    /// What the write would make of its object's finalizers. `None` if it leaves them alone.
    pub fn finalizers_after(&self, call: &Call, clues: &Clues) -> Option<ObjectFinalizers> {
        let is_whole_object =
            matches!(call.verb, Some(Verb::Create | Verb::Update)) && call.object.subresource.is_none();
        (is_whole_object || clues.finalizers == Finalizers::Patched)
            .then(|| ObjectFinalizers { object: self.hasher.hash_one(&call.object), finalizers: clues.finalizers })
    }

    /// Compares a write with the object's last successful one.
    pub fn changes_finalizers(&self, call: &Call, clues: &Clues) -> bool {
        let Some(ObjectFinalizers { object, finalizers }) = self.finalizers_after(call, clues) else { return false };
        let if_unlisted = if self.finalizers.len() >= MAX_ENTRIES { finalizers } else { Finalizers::Empty };
        match (*self.finalizers.get(&object).unwrap_or(&if_unlisted), finalizers) {
            (_, Finalizers::Patched) => true,
            (Finalizers::Patched, _) => false,
            (before, now) => before != now && call.verb == Some(Verb::Update),
        }
    }

    pub fn note_stored(&mut self, ObjectFinalizers { object, finalizers }: ObjectFinalizers) {
        self.finalizers.remove(&object);
        if finalizers != Finalizers::Empty && self.finalizers.len() < MAX_ENTRIES {
            self.finalizers.insert(object, finalizers);
        }
    }

    /// A test reports on the custom resources of other operators, as those would.
    pub fn is_status_of_others(&self, call: &Call) -> bool {
        let has_seen_controller = !self.typical_of_controller.hashes.is_empty();
        call.object.subresource.as_deref() == Some("status")
            && has_seen_controller
            && !self.typical_of_controller.contains(call.kind())
    }

    pub fn has_controller_made(&self, call: &Call) -> bool {
        call.effects.writes && self.made_by_controller.contains(call.kind())
    }

    /// For a call outside any pause. Returns whether it is certain to be the test's, and not a late one of the controller's.
    pub fn note_test_call(&mut self, call: &Call, resource: &str, clues: &Clues) -> bool {
        if call.effects.writes { &mut self.written_by_test } else { &mut self.read_by_test }.insert(resource);
        if call.effects.writes {
            self.is_paused_for_create = call.verb == Some(Verb::Create);
            self.may_have_paused_controller = false;
        }
        // envtest has no kubelet, so tests report the status of what the controller has made.
        let is_status = call.object.subresource.as_deref() == Some("status");
        is_status || !(clues.has_controller || self.created_by_controller.contains(resource))
    }

    /// For a call inside a pause.
    pub fn initiator_in_pause(
        &mut self,
        call: &Call,
        resource: &str,
        clues: &Clues,
        is_certain_pause: bool,
    ) -> Initiator {
        let is_tests = self.written_by_test.contains(resource);
        let is_tests_read = !call.effects.writes && self.read_by_test.contains(resource);
        let is_typical = self.is_typical(call, clues);
        let is_plain_create = !is_typical && call.verb == Some(Verb::Create) && call.object.subresource.is_none();
        self.has_parallel_tests |= is_tests && is_plain_create;
        self.may_have_paused_controller |= is_tests_read && !self.is_paused_for_create;
        let edits_dependent = clues.has_controller && call.object.subresource.is_none();
        let is_new_to_test = is_certain_pause && !is_tests && !is_tests_read;
        match (is_typical, self.has_parallel_tests) {
            (true, true) => Initiator::Unknown,
            (false, true) => Initiator::Test,
            (true, false) => Initiator::Controller,
            _ if edits_dependent => Initiator::Controller,
            _ if !is_new_to_test => Initiator::Test,
            _ if self.may_have_paused_controller => Initiator::Unknown,
            _ => Initiator::Controller,
        }
    }

    /// Controllers make such writes all the time, and tests seldom.
    pub fn is_typical(&self, call: &Call, clues: &Clues) -> bool {
        clues.is_typical_of_controller(call) || self.changes_finalizers(call, clues)
    }

    pub fn note_controller_call(&mut self, call: &Call, resource: &str, clues: &Clues) {
        if call.verb == Some(Verb::Create) {
            self.created_by_controller.insert(resource);
        }
        let is_typical = self.is_typical(call, clues);
        if is_typical { &mut self.typical_of_controller } else { &mut self.made_by_controller }.insert(call.kind());
    }
}
