//! What the calls so far have shown about the test and the controller.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, Hash, RandomState};

use super::clues::{Clues, Finalizers};
use crate::rules::model::{Call, Verb};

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
    /// By the hash of the object's name.
    finalizers: HashMap<u64, Finalizers>,
    hasher: RandomState,
    /// Then one test goes on while another is paused.
    has_parallel_tests: bool,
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

    /// Compares a write with the object's last one.
    pub fn changes_finalizers(&mut self, call: &Call, clues: &Clues) -> bool {
        let is_whole_object =
            matches!(call.verb, Some(Verb::Create | Verb::Update)) && call.object.subresource.is_none();
        if !is_whole_object && clues.finalizers != Finalizers::Patched {
            return false;
        }
        let object = self.hasher.hash_one(&call.object);
        let is_full = self.finalizers.len() >= MAX_ENTRIES;
        let before = match clues.finalizers {
            Finalizers::Empty => self.finalizers.remove(&object),
            _ if is_full => Some(clues.finalizers),
            now => self.finalizers.insert(object, now),
        };
        match (before.unwrap_or_default(), clues.finalizers) {
            (_, Finalizers::Patched) => true,
            (Finalizers::Patched, _) => false,
            (before, now) => before != now && call.verb == Some(Verb::Update),
        }
    }

    pub fn has_controller_made(&self, call: &Call) -> bool {
        call.effects.writes && self.made_by_controller.contains(call.kind())
    }

    /// For a call outside any pause. Returns whether it is certain to be the test's, and not a late one of the controller's.
    pub fn note_test_call(&mut self, call: &Call, resource: &str, clues: &Clues) -> bool {
        if call.effects.writes { &mut self.written_by_test } else { &mut self.read_by_test }.insert(resource);
        // envtest has no kubelet, so tests report the status of what the controller has made.
        let is_status = call.object.subresource.as_deref() == Some("status");
        is_status || !(clues.has_controller || self.created_by_controller.contains(resource))
    }

    /// For a call inside a pause that shows nothing by itself.
    pub fn is_reaction(&mut self, call: &Call, resource: &str, clues: &Clues, is_certain_pause: bool) -> bool {
        let is_tests = self.written_by_test.contains(resource);
        self.has_parallel_tests |= is_tests && call.verb == Some(Verb::Create) && call.object.subresource.is_none();
        let edits_dependent = clues.has_controller && call.object.subresource.is_none();
        let is_new_to_test = !is_tests && (call.effects.writes || !self.read_by_test.contains(resource));
        !self.has_parallel_tests && (edits_dependent || (is_certain_pause && is_new_to_test))
    }

    pub fn note_controller_call(&mut self, call: &Call, resource: String, is_typical: bool) {
        if call.verb == Some(Verb::Create) {
            self.created_by_controller.insert(&*resource);
        }
        if !is_typical {
            self.made_by_controller.insert(call.kind());
        }
    }
}
