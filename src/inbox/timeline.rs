//! A run's calls, each with its present state and the steps that led there.

use askama::Template;
use axum::extract::{Path, Query};

use super::{
    Page, Show, Viewer, arguments,
    operate::Cursor,
    render,
    show::{self, Markup},
};
use crate::pb::{self, Choice, Outcome, QuestionState, Stage, step::Event};

#[derive(Template)]
#[template(path = "run.html")]
struct Timeline {
    viewer: Viewer,
    run: pb::Run,
    page: pb::GetTimelineResponse,
}

pub(super) async fn show(viewer: Viewer, Path(run_id): Path<String>, Query(Cursor { cursor }): Query<Cursor>) -> Page {
    let mut page = viewer.perform(pb::GetTimelineRequest { run_id, cursor }).await?;
    render(&Timeline { viewer, run: page.run.take().unwrap_or_default(), page })
}

/// A step as a sentence. `None` for one that a neighbouring step says better.
fn told(step: &pb::Step) -> Option<Markup> {
    let noted = |sentence: String, note: &str| match note {
        "" => format!("{sentence}."),
        note => format!("{sentence}: <q>{}</q>", note.show()),
    };
    let actor = if step.actor.is_empty() { "The gate".show() } else { Markup(format!("<b>{}</b>", step.actor.show())) };
    Some(Markup(match step.event.as_ref()? {
        Event::Decision(verdict) => decided(verdict, step.stage(), &actor)?,
        Event::Question(question) => match (question.state(), question.review_by(&step.actor)) {
            _ if question.receipt.as_ref().is_some_and(|it| !it.revoked_by.is_empty()) => {
                format!("{actor} took the approval back.")
            }
            (QuestionState::Expired, _) => "The question expired unanswered.".to_owned(),
            (QuestionState::Withdrawn, _) => "The question was withdrawn.".to_owned(),
            (_, Some(review)) if review.choice() == Choice::Confirm => {
                noted(format!("{actor} confirmed"), &review.note)
            }
            (_, Some(review)) => noted(format!("{actor} declined"), &review.note),
            (_, None) => "The gate asked for consent.".to_owned(),
        },
        Event::Attempt(it) => noted(
            format!("Attempt {}: {} (by {})", it.number, crate::model::text::words(it.state()), it.cause.show()),
            &it.note,
        ),
        Event::ManualEffect(effect) => noted(format!("{actor} did it by hand"), &effect.note),
    }))
}

fn decided(verdict: &pb::Verdict, stage: Stage, actor: &Markup) -> Option<String> {
    let occasion = match stage {
        Stage::Prepare => format!("{actor} prepared the call."),
        Stage::Gate | Stage::Repeat => format!("{actor} asked to run it."),
        Stage::Claim => format!("{actor} took it from the queue."),
        Stage::Resume => format!("{actor} asked to resume it."),
        Stage::Answer if verdict.outcome() != Outcome::Deny => return None,
        Stage::Answer | Stage::Advise | Stage::Recheck | Stage::Unspecified => "The gate looked again.".to_owned(),
    };
    let reasons: Vec<_> = verdict.reasons.iter().map(|reason| reason.message.as_str()).collect();
    Some(match verdict.outcome() {
        Outcome::Deny => format!("{occasion} {} {}", Outcome::Deny.show(), reasons.join(" ").show()),
        _ if stage.is_advisory() => occasion,
        outcome => format!("{occasion} {}", outcome.show()),
    })
}
