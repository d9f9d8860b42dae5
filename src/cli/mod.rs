//! The command line.

mod attempts;
mod audit;
mod budgets;
mod calls;
mod configure;
mod context;
mod database;
mod demo;
mod dev;
mod directory;
mod evidence;
mod exec;
mod held;
mod import;
mod inbox;
mod listen;
mod mcp;
mod raw;
mod render;
mod review;
mod runs;
mod serve;
mod switches;
mod telemetry;
mod tokens;
mod values;
mod worker;

use std::{
    io::{self, IsTerminal, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context as _, Result};
use clap::{Parser, Subcommand};
use context::{Context, Exit, printable, read_text};

use crate::{canonical, model::Error, pb::ErrorReason};

const AFTER_HELP: &str = "\
Commands that talk to a gate read FINALGATE_URL and FINALGATE_TOKEN.
Exit codes: 0 done or allowed, 1 failed or refused, 2 wrong usage, 3 denied, 4 pending.
New here? Run `finalgate demo`.";

/// The last check before an AI agent or a worker does something real.
#[derive(Parser)]
#[command(name = "finalgate", version, after_help = AFTER_HELP)]
struct Cli {
    #[command(flatten)]
    context: Context,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Tell the whole story on a throwaway database and git repository
    Demo,
    /// Run a gate on a private Postgres, and write its address and tokens to D/env
    Dev(dev::Dev),
    /// Run the gate on DATABASE_URL, with the keys in FINALGATE_KEYS; or a relay to one
    Serve(serve::Serve),
    #[command(flatten)]
    Database(database::Command),
    #[command(flatten)]
    Configure(configure::Command),
    #[command(flatten)]
    Runs(runs::Command),
    #[command(flatten)]
    Calls(calls::Command),
    #[command(flatten)]
    Attempts(attempts::Command),
    #[command(flatten)]
    Review(review::Command),
    #[command(flatten)]
    Inbox(inbox::Command),
    #[command(flatten)]
    Evidence(evidence::Command),
    #[command(flatten)]
    Directory(directory::Command),
    /// Make, list or revoke bearer tokens
    #[command(subcommand)]
    Token(tokens::Command),
    /// Ask for, or grant, more room in a budget
    #[command(subcommand)]
    Budget(budgets::Command),
    #[command(flatten)]
    Switches(switches::Command),
    #[command(flatten)]
    Audit(audit::Command),
    /// Gate every call to an MCP server: put this in place of the server's command
    Mcp(mcp::Mcp),
    /// Run a command in a sandbox, if the gate allows it and nothing has changed since
    Exec(exec::Exec),
    /// Call any RPC, and print its response as proto JSON
    Call(raw::Call),
    /// Print a JSON file's canonical bytes (RFC 8785). Needs no server
    Canonical {
        /// The file, or - for standard input
        file: PathBuf,
    },
}

/// Half the cores but at least two threads, unless `TOKIO_WORKER_THREADS` says otherwise. A tenant's batches are decided
/// one at a time, and a gate usually shares its machine with a database or a worker: more threads mostly pass memory
/// between cores.
pub fn main() -> ExitCode {
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    if std::env::var_os("TOKIO_WORKER_THREADS").is_none() {
        runtime.worker_threads(std::thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(2).max(2)));
    }
    match runtime.enable_all().build() {
        Ok(runtime) => runtime.block_on(run()),
        Err(error) => {
            eprintln!("error: can't start: {error}");
            ExitCode::FAILURE
        }
    }
}

async fn run() -> ExitCode {
    let Cli { context, command } = Cli::parse();
    let result = match command {
        Command::Demo => demo::run(&context).await,
        Command::Dev(command) => command.run(&context).await,
        Command::Serve(command) => command.run(&context).await,
        Command::Database(command) => command.run(&context).await,
        Command::Configure(command) => command.run(&context).await,
        Command::Runs(command) => command.run(&context).await,
        Command::Calls(command) => command.run(&context).await,
        Command::Attempts(command) => command.run(&context).await,
        Command::Review(command) => command.run(&context).await,
        Command::Inbox(command) => command.run(&context).await,
        Command::Evidence(command) => command.run(&context).await,
        Command::Directory(command) => command.run(&context).await,
        Command::Token(command) => command.run(&context).await,
        Command::Budget(command) => command.run(&context).await,
        Command::Switches(command) => command.run(&context).await,
        Command::Audit(command) => command.run(&context).await,
        Command::Mcp(command) => command.run(&context).await,
        Command::Exec(command) => command.run(&context).await,
        Command::Call(command) => command.run(&context).await,
        Command::Canonical { file } => print_canonical(&file),
    };
    let exit = result.unwrap_or_else(|error| {
        // Whoever closed the pipe has no use for a message.
        if error.downcast_ref::<io::Error>().is_none_or(|error| error.kind() != io::ErrorKind::BrokenPipe) {
            let lines: Vec<_> = explain(&error).lines().map(printable).collect();
            let _ = writeln!(io::stderr(), "error: {}", lines.join("\n"));
        }
        Exit::Failed
    });
    ExitCode::from(exit as u8)
}

/// The exact bytes, with no newline, unless they are for a terminal.
fn print_canonical(file: &Path) -> Result<Exit> {
    let text = canonical::canonicalize(&read_text(file)?).with_context(|| file.display().to_string())?;
    let mut out = io::stdout();
    let text = if out.is_terminal() { printable(&text) + "\n" } else { text };
    out.write_all(text.as_bytes())?;
    out.flush()?;
    Ok(Exit::Done)
}

/// An error and its causes on one line, with the catalogued reason of one that came from the gate.
fn explain(error: &anyhow::Error) -> String {
    let mut parts = Vec::new();
    for cause in error.chain() {
        let Some(status) = cause.downcast_ref::<tonic::Status>() else {
            parts.push(cause.to_string());
            continue;
        };
        let refusal = Error::from(status.clone());
        let from_transport = std::error::Error::source(status).is_some();
        parts.push(if from_transport && refusal.reason == ErrorReason::Unavailable {
            format!("no answer from the gate at FINALGATE_URL: {}", error.root_cause())
        } else {
            format!("{refusal} ({})", refusal.reason.name())
        });
        break;
    }
    parts.join(": ")
}
