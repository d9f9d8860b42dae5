//! An entry in one line.

use anyhow::Result;

use crate::{
    cli::{
        Context,
        context::{print_json, print_line, printable},
        render::{noted, review, time, words},
    },
    pb::{self, Entry, Facet, log_entry::Event},
};

pub fn line(entry: &Entry) -> String {
    let actor = entry.entry.as_ref().map(|entry| entry.actor.as_str()).filter(|actor| !actor.is_empty());
    let intent: String = entry.values(Facet::Intent).iter().map(|id| format!("  intent {id}")).collect();
    printable(&format!("{:>6}  {}  {:<10}  {}{intent}", entry.seq, time(entry.at), actor.unwrap_or("-"), what(entry)))
}

/// Prints one item of a stream, which takes one line in JSON too.
pub fn print_item<T: serde::Serialize>(context: &Context, item: &T, for_people: impl Fn(&T) -> String) -> Result<()> {
    if context.json { print_json(&serde_json::to_string(item)?) } else { print_line(&for_people(item)) }
}

pub fn what(entry: &Entry) -> String {
    let Some(event) = entry.event() else { return "an entry that can't be read".to_owned() };
    match event {
        Event::Decision(it) => {
            let call = call(it.case().intent());
            noted(format!("{} at {}: {call}", words(it.outcome()), words(it.stage())), &findings(&it.findings))
        }
        Event::Question(pb::QuestionChanged { question }) => {
            let question = question.clone().unwrap_or_default();
            let revoker = question.receipt.iter().map(|it| &it.revoked_by).filter(|it| !it.is_empty());
            let notes = question.reviews.iter().map(review).chain(revoker.map(|who| format!("revoked by {who}")));
            noted(format!("question {}", words(question.state())), &notes.collect::<Vec<_>>().join("; "))
        }
        Event::Attempt(it) => noted(format!("attempt {} {}, by {}", it.number, words(it.state()), it.cause), &it.note),
        Event::Run(it) => noted(
            format!("run {} {}: {} for {}", it.id, words(it.state()), it.worker, it.requester),
            if it.end_note.is_empty() { &it.purpose } else { &it.end_note },
        ),
        Event::Principal(it) => noted(format!("principal {} {}", it.id, words(it.status())), &it.roles.join(", ")),
        Event::Delegation(it) if it.revoked => format!("delegation {} revoked", it.id),
        Event::Delegation(it) => {
            format!("delegation {}: {} lets {} use {}", it.id, it.grantor, it.grantee, it.tools.join(", "))
        }
        Event::Token(it) => noted(
            format!("token {} of {} {}", it.id, it.principal, if it.revoked { "revoked" } else { "made" }),
            &it.grants().map(words).collect::<Vec<_>>().join(", "),
        ),
        Event::Fact(it) => format!("fact from {}: {} at {:?}", it.source, it.resource, it.revision),
        Event::Switch(it) => noted(switch(it), &it.note),
        Event::Applied(it) => {
            let change = |it: &pb::Change| format!("{} {} {}", words(it.action()), it.kind, it.name).trim().to_owned();
            let more = it.changes.len().checked_sub(4).map(|more| format!("and {} more", more + 1));
            let changes: Vec<_> = it.changes.iter().take(3).map(change).chain(more).collect();
            noted(format!("applied {}", it.manifest).trim().to_owned(), &changes.join(", "))
        }
        Event::BudgetIncrease(it) => {
            let answer = it.granted.map_or("requested", |granted| if granted { "granted" } else { "refused" });
            noted(format!("{} more of budget {} {answer}", it.amount, it.budget), &it.note)
        }
        Event::ManualEffect(it) => noted("done by hand".to_owned(), &it.note),
        Event::Erased(_) => "arguments and result erased".to_owned(),
        Event::StatusQueried(it) => {
            format!("status query on attempt {} {}", it.number, if it.allowed { "let through" } else { "refused" })
        }
    }
}

fn call(intent: &pb::Intent) -> String {
    match (&intent.consequence().tool, &intent.evaluated().resource) {
        (tool, resource) if tool == resource || resource.is_empty() => tool.clone(),
        (tool, resource) => format!("{tool} on {resource}"),
    }
}

pub fn switch(it: &pb::Switch) -> String {
    let state = if it.disabled { "disabled" } else { "enabled" };
    let subject = format!("{} {}", words(it.scope()), it.name);
    format!("{} {state}{}", subject.trim(), if it.unhealthy { " and unhealthy" } else { "" })
}

pub fn findings(findings: &[pb::Finding]) -> String {
    let finding = |it: &pb::Finding| format!("{} {}", reason(it.reason()), it.subject).trim().to_owned();
    findings.iter().map(finding).collect::<Vec<_>>().join(", ")
}

pub fn reason(reason: pb::Reason) -> &'static str {
    reason.as_str_name().trim_start_matches("REASON_")
}

/// A facet's value less the prefix of its enum.
pub fn short(facet: Facet, value: &str) -> String {
    match facet {
        Facet::Kind => value.trim_start_matches("ENTRY_KIND_").to_lowercase(),
        Facet::Outcome => value.trim_start_matches("OUTCOME_").to_lowercase(),
        Facet::Stage => value.trim_start_matches("STAGE_").to_lowercase(),
        Facet::Reason => value.trim_start_matches("REASON_").to_owned(),
        _ => value.to_owned(),
    }
}
