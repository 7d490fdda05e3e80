use std::time::Duration;

/// What lies between one engine and the storage. It is asked once for each call.
pub trait Link: Send + Sync {
    fn next_trip(&self) -> Trip;
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Trip {
    /// Before the call takes effect.
    pub there: Duration,
    /// From then until the caller hears of it.
    pub back: Duration,
    pub fate: Fate,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Fate {
    #[default]
    Answered,
    /// It never reaches the storage, and the caller knows that.
    Refused,
    /// It takes effect, and the caller learns only that the connection was lost.
    ReplyLost,
    /// The caller gives up first. A commit still takes effect after this much more time, and any other call is lost.
    Late(Duration),
}

/// Every call is answered at once.
pub(super) struct Direct;

impl Link for Direct {
    fn next_trip(&self) -> Trip {
        Trip::default()
    }
}
