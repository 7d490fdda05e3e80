use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::sync::oneshot;

use crate::error::{Error, Result};

/// What became of a message.
#[derive(Clone, Debug)]
#[must_use = "the message may not have been stored"]
pub enum Sent {
    /// Committed, under this message id.
    Stored(String),
    /// Its id had been stored before, under this message id.
    Duplicate(String),
    /// It is not stored.
    Refused(Error),
    /// It may be stored. Sending the same [`Outgoing`] again is harmless.
    Unknown(Error),
}

impl Sent {
    /// The message id, if the message is in the queue.
    pub fn into_result(self) -> Result<String> {
        match self {
            Self::Stored(id) | Self::Duplicate(id) => Ok(id),
            Self::Refused(error) | Self::Unknown(error) => Err(error),
        }
    }
}

/// Resolves to what became of a message. Dropping it does not stop the message.
#[derive(Debug)]
pub struct Receipt(pub(super) oneshot::Receiver<Sent>);

impl Future for Receipt {
    type Output = Sent;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Sent> {
        let stopped = |_| Sent::Unknown(Error::Unknown("the runtime has stopped".to_owned()));
        Pin::new(&mut self.0).poll(context).map(|sent| sent.unwrap_or_else(stopped))
    }
}
