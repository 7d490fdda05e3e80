use freshq_protocol::QUEUE_MODE;

// The flags of every command that can be about one group.
#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct GroupFlag {
    /// The consumer group
    #[arg(long)]
    group: Option<String>,
    /// In place of a group: the consumers that name none
    #[arg(long, conflicts_with = "group")]
    queue_mode: bool,
}

impl GroupFlag {
    pub(crate) fn name(&self) -> Option<&str> {
        self.group.as_deref().or(self.queue_mode.then_some(QUEUE_MODE))
    }

    /// For a command that needs one of the two flags.
    pub(crate) fn requirement() -> clap::ArgGroup {
        clap::ArgGroup::new("whose").args(["group", "queue_mode"]).required(true)
    }
}
