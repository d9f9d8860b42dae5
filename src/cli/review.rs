//! A reviewer's part.

use std::path::PathBuf;

use anyhow::Result;

use super::{
    Context, Exit,
    context::{all_pages, read_text},
    render::{self, Fields},
    values,
};
use crate::{
    model::{Span, Time},
    pb::{self, Choice},
};

#[derive(clap::Args)]
pub struct Seen {
    intent: String,
    /// The digest that `show` printed with the arguments that you read
    #[arg(long)]
    digest: String,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the questions that wait for you
    Questions,
    /// Show an intent: its exact arguments, its pins, its risk and where it stands
    Show { intent: String },
    /// Confirm an intent's question
    Approve {
        #[command(flatten)]
        seen: Seen,
        /// A note for the record
        #[arg(long)]
        note: Option<String>,
        /// Let the approval count only from this time
        #[arg(long, value_name = "TIME", value_parser = values::moment)]
        not_before: Option<Time>,
        /// Shorten the approval's life
        #[arg(long, value_name = "DURATION", value_parser = values::span)]
        valid_for: Option<Span>,
    },
    /// Decline an intent's question
    Decline {
        #[command(flatten)]
        seen: Seen,
        /// Why, for the agent to read
        #[arg(long)]
        note: Option<String>,
    },
    /// Replace a waiting call's arguments. The new intent needs an approval of its own
    Edit {
        #[command(flatten)]
        seen: Seen,
        /// The new arguments as a JSON object, or - for standard input
        file: PathBuf,
    },
    /// Take an approval back
    Revoke { intent: String },
    /// Record that a person did what an intent would do, so that no attempt follows
    DoneByHand {
        intent: String,
        /// What was done, for the log
        #[arg(long)]
        note: Option<String>,
        /// The result to give the run
        #[arg(long)]
        result: Option<String>,
    },
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<Exit> {
        match self {
            Self::Questions => questions(context).await,
            Self::Show { intent } => {
                // With `dev`'s tokens, the auditor's can read every intent.
                let response =
                    context.client("AUDITOR")?.gate().get_intent(pb::GetIntentRequest { intent_id: intent }).await;
                context.done(response, |it| it.intent.iter().map(prompt).collect())
            }
            Self::Approve { seen, note, not_before, valid_for } => {
                answer(context, pb::AnswerRequest { not_before, valid_for, ..seen.answer(Choice::Confirm, note) }).await
            }
            Self::Decline { seen, note } => answer(context, seen.answer(Choice::Decline, note)).await,
            Self::Edit { seen: Seen { intent, digest }, file } => {
                let request = pb::EditRequest { intent_id: intent, digest, arguments: read_text(&file)? };
                context.done(context.client("REVIEWER")?.review().edit(request).await, |it| {
                    let fields = Fields::default().with("intent", &it.intent_id).with("digest", &it.digest);
                    fields.verdict(it.decision.as_ref()).text()
                })
            }
            Self::Revoke { intent } => {
                let request = pb::RevokeReceiptRequest { intent_id: intent };
                let response = context.client("REVIEWER")?.review().revoke_receipt(request).await;
                context.done(response, |it| render::intent_state(it.state()))
            }
            Self::DoneByHand { intent, note, result } => {
                let (note, result) = (note.unwrap_or_default(), result.unwrap_or_default());
                let request = pb::RecordManualEffectRequest { intent_id: intent, note, result, observations: vec![] };
                let response = context.client("REVIEWER")?.review().record_manual_effect(request).await;
                context.done(response, |it| render::intent_state(it.state()))
            }
        }
    }
}

impl Seen {
    fn answer(self, choice: Choice, note: Option<String>) -> pb::AnswerRequest {
        let note = note.unwrap_or_default();
        pb::AnswerRequest {
            intent_id: self.intent,
            digest: self.digest,
            choice: choice.into(),
            note,
            ..Default::default()
        }
    }
}

async fn answer(context: &Context, request: pb::AnswerRequest) -> Result<Exit> {
    context.done(context.client("REVIEWER")?.review().answer(request).await, |it| {
        // A reviewer who confirms should learn if something else will stop the call.
        let confirmed = it.question.as_ref().is_some_and(|question| question.state() == pb::QuestionState::Confirmed);
        let obstacles = it.decision.as_ref().filter(|_| confirmed).map(|verdict| verdict.reasons.as_slice());
        Fields::default().question(it.question.as_ref()).obstacles(obstacles.unwrap_or_default()).text()
    })
}

fn prompt(view: &pb::IntentView) -> String {
    let waiting = view.state() == pb::IntentState::WaitingForConsent;
    let command = waiting.then(|| format!("finalgate approve {} --digest {}", view.intent_id, view.digest));
    render::intent(view) + &Fields::default().each("to confirm", command).text()
}

/// The list leaves out digests: one belongs with the whole of its arguments, which `show` gives.
async fn questions(context: &Context) -> Result<Exit> {
    let mut review = context.client("REVIEWER")?.review();
    let intents = all_pages(async |cursor| {
        let page = review
            .list_questions(pb::ListQuestionsRequest { limit: 200, cursor, ..Default::default() })
            .await?
            .into_inner();
        Ok((page.intents, page.cursor))
    });
    context.print(&pb::ListQuestionsResponse { intents: intents.await?, cursor: String::new() }, |it| {
        let rows = it.intents.iter().map(|it| {
            let expires = render::time(it.question.as_ref().and_then(|question| question.expires_at));
            let arguments = render::clipped(it.arguments.as_deref().unwrap_or("…"));
            [it.intent_id.clone(), expires, it.requester.clone(), it.tool.clone(), arguments]
        });
        let hint = if it.intents.is_empty() { "" } else { "\n\nRead one in full with `finalgate show INTENT`." };
        render::table(["INTENT", "EXPIRES", "REQUESTER", "TOOL", "ARGUMENTS"], rows, "No question waits for you.")
            + hint
    })?;
    Ok(Exit::Done)
}
