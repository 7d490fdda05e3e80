//! The `freshq` command. Each subcommand has a file in `commands`, or a folder if it has helpers of its own.

mod allocator;
mod commands;
mod confirm;
mod connection;
mod environment;
mod group_flag;
mod input;
mod logging;
mod output;
mod plot;
mod processes;
mod sample;
mod signals;
mod units;

use clap::Parser;

#[expect(unsafe_code, reason = "it changes the environment")]
fn main() {
    // SAFETY: the runtime's threads have not started.
    unsafe { environment::hide_empty_variables() };
    run();
}

#[tokio::main]
async fn run() {
    let code = match commands::Cli::parse().run().await {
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
