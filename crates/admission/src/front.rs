use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::{Controller, Decision, InvalidSetting, Permit, Refusal, Settings, Ticket};

/// An evicted ticket can displace its successor's waker, so no wait relies on a wake-up alone.
const LONGEST_SLEEP: Duration = Duration::from_millis(100);

/// A [`Controller`] on Tokio's clock.
#[derive(Debug)]
pub struct Admission {
    controller: Controller,
    origin: Instant,
}

impl Admission {
    pub fn new(settings: Settings) -> Result<Self, InvalidSetting> {
        Ok(Self { controller: Controller::new(settings)?, origin: Instant::now() })
    }

    pub fn controller(&self) -> &Controller {
        &self.controller
    }

    /// The time to hand to the controller and its permits.
    pub fn now(&self) -> Duration {
        self.origin.elapsed()
    }

    /// Waits in the ring if it must. Dropping the future cancels its ticket.
    pub async fn admit(&self, cost: u64) -> Result<Permit<'_>, Refusal> {
        match self.controller.try_admit(cost, self.now()) {
            Decision::Admitted(permit) => Ok(permit),
            Decision::Refused(refusal) => Err(refusal),
            Decision::Waiting(ticket) => self.wait(ticket).await,
        }
    }

    async fn wait<'a>(&self, ticket: Ticket<'a>) -> Result<Permit<'a>, Refusal> {
        let mut held = Some(ticket);
        let mut timer = pin!(sleep(LONGEST_SLEEP));
        poll_fn(|context| {
            while let Some(ticket) = held.take() {
                ticket.wake_on_turn(context.waker());
                let now = self.now();
                match ticket.poll(now) {
                    Decision::Admitted(permit) => return Poll::Ready(Ok(permit)),
                    Decision::Refused(refusal) => return Poll::Ready(Err(refusal)),
                    Decision::Waiting(ticket) => {
                        timer.as_mut().reset(self.origin + ticket.due().min(now + LONGEST_SLEEP));
                        held = Some(ticket);
                    }
                }
                if timer.as_mut().poll(context).is_pending() {
                    break;
                }
            }
            Poll::Pending
        })
        .await
    }
}
