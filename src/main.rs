//! The `freshq` command. Each subcommand has a file in `commands`.

mod commands;
mod connection;
mod input;
mod load;
mod logging;
mod output;
mod planner;
mod plot;
mod sample;
mod signals;
mod trace;
mod units;

use clap::Parser;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A message broker on stock PostgreSQL that keeps a freshness promise.
#[derive(Parser)]
#[command(name = "freshq", version, after_help = "Example:\n  freshq serve")]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
}

#[tokio::main]
async fn main() {
    let code = match Cli::parse().command.run().await {
        Ok(()) => 0,
        // The reader of our output, such as `head`, has seen enough.
        Err(error)
            if error.downcast_ref().is_some_and(|e: &std::io::Error| e.kind() == std::io::ErrorKind::BrokenPipe) =>
        {
            0
        }
        Err(error) => {
            eprintln!("error: {}", output::plain_lines(&format!("{error:#}")));
            1
        }
    };
    // Returning would wait for a read of stdin that may never end.
    std::process::exit(code)
}
