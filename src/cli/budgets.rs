//! Requests for more room in a budget.

use anyhow::Result;

use super::{Context, Exit, context::all_pages, render};
use crate::pb::{self, Choice};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Ask an admin for more room in a budget that covers an intent
    Request {
        intent: String,
        budget: String,
        /// How much more, in what the budget counts
        amount: i64,
        /// Why, for the admin to read
        #[arg(long)]
        note: Option<String>,
    },
    /// List the open requests
    List,
    /// Grant a request
    Grant { id: String },
    /// Refuse a request
    Refuse { id: String },
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<Exit> {
        match self {
            Self::Request { intent, budget, amount, note } => {
                let request =
                    pb::RequestBudgetRequest { intent_id: intent, budget, amount, note: note.unwrap_or_default() };
                let response = context.client("WORKER")?.gate().request_budget(request).await;
                context.done(response, |it| table(it.increase.as_slice()))
            }
            Self::List => {
                let mut admin = context.client("ADMIN")?.admin();
                let increases = all_pages(async |cursor| {
                    let page =
                        admin.list_budget_increases(pb::ListBudgetIncreasesRequest { cursor }).await?.into_inner();
                    Ok((page.increases, page.cursor))
                });
                let response = pb::ListBudgetIncreasesResponse { increases: increases.await?, cursor: String::new() };
                context.print(&response, |it| table(&it.increases)).map(|()| Exit::Done)
            }
            Self::Grant { id } => answer(context, id, Choice::Confirm, "Granted.").await,
            Self::Refuse { id } => answer(context, id, Choice::Decline, "Refused.").await,
        }
    }
}

async fn answer(context: &Context, id: String, choice: Choice, said: &str) -> Result<Exit> {
    let request = pb::AnswerBudgetIncreaseRequest { id, choice: choice.into() };
    context.done(context.client("ADMIN")?.admin().answer_budget_increase(request).await, |_| said.to_owned())
}

fn table(increases: &[pb::BudgetIncrease]) -> String {
    let rows = increases.iter().map(|it| {
        [&it.id, &it.budget, &it.amount.to_string(), &it.requested_by, &it.intent_id, &it.note].map(String::clone)
    });
    render::table(["ID", "BUDGET", "AMOUNT", "BY", "INTENT", "NOTE"], rows, "No request is open.")
}
