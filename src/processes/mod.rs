//! Runs other programs, so that none of them outlives this one.

mod children;
mod guard;
mod tree;

pub(crate) use children::{Child, Children, ProcessGroup};
pub(crate) use guard::run as run_guard;
