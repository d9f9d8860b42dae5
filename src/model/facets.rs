//! The values by which a log entry is found and counted.

use sha2::{Digest, Sha256};

use super::pb::{Decision, EntryKind, Facet, Fact, Judgement, LogEntry, Question, SwitchScope, log_entry::Event};

/// A value of a facet, as the log's index knows it.
pub fn hash(facet: Facet, value: &str) -> u32 {
    let [a, b, c, d, ..]: [u8; 32] = Sha256::new().chain_update([facet as u8]).chain_update(value).finalize().into();
    u32::from_be_bytes([a, b, c, d])
}

impl LogEntry {
    /// Calls `visit` with each value of each facet but the times. A value may come more than once.
    pub fn facets(&self, mut visit: impl FnMut(Facet, &str)) {
        of_entry(self, &mut |facet, value| {
            if !value.is_empty() {
                visit(facet, value);
            }
        });
    }

    /// The [`hash`] of each of those values.
    pub fn terms(&self) -> Vec<u32> {
        let mut terms = Vec::with_capacity(16);
        self.facets(|facet, value| terms.push(hash(facet, value)));
        terms
    }
}

impl Event {
    pub fn kind(&self) -> EntryKind {
        match self {
            Self::Decision(_) => EntryKind::Decision,
            Self::Question(_) => EntryKind::Question,
            Self::Attempt(_) => EntryKind::Attempt,
            Self::Run(_) => EntryKind::Run,
            Self::Principal(_) => EntryKind::Principal,
            Self::Delegation(_) => EntryKind::Delegation,
            Self::Token(_) => EntryKind::Token,
            Self::Fact(_) => EntryKind::Fact,
            Self::Switch(_) => EntryKind::Switch,
            Self::Applied(_) => EntryKind::Applied,
            Self::BudgetIncrease(_) => EntryKind::BudgetIncrease,
            Self::ManualEffect(_) => EntryKind::ManualEffect,
            Self::Erased(_) => EntryKind::Erased,
            Self::StatusQueried(_) => EntryKind::StatusQueried,
        }
    }
}

impl Judgement {
    /// The ids of the rules that forbid the call, or could not be evaluated.
    pub fn refusers(&self) -> impl Iterator<Item = &str> {
        let failed = self.errors.iter().filter_map(|error| Some(error.split_once(": ")?.0));
        self.forbids.iter().map(String::as_str).chain(failed)
    }

    /// The ids of all the rules that had a say.
    pub fn rules(&self) -> impl Iterator<Item = &str> {
        self.refusers().chain(self.asks.iter().chain(&self.permits).map(String::as_str))
    }
}

/// A value of [`Facet::Record`].
pub fn record(kind: &str, id: &str) -> String {
    format!("{kind}/{id}")
}

pub fn fact_record(fact: &Fact) -> String {
    record("fact", &record(&fact.source, &fact.resource))
}

fn of_entry(entry: &LogEntry, visit: &mut impl FnMut(Facet, &str)) {
    visit(Facet::Principal, &entry.actor);
    visit(Facet::Run, &entry.run_id);
    visit(Facet::Intent, &entry.intent_id);
    let Some(event) = &entry.event else { return };
    visit(Facet::Kind, event.kind().as_str_name());
    match event {
        Event::Decision(decision) => of_decision(decision, visit),
        Event::Question(changed) => of_question(changed.question.as_ref(), visit),
        Event::Run(run) => {
            visit(Facet::Record, &record("run", &run.id));
            visit(Facet::Principal, &run.requester);
            visit(Facet::Principal, &run.worker);
        }
        Event::Principal(principal) => {
            visit(Facet::Record, &record("principal", &principal.id));
            visit(Facet::Principal, &principal.id);
        }
        Event::Delegation(delegation) => {
            visit(Facet::Record, &record("delegation", &delegation.id));
            visit(Facet::Principal, &delegation.grantor);
            visit(Facet::Principal, &delegation.grantee);
        }
        Event::Token(token) => {
            visit(Facet::Record, &record("token", &token.id));
            visit(Facet::Principal, &token.principal);
        }
        Event::Fact(fact) => {
            visit(Facet::Record, &fact_record(fact));
            visit(Facet::Resource, &fact.resource);
        }
        Event::Switch(switch) if switch.scope() == SwitchScope::Tool => visit(Facet::Tool, &switch.name),
        Event::Applied(applied) => {
            visit(Facet::PolicyRevision, &applied.policy_revision);
            for change in &applied.changes {
                match change.kind.as_str() {
                    "tool" => visit(Facet::Tool, &change.name),
                    "principal" | "delegation" => visit(Facet::Record, &record(&change.kind, &change.name)),
                    _ => {}
                }
            }
        }
        Event::BudgetIncrease(increase) => {
            visit(Facet::Intent, &increase.intent_id);
            visit(Facet::Principal, &increase.requested_by);
        }
        Event::Switch(_) | Event::Attempt(_) | Event::ManualEffect(_) | Event::Erased(_) | Event::StatusQueried(_) => {}
    }
}

fn of_decision(decision: &Decision, visit: &mut impl FnMut(Facet, &str)) {
    visit(Facet::Decision, &decision.id);
    visit(Facet::Outcome, decision.outcome().as_str_name());
    visit(Facet::Stage, decision.stage().as_str_name());
    decision.findings.iter().for_each(|finding| visit(Facet::Reason, finding.reason().as_str_name()));
    decision.judgement.iter().flat_map(Judgement::rules).for_each(|rule| visit(Facet::Rule, rule));
    let Some(case) = &decision.case else { return };
    visit(Facet::PolicyRevision, &case.policy_revision);
    case.run.iter().for_each(|run| visit(Facet::Principal, &run.requester));
    case.chain.iter().for_each(|link| visit(Facet::Principal, &link.grantee));
    let Some(intent) = &case.intent else { return };
    if let Some(consequence) = &intent.consequence {
        visit(Facet::Run, &consequence.run_id);
        visit(Facet::Intent, &consequence.intent_id);
        visit(Facet::Tool, &consequence.tool);
    }
    intent.evaluated.iter().for_each(|evaluated| visit(Facet::Resource, &evaluated.resource));
    of_question(intent.question.as_ref(), visit);
}

fn of_question(question: Option<&Question>, visit: &mut impl FnMut(Facet, &str)) {
    question.iter().flat_map(|question| &question.reviews).for_each(|review| visit(Facet::Reviewer, &review.reviewer));
}
