use std::io::{IsTerminal, stderr};

use tracing_subscriber::EnvFilter;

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
        // The driver's debug lines would show the parameters of statements.
        let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| "info".into());
        let filter = filter.add_directive("tokio_postgres=warn".parse().expect("it is a directive"));
        let log = tracing_subscriber::fmt().with_env_filter(filter).with_target(false).with_writer(stderr);
        match self.log_format {
            Format::Text => log.with_ansi(stderr().is_terminal()).init(),
            Format::Json => log.json().flatten_event(true).init(),
        }
    }
}
