//! Lists and maps that SQS limits to ten. Parsed whole, a body full of tiny elements would take thirty times its size. So
//! one element too many is kept, for the check that refuses it, and the rest are passed over.

use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;

use serde::de::{IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

pub(super) const MOST: usize = 10;

pub(super) struct ShortList<T>(pub(super) Vec<T>);
pub(super) struct ShortMap<T>(pub(super) BTreeMap<String, T>);

struct Reader<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for ShortList<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Reader::<Self>(PhantomData))
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for Reader<ShortList<T>> {
    type Value = ShortList<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut array: A) -> Result<Self::Value, A::Error> {
        let mut kept = Vec::new();
        while let Some(element) = array.next_element()? {
            kept.push(element);
            if kept.len() > MOST {
                IgnoredAny.visit_seq(array)?;
                break;
            }
        }
        Ok(ShortList(kept))
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for ShortMap<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Reader::<Self>(PhantomData))
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for Reader<ShortMap<T>> {
    type Value = ShortMap<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Self::Value, A::Error> {
        let mut kept = BTreeMap::new();
        while let Some((name, value)) = object.next_entry()? {
            kept.insert(name, value);
            if kept.len() > MOST {
                IgnoredAny.visit_map(object)?;
                break;
            }
        }
        Ok(ShortMap(kept))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn one_too_many_is_kept_and_what_follows_is_still_read() {
        for (count, kept) in [(0, 0), (10, 10), (11, 11), (1000, 11)] {
            let map: Value = (0..count).map(|number| (number.to_string(), number)).collect();
            let text = json!([Vec::from_iter(0..count), map, "after"]).to_string();
            let (list, map, after): (ShortList<u32>, ShortMap<u32>, String) = serde_json::from_str(&text).unwrap();
            assert_eq!((list.0.len(), map.0.len(), &*after), (kept, kept, "after"));
        }
    }
}
