//! Runs, and the delegations that workers pass on.

use anyhow::Result;

use super::{
    Context, Exit,
    directory::Scope,
    render::{self, Fields, words},
};
use crate::pb;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Start, end or hand over a run
    #[command(subcommand)]
    Run(Run),
    /// Pass on part of a delegation that you hold
    Delegate {
        /// The delegation that you hold
        parent: String,
        /// Who is to act under it
        grantee: String,
        /// The new delegation's id [default: PARENT:GRANTEE]
        #[arg(long)]
        id: Option<String>,
        #[command(flatten)]
        scope: Scope,
    },
}

#[derive(clap::Args)]
pub struct Mandate {
    /// Whom the run is for [default: the tenant's default requester]
    #[arg(long)]
    requester: Option<String>,
    /// Which of the requester's delegations to act under, if you hold several
    #[arg(long)]
    delegation: Option<String>,
    /// What the run is for, as reviewers and policy will read it
    #[arg(long)]
    purpose: Option<String>,
}

impl Mandate {
    pub fn request(&self, default_purpose: &str) -> pb::StartRunRequest {
        pb::StartRunRequest {
            requester: self.requester.clone().unwrap_or_default(),
            delegation: self.delegation.clone().unwrap_or_default(),
            purpose: self.purpose.as_deref().unwrap_or(default_purpose).to_owned(),
            ..Default::default()
        }
    }
}

#[derive(clap::Subcommand)]
pub enum Run {
    /// Start a run for a requester who has delegated to you
    Start {
        #[command(flatten)]
        mandate: Mandate,
        /// Cancel the run if a question that it waits on expires
        #[arg(long)]
        persisted: bool,
        /// Starting again with the same key gives the same run
        #[arg(long)]
        key: Option<String>,
    },
    /// Finish or cancel a run
    End {
        run: String,
        /// Cancel it, and tell whoever is executing its calls to stop
        #[arg(long)]
        cancel: bool,
        /// Why it ends
        #[arg(long)]
        note: Option<String>,
    },
    /// Give a run another delegation, and so another worker
    Handoff { run: String, delegation: String },
    /// List the tools that a run could be allowed
    Tools { run: String },
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<Exit> {
        let mut gate = context.client("WORKER")?.gate();
        match self {
            Self::Run(Run::Start { mandate, persisted, key }) => {
                let request = pb::StartRunRequest { persisted, key: key.unwrap_or_default(), ..mandate.request("") };
                context.done(gate.start_run(request).await, |it| describe(it.run.as_ref()))
            }
            Self::Run(Run::End { run, cancel, note }) => {
                let request = pb::EndRunRequest { run_id: run, cancel, note: note.unwrap_or_default() };
                context.done(gate.end_run(request).await, |it| describe(it.run.as_ref()))
            }
            Self::Run(Run::Handoff { run, delegation }) => {
                let request = pb::HandoffRequest { run_id: run, delegation };
                context.done(gate.handoff(request).await, |it| describe(it.run.as_ref()))
            }
            Self::Run(Run::Tools { run }) => {
                context.done(gate.list_allowed_tools(pb::ListAllowedToolsRequest { run_id: run }).await, |it| {
                    let rows = it.tools.iter().map(|tool| [tool.name.clone(), render::clipped(&tool.description)]);
                    render::table(["TOOL", "DESCRIPTION"], rows, "The run could be allowed no tool.")
                })
            }
            Self::Delegate { parent, grantee, id, scope } => {
                let delegation = pb::Delegation { id: id.unwrap_or_default(), parent, grantee, ..scope.into() };
                context.done(gate.delegate(pb::DelegateRequest { delegation: Some(delegation) }).await, |it| {
                    Fields::default().each("delegation", it.delegation.iter().map(|link| &link.id)).text()
                })
            }
        }
    }
}

fn describe(run: Option<&pb::Run>) -> String {
    let Some(run) = run else { return String::new() };
    (Fields::default().with("run", &run.id).with("state", words(run.state())))
        .with("requester", &run.requester)
        .with("worker", &run.worker)
        .with("delegation", &run.delegation)
        .with("note", &run.end_note)
        .text()
}
