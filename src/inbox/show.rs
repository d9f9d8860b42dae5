//! Text, times and states as the pages show them.

use std::{
    fmt::{self, Display, Write},
    time::{SystemTime, UNIX_EPOCH},
};

use askama::filters::{Html, HtmlSafe, escape};
use openidconnect::url::form_urlencoded::Serializer;

use crate::{
    model::{
        Error, Span, Time,
        text::{self, is_visible},
    },
    pb::{Decision, IntentState, IntentView, NextAction, Outcome, Reason, Requirement},
};

/// Markup that was made here, from escaped text.
pub(super) struct Markup(pub String);

impl HtmlSafe for Markup {}

impl Display for Markup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Whether a page would show nothing of the character, or let it reorder its neighbours.
pub(super) fn is_hidden(character: char) -> bool {
    !is_visible(character) && !matches!(character, '\n' | '\t')
}

/// Appends someone's text, escaped, with a mark in place of each run of hidden characters.
pub(super) fn write_text(html: &mut String, mut text: &str) {
    while !text.is_empty() {
        let (plain, rest) = text.split_at(text.find(is_hidden).unwrap_or(text.len()));
        let (hidden, rest) = rest.split_at(rest.find(|character| !is_hidden(character)).unwrap_or(rest.len()));
        let Ok(plain) = escape(plain, Html);
        let _ = write!(html, "{plain}");
        if !hidden.is_empty() {
            let names: Vec<_> = hidden.chars().map(|character| format!("U+{:04X}", u32::from(character))).collect();
            let _ = write!(html, "<mark>{}</mark>", names.join(" "));
        }
        text = rest;
    }
}

pub(super) trait Show {
    fn show(&self) -> Markup;
}

/// Isolated, so that right-to-left text moves nothing around it.
impl Show for str {
    fn show(&self) -> Markup {
        let mut html = "<bdi>".to_owned();
        write_text(&mut html, self);
        Markup(html + "</bdi>")
    }
}

impl Show for Error {
    fn show(&self) -> Markup {
        if self.field.is_empty() { capitalized(&self.message) + "." } else { format!("{self}.") }.show()
    }
}

/// In UTC. The script puts it in the reader's own time zone.
impl Show for Option<Time> {
    fn show(&self) -> Markup {
        let exact = text::time(*self);
        Markup(format!(r#"<time datetime="{exact}">{}</time>"#, exact.replace('T', " ").replace('Z', " UTC")))
    }
}

impl Show for IntentState {
    fn show(&self) -> Markup {
        let tone = match self {
            Self::Succeeded => "good",
            Self::Denied | Self::Failed => "bad",
            Self::WaitingForConsent | Self::OutcomeUnknown => "warn",
            Self::Superseded | Self::Unspecified => "plain",
            _ => "busy",
        };
        badge(tone, &if *self == Self::Ready { "ready for the gate".to_owned() } else { words(self) })
    }
}

impl Show for Outcome {
    fn show(&self) -> Markup {
        match self {
            Self::Allow => badge("good", "allowed"),
            Self::Pending => badge("warn", "pending"),
            Self::Deny | Self::Unspecified => badge("bad", "denied"),
        }
    }
}

impl Show for Requirement {
    fn show(&self) -> Markup {
        if self.role.is_empty() {
            return "The requester".show();
        }
        let who = if self.independent { "Independent" } else { "Role" };
        Markup(format!("{who} <b>{}</b>", self.role.show()))
    }
}

/// A forecast is no permission, and must not look like one.
pub(super) fn decided(decision: &Decision) -> Markup {
    let forecast = decision.outcome() == Outcome::Allow && decision.stage().is_advisory();
    if forecast { badge("plain", "would allow") } else { decision.outcome().show() }
}

fn badge(tone: &str, text: &str) -> Markup {
    Markup(format!(r#"<span class="badge {tone}">{}</span>"#, capitalized(text)))
}

pub(super) fn words(variant: impl fmt::Debug) -> String {
    text::words(variant)
}

pub(super) fn capitalized(text: &str) -> String {
    let mut characters = text.chars();
    characters.next().into_iter().flat_map(char::to_uppercase).chain(characters).collect()
}

/// Only for wording. Whether anything has expired is the service's to say.
pub(super) fn now() -> Time {
    Time::default() + Span::from(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default())
}

pub(super) fn link(path: &str, query: &[(&str, &str)]) -> String {
    let given = query.iter().filter(|(_, value)| !value.is_empty());
    format!("{path}?{}", Serializer::new(String::new()).extend_pairs(given).finish())
}

/// What a state means for the person who reads it.
pub(super) fn meaning(view: &IntentView) -> &'static str {
    match view.state() {
        IntentState::WaitingForConsent => "Nothing runs until the question is answered.",
        IntentState::Ready => "It has not run. Every check is made again when the worker asks to run it.",
        IntentState::VerifyingPermission => "It waits for an adapter, and every check is made again when one takes it.",
        IntentState::ScheduledForRecheck => "It is not allowed now. The gate will judge it afresh.",
        IntentState::Executing => "It passed the gate and is running.",
        IntentState::Suspended => "It began, and has paused. It is checked again before it goes on.",
        IntentState::OutcomeUnknown => "It may or may not have taken effect. Someone has to find out which.",
        IntentState::Succeeded => "It took effect.",
        IntentState::Failed => "Its latest attempt had no effect.",
        IntentState::Denied => "It can't run as things stand.",
        IntentState::Superseded => "Another call took its place. This one can never run.",
        IntentState::Unspecified => "",
    }
}

/// What is left of a call's approval. `None` if it never had one.
pub(super) fn approval(view: &IntentView) -> Option<Markup> {
    let receipt = view.question.as_ref()?.receipt.as_ref()?;
    let ended = view.reasons.iter().any(|it| it.reason().ends_consent() && it.reason() != Reason::ConsentExpired);
    let history = |what: String| format!(r#"<span class="history">History:</span> the approval {what}."#);
    Some(Markup(if !receipt.revoked_by.is_empty() {
        history(format!("was taken back by {}", receipt.revoked_by.show()))
    } else if receipt.consumed_at.is_some() {
        history(format!("was used {}, and allows nothing by itself", receipt.consumed_at.show()))
    } else if ended || !view.broken_pins.is_empty() || view.state() == IntentState::Superseded {
        history("no longer counts, since what it rested on has changed".to_owned())
    } else if receipt.expires_at <= Some(now()) {
        history(format!("expired {}, unused", receipt.expires_at.show()))
    } else {
        format!("The approval lasts until {}, and only while every other check passes.", receipt.expires_at.show())
    }))
}

pub(super) fn advice(action: NextAction) -> &'static str {
    match action {
        NextAction::Unspecified | NextAction::None => "Nothing is left to do.",
        NextAction::PrepareAgain => "The agent has to prepare the call again.",
        NextAction::Stop => "The agent should not try this call again.",
        NextAction::RequestScope => "The requester or an admin has to give wider authority.",
        NextAction::WaitForReconciliation => "The earlier attempt has to be reported or settled.",
        NextAction::Rebase => "The agent has to plan again on the current state.",
        NextAction::RecheckLater => "The agent can ask again once the cause has passed.",
        NextAction::LocalPreview => "The agent can show the result in place of acting on it.",
        NextAction::WaitForAnswer => "A reviewer has to answer.",
        NextAction::NewApproval => "The agent has to ask for a new approval.",
        NextAction::RequestBudget => "The agent can wait for room, or ask an admin for more.",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markup_is_escaped_and_hidden_characters_are_named() {
        let shown = "<b>é\u{202e}\u{200b}שלום\r\n".show().0;
        assert_eq!(shown, "<bdi>&#60;b&#62;é<mark>U+202E U+200B</mark>שלום<mark>U+000D</mark>\n</bdi>");
    }
}
