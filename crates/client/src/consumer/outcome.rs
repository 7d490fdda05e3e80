use std::fmt::Display;
use std::time::Duration;

/// What a handler makes of its message. `()` and `Ok` complete it, and `Err` fails it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    Complete,
    /// Spends a retry. After the queue's `retryLimit` the message is dead-lettered with this error.
    Fail(String),
    /// Comes again after this long, and spends no retry.
    Retry(Duration),
    DeadLetter(String),
}

impl From<()> for Outcome {
    fn from((): ()) -> Self {
        Self::Complete
    }
}

impl<T: Into<Self>, E: Display> From<Result<T, E>> for Outcome {
    fn from(result: Result<T, E>) -> Self {
        result.map_or_else(|error| Self::Fail(format!("{error:#}")), Into::into)
    }
}
