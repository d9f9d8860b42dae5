//! `finalgate exec`.

use std::{path::PathBuf, process};

use anyhow::{Context as _, Result, anyhow, bail, ensure};

use super::{
    Context, Exit,
    context::print_line,
    serve, values,
    worker::{Worker, warn},
};
use crate::{
    Client,
    client::{Answer, Lease, Unresolved, request_id},
    exec::{self, Request, Runner},
    model::Span,
    pb::{self, AttemptState, DeclaredState},
};

#[derive(clap::Args)]
pub struct Exec {
    #[command(flatten)]
    worker: Worker,
    /// The only directory that the command can change. Its digest is part of what is approved
    #[arg(long, default_value = ".", value_name = "DIR")]
    workspace: PathBuf,
    /// The command needs the network. Without this it has no route at all
    #[arg(long)]
    network: bool,
    /// A TOML file of what the sandbox shows, and its limits
    #[arg(long, value_name = "FILE")]
    profile: Option<PathBuf>,
    /// How long to wait for consent
    #[arg(long, default_value = "10m", value_parser = values::span)]
    wait: Span,
    /// Names this call within --run, so that the same command comes back to its question
    #[arg(long, requires = "run")]
    key: Option<String>,
    /// Print the tool's definition for `finalgate tools import`, and stop
    #[arg(long, exclusive = true)]
    print_tool: bool,
    /// The command and its arguments
    #[arg(last = true, required = true)]
    command: Vec<String>,
}

impl Exec {
    pub async fn run(self, context: &Context) -> Result<Exit> {
        let Some((program, arguments)) = self.command.split_first() else {
            return print_line(&format!("[{}]", exec::TOOL.trim())).map(|()| Exit::Done);
        };
        let client = self.worker.client(context)?;
        let runner = Runner::new(Request {
            program: program.clone(),
            arguments: arguments.to_vec(),
            directory: ".".into(),
            workspace: self.workspace.clone(),
            network: self.network,
            profile: self.profile.clone(),
            tokens: self.worker.env.clone(),
        })?;
        let (run_id, answer) = self.ask(&client, &runner).await.context("the command was not run")?;
        let ended = match answer {
            Answer::Allowed(lease) => execute(&runner, *lease).await,
            Answer::Pending(_) => return Ok(Exit::Pending),
            Answer::Denied(intent) => {
                warn(&format!("the command was not run.\n{intent}"));
                Ok(Exit::Denied as i32)
            }
        };
        if self.worker.run.is_none() {
            client
                .finish_run(&run_id)
                .await
                .unwrap_or_else(|error| warn(&format!("the run was not finished: {error}")));
        }
        process::exit(ended?)
    }

    async fn ask(&self, client: &Client, runner: &Runner) -> Result<(String, Answer)> {
        let tool = exec::definition()?;
        let run_id = async {
            match &self.worker.run {
                Some(run_id) => Ok(run_id.clone()),
                None => client.start_run(self.worker.mandate.request("a command")).await,
            }
        };
        let (declared, run_id) = tokio::try_join!(client.declare_tools("default", vec![tool.clone()]), run_id)?;
        for it in declared {
            ensure!(it.state() == DeclaredState::Pinned, "the tool `exec` can't be used: {}", it.message);
        }
        let (key, configuration) = (self.key.clone().unwrap_or_else(request_id), runner.environment.clone());
        let proposal = pb::Proposal::new(&run_id, &tool.name, runner.arguments()?);
        let proposal = pb::Proposal { key: key.clone(), configuration, ..proposal };

        let mut answer = client.final_gate(proposal.clone()).await?;
        while let Answer::Pending(intent) = &answer {
            warn(&format!("waiting for consent. To read the call: finalgate show {}", intent.intent_id));
            if !client.answered(&intent.intent_id, self.wait.into()).await? {
                warn(&format!(
                    "the command was not run. To come back to its question, add: --run {run_id} --key {key}"
                ));
                break;
            }
            // The key leads to the same intent, or to a reviewer's edit of it.
            answer = client.final_gate(proposal.clone()).await?;
        }
        Ok((run_id, answer))
    }
}

/// Gives the exit code.
async fn execute(runner: &Runner, lease: Lease) -> Result<i32> {
    let stop = serve::stop_signal()?;
    let done = lease.execute(&Unresolved, |job| async { Ok(runner.run(job, stop).await?) }).await;
    if let Err(error) = done.recorded {
        warn(&format!("the outcome was not reported, so the gate will hold it as unknown: {error}"));
    }
    match (done.report.state(), done.error) {
        (_, Some(error)) => Err(anyhow!(error)),
        (AttemptState::Succeeded, _) => {
            let result: serde_json::Value = serde_json::from_str(&done.report.result)?;
            Ok(result.get("exit_code").and_then(serde_json::Value::as_i64).map_or(1, |code| code as i32))
        }
        (AttemptState::Unknown, _) => bail!("{}", done.report.note),
        _ => {
            warn(&format!("the command was not run: {}", done.report.note));
            Ok(Exit::Denied as i32)
        }
    }
}
