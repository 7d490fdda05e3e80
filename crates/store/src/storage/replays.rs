//! Notes which offsets a replay takes, in the statement that appends it.

use freshq_engine::model::{Append, Replay};

use crate::database::{Call, column};

/// A run of one group's dead letters in an append.
struct Run<'a> {
    ordinal: i64,
    append: &'a Append,
    replay: Replay<'a>,
}

/// Wraps the statement of a commit, whose parameters are in `call`. `appends` are in that statement's order.
pub(super) fn noting(statement: &str, appends: &[&Append], call: &mut Call<'_>) -> String {
    let mut runs = Vec::new();
    for (ordinal, append) in (1..).zip(appends) {
        runs.extend(append.frames.replays().into_iter().map(|replay| Run { ordinal, append, replay }));
    }
    let from_end = |run: &Run<'_>, index: usize| (run.append.frames.len() - index) as i64;
    let arguments = call.later_values(vec![
        Box::new(column(&runs, |run| run.ordinal)),
        Box::new(column(&runs, |run| run.append.partition.id.0)),
        Box::new(column(&runs, |run| String::from_utf8_lossy(run.replay.group).into_owned())),
        Box::new(column(&runs, |run| from_end(run, run.replay.indexes.start))),
        Box::new(column(&runs, |run| from_end(run, run.replay.indexes.end))),
    ]);
    let note = format!(include_str!("../../sql/replays_note.sql"), runs = arguments);
    format!("with written as ({statement}), noted as ({note}) select * from written")
}
