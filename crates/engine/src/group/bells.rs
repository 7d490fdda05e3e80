use std::borrow::Borrow;
use std::hash::Hash;
use std::sync::{Arc, Weak};

use foldhash::HashMap;
use tokio::sync::Notify;

/// A notifier for each key that somebody is waiting on. It goes when its last waiter does.
pub(crate) struct Bells<K>(HashMap<K, Weak<Notify>>);

impl<K> Default for Bells<K> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl<K: Hash + Eq> Bells<K> {
    pub(crate) fn get<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<Arc<Notify>>
    where
        K: Borrow<Q>,
    {
        self.0.get(key)?.upgrade()
    }

    pub(crate) fn get_or_add(&mut self, key: K) -> Arc<Notify> {
        if let Some(bell) = self.get(&key) {
            return bell;
        }
        // Clearing out only when the map would grow keeps its cost constant for each key.
        if self.0.len() == self.0.capacity() {
            self.0.retain(|_, bell| bell.strong_count() > 0);
        }
        let bell = Arc::default();
        self.0.insert(key, Arc::downgrade(&bell));
        bell
    }
}
