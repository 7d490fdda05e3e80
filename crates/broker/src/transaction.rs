//! Acks and pushes that commit together or not at all.

use uuid::Uuid;

use crate::broker::Broker;
use crate::delivery::{AckSet, Acked, Step, Verdict};
use crate::error::{Error, Result};
use crate::push::{Duplicates, Incoming, Outcome, Placed, TRIES};

pub(crate) enum Transacted {
    Committed {
        placed: Vec<Placed>,
        /// The indexes of the acks that made a dead letter.
        dead_lettered: Vec<usize>,
    },
    /// The index of a message whose id is stored already.
    Duplicate(usize),
    AckRejected(usize, &'static str),
}

impl Broker {
    pub(crate) async fn transact(
        &self,
        tenant: Uuid,
        messages: &[Incoming<'_>],
        mut sets: Vec<AckSet<'_>>,
    ) -> Result<Transacted> {
        let world = self.world()?;
        let attempts = async {
            for _ in 0..TRIES {
                let (mut steps, mut dead_lettered) = (Vec::new(), Vec::new());
                for set in &mut sets {
                    let Verdict { acked, step } = world.judge(tenant, set).await?;
                    for (index, acked) in set.indexes.iter().zip(acked) {
                        match acked {
                            Acked::Applied { dead_lettered: true, .. } => dead_lettered.push(*index),
                            Acked::Applied { .. } => {}
                            // Letting this through would store the transaction's pushes a second time.
                            Acked::Noop => return Ok(Transacted::AckRejected(*index, "it was completed before")),
                            Acked::Refused(reason) => return Ok(Transacted::AckRejected(*index, reason)),
                        }
                    }
                    steps.extend(step);
                }
                let mut pairs: Vec<_> = steps.iter().map(Step::pair).collect();
                pairs.sort_unstable();
                if pairs.array_windows().any(|[a, b]| a == b) {
                    return Err(Error::invalid(
                        "operations",
                        "acks of one partition must name their lease and group alike",
                    ));
                }
                match world.take_together(steps, messages, Duplicates::Abort).await? {
                    Outcome::Placed(placed) => return Ok(Transacted::Committed { placed, dead_lettered }),
                    Outcome::Aborted(index) => return Ok(Transacted::Duplicate(index)),
                    Outcome::Conflict => _ = tokio::try_join!(world.refresh(pairs), world.sync())?,
                }
            }
            Err(Error::contended())
        };
        self.admit(&world, messages, attempts).await
    }
}
