//! If the call needs consent, does it have a live receipt from people who may give it?

use super::{Inquiry, identity, policy};
use crate::{
    pb::{Case, Choice, Delegation, Intent, Principal, Question, QuestionState, Reason, Requirement, Run, Stage},
    policy::scope_value,
};

pub(super) fn check(inquiry: &mut Inquiry) {
    inquiry.result.requirements = requirements(inquiry);
    let (case, intent) = (inquiry.case, inquiry.intent);
    let Some(question) = &intent.question else { return unasked(inquiry) };

    match question.state() {
        QuestionState::Open if inquiry.before(question.expires_at.unwrap_or_default()) => {
            inquiry.deny(Reason::ConsentPending);
        }
        QuestionState::Open | QuestionState::Expired => inquiry.deny(Reason::ConsentExpired),
        QuestionState::Declined => inquiry.deny(Reason::ConsentDeclined),
        QuestionState::Withdrawn | QuestionState::Unspecified => inquiry.deny(Reason::ConsentDead),
        QuestionState::Confirmed => confirmed(inquiry, question),
    }

    let interrupted = |(kind, id, generation): (&str, &str, u32)| {
        let pinned = intent.authority.iter().find(|(name, _)| name.split_once('/') == Some((kind, id)));
        pinned.is_some_and(|(_, pinned)| *pinned != generation)
    };
    let died = intent.died_of() != Reason::Unspecified || authority(case).any(interrupted);
    // While what ended the consent is still among the reasons, saying so twice adds nothing.
    if died && inquiry.result.fatal_among(|reason| reason != Reason::ConsentExpired).is_none() {
        inquiry.deny(Reason::ConsentDead);
    }
}

fn unasked(inquiry: &mut Inquiry) {
    if inquiry.result.requirements.is_empty() {
        return;
    }
    // A call that has already been dispatched can't wait for a new question.
    if matches!(inquiry.stage, Stage::Repeat | Stage::Resume) {
        inquiry.deny(Reason::ReviewersInsufficient);
    } else if inquiry.result.findings.is_empty() {
        inquiry.deny(Reason::ConsentPending);
    }
}

fn confirmed(inquiry: &mut Inquiry, question: &Question) {
    let Some(receipt) = question.receipt.as_ref().filter(|_| inquiry.case.receipt_intact) else {
        return inquiry.deny(Reason::ConsentNotIntact);
    };
    if !receipt.revoked_by.is_empty() {
        inquiry.deny(Reason::ConsentRevoked);
    }
    if inquiry.stage != Stage::Resume && !inquiry.before(receipt.expires_at.unwrap_or_default()) {
        inquiry.deny(Reason::ConsentExpired);
    }
    if receipt.not_before.is_some_and(|opens| inquiry.before(opens)) {
        inquiry.deny_for(Reason::ConsentNotYetValid, "", receipt.not_before);
    }
    if !Panel::of(inquiry.case).satisfies(question, &inquiry.result.requirements) {
        inquiry.deny(Reason::ReviewersInsufficient);
    }
}

/// What was asked before, and what the contract, the caller and policy ask now. Nothing is ever taken away.
fn requirements(inquiry: &mut Inquiry) -> Vec<Requirement> {
    let mut all = inquiry.intent.question.as_ref().map(|question| question.requirements.clone()).unwrap_or_default();
    let from_contract = (inquiry.contract.asks() || inquiry.intent.ask).then(|| contract_requirement(inquiry));
    for need in from_contract.flatten().iter().chain(&inquiry.result.judgement.requirements) {
        if !all.contains(need) {
            all.push(need.clone());
        }
    }
    all
}

fn contract_requirement(inquiry: &mut Inquiry) -> Option<Requirement> {
    let rule = inquiry.contract.ask.clone().unwrap_or_default();
    let role = if rule.scope.is_empty() {
        rule.role
    } else if let Some(value) = scope_value(&policy::evaluated(inquiry), &rule.scope) {
        format!("{}:{value}", rule.role)
    } else {
        inquiry.deny(Reason::ExpressionError);
        return None;
    };
    Some(Requirement { role, quorum: rule.quorum.max(1), independent: rule.independent, expires: rule.expires })
}

/// The kind, id and generation of everyone and every link that the call's authority passes through.
pub fn authority(case: &Case) -> impl Iterator<Item = (&str, &str, u32)> {
    let members = case.principals.iter().filter(|it| it.id == case.run().requester || Panel::of(case).acts(&it.id));
    let principals = members.map(|principal| ("principal", &*principal.id, principal.generation));
    principals.chain(case.chain.iter().map(|link| ("delegation", &*link.id, link.generation)))
}

/// Who may answer for a call.
pub struct Panel<'a> {
    pub intent: &'a Intent,
    pub run: &'a Run,
    pub chain: &'a [Delegation],
    pub principals: &'a [Principal],
}

impl<'a> Panel<'a> {
    pub fn of(case: &'a Case) -> Self {
        Self { intent: case.intent(), run: case.run(), chain: &case.chain, principals: &case.principals }
    }

    /// Whether `id` makes the call, or did, or passed on the authority for it.
    pub fn acts(&self, id: &str) -> bool {
        id == self.intent.worker || self.chain.iter().any(|link| link.grantee == id)
    }

    pub fn counts(&self, reviewer: &Principal, need: &Requirement) -> bool {
        let is_requester = reviewer.id == self.run.requester;
        let named = if need.role.is_empty() { is_requester } else { reviewer.roles.contains(&need.role) };
        let involved = is_requester || reviewer.id == self.intent.editor;
        named && !self.acts(&reviewer.id) && !(need.independent && involved)
    }

    /// Whether those who confirmed meet every requirement, as they stand now.
    pub fn satisfies(&self, question: &Question, needs: &[Requirement]) -> bool {
        needs.iter().all(|need| self.confirmations(question, need) >= need.quorum.max(1) as usize)
    }

    /// How many of those who confirmed count towards `need`, as they stand now.
    pub fn confirmations(&self, question: &Question, need: &Requirement) -> usize {
        let confirmations = question.reviews.iter().filter(|review| review.choice() == Choice::Confirm);
        let reviewers = confirmations.filter_map(|review| {
            identity::active(self.principals, &review.reviewer).filter(|it| it.generation == review.generation)
        });
        reviewers.filter(|reviewer| self.counts(reviewer, need)).count()
    }
}
