//! One call: reading it, answering its question, editing it and taking consent back.

use askama::Template;
use axum::{
    Form,
    extract::Path,
    response::{IntoResponse, Redirect},
};
use serde::Deserialize;

use super::{
    Page, Show, Viewer,
    arguments::{self, Arguments},
    render, render_with, show,
};
use crate::{
    model::{Error, Result},
    pb::{self, Choice, IntentState, QuestionState},
};

#[derive(Template)]
#[template(path = "intent.html")]
struct Intent<'a> {
    viewer: &'a Viewer,
    view: pb::IntentView,
    question: pb::Question,
    run: pb::Run,
    review: pb::GetReviewResponse,
    /// `None` once they are erased.
    arguments: Option<Arguments>,
    /// What the form met, and the note that it carried.
    error: Option<&'a Error>,
    note: &'a str,
}

impl Intent<'_> {
    fn is_open(&self) -> bool {
        self.question.state() == QuestionState::Open
    }

    /// Each requirement, with the confirmations that it has and that it needs.
    fn quorum(&self) -> Vec<(&pb::Requirement, u32, u32)> {
        let needs = self.question.requirements.iter().zip(&self.review.confirmations);
        needs.map(|(need, confirmed)| (need, *confirmed, need.quorum.max(1))).collect()
    }

    /// The tone and the words for how a pin stands.
    fn holds(&self, pin: &pb::Pin) -> (&'static str, &'static str) {
        if self.view.broken_pins.contains(&pin.name) {
            ("bad", "No longer holds")
        } else if self.review.unknown_pins.contains(&pin.name) {
            ("warn", "Not known")
        } else {
            ("good", "Holds")
        }
    }

    fn why_no_answer(&self) -> &'static str {
        match self.question.state() {
            QuestionState::Expired => "The question expired unanswered, and can no longer be answered.",
            QuestionState::Withdrawn => "The question was withdrawn, and can no longer be answered.",
            QuestionState::Open if self.run.state() != pb::RunState::Active => "The run has ended, so this can't run.",
            QuestionState::Open if self.question.review_by(&self.viewer.token.principal).is_some() => {
                "You have answered. It waits for someone else."
            }
            QuestionState::Open => "The question is for someone else.",
            _ => "",
        }
    }

    fn is_revocable(&self) -> bool {
        let lives = |receipt: &pb::Receipt| receipt.revoked_by.is_empty() && receipt.expires_at > Some(show::now());
        let ahead =
            !matches!(self.view.state(), IntentState::Succeeded | IntentState::Superseded | IntentState::Denied);
        self.review.may_oversee && ahead && self.question.receipt.as_ref().is_some_and(lives)
    }

    /// The number of the attempt that the viewer can settle.
    fn unsettled(&self) -> Option<u32> {
        let attempt = self.view.attempt.as_ref().filter(|_| self.view.state() == IntentState::OutcomeUnknown)?;
        self.review.may_oversee.then_some(attempt.number)
    }
}

async fn page(viewer: &Viewer, intent_id: String, error: Option<&Error>, note: &str) -> Page {
    let mut review = viewer.perform(pb::GetReviewRequest { intent_id }).await?;
    let (view, run) = (review.intent.take().unwrap_or_default(), review.run.take().unwrap_or_default());
    let (question, arguments) = (view.question(), view.arguments.as_deref().map(arguments::lay_out));
    render_with(&Intent { viewer, question: question.clone(), arguments, view, run, review, error, note }, error)
}

pub(super) async fn show(viewer: Viewer, Path(id): Path<String>) -> Page {
    page(&viewer, id, None, "").await
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Fields {
    digest: String,
    choice: Choice,
    note: String,
    arguments: String,
}

pub(super) async fn answer(viewer: Viewer, Path(id): Path<String>, Form(fields): Form<Fields>) -> Page {
    // A browser sends each line break as CRLF.
    let note = fields.note.trim().replace("\r\n", "\n");
    let (intent_id, digest, choice) = (id.clone(), fields.digest, fields.choice.into());
    match viewer.perform(pb::AnswerRequest { intent_id, digest, choice, note, ..Default::default() }).await {
        Ok(_) => Ok(Redirect::to(&show::link("/", &[("answered", &id)])).into_response()),
        Err(error) => page(&viewer, id, Some(&error), &fields.note).await,
    }
}

fn redirect(intent_id: &str) -> Page {
    Ok(Redirect::to(&format!("/intents/{intent_id}")).into_response())
}

pub(super) async fn revoke(viewer: Viewer, Path(id): Path<String>) -> Page {
    viewer.perform(pb::RevokeReceiptRequest { intent_id: id.clone() }).await?;
    redirect(&id)
}

#[derive(Template)]
#[template(path = "edit.html")]
struct Editor<'a> {
    viewer: &'a Viewer,
    view: pb::IntentView,
    text: String,
    error: Option<&'a Error>,
}

async fn view(viewer: &Viewer, intent_id: String) -> Result<pb::IntentView> {
    Ok(viewer.perform(pb::GetReviewRequest { intent_id }).await?.intent.unwrap_or_default())
}

pub(super) async fn editor(viewer: Viewer, Path(id): Path<String>) -> Page {
    let view = view(&viewer, id).await?;
    let text = view.arguments.as_deref().map(arguments::indented).unwrap_or_default();
    render(&Editor { viewer: &viewer, text, view, error: None })
}

pub(super) async fn edit(viewer: Viewer, Path(id): Path<String>, Form(fields): Form<Fields>) -> Page {
    let Fields { digest, arguments: text, .. } = fields;
    match viewer.perform(pb::EditRequest { intent_id: id.clone(), digest, arguments: text.clone() }).await {
        Ok(edited) => redirect(&edited.intent_id),
        Err(error) => {
            let view = view(&viewer, id).await?;
            render_with(&Editor { viewer: &viewer, view, text, error: Some(&error) }, Some(&error))
        }
    }
}
