//! Finds the objects that were deleted while a watch was down. A fresh list reports no deletions: it only lacks them.

use std::collections::BTreeMap;

/// The objects that a watch has reported, with a `V` for each.
pub struct Inventory<Id, V> {
    /// With the number of the list during or after which each was last reported.
    objects: BTreeMap<Id, (u32, V)>,
    list: u32,
}

impl<Id, V> Default for Inventory<Id, V> {
    fn default() -> Self {
        Self { objects: BTreeMap::new(), list: 0 }
    }
}

impl<Id: Ord, V> Inventory<Id, V> {
    /// Starts a fresh list, also if the last one never ended.
    pub fn begin_list(&mut self) {
        self.list += 1;
    }

    /// Records an object from a list or a watch, and returns its previous value.
    pub fn insert(&mut self, id: Id, value: V) -> Option<V> {
        self.objects.insert(id, (self.list, value)).map(|(_, previous)| previous)
    }

    /// Forgets an object whose deletion the watch has reported.
    pub fn remove(&mut self, id: &Id) {
        self.objects.remove(id);
    }

    /// Removes and returns the objects that the list did not have.
    pub fn end_list(&mut self) -> Vec<(Id, V)> {
        let missing = self.objects.extract_if(.., |_, (list, _)| *list != self.list);
        missing.map(|(id, (_, value))| (id, value)).collect()
    }

    /// In the order of their IDs.
    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.objects.values().map(|(_, value)| value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_list_that_ends_says_what_is_gone() {
        let mut inventory = Inventory::default();
        for list in [&["kept", "deleted", "missed"][..], &["missed", "brief"], &["kept", "new"]] {
            inventory.begin_list();
            for id in list {
                inventory.insert(*id, *id);
            }
        }
        inventory.remove(&"deleted");
        assert_eq!(inventory.end_list(), [("brief", "brief"), ("missed", "missed")]);
        assert_eq!(inventory.values().collect::<Vec<_>>(), [&"kept", &"new"]);
    }
}
