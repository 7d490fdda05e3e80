//! The write on a message's path: appends and cursor moves, each by itself or all together.

use std::fmt::Write;
use std::time::SystemTime;

use freshq_protocol::Time;
use serde_json::json;
use tokio_postgres::Row;
use tokio_postgres::types::FromSqlOwned;

use crate::pool::{Param, column};
use crate::{CursorMove, Frames, NewDeadLetter, Offset, PartitionId, Result, Store};

/// Who writes, and to which run of the database server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Session {
    /// Marks this broker's own rows in the journal.
    pub writer: i64,
    pub epoch: Time,
}

#[derive(Debug)]
pub struct Append<'a> {
    pub partition: PartitionId,
    /// The head's version as last seen. It may be a little behind.
    pub version: i64,
    /// No id in `frames` occurs before this offset, and the database checks the rest. None checks nothing.
    pub vouched: Option<Offset>,
    pub frames: &'a Frames,
}

#[derive(Clone, Copy, Debug)]
pub struct Appended {
    pub next: Offset,
    pub version: i64,
    pub at: Time,
}

/// What must commit together with some appends, or not at all.
#[derive(Clone, Debug, Default)]
pub struct Riders {
    pub moves: Vec<CursorMove>,
    pub dead_letters: Vec<NewDeadLetter>,
    /// Dead letters to remove.
    pub replayed: Vec<i64>,
    /// Staged messages to remove.
    pub unstaged: Vec<i64>,
}

/// What came of each append and each move, in the order given.
#[derive(Debug, Default)]
pub struct Written {
    pub appended: Vec<Option<Appended>>,
    pub moved: Vec<bool>,
}

type Params<'a> = Vec<Box<dyn Param + Send + 'a>>;

impl Store {
    /// Each applies or not by itself. The appends' partitions must differ. Of several moves of one cursor, at most one applies.
    pub async fn write(&self, session: Session, appends: &[Append<'_>], moves: &[&CursorMove]) -> Result<Written> {
        let (appends, mut unique) = (sorted(appends, |append| append.partition), sorted(moves, |step| step.key()));
        unique.dedup_by_key(|(_, step)| step.key());
        let encoded = column(&appends, |(_, append)| append.frames.encode());
        let rows =
            self.call("write", session, params(&appends, &encoded, &column(&unique, |(_, step)| **step))).await?;
        let mut moved = vec![false; moves.len()];
        array::<i64>(&rows[0], 4).into_iter().for_each(|ordinal| moved[unique[ordinal as usize - 1].0] = true);
        Ok(Written { appended: appended(&appends, &rows[0]), moved })
    }

    /// Applies everything, or nothing and returns none.
    pub async fn transact(
        &self,
        session: Session,
        appends: &[Append<'_>],
        riders: &[&Riders],
    ) -> Result<Option<Written>> {
        let mut moves: Vec<_> = riders.iter().flat_map(|riders| &riders.moves).collect();
        moves.sort_unstable_by_key(|step| step.key());
        if moves.array_windows().any(|[a, b]| a.key() == b.key()) {
            return Ok(None);
        }
        let appends = sorted(appends, |append| append.partition);
        let encoded = column(&appends, |(_, append)| append.frames.encode());
        let letters: Vec<_> = riders.iter().flat_map(|riders| &riders.dead_letters).collect();
        let letter_frames = column(&letters, |letter| letter.frames.encode());
        let mut params = params(&appends, &encoded, &moves);
        params.extend::<Params>(vec![
            Box::new(column(&letters, |letter| letter.group)),
            Box::new(column(&letters, |letter| letter.partition)),
            Box::new(column(&letters, |letter| letter.offset)),
            Box::new(column(&letters, |letter| SystemTime::from(letter.created_at))),
            Box::new(column(&letters, |letter| letter.retries as i32)),
            Box::new(column(&letters, |letter| letter.frames.hashes().as_flattened())),
            Box::new(column(&letter_frames, Vec::as_slice)),
            Box::new(column(&letters, |letter| letter.error.as_bytes())),
            Box::new(riders.iter().flat_map(|riders| riders.replayed.iter().copied()).collect::<Vec<_>>()),
            Box::new(riders.iter().flat_map(|riders| riders.unstaged.iter().copied()).collect::<Vec<_>>()),
        ]);
        let rows = self.call("transact", session, params).await?;
        Ok(rows.first().map(|row| Written { appended: appended(&appends, row), moved: vec![true; moves.len()] }))
    }

    async fn call(&self, function: &str, session: Session, arrays: Params<'_>) -> Result<Vec<Row>> {
        let epoch = SystemTime::from(session.epoch);
        let mut params: Vec<&dyn Param> = vec![&epoch, &session.writer];
        params.extend(arrays.iter().map(|array| &**array as &dyn Param));
        let mut sql = format!("select * from freshq.{function}($1");
        (2..=params.len()).for_each(|place| _ = write!(sql, ",${place}"));
        self.query(&(sql + ")"), &params).await
    }
}

/// The items in the order in which their rows are locked, each with its index.
fn sorted<T, K: Ord>(items: &[T], key: impl Fn(&T) -> K) -> Vec<(usize, &T)> {
    let mut order: Vec<_> = items.iter().enumerate().collect();
    order.sort_by_key(|(_, item)| key(item));
    order
}

fn params<'a>(appends: &'a [(usize, &Append<'_>)], encoded: &'a [Vec<u8>], moves: &[&CursorMove]) -> Params<'a> {
    vec![
        Box::new(column(appends, |(_, append)| append.partition)),
        Box::new(column(appends, |(_, append)| append.version)),
        Box::new(column(appends, |(_, append)| append.vouched)),
        Box::new(column(appends, |(_, append)| append.frames.size() as i32)),
        Box::new(column(appends, |(_, append)| append.frames.hashes().as_flattened())),
        Box::new(column(encoded, Vec::as_slice)),
        Box::new(column(moves, |step| step.group)),
        Box::new(column(moves, |step| step.partition)),
        Box::new(column(moves, |step| step.cursor.version)),
        Box::new(column(moves, |step| step.guard as i16)),
        Box::new(column(moves, |step| step.cursor.position)),
        Box::new(column(moves, |step| step.cursor.lease)),
        Box::new(column(moves, |step| step.cursor.lease_end)),
        Box::new(column(moves, |step| SystemTime::from(step.cursor.until))),
        Box::new(column(moves, |step| step.cursor.consumed)),
        Box::new(column(moves, |step| step.cursor.trouble.as_ref().map(|trouble| json!(trouble)))),
    ]
}

fn array<T: FromSqlOwned>(row: &Row, index: usize) -> Vec<T> {
    row.get::<_, Option<Vec<T>>>(index).unwrap_or_default()
}

fn appended(order: &[(usize, &Append<'_>)], row: &Row) -> Vec<Option<Appended>> {
    let ([ordinals, nexts, versions], times) =
        ([0, 1, 2].map(|index| array::<i64>(row, index)), array::<SystemTime>(row, 3));
    let mut results = vec![None; order.len()];
    for (index, ordinal) in ordinals.into_iter().enumerate() {
        let end = Appended { next: nexts[index], version: versions[index], at: times[index].into() };
        results[order[ordinal as usize - 1].0] = Some(end);
    }
    results
}
