//! The user's function, and what is made of its panics and its timeouts.

use std::any::Any;
use std::panic::AssertUnwindSafe;

use freshq_protocol::Message;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::time::timeout;

use super::budgets::Budgets;
use super::outcome::Outcome;

type Function = dyn Fn(Vec<Message>) -> BoxFuture<'static, Outcome> + Send + Sync;

pub(super) struct Handler {
    pub(super) function: Box<Function>,
    /// The most messages in one call.
    pub(super) batch_size: usize,
}

impl Handler {
    pub(super) async fn call(&self, batch: Vec<Message>, budgets: &Budgets) -> Outcome {
        // The call is inside the block, so that a panic before its first await is caught too.
        let handling = AssertUnwindSafe(async { (self.function)(batch).await }).catch_unwind();
        match timeout(budgets.timeout + budgets.grace, handling).await {
            Ok(Ok(outcome)) => outcome,
            Ok(Err(panic)) => Outcome::Fail(format!("the handler panicked: {}", text_of(&*panic))),
            Err(_) => Outcome::Fail(format!("the handler timed out after {:?}", budgets.timeout)),
        }
    }
}

fn text_of(panic: &dyn Any) -> &str {
    match panic.downcast_ref::<String>() {
        Some(text) => text,
        None => panic.downcast_ref::<&str>().copied().unwrap_or_default(),
    }
}
