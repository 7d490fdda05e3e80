//! Unordered delivery: each message is leased and settled by itself, so any number of workers share a partition.
//!
//! A pop *selects* from two sources. *Fresh* messages lie after the cursor. *Returned* ones are in open ranges, and
//! their lease or their rest has ended. It leases them first and reads them afterwards, since only the storage can say
//! which fresh ones it gets. Then it *classifies* them as those to deliver and those to put back or finish.

mod classify;
mod closed;
mod leases;
mod range_state;
mod ranges;
mod receipts;
mod select;
mod settle;

pub(crate) use classify::{Aim, Classified, Classifier, Held, spans_of};
pub(crate) use leases::LeaseView;
pub(crate) use ranges::OpenRanges;
pub(crate) use receipts::settle_receipt;
pub(super) use select::Selector;
pub(crate) use select::{Selected, Selection};
pub(crate) use settle::{HeldMessages, RangeSettlement, Settlements};
