//! The options that choose entries.

use std::fmt::Debug;

use anyhow::{Result, anyhow, bail};
use jiff::{Timestamp, civil::Date};

use crate::{
    cli::render::words,
    model::Time,
    pb::{EntryKind, Filter, Outcome, Reason, Stage},
};

// An option that is given several times admits any of its values.
#[derive(clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct Filters {
    /// Such as decision, question, attempt, run, fact or switch
    #[arg(long, value_parser = variant::<EntryKind>, value_delimiter = ',')]
    kind: Vec<EntryKind>,
    #[arg(long, value_name = "ID")]
    decision: Vec<String>,
    #[arg(long, value_name = "ID")]
    run: Vec<String>,
    #[arg(long, value_name = "ID")]
    intent: Vec<String>,
    /// Who acted, was acted for, or was changed
    #[arg(long, value_name = "ID")]
    principal: Vec<String>,
    /// Who answered
    #[arg(long, value_name = "ID")]
    reviewer: Vec<String>,
    #[arg(long)]
    tool: Vec<String>,
    #[arg(long)]
    resource: Vec<String>,
    /// allow, deny or pending
    #[arg(long, value_parser = variant::<Outcome>, value_delimiter = ',')]
    outcome: Vec<Outcome>,
    /// Such as forbidden or revision_changed
    #[arg(long, value_parser = variant::<Reason>, value_delimiter = ',')]
    reason: Vec<Reason>,
    /// Such as prepare, gate or claim
    #[arg(long, value_parser = variant::<Stage>, value_delimiter = ',')]
    stage: Vec<Stage>,
    /// A rule that matched
    #[arg(long, value_name = "ID")]
    rule: Vec<String>,
    #[arg(long, value_name = "DIGEST")]
    policy_revision: Vec<String>,
    /// The changes to principal/ID, delegation/ID, token/ID, run/ID or fact/SOURCE/RESOURCE
    #[arg(long)]
    record: Vec<String>,
    /// From this time on: 2h (ago), 2030-01-31 (UTC) or 2030-01-31T09:00:00+01:00
    #[arg(long, value_name = "TIME", value_parser = past)]
    since: Option<Time>,
    /// Before this time
    #[arg(long, value_name = "TIME", value_parser = past)]
    until: Option<Time>,
}

impl From<Filters> for Filter {
    fn from(it: Filters) -> Self {
        Self {
            kinds: numbers(it.kind),
            decisions: it.decision,
            runs: it.run,
            intents: it.intent,
            principals: it.principal,
            reviewers: it.reviewer,
            tools: it.tool,
            resources: it.resource,
            outcomes: numbers(it.outcome),
            reasons: numbers(it.reason),
            stages: numbers(it.stage),
            rules: it.rule,
            policy_revisions: it.policy_revision,
            records: it.record,
            since: it.since,
            until: it.until,
        }
    }
}

pub fn numbers<E: Into<i32>>(variants: Vec<E>) -> Vec<i32> {
    variants.into_iter().map(Into::into).collect()
}

/// A variant as an option takes it.
pub fn name(variant: impl Debug) -> String {
    words(variant).replace(' ', "_")
}

/// A value of a proto enum by its name without the prefix, in either case.
pub fn variant<E: TryFrom<i32> + Debug>(text: &str) -> Result<E> {
    let all = || (1..10_000).filter_map(|number| E::try_from(number).ok());
    let wanted = text.trim().to_lowercase().replace([' ', '-'], "_");
    (all().find(|variant| name(variant) == wanted))
        .ok_or_else(|| anyhow!("expected one of {}", all().map(name).collect::<Vec<_>>().join(", ")))
}

fn past(text: &str) -> Result<Time> {
    let instant = if let Ok(instant) = text.parse::<Timestamp>() {
        instant
    } else if let Ok(day) = Date::strptime("%Y-%m-%d", text) {
        day.in_tz("UTC")?.timestamp()
    } else if let Ok(ago) = crate::cli::values::span(text) {
        Timestamp::now().checked_sub(std::time::Duration::from(ago)).unwrap_or(Timestamp::UNIX_EPOCH)
    } else {
        bail!(
            "expected a time ago such as `2h`, a day such as `2030-01-31`, or a time with its offset such as `2030-01-31T09:00:00Z`"
        )
    };
    Ok(Time::micros(instant.as_microsecond()))
}
