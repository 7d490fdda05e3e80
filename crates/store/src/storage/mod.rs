//! The statements behind the engine's `Storage`, which documents what each does.

pub(crate) mod catalog;
pub(crate) mod commit;
mod cursor_row;
pub(crate) mod dead_letters;
pub(crate) mod journal;
pub(crate) mod messages;
mod note_format;
pub(crate) mod positions;
mod range_format;
pub(crate) mod ranges;
mod replays;
pub(crate) mod retention;
pub(crate) mod timers;
