//! The command line.

mod audit;
mod configure;
mod context;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use context::{Context, Exit};

/// The last check before an AI agent or a worker does something real.
#[derive(Parser)]
#[command(name = "finalgate", version)]
struct Cli {
    #[command(flatten)]
    context: Context,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Configure(configure::Command),
    #[command(flatten)]
    Audit(audit::Command),
}

#[tokio::main]
pub async fn main() -> ExitCode {
    let Cli { context, command } = Cli::parse();
    let result = match command {
        Command::Configure(command) => command.run(&context).await,
        Command::Audit(command) => command.run(&context).await,
    };
    let exit = result.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        Exit::Failed
    });
    ExitCode::from(exit as u8)
}
