//! Spans for OpenTelemetry. Unless the standard `OTEL_*` variables ask for them there is no [`Exporter`], and nothing
//! here runs.

mod exporter;
mod span;

pub use exporter::Exporter;
pub use span::{Messages, Span, Tracer};
