//! Tells the objects whose owners are gone, and which the garbage collector will therefore delete.

use std::collections::HashMap;

use serde_json::Value;

use crate::lab::api::{items, text};

#[derive(Default)]
pub struct Garbage {
    /// By uid, the revision since which an object is gone, or is garbage.
    gone_since: HashMap<String, i64>,
}

impl Garbage {
    /// Returns the revision since which the object's owners, or theirs, are gone.
    pub fn note(&mut self, object: &Value, deleted_at: Option<i64>) -> Option<i64> {
        let owners = items(&object["metadata"]["ownerReferences"]);
        let gone: Option<Vec<i64>> = owners.map(|owner| self.gone_since.get(text(&owner["uid"])).copied()).collect();
        let since = gone.and_then(|revisions| revisions.into_iter().max());
        if let Some(revision) = since.or(deleted_at) {
            self.gone_since.insert(text(&object["metadata"]["uid"]).into(), revision);
        }
        since
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn owned_by(uid: &str, owners: &[&str]) -> Value {
        let references = Vec::from_iter(owners.iter().map(|owner| json!({"uid": owner})));
        json!({"metadata": {"uid": uid, "ownerReferences": references}})
    }

    #[test]
    fn an_object_is_garbage_since_its_last_owner_or_theirs_was_deleted() {
        let mut garbage = Garbage::default();
        assert_eq!(garbage.note(&owned_by("database", &[]), Some(5)), None);
        assert_eq!(garbage.note(&owned_by("set", &["database"]), Some(7)), Some(5));
        assert_eq!(garbage.note(&owned_by("pod", &["set"]), None), Some(5));
        assert_eq!(garbage.note(&owned_by("shared", &["database", "living"]), None), None);
    }
}
