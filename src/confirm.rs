use std::io::{IsTerminal, stdin};

use anyhow::{Result, ensure};

use crate::output::plain;

// The flag of every command that destroys something.
#[derive(Clone, Copy, clap::Args)]
pub(crate) struct Confirm {
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
}

impl Confirm {
    /// `deed` goes on from "This would". It fails unless the user agrees.
    pub(crate) fn ask(self, deed: &str) -> Result<()> {
        if self.yes {
            return Ok(());
        }
        ensure!(stdin().is_terminal(), "this would {deed}; pass --yes to go ahead");
        eprint!("This would {}. Go ahead? [y/N] ", plain(deed));
        let answer = stdin().lines().next().transpose()?.unwrap_or_default();
        ensure!(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()), "nothing was changed");
        Ok(())
    }
}
