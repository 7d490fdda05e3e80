use std::borrow::Borrow;
use std::hash::Hash;
use std::sync::{Arc, Weak};

use foldhash::HashMap;
use tokio::sync::Notify;

/// A notifier for each key that somebody is waiting on. It goes when its last waiter does.
pub(crate) struct Notifiers<K>(HashMap<K, Weak<Notify>>);

impl<K> Default for Notifiers<K> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl<K: Hash + Eq> Notifiers<K> {
    pub(crate) fn get<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<Arc<Notify>>
    where
        K: Borrow<Q>,
    {
        self.0.get(key)?.upgrade()
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = Arc<Notify>> {
        self.0.values().filter_map(Weak::upgrade)
    }

    pub(crate) fn get_or_add(&mut self, key: K) -> Arc<Notify> {
        if let Some(notifier) = self.get(&key) {
            return notifier;
        }
        // Clearing out only when the map would grow keeps its cost constant for each key.
        if self.0.len() == self.0.capacity() {
            self.0.retain(|_, notifier| notifier.strong_count() > 0);
        }
        let notifier = Arc::default();
        self.0.insert(key, Arc::downgrade(&notifier));
        notifier
    }
}
