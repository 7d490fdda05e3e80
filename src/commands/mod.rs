mod bench;
mod dlq;
mod doctor;
mod lag;
mod plan;
mod promise;
mod push;
mod queues;
mod serve;
mod simulate;
mod tail;
mod token;
mod work;

use clap::CommandFactory;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    Serve(serve::Serve),
    Push(push::Push),
    Tail(tail::Tail),
    Work(work::Work),
    Lag(lag::Lag),
    #[command(subcommand)]
    Promise(promise::Promise),
    Queues(queues::Queues),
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

impl Command {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Serve(command) => command.run().await,
            Self::Push(command) => command.run().await,
            Self::Tail(command) => command.run().await,
            Self::Work(command) => command.run().await,
            Self::Lag(command) => command.run().await,
            Self::Promise(command) => command.run().await,
            Self::Queues(command) => command.run().await,
            Self::Dlq(command) => command.run().await,
            Self::Simulate(command) => command.run(),
            Self::Plan(command) => command.run().await,
            Self::Bench(command) => command.run().await,
            Self::Doctor(command) => command.run().await,
            Self::Token(command) => command.run(),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut crate::Cli::command(), "freshq", &mut script);
                crate::output::print(String::from_utf8(script)?)
            }
        }
    }
}
