mod bench;
mod cancel;
mod dlq;
mod doctor;
mod find;
mod group;
mod lag;
mod plan;
mod promise;
mod push;
mod queue;
mod queues;
mod scale;
mod schedule;
mod serve;
mod simulate;
mod tail;
mod timer;
mod timers;
mod token;
mod why;
mod work;

use clap::{CommandFactory, Parser};

/// A message broker on stock PostgreSQL that keeps a freshness promise.
#[derive(Parser)]
#[command(name = "freshq", version, after_help = "Example:\n  freshq serve")]
pub(crate) struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    Serve(serve::Serve),
    Push(push::Push),
    Tail(tail::Tail),
    Work(work::Work),
    #[command(hide = true)]
    WorkGuard,
    Scale(scale::Scale),
    Lag(lag::Lag),
    Why(why::Why),
    Find(find::Find),
    #[command(subcommand)]
    Promise(promise::Promise),
    Queues(queues::Queues),
    #[command(subcommand)]
    Queue(queue::Queue),
    #[command(subcommand)]
    Group(group::Group),
    Timers(timers::Timers),
    #[command(subcommand)]
    Timer(timer::Timer),
    Cancel(cancel::Cancel),
    #[command(subcommand)]
    Schedule(schedule::Schedule),
    #[command(subcommand)]
    Dlq(dlq::Dlq),
    Simulate(simulate::Simulate),
    Plan(plan::Plan),
    Bench(bench::Bench),
    Doctor(doctor::Doctor),
    Token(token::Token),
    /// Print the completions for a shell
    #[command(after_help = "Example:\n  freshq completions bash > ~/.local/share/bash-completion/completions/freshq")]
    Completions {
        shell: clap_complete::Shell,
    },
}

impl Cli {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        match self.command {
            Command::Serve(command) => command.run().await,
            Command::Push(command) => command.run().await,
            Command::Tail(command) => command.run().await,
            Command::Work(command) => command.run().await,
            Command::WorkGuard => crate::processes::run_guard(),
            Command::Scale(command) => command.run().await,
            Command::Lag(command) => command.run().await,
            Command::Why(command) => command.run().await,
            Command::Find(command) => command.run().await,
            Command::Promise(command) => command.run().await,
            Command::Queues(command) => command.run().await,
            Command::Queue(command) => command.run().await,
            Command::Group(command) => command.run().await,
            Command::Timers(command) => command.run().await,
            Command::Timer(command) => command.run().await,
            Command::Cancel(command) => command.run().await,
            Command::Schedule(command) => command.run().await,
            Command::Dlq(command) => command.run().await,
            Command::Simulate(command) => command.run(),
            Command::Plan(command) => command.run().await,
            Command::Bench(command) => command.run().await,
            Command::Doctor(command) => command.run().await,
            Command::Token(command) => command.run(),
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "freshq", &mut script);
                crate::output::print(String::from_utf8(script)?)
            }
        }
    }
}
