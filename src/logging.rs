use std::io::{IsTerminal, stderr};

use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::fmt::MakeWriter;

const MOST_WAITING_LINES: usize = 10_000;

#[derive(clap::Args)]
pub(crate) struct Logging {
    /// The form of log lines. RUST_LOG chooses how much is logged
    #[arg(long, env = "FRESHQ_LOG_FORMAT", default_value = "text")]
    log_format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

impl Logging {
    pub(crate) fn start(&self) {
        self.start_with(stderr);
    }

    /// Lines are dropped if nobody reads them, so that logging never holds anything up. Dropping the result writes out
    /// those that wait.
    pub(crate) fn start_without_blocking(&self) -> WorkerGuard {
        let (writer, flushing) =
            NonBlockingBuilder::default().buffered_lines_limit(MOST_WAITING_LINES).finish(stderr());
        self.start_with(writer);
        flushing
    }

    fn start_with(&self, writer: impl for<'a> MakeWriter<'a> + Send + Sync + 'static) {
        // The driver's debug lines would show the parameters of statements.
        let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| "info".into());
        let filter = filter.add_directive("tokio_postgres=warn".parse().expect("it is a directive"));
        let log = tracing_subscriber::fmt().with_env_filter(filter).with_target(false).with_writer(writer);
        match self.log_format {
            Format::Text => log.with_ansi(stderr().is_terminal()).init(),
            Format::Json => log.json().flatten_event(true).init(),
        }
    }
}
