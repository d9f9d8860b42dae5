//! An executor's part: claiming calls, and saying what became of them.

use anyhow::Result;

use super::{
    Context, Exit,
    context::all_pages,
    render::{self, Fields, words},
    values::{self, Configuration},
};
use crate::{
    model::{Span, Time},
    pb::{self, AttemptState},
};

const OUTCOMES: &[(&str, AttemptState)] = &[
    ("succeeded", AttemptState::Succeeded),
    ("failed", AttemptState::Failed),
    ("conflict", AttemptState::Conflict),
    ("refused", AttemptState::Refused),
    ("rate-limited", AttemptState::RateLimited),
    ("suspended", AttemptState::Suspended),
    ("unknown", AttemptState::Unknown),
];
const FINDINGS: &[(&str, AttemptState)] = &[("succeeded", AttemptState::Succeeded), ("failed", AttemptState::Failed)];

#[derive(clap::Args)]
pub struct Attempt {
    intent: String,
    /// The attempt's number, from its dispatch
    #[arg(long, value_name = "N")]
    attempt: u32,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Take calls from a connection's outbox, as its adapter. Every check runs again
    Claim {
        connection: String,
        /// The most calls to take
        #[arg(long, default_value_t = 1)]
        limit: u32,
        /// How long to wait if there is none, at most 60s
        #[arg(long, value_name = "DURATION", value_parser = values::span)]
        wait: Option<Span>,
    },
    /// Say how an attempt ended
    Report(Report),
    /// Go on with a suspended attempt. Exits as `gate` does
    Resume {
        #[command(flatten)]
        of: Attempt,
        /// The intent's digest
        #[arg(long)]
        digest: String,
        #[command(flatten)]
        configuration: Configuration,
    },
    /// List the attempts whose outcome is unknown
    Unknown,
    /// Settle an attempt whose outcome is unknown
    Reconcile {
        #[command(flatten)]
        of: Attempt,
        /// `succeeded` if the effect happened, `failed` if it did not
        #[arg(value_parser = values::one_of(FINDINGS))]
        finding: AttemptState,
        /// The result to give the run
        #[arg(long)]
        result: Option<String>,
        /// What the finding rests on, for the log
        #[arg(long)]
        note: Option<String>,
        /// The finding is the provider's answer to a status query, not a person's
        #[arg(long)]
        status_query: bool,
    },
}

#[derive(clap::Args)]
pub struct Report {
    #[command(flatten)]
    of: Attempt,
    /// `failed` means certainly with no effect; in doubt, say `unknown`
    #[arg(value_parser = values::one_of(OUTCOMES))]
    outcome: AttemptState,
    /// The fencing number, from the dispatch
    #[arg(long, value_name = "N")]
    fence: u64,
    /// The result of a success
    #[arg(long)]
    result: Option<String>,
    /// When the provider's rate limit ends
    #[arg(long, value_name = "TIME", value_parser = values::moment)]
    retry_at: Option<Time>,
    /// An actual cost, which replaces the estimate
    #[arg(long, value_name = "UNIT=AMOUNT", value_parser = values::pair::<i64>)]
    cost: Vec<(String, i64)>,
    /// A note for the log
    #[arg(long)]
    note: Option<String>,
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<Exit> {
        match self {
            Self::Claim { connection, limit, wait } => {
                let request = pb::ClaimRequest { connection, limit, wait };
                context.done(context.client("WORKER")?.gate().claim(request).await, |it| {
                    let calls = it.dispatches.iter().map(|call| Fields::default().dispatch(Some(call)).text() + "\n");
                    format!("{}{} claimed, {} voided.", calls.collect::<String>(), it.dispatches.len(), it.voided)
                })
            }
            Self::Report(report) => report.run(context).await,
            Self::Resume { of: Attempt { intent, attempt }, digest, configuration } => {
                let request =
                    pb::ResumeRequest { intent_id: intent, attempt, digest, configuration: configuration.values()? };
                let response = context.client("WORKER")?.gate().resume(request).await?.into_inner();
                context.print(&response, |it| {
                    Fields::default().verdict(it.decision.as_ref()).dispatch(it.dispatch.as_ref()).text()
                })?;
                Ok(Exit::of(response.decision.as_ref()))
            }
            Self::Unknown => unknown(context).await,
            Self::Reconcile { of: Attempt { intent, attempt }, finding, result, note, status_query } => {
                let request = pb::ReconcileRequest {
                    intent_id: intent,
                    attempt,
                    state: finding.into(),
                    result: result.unwrap_or_default(),
                    note: note.unwrap_or_default(),
                    status_query,
                    queried_at: None,
                };
                let mut gate = context.client(if status_query { "WORKER" } else { "ADMIN" })?.gate();
                context.done(gate.reconcile(request).await, |it| render::intent_state(it.state()))
            }
        }
    }
}

impl Report {
    async fn run(self, context: &Context) -> Result<Exit> {
        let request = pb::ReportRequest {
            intent_id: self.of.intent,
            attempt: self.of.attempt,
            fence: self.fence,
            state: self.outcome.into(),
            result: self.result.unwrap_or_default(),
            retry_at: self.retry_at,
            costs: values::map("--cost", self.cost)?,
            note: self.note.unwrap_or_default(),
            ..Default::default()
        };
        context.done(context.client("WORKER")?.gate().report(request).await, |it| {
            Fields::default().with("state", words(it.state())).with("recheck at", render::time(it.recheck_at)).text()
        })
    }
}

async fn unknown(context: &Context) -> Result<Exit> {
    let mut admin = context.client("ADMIN")?.admin();
    let attempts = all_pages(async |cursor| {
        let page = admin.list_unknown_attempts(pb::ListUnknownAttemptsRequest { cursor }).await?.into_inner();
        Ok((page.attempts, page.cursor))
    });
    context.print(&pb::ListUnknownAttemptsResponse { attempts: attempts.await?, ..Default::default() }, |it| {
        let rows = it.attempts.iter().map(|it| {
            let (number, start_by) = (it.number.to_string(), render::time(it.start_by));
            [it.intent_id.clone(), number, it.connection.clone(), it.holder.clone(), start_by]
        });
        render::table(["INTENT", "ATTEMPT", "CONNECTION", "HOLDER", "STARTED BY"], rows, "No outcome is unknown.")
    })?;
    Ok(Exit::Done)
}
