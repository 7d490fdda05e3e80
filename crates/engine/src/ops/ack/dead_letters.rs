use super::decision::Decision;
use super::set::{Ack, Acked};
use crate::error::{Error, Result};
use crate::failures::Failure;
use crate::group::answers::ToDeadLetter;
use crate::memory::{Purpose, Room};
use crate::model::{CursorKey, LARGEST_SEGMENT, NewDeadLetter, Segment, Span};
use crate::session::Session;

/// The dead letters of some decisions, with the memory that they take.
pub(crate) struct Copies {
    /// One for each decision.
    pub(crate) letters: Vec<Option<NewDeadLetter>>,
    _room: Option<Room>,
}

struct ToCopy {
    decision: usize,
    key: CursorKey,
    to_dead_letter: ToDeadLetter,
}

impl Decision {
    /// The bytes of the message that it makes a dead letter of, if it makes one.
    pub(super) fn dead_letter_bytes(&self) -> Option<usize> {
        Some(self.change.as_ref()?.dead_letter?.message.bytes as usize)
    }
}

/// Copies the messages that become dead letters. If retention has deleted one, its ack is applied without a letter.
pub(crate) async fn copy_dead_letters(
    session: &Session,
    acks: &[Ack<'_>],
    decisions: &mut [Decision],
) -> Result<Copies> {
    let mut letters = vec![None; decisions.len()];
    let to_copy = |(index, decision): (usize, &Decision)| {
        let change = decision.change.as_ref()?;
        Some(ToCopy { decision: index, key: change.cursor(), to_dead_letter: change.dead_letter? })
    };
    let wanted: Vec<ToCopy> = decisions.iter().enumerate().filter_map(to_copy).collect();
    if wanted.is_empty() {
        return Ok(Copies { letters, _room: None });
    }
    let bytes: usize = decisions.iter().filter_map(Decision::dead_letter_bytes).sum();
    if bytes > LARGEST_SEGMENT {
        let limit = LARGEST_SEGMENT >> 20;
        return Err(Error::TooLarge(format!("its dead letters together pass the limit of {limit} MiB")));
    }
    let room = session.context.memory().reserve(Purpose::DeadLetters, bytes).await?;

    let spans: Vec<Span> =
        wanted.iter().map(|one| Span::one(one.key.partition, one.to_dead_letter.message.offset)).collect();
    let copy = |index: usize, segments: &[Segment]| {
        let ToCopy { decision, key, to_dead_letter } = wanted[index];
        let offset = to_dead_letter.message.offset;
        if let Some(segment) = segments.iter().find(|segment| segment.holds(offset)) {
            let index_in_request = decisions[decision].acks[to_dead_letter.answer_index];
            let error = Failure::error_from(acks[index_in_request].error);
            letters[decision] = Some(NewDeadLetter::copy(key, segment, offset, to_dead_letter.earlier_failures, error));
        }
    };
    session.reader.read_all(&spans, copy).await?;

    for deleted in wanted.iter().filter(|one| letters[one.decision].is_none()) {
        decisions[deleted.decision].results[deleted.to_dead_letter.answer_index] =
            Acked::Applied { lease_released: true };
    }
    Ok(Copies { letters, _room: Some(room) })
}
