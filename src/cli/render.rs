//! Responses as people read them. Every value passes through [`printable`] on its way into a layout.

use std::fmt::Display;

use comfy_table::{Table, presets};

use super::context::printable;
pub use crate::model::text::{time, words};
use crate::pb;

/// Labelled lines. One with no value is left out.
#[derive(Default)]
pub struct Fields(String);

impl Fields {
    pub fn with(mut self, label: &str, value: impl Display) -> Self {
        let value = value.to_string();
        if !value.is_empty() {
            self.0 += &format!("{label:<12} {}\n", printable(&value));
        }
        self
    }

    pub fn each(self, label: &str, values: impl IntoIterator<Item = impl Display>) -> Self {
        values.into_iter().fold(self, |fields, value| fields.with(label, value))
    }

    pub fn text(self) -> String {
        self.0
    }

    /// Each reason, and under it what to do.
    pub fn obstacles(self, obstacles: &[pb::Obstacle]) -> Self {
        obstacles.iter().fold(self, |fields, obstacle| {
            let name = obstacle.reason().as_str_name().trim_start_matches("REASON_");
            let subject = if obstacle.subject.is_empty() { String::new() } else { format!(" ({})", obstacle.subject) };
            (fields.with("reason", format!("{name}{subject}: {}", obstacle.message)))
                .with("  next", advice(obstacle.next_action()))
        })
    }

    pub fn verdict(self, verdict: Option<&pb::Verdict>) -> Self {
        let Some(verdict) = verdict else { return self };
        self.with("decision", format!("{} ({})", words(verdict.outcome()), verdict.decision_id))
            .with("state", words(verdict.state()))
            .obstacles(&verdict.reasons)
            .each("review", verdict.decline.iter().map(review))
            .with("answer by", time(verdict.answer_by))
            .with("recheck at", time(verdict.recheck_at))
            .with("completed", time(verdict.completed_at))
            .each("result", &verdict.result)
            .with("replaced by", &verdict.superseded_by)
            .with("first denial", &verdict.first_denial_id)
    }

    pub fn dispatch(self, dispatch: Option<&pb::Dispatch>) -> Self {
        let Some(it @ pb::Dispatch { intent_id, attempt, fence, .. }) = dispatch else { return self };
        self.with("execute", &it.tool)
            .with("arguments", &it.arguments)
            .with("destination", &it.destination)
            .each("expect", it.consequence.iter().flat_map(|consequence| &consequence.pins).map(pin))
            .each("credential", &it.credentials)
            .with("idempotency", &it.idempotency_key)
            .with("permit", &it.permit)
            .with("start by", time(it.start_by))
            .with("report by", time(it.lease_until))
            .with("then", format!("finalgate report {intent_id} succeeded --attempt {attempt} --fence {fence}"))
    }

    pub fn question(self, question: Option<&pb::Question>) -> Self {
        let Some(question) = question else { return self };
        let open = question.state() == pb::QuestionState::Open;
        self.with("question", words(question.state()))
            .each("needs", question.requirements.iter().map(requirement))
            .with("expires", time(question.expires_at.filter(|_| open)))
            .each("review", question.reviews.iter().map(review))
            .each("receipt", question.receipt.iter().map(receipt))
    }
}

/// A table with no borders, or the sentence `none` if it has no rows.
pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>, none: &str) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header);
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| printable(&cell))));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    if table.is_empty() { none.to_owned() } else { table.trim_fmt() }
}

/// The start of a text that is too long for a table's cell.
pub fn clipped(text: &str) -> String {
    text.char_indices().nth(60).map_or(text.to_owned(), |(end, _)| format!("{}…", text.split_at(end).0))
}

pub fn intent_state(state: pb::IntentState) -> String {
    Fields::default().with("state", words(state)).text()
}

pub fn intent(view: &pb::IntentView) -> String {
    let pins = view.pins.iter().map(|it| {
        let broken = if view.broken_pins.contains(&it.name) { "NO LONGER HOLDS: " } else { "" };
        format!("{broken}{}", pin(it))
    });
    (Fields::default().with("intent", &view.intent_id).with("digest", &view.digest))
        .with("state", words(view.state()))
        .with("run", &view.run_id)
        .with("requester", &view.requester)
        .with("worker", &view.worker)
        .with("purpose", &view.purpose)
        .with("tool", &view.tool)
        .with("description", &view.description)
        .with("destination", &view.destination)
        .with("resource", &view.resource)
        .with("arguments", view.arguments.as_deref().unwrap_or("(erased)"))
        .each("artifact", view.artifacts.iter().map(|it| format!("{} with digest {}", it.address, it.digest)))
        .each("pin", pins)
        .with("risk", &view.residual_risk)
        .question(view.question.as_ref())
        .obstacles(&view.reasons)
        .each("attempt", view.attempt.iter().map(|it| format!("{}: {}", it.number, words(it.state()))))
        .each("result", &view.result)
        .with("recheck at", time(view.recheck_at))
        .with("replaces", &view.replaces)
        .with("replaced by", &view.superseded_by)
        .text()
}

pub fn pin(pin: &pb::Pin) -> String {
    format!("{} ({}): {} at {:?}", pin.name, words(pin.kind()), pin.resource, pin.revision)
}

pub fn requirement(it: &pb::Requirement) -> String {
    if it.role.is_empty() {
        return "the requester".to_owned();
    }
    format!("{}{} with the role {}", it.quorum.max(1), if it.independent { " independent" } else { "" }, it.role)
}

pub fn review(it: &pb::Review) -> String {
    let note = if it.note.is_empty() { String::new() } else { format!(": {}", it.note) };
    format!("{} by {} at {}{note}", words(it.choice()), it.reviewer, time(it.at))
}

fn receipt(it: &pb::Receipt) -> String {
    match it {
        pb::Receipt { revoked_by, .. } if !revoked_by.is_empty() => format!("revoked by {revoked_by}"),
        pb::Receipt { consumed_at: Some(_), .. } => format!("used at {}", time(it.consumed_at)),
        pb::Receipt { not_before: Some(_), .. } => format!("for {} to {}", time(it.not_before), time(it.expires_at)),
        _ => format!("until {}", time(it.expires_at)),
    }
}

fn advice(action: pb::NextAction) -> String {
    use pb::NextAction::*;
    let how = match action {
        Unspecified => return String::new(),
        None => return "nothing is left to do".to_owned(),
        PrepareAgain => "`finalgate prepare --replaces INTENT` makes a new intent",
        Stop => "don't try this call again",
        RequestScope => "ask the requester or an admin for wider authority",
        WaitForReconciliation => "the attempt must be reported, or settled with `finalgate reconcile`",
        Rebase => "plan again on the current state, then `finalgate prepare --replaces INTENT`",
        RecheckLater => "ask again once the cause has passed",
        LocalPreview => "show the result in place of acting on it",
        WaitForAnswer => "a reviewer reads it with `finalgate show INTENT`, and approves or declines",
        NewApproval => "`finalgate prepare --replaces INTENT` asks again",
        RequestBudget => "wait for room, or ask with `finalgate budget request`",
    };
    format!("{}: {how}", words(action))
}

pub fn noted(text: String, note: &str) -> String {
    if note.is_empty() { text } else { format!("{text} ({note})") }
}
