//! Parked pops that a push may lease its messages to, in the commit that appends them.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::oneshot;

use super::leased::OpenMessage;
use super::ordered::Reservation;
use super::wanted::Terms;
use crate::error::Result;
use crate::memory::Room;
use crate::model::{Lease, Segment};

pub(crate) struct Standby {
    pub(crate) most_messages: usize,
    pub(crate) terms: Terms,
    /// Whether its lease counts as a worker.
    pub(crate) is_worker: bool,
    /// It is dropped if the push has nothing for the pop after all.
    pub(crate) reply_to: oneshot::Sender<Result<HandedOver>>,
}

/// A segment that was appended and claimed in one commit.
pub(crate) struct HandedOver {
    pub(crate) reservation: Reservation,
    /// None with `autoAck`.
    pub(crate) lease: Option<Lease>,
    pub(crate) messages: Arc<[OpenMessage]>,
    pub(crate) segment: Segment,
    pub(crate) room: Room,
}

/// A standby's place in its group's line.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket(u64);

#[derive(Default)]
pub(crate) struct Standbys {
    line: BTreeMap<Ticket, Standby>,
    last_ticket: Ticket,
}

impl Standbys {
    pub(crate) fn add(&mut self, standby: Standby) -> Ticket {
        self.last_ticket.0 += 1;
        self.line.insert(self.last_ticket, standby);
        self.last_ticket
    }

    /// Returns false if a push has taken it.
    pub(crate) fn withdraw(&mut self, ticket: Ticket) -> bool {
        self.line.remove(&ticket).is_some()
    }

    pub(super) fn first(&self) -> Option<&Standby> {
        self.line.values().next()
    }

    pub(super) fn take_first(&mut self) -> Option<Standby> {
        self.line.pop_first().map(|(_, standby)| standby)
    }
}
