//! The spans that freshq makes. Their attributes follow OpenTelemetry's conventions for HTTP and for messaging.

use freshq_protocol::{Time, Traceparent};
use opentelemetry::trace::{Span as _, SpanBuilder, SpanContext, SpanKind, Status, TraceContextExt, TraceFlags};
use opentelemetry::{Context, KeyValue};
use opentelemetry_sdk::trace::{self as sdk, SdkTracer};

/// A longer id is cut, so that a batch of spans stays within what a collector takes.
const LONGEST_ID_BYTES: usize = 255;

#[derive(Clone, Debug)]
pub struct Tracer(pub(crate) SdkTracer);

/// It ends when it is dropped. It is boxed, so that a request which has none stays small.
pub struct Span(Box<sdk::Span>);

/// Messages that were pushed in one span, and are delivered together.
pub struct Messages<'a> {
    pub pushed_in: Option<Traceparent>,
    pub queue: &'a str,
    pub partition: &'a str,
    pub group: &'a str,
    /// That of the first.
    pub transaction_id: &'a str,
    pub attempt: u32,
    pub count: usize,
}

impl Tracer {
    /// For a broker's work on an HTTP request.
    pub fn request(&self, method: &str, route: &'static str, parent: Option<Traceparent>) -> Span {
        let attributes = [KeyValue::new("http.request.method", method.to_owned()), KeyValue::new("http.route", route)];
        let span = SpanBuilder::from_name(format!("{method} {route}")).with_kind(SpanKind::Server);
        self.start(span.with_attributes(attributes), parent)
    }

    /// Records the time that messages have spent in their queue, which has just ended.
    pub fn waited(&self, messages: &Messages<'_>, since: Time) {
        let span = SpanBuilder::from_name(format!("wait {}", messages.queue)).with_start_time(since);
        self.start(span.with_attributes(messages.attributes("wait")), messages.pushed_in);
    }

    /// For a handler's work.
    pub fn process(&self, messages: &Messages<'_>) -> Span {
        let span = SpanBuilder::from_name(format!("process {}", messages.queue)).with_kind(SpanKind::Consumer);
        self.start(span.with_attributes(messages.attributes("process")), messages.pushed_in)
    }

    fn start(&self, span: SpanBuilder, parent: Option<Traceparent>) -> Span {
        let context =
            parent.map_or_else(Context::new, |parent| Context::new().with_remote_span_context(remote(parent)));
        Span(Box::new(span.start_with_context(&self.0, &context)))
    }
}

impl Span {
    /// What to pass on to the work that follows from it. None if it is not sampled, and so will never be seen.
    pub fn traceparent(&self) -> Option<Traceparent> {
        let context = Some(self.0.span_context()).filter(|context| context.is_sampled())?;
        let trace_id = u128::from_be_bytes(context.trace_id().to_bytes());
        Traceparent::new(trace_id, u64::from_be_bytes(context.span_id().to_bytes()), context.trace_flags().to_u8())
    }

    pub fn end_with_status(mut self, status: u16) {
        self.0.set_attribute(KeyValue::new("http.response.status_code", i64::from(status)));
        if status >= 500 {
            self.0.set_status(Status::error(""));
        }
    }

    pub fn end_with_error(mut self, error: &str) {
        self.0.set_status(Status::error(error.to_owned()));
    }
}

impl Messages<'_> {
    fn attributes(&self, operation: &'static str) -> [KeyValue; 8] {
        let short_id = &self.transaction_id[..self.transaction_id.floor_char_boundary(LONGEST_ID_BYTES)];
        [
            KeyValue::new("messaging.system", "freshq"),
            KeyValue::new("messaging.operation.name", operation),
            KeyValue::new("messaging.destination.name", self.queue.to_owned()),
            KeyValue::new("messaging.destination.partition.id", self.partition.to_owned()),
            KeyValue::new("messaging.consumer.group.name", self.group.to_owned()),
            KeyValue::new("messaging.message.id", short_id.to_owned()),
            KeyValue::new("messaging.batch.message_count", self.count as i64),
            KeyValue::new("messaging.freshq.attempt", i64::from(self.attempt)),
        ]
    }
}

fn remote(parent: Traceparent) -> SpanContext {
    let flags = TraceFlags::new(parent.flags);
    SpanContext::new(parent.trace_id.into(), parent.span_id.into(), flags, true, Default::default())
}
