//! Carries a message's trace on to its command.

use freshq_client::{Message, Outcome, Traceparent};
use freshq_traces::{Messages, Span, Tracer};

/// A message, and the place in a trace that its command goes on from.
pub(super) struct Traced {
    pub(super) message: Message,
    pub(super) traceparent: Option<Traceparent>,
}

/// Runs `handle`, within a span if those are exported.
pub(super) async fn run<F: Future<Output = Outcome>>(
    tracer: Option<Tracer>,
    message: Message,
    handle: impl FnOnce(Traced) -> F,
) -> Outcome {
    let pushed_in = message.traceparent();
    let span = tracer.map(|tracer| {
        tracer.process(&Messages {
            pushed_in,
            queue: &message.queue,
            partition: &message.partition,
            group: &message.consumer_group,
            transaction_id: &message.transaction_id,
            attempt: message.attempt,
            count: 1,
        })
    });
    let traceparent = span.as_ref().and_then(Span::traceparent).or(pushed_in);
    let outcome = handle(Traced { message, traceparent }).await;
    if let (Some(span), Outcome::Fail(error) | Outcome::DeadLetter(error)) = (span, &outcome) {
        span.end_with_error(&freshq_protocol::limits::shorten_error(error));
    }
    outcome
}
