//! A verdict in words, for a model or a person.

use std::fmt;

use super::Stopped;
use crate::pb::{Choice, NextAction};

impl NextAction {
    fn advice(self) -> &'static str {
        match self {
            Self::None => "nothing is left to do",
            Self::PrepareAgain => "make the call again",
            Self::Stop | Self::Unspecified => "don't try this call again",
            Self::RequestScope => "ask the user or an admin for wider authority",
            Self::WaitForReconciliation => {
                "don't repeat it until the earlier attempt has ended or a person has settled it"
            }
            Self::Rebase => "look at the current state, and plan the call again",
            Self::RecheckLater => "try again later",
            Self::LocalPreview => "show the user what the call would do, in place of doing it",
            Self::WaitForAnswer => "wait for a reviewer",
            Self::NewApproval => "making the call again asks for a new approval, so do that only if the user wants it",
            Self::RequestBudget => "wait for room, or ask an admin for more budget",
        }
    }
}

/// A line for each reason, with what to do about it.
impl fmt::Display for Stopped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for it in &self.verdict.reasons {
            let name = it.reason().as_str_name().trim_start_matches("REASON_");
            let subject = if it.subject.is_empty() { String::new() } else { format!(" ({})", it.subject) };
            writeln!(f, "{name}{subject}: {} Next: {}.", it.message, it.next_action().advice())?;
        }
        if let Some(review) =
            self.verdict.decline.as_ref().filter(|it| it.choice() == Choice::Decline && !it.reviewer.is_empty())
        {
            writeln!(f, "Declined by {}, with the note {:?}.", review.reviewer, review.note)?;
        }
        if let Some(time) = self.verdict.recheck_at {
            writeln!(f, "The answer may differ after {time}.")?;
        }
        write!(f, "Intent {}.", self.intent_id)
    }
}
