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

    /// Without a time, the key is removed.
    pub(crate) fn update(&mut self, key: K, time: Option<Time>) {
        match time {
            Some(time) if self.time_of(key) == Some(time) => {}
            Some(time) => self.set(key, time),
            None => self.remove(key),
        }
    }

    pub(crate) fn remove(&mut self, key: K) {
        if let Some(time) = self.by_key.remove(&key) {
            self.by_time.remove(&(time, key));
        }
    }

    pub(crate) fn earliest(&self) -> Option<Time> {
        self.by_time.first().map(|(time, _)| *time)
    }

    pub(crate) fn time_of(&self, key: K) -> Option<Time> {
        self.by_key.get(&key).copied()
    }

    /// The earliest first.
    pub(crate) fn in_order(&self) -> impl Iterator<Item = K> {
        self.by_time.iter().map(|(_, key)| *key)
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
