//! A worker's part: preparing a call and taking it to the gate.

use std::path::PathBuf;

use anyhow::Result;

use super::{
    Context, Exit,
    context::read_text,
    render::Fields,
    values::{self, Configuration},
};
use crate::{client, model::Span, pb};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Store a call as an intent, and ask for consent if it needs any. Exits as the advisory decision
    Prepare(Prepare),
    /// Run every check now and, if they all hold, print the call to execute
    Gate(Gate),
}

#[derive(clap::Args)]
pub struct Prepare {
    /// The run that makes the call
    #[arg(long)]
    run: String,
    tool: String,
    /// The arguments as a JSON object, or - for standard input
    file: PathBuf,
    /// Name the call within its run, so that preparing it again finds the same intent
    #[arg(long)]
    key: Option<String>,
    /// The denied intent that this one replaces
    #[arg(long, value_name = "INTENT")]
    replaces: Option<String>,
    /// Ask for consent even if no rule does
    #[arg(long)]
    ask: bool,
    /// Shorten the question's life
    #[arg(long, value_name = "DURATION", value_parser = values::span)]
    answer_within: Option<Span>,
    /// Hold room in the budgets for this long
    #[arg(long, value_name = "DURATION", value_parser = values::span)]
    reserve_for: Option<Span>,
    /// The revision of a fact that the call was planned against
    #[arg(long, value_name = "FACT=REVISION", value_parser = values::pair::<String>)]
    expect: Vec<(String, String)>,
    /// Content that the call refers to
    #[arg(long, value_name = "ADDRESS=DIGEST", value_parser = values::pair::<String>)]
    artifact: Vec<(String, String)>,
    /// A reference to the agent's state, which the approval binds
    #[arg(long)]
    checkpoint: Option<String>,
    #[command(flatten)]
    configuration: Configuration,
}

#[derive(clap::Args)]
pub struct Gate {
    intent: String,
    /// The digest that `prepare` gave
    #[arg(long)]
    digest: String,
    /// Leave the call in the outbox for an adapter, and don't execute it yourself
    #[arg(long)]
    enqueue: bool,
    /// If the denial will pass, have the gate enqueue the call when it can
    #[arg(long, requires = "enqueue")]
    keep_trying: bool,
    /// Give the same id again only to repeat a request whose reply was lost [default: a new one]
    #[arg(long, value_name = "ID")]
    request_id: Option<String>,
    #[command(flatten)]
    configuration: Configuration,
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<Exit> {
        match self {
            Self::Prepare(prepare) => prepare.run(context).await,
            Self::Gate(gate) => gate.run(context).await,
        }
    }
}

impl Prepare {
    async fn run(self, context: &Context) -> Result<Exit> {
        let mut gate = context.client("WORKER")?.gate();
        let proposal = pb::Proposal {
            run_id: self.run,
            tool: self.tool,
            arguments: read_text(&self.file)?,
            key: self.key.unwrap_or_default(),
            configuration: self.configuration.values()?,
            artifacts: self.artifact.into_iter().map(|(address, digest)| pb::Artifact { address, digest }).collect(),
            expected_revisions: values::map("--expect", self.expect)?,
            ask: self.ask,
            checkpoint: self.checkpoint.unwrap_or_default(),
            replaces: self.replaces.unwrap_or_default(),
            answer_within: self.answer_within,
            reserve_for: self.reserve_for,
        };
        let response = gate.prepare(pb::PrepareRequest { proposal: Some(proposal) }).await?.into_inner();
        context.print(&response, |it| {
            let fields = Fields::default().with("intent", &it.intent_id).with("digest", &it.digest);
            let allowed = Exit::of(it.decision.as_ref()) == Exit::Done;
            let next = allowed.then(|| format!("finalgate gate {} --digest {}", it.intent_id, it.digest));
            fields.verdict(it.decision.as_ref()).each("to act", next).text()
        })?;
        Ok(Exit::of(response.decision.as_ref()))
    }
}

impl Gate {
    async fn run(self, context: &Context) -> Result<Exit> {
        let request = pb::FinalGateRequest {
            request_id: self.request_id.unwrap_or_else(client::request_id),
            intent_id: self.intent,
            digest: self.digest,
            configuration: self.configuration.values()?,
            enqueue: self.enqueue,
            keep_trying: self.keep_trying,
            ..Default::default()
        };
        let response = context.client("WORKER")?.gate().final_gate(request).await?.into_inner();
        context.print(&response, |it| {
            Fields::default().verdict(it.decision.as_ref()).dispatch(it.dispatch.as_ref()).text()
        })?;
        Ok(Exit::of(response.decision.as_ref()))
    }
}
