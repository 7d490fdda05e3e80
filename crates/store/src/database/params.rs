//! Values on their way into statements and out of rows.

use std::time::SystemTime;

use freshq_protocol::Time;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio_postgres::Row;
use tokio_postgres::types::{FromSqlOwned, Json, ToSql, Type};
use uuid::Uuid;

/// A statement's parameter. It knows its SQL type, which spares the round trip of asking the server.
pub(crate) trait Param: Sync {
    fn typed(&self) -> (&(dyn ToSql + Sync), Type);
}

/// Parameters of mixed types.
pub(crate) type Params<'a> = Vec<Box<dyn Param + Send + 'a>>;

pub(crate) trait Typed: ToSql + Sync {
    const TYPE: Type;
    const ARRAY: Type;
}

impl<T: Typed> Param for T {
    fn typed(&self) -> (&(dyn ToSql + Sync), Type) {
        (self, T::TYPE)
    }
}

macro_rules! typed {
    ($($rust:ty => $one:ident, $many:ident;)*) => {$(
        impl Typed for $rust {
            const TYPE: Type = Type::$one;
            const ARRAY: Type = Type::$many;
        }
    )*};
}

typed! {
    bool => BOOL, BOOL_ARRAY;
    i32 => INT4, INT4_ARRAY;
    i64 => INT8, INT8_ARRAY;
    f64 => FLOAT8, FLOAT8_ARRAY;
    &str => TEXT, TEXT_ARRAY;
    String => TEXT, TEXT_ARRAY;
    &[u8] => BYTEA, BYTEA_ARRAY;
    Vec<u8> => BYTEA, BYTEA_ARRAY;
    Uuid => UUID, UUID_ARRAY;
    Value => JSONB, JSONB_ARRAY;
    SystemTime => TIMESTAMPTZ, TIMESTAMPTZ_ARRAY;
}

impl<T: Typed> Typed for Option<T> {
    const TYPE: Type = T::TYPE;
    const ARRAY: Type = T::ARRAY;
}

/// An array's type is the same at any number of dimensions.
impl<T: Typed> Typed for Vec<T> {
    const TYPE: Type = T::ARRAY;
    const ARRAY: Type = T::ARRAY;
}

/// One field of each item, as an array parameter.
pub(crate) fn column<'a, I, T>(items: &'a [I], field: impl Fn(&'a I) -> T) -> Vec<T> {
    items.iter().map(field).collect()
}

/// The index of the array element that SQL's `with ordinality` gave this number.
pub(crate) fn index_of(ordinal: i64) -> usize {
    ordinal as usize - 1
}

pub(crate) fn sql_time(time: Time) -> SystemTime {
    time.into()
}

pub(crate) fn time(row: &Row, column: &str) -> Time {
    row.get::<_, SystemTime>(column).into()
}

/// An aggregate over no rows is null, and not an empty array.
pub(crate) fn array<T: FromSqlOwned>(row: &Row, column: &str) -> Vec<T> {
    row.get::<_, Option<Vec<T>>>(column).unwrap_or_default()
}

/// The same for an aggregate of rows as JSON.
pub(crate) fn json_rows<T: DeserializeOwned>(row: &Row, column: &str) -> Vec<T> {
    row.get::<_, Option<Json<Vec<T>>>>(column).map_or_else(Vec::new, |Json(rows)| rows)
}
