use std::collections::BTreeSet;
use std::hash::Hash;

use freshq_protocol::Time;

use crate::model::IdMap;

/// When each of many things next needs attention. A loop that works from this costs nothing for those that do not.
pub(crate) struct DueList<K> {
    by_time: BTreeSet<(Time, K)>,
    by_key: IdMap<K, Time>,
}

impl<K> Default for DueList<K> {
    fn default() -> Self {
        Self { by_time: BTreeSet::new(), by_key: IdMap::default() }
    }
}

impl<K: Copy + Ord + Hash> DueList<K> {
    pub(crate) fn set(&mut self, key: K, time: Time) {
        self.remove(key);
        self.by_key.insert(key, time);
        self.by_time.insert((time, key));
    }

    pub(crate) fn remove(&mut self, key: K) {
        if let Some(time) = self.by_key.remove(&key) {
            self.by_time.remove(&(time, key));
        }
    }

    pub(crate) fn earliest(&self) -> Option<Time> {
        self.by_time.first().map(|(time, _)| *time)
    }

    /// Removes and returns all that is due.
    pub(crate) fn take_due(&mut self, now: Time) -> Vec<K> {
        let due: Vec<K> = self.by_time.iter().take_while(|(time, _)| *time <= now).map(|(_, key)| *key).collect();
        for key in &due {
            self.remove(*key);
        }
        due
    }
}
