//! Reads the variables that the SDK leaves to its user.

use std::env;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::tonic_types::transport::{Certificate, ClientTlsConfig};
use opentelemetry_otlp::{Protocol, SpanExporter, WithExportConfig, WithHttpConfig, WithTonicConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tokio::task::spawn_blocking;

use crate::span::Tracer;

const DEFAULT_TIMEOUT_MILLIS: u64 = 10_000;
/// How long a program that is ending waits for a collector to take its last spans.
const LAST_EXPORT_TIMEOUT: Duration = Duration::from_secs(2);

/// Sends spans in batches, from a thread of its own. If the collector does not keep up, they are dropped.
pub struct Exporter(SdkTracerProvider);

impl Exporter {
    /// None unless the variables ask for spans. A platform may set those for all its programs, so one that cannot be
    /// honoured is logged as an error, and does not keep the program from running.
    pub async fn start(default_service_name: &'static str) -> Option<Self> {
        if !is_wanted() {
            return None;
        }
        // The HTTP client blocks, even while it is being built.
        let started = spawn_blocking(move || Self::build(default_service_name)).await.ok()?;
        started.inspect_err(|error| tracing::error!(error = format!("{error:#}"), "no spans are exported")).ok()
    }

    pub fn tracer(&self) -> Tracer {
        Tracer(self.0.tracer("freshq"))
    }

    /// Sends the spans that are still waiting.
    pub async fn stop(self) {
        let _ = spawn_blocking(move || self.0.shutdown_with_timeout(LAST_EXPORT_TIMEOUT)).await;
    }

    fn build(default_service_name: &'static str) -> Result<Self> {
        let exporters = env::var("OTEL_TRACES_EXPORTER").unwrap_or("otlp".to_owned());
        ensure!(exporters.trim().eq_ignore_ascii_case("otlp"), "OTEL_TRACES_EXPORTER must be otlp or none");
        ensure!(otlp("CLIENT_KEY").is_none(), "OTEL_EXPORTER_OTLP_CLIENT_KEY is not supported");
        let authority = otlp("CERTIFICATE").map(std::fs::read).transpose().context("OTEL_EXPORTER_OTLP_CERTIFICATE")?;
        let exporter = match otlp("PROTOCOL").map(|protocol| protocol.to_ascii_lowercase()).as_deref() {
            None | Some("http/protobuf") => over_http(Protocol::HttpBinary, authority)?,
            Some("http/json") => over_http(Protocol::HttpJson, authority)?,
            Some("grpc") => over_grpc(authority)?,
            Some(_) => bail!("OTEL_EXPORTER_OTLP_PROTOCOL must be http/protobuf, http/json or grpc"),
        };
        let mut resource = Resource::builder();
        if !is_service_named() {
            resource = resource.with_service_name(default_service_name);
        }
        Ok(Self(SdkTracerProvider::builder().with_resource(resource.build()).with_batch_exporter(exporter).build()))
    }
}

fn is_wanted() -> bool {
    let is = |name: &str, value: &str| env::var(name).is_ok_and(|given| given.trim().eq_ignore_ascii_case(value));
    let is_asked_for = env::var_os("OTEL_TRACES_EXPORTER").is_some() || otlp("ENDPOINT").is_some();
    is_asked_for && !is("OTEL_SDK_DISABLED", "true") && !is("OTEL_TRACES_EXPORTER", "none")
}

fn is_service_named() -> bool {
    let is_among_attributes = env::var("OTEL_RESOURCE_ATTRIBUTES").is_ok_and(|all| all.contains("service.name="));
    is_among_attributes || env::var_os("OTEL_SERVICE_NAME").is_some()
}

/// The setting for traces or, without one, that for all signals.
fn otlp(setting: &str) -> Option<String> {
    let of_traces = env::var(format!("OTEL_EXPORTER_OTLP_TRACES_{setting}"));
    of_traces.or_else(|_| env::var(format!("OTEL_EXPORTER_OTLP_{setting}"))).ok()
}

fn over_http(protocol: Protocol, authority: Option<Vec<u8>>) -> Result<SpanExporter> {
    let millis = otlp("TIMEOUT").map(|millis| millis.parse()).transpose().context("OTEL_EXPORTER_OTLP_TIMEOUT")?;
    let client =
        reqwest::blocking::Client::builder().timeout(Duration::from_millis(millis.unwrap_or(DEFAULT_TIMEOUT_MILLIS)));
    let client = match authority {
        Some(pem) => client.tls_certs_only(reqwest::Certificate::from_pem_bundle(&pem)?),
        None if otlp("ENDPOINT").is_some_and(|url| url.starts_with("https")) => client,
        // Plain HTTP must work on a machine that has no authorities.
        None => client.tls_certs_only([]),
    };
    Ok(SpanExporter::builder().with_http().with_protocol(protocol).with_http_client(client.build()?).build()?)
}

fn over_grpc(authority: Option<Vec<u8>>) -> Result<SpanExporter> {
    let is_plain = otlp("ENDPOINT").is_none_or(|url| url.starts_with("http://"))
        || otlp("INSECURE").is_some_and(|insecure| insecure.eq_ignore_ascii_case("true"));
    let exporter = SpanExporter::builder().with_tonic().with_protocol(Protocol::Grpc);
    let exporter = match authority {
        Some(pem) => exporter.with_tls_config(ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem))),
        None if is_plain => exporter,
        None => exporter.with_tls_config(ClientTlsConfig::new().with_native_roots()),
    };
    Ok(exporter.build()?)
}
