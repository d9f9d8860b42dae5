//! A log entry on its way to a commit, with what the index and metrics need of it.

use prost::Message;

use crate::{
    model::Span,
    pb::{AttemptState, Finding, LogEntry, Outcome, Reason, Stage, log_entry::Event},
};

pub struct Logged {
    pub bytes: Vec<u8>,
    pub terms: Vec<u32>,
    pub tally: Option<Tally>,
}

pub enum Tally {
    Decision {
        stage: Stage,
        outcome: Outcome,
        reasons: Vec<Reason>,
        /// The time since the call was prepared.
        age: Span,
    },
    Attempt {
        state: AttemptState,
        overdue: bool,
    },
}

impl From<LogEntry> for Logged {
    fn from(entry: LogEntry) -> Self {
        let tally = match &entry.event {
            Some(Event::Decision(decision)) => Some(Tally::Decision {
                stage: decision.stage(),
                outcome: decision.outcome(),
                reasons: decision.findings.iter().map(Finding::reason).collect(),
                age: decision.case().now.unwrap_or_default() - decision.case().intent().created_at.unwrap_or_default(),
            }),
            Some(Event::Attempt(it)) => Some(Tally::Attempt { state: it.state(), overdue: it.cause == "deadline" }),
            _ => None,
        };
        Self { bytes: entry.encode_to_vec(), terms: entry.terms(), tally }
    }
}
