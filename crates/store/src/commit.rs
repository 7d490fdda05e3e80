//! The three writes on a message's path: appends, cursor moves, and both at once.

use std::time::SystemTime;

use freshq_protocol::Time;
use serde_json::json;
use tokio_postgres::Row;

use crate::pool::{Param, column, ordinal, time};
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

type Params<'a> = Vec<Box<dyn Param + Send + 'a>>;

impl Store {
    /// Each append applies or not by itself. Their partitions must differ.
    pub async fn append(&self, session: Session, appends: &[Append<'_>]) -> Result<Vec<Option<Appended>>> {
        let order = sorted(appends, |append| append.partition);
        let encoded = column(&order, |(_, append)| append.frames.encode());
        let rows = self.call("append", session, append_params(&order, &encoded)).await?;
        Ok(appended(&order, &rows))
    }

    /// Says which moves applied. Of several moves of one cursor, at most one does.
    pub async fn move_cursors(&self, session: Session, moves: &[&CursorMove]) -> Result<Vec<bool>> {
        let mut order = sorted(moves, |step| (step.group, step.partition));
        order.dedup_by_key(|(_, step)| (step.group, step.partition));
        let rows = self.call("move_cursors", session, move_params(&column(&order, |(_, step)| **step))).await?;
        let mut applied = vec![false; moves.len()];
        for ordinal in rows[0].get::<_, Vec<i64>>(0) {
            applied[order[ordinal as usize - 1].0] = true;
        }
        Ok(applied)
    }

    /// Applies everything, or nothing and returns none.
    pub async fn transact(
        &self,
        session: Session,
        appends: &[Append<'_>],
        riders: &[&Riders],
    ) -> Result<Option<Vec<Option<Appended>>>> {
        let mut moves: Vec<_> = riders.iter().flat_map(|riders| &riders.moves).collect();
        moves.sort_unstable_by_key(|step| (step.group, step.partition));
        if moves.array_windows().any(|[a, b]| (a.group, a.partition) == (b.group, b.partition)) {
            return Ok(None);
        }
        let order = sorted(appends, |append| append.partition);
        let encoded = column(&order, |(_, append)| append.frames.encode());
        let letters: Vec<_> = riders.iter().flat_map(|riders| &riders.dead_letters).collect();
        let letter_frames = column(&letters, |letter| letter.frames.encode());
        let mut params = append_params(&order, &encoded);
        params.extend(move_params(&moves));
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
        let refused = rows.first().is_some_and(|row| row.get::<_, Option<i64>>(0).is_none());
        Ok((!refused).then(|| appended(&order, &rows)))
    }

    async fn call(&self, function: &str, session: Session, arrays: Params<'_>) -> Result<Vec<Row>> {
        let epoch = SystemTime::from(session.epoch);
        let mut params: Vec<&dyn Param> = vec![&epoch, &session.writer];
        params.extend(arrays.iter().map(|array| &**array as &dyn Param));
        let places: Vec<_> = (1..=params.len()).map(|place| format!("${place}")).collect();
        self.query(&format!("select * from freshq.{function}({})", places.join(",")), &params).await
    }
}

/// The items in the order in which their rows are locked, each with its index.
fn sorted<T, K: Ord>(items: &[T], key: impl Fn(&T) -> K) -> Vec<(usize, &T)> {
    let mut order: Vec<_> = items.iter().enumerate().collect();
    order.sort_by_key(|(_, item)| key(item));
    order
}

fn append_params<'a>(order: &'a [(usize, &Append<'_>)], encoded: &'a [Vec<u8>]) -> Params<'a> {
    vec![
        Box::new(column(order, |(_, append)| append.partition)),
        Box::new(column(order, |(_, append)| append.version)),
        Box::new(column(order, |(_, append)| append.vouched)),
        Box::new(column(order, |(_, append)| append.frames.size() as i32)),
        Box::new(column(order, |(_, append)| append.frames.hashes().as_flattened())),
        Box::new(column(encoded, Vec::as_slice)),
    ]
}

fn appended(order: &[(usize, &Append<'_>)], rows: &[Row]) -> Vec<Option<Appended>> {
    let mut results = vec![None; order.len()];
    for row in rows {
        results[order[ordinal(row)].0] = Some(Appended { next: row.get(1), version: row.get(2), at: time(row, 3) });
    }
    results
}

fn move_params(moves: &[&CursorMove]) -> Params<'static> {
    vec![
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
