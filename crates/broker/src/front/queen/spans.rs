//! A pop's spans. Each goes into the trace of a push, and shows how long its messages have waited.

use freshq_engine::{Delivered, Delivery};
use freshq_protocol::Traceparent;
use freshq_traces::{Messages, Tracer};

pub(super) fn record_waits(tracer: &Tracer, group: &str, delivery: &Delivery) {
    for run in &delivery.runs {
        let messages = Vec::from_iter(run.messages());
        for pushed_together in messages.chunk_by(|a, b| a.frame.trace_id == b.frame.trace_id) {
            let first = &pushed_together[0];
            let Some(pushed_in) = traceparent(first) else { continue };
            let waited = Messages {
                pushed_in: Some(pushed_in),
                queue: &run.queue.name,
                partition: &run.partition_name,
                group,
                transaction_id: str::from_utf8(first.frame.transaction_id).unwrap_or_default(),
                attempt: first.attempt,
                count: pushed_together.len(),
            };
            tracer.waited(&waited, first.created_at);
        }
    }
}

fn traceparent(message: &Delivered<'_>) -> Option<Traceparent> {
    str::from_utf8(message.frame.trace_id?).ok()?.parse().ok()
}
