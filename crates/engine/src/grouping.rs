//! Sorts the items of a request into lists by a key, such as their partition.

use std::hash::Hash;

use foldhash::HashMap;

/// For each key, the indexes of its items. The lists are in the order of their first items.
///
/// Neighbours mostly share their key, so it is hashed once for each run of them, and not at all if there is one run.
pub(crate) fn indexes_by_key<T, K: Eq + Hash>(items: &[T], key_of: impl Fn(&T) -> K) -> Vec<Vec<usize>> {
    let mut lists: Vec<Vec<usize>> = Vec::new();
    let mut list_of_key = HashMap::default();
    let mut first = 0;
    for run in items.chunk_by(|a, b| key_of(a) == key_of(b)) {
        if run.len() == items.len() {
            return vec![Vec::from_iter(0..items.len())];
        }
        let list = *list_of_key.entry(key_of(&run[0])).or_insert(lists.len());
        if list == lists.len() {
            lists.push(Vec::new());
        }
        lists[list].extend(first..first + run.len());
        first += run.len();
    }
    lists
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_items_of_a_key_stay_in_order_although_others_come_between() {
        let lists = |keys: &str| indexes_by_key(keys.as_bytes(), |key| *key);
        assert_eq!(lists("bbabca"), [vec![0, 1, 3], vec![2, 5], vec![4]]);
        assert_eq!(lists("aaa"), [[0, 1, 2]]);
        assert!(lists("").is_empty());
    }
}
