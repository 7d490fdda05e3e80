//! Merges the commits of several requests into one, and splits its result again.

mod appends;
mod merged;
mod parts;
mod ranges;
mod takes;

pub(super) use merged::Merged;
pub(super) use parts::Latest;
