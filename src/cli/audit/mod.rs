//! Reading, following, proving and replaying the log.

mod bulk;
mod describe;
mod diff;
mod explain;
mod export;
mod filters;
mod follow;
mod proofs;
mod queries;
mod replay;
mod verify;

use anyhow::Result;
pub use diff::Diff;

use super::{Context, Exit};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Query, export, verify or replay the log
    #[command(subcommand)]
    Audit(Audit),
    /// Show which rules and facts made a decision
    Explain(explain::Explain),
    /// Follow the log. With a worker's token: follow the runs named by --run, and the kill switches
    Watch(follow::Watch),
    /// Wait until an intent no longer waits for a reviewer, a recheck or an executor
    Wait(follow::Wait),
}

#[derive(clap::Subcommand)]
pub enum Audit {
    /// List entries, newest first
    List(queries::List),
    /// Count entries, in groups
    Count(queries::Count),
    /// Show a run as one timeline, with the changes to the authority and facts that it used
    Trace(queries::Trace),
    /// Write the log to standard output, as JSON Lines or CSV
    Export(export::Export),
    /// Check every entry of the live log, or of an export, against signed checkpoints
    Verify(verify::Verify),
    /// Derive the recorded decisions again, and report any that differ
    Replay(replay::Replay),
    /// Print the latest signed checkpoint, to keep outside the database
    Checkpoint(proofs::Latest),
    /// Prove that one entry is in the latest checkpoint
    Prove(proofs::Prove),
    /// Print the public keys that sign the checkpoints
    Keys,
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<Exit> {
        match self {
            Self::Audit(Audit::List(command)) => command.run(context).await,
            Self::Audit(Audit::Count(command)) => command.run(context).await,
            Self::Audit(Audit::Trace(command)) => command.run(context).await,
            Self::Audit(Audit::Export(command)) => command.run(context).await,
            Self::Audit(Audit::Verify(command)) => command.run(context).await,
            Self::Audit(Audit::Replay(command)) => command.run(context).await,
            Self::Audit(Audit::Checkpoint(command)) => command.run(context).await,
            Self::Audit(Audit::Prove(command)) => command.run(context).await,
            Self::Audit(Audit::Keys) => proofs::print_keys(context).await,
            Self::Explain(command) => command.run(context).await,
            Self::Watch(command) => command.run(context).await,
            Self::Wait(command) => command.run(context).await,
        }
    }
}
