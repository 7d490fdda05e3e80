//! The line of waiting tickets. Ticket `n` lives in slot `n % capacity`, whose word only ever rises:
//! `2n` while it waits, `2n + 1` once it has resolved, more once a later ticket has the slot. Whoever
//! raises the word from `2n` decides that ticket's fate, so it is decided once.

use std::sync::atomic::Ordering::SeqCst;
use std::task::Waker;

use atomic_waker::AtomicWaker;

use crate::AtomicU64;

#[derive(Debug)]
pub(crate) struct Ring {
    slots: Box<[Slot]>,
    /// No ticket before this one waits.
    head: AtomicU64,
    next: AtomicU64,
}

#[derive(Debug)]
struct Slot {
    word: AtomicU64,
    waker: AtomicWaker,
}

impl Ring {
    pub(crate) fn new(capacity: usize) -> Self {
        let slots = (0..capacity).map(|_| Slot { word: AtomicU64::new(0), waker: AtomicWaker::new() }).collect();
        Self { slots, head: AtomicU64::new(1), next: AtomicU64::new(1) }
    }

    pub(crate) fn capacity(&self) -> usize {
        self.slots.len()
    }

    fn slot(&self, ticket: u64) -> &Slot {
        &self.slots[(ticket % self.slots.len() as u64) as usize]
    }

    /// Returns the new ticket, and whether one was evicted: the oldest or, if others have lapped this
    /// call, the new one itself.
    pub(crate) fn join(&self) -> (u64, bool) {
        let ticket = self.next.fetch_add(1, SeqCst);
        let before = self.slot(ticket).word.fetch_max(2 * ticket, SeqCst);
        let evicted = before > 2 * ticket || (before > 0 && before.is_multiple_of(2));
        if evicted {
            self.slot(ticket).waker.wake();
            self.wake_front();
        }
        (ticket, evicted)
    }

    pub(crate) fn is_waiting(&self, ticket: u64) -> bool {
        self.slot(ticket).word.load(SeqCst) == 2 * ticket
    }

    /// Takes a ticket out of the line. False if it was evicted first.
    pub(crate) fn leave(&self, ticket: u64) -> bool {
        let left = self.slot(ticket).word.compare_exchange(2 * ticket, 2 * ticket + 1, SeqCst, SeqCst).is_ok();
        self.wake_front();
        left
    }

    /// The ticket whose turn it is. Each resolved ticket is stepped over once.
    pub(crate) fn front(&self) -> Option<u64> {
        loop {
            let head = self.head.load(SeqCst);
            if head == self.next.load(SeqCst) {
                return None;
            }
            if self.slot(head).word.load(SeqCst) <= 2 * head {
                return Some(head);
            }
            self.head.fetch_max(head + 1, SeqCst);
        }
    }

    pub(crate) fn wake_on_turn(&self, ticket: u64, waker: &Waker) {
        if self.is_waiting(ticket) {
            self.slot(ticket).waker.register(waker);
        }
    }

    fn wake_front(&self) {
        if let Some(front) = self.front() {
            self.slot(front).waker.wake();
        }
    }
}
