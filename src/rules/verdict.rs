//! What a decision's caller may learn of it.

use crate::pb::{Check, Decision, Finding, NextAction, Obstacle, Reason, Verdict};

/// The reasons to tell. A stranger to the call, or a caller whose identity fails, learns only that.
pub fn told(findings: &[Finding]) -> impl Iterator<Item = &Finding> {
    let stranger = findings.iter().any(|finding| finding.reason() == Reason::NotExecutor);
    let discreet = is_discreet(findings);
    findings.iter().filter(move |finding| match finding.reason() {
        reason if stranger => reason == Reason::NotExecutor,
        reason => !discreet || reason.check() == Check::Identity,
    })
}

/// Whether the caller is to learn nothing of the call but why it was turned away.
pub fn is_discreet(findings: &[Finding]) -> bool {
    findings
        .iter()
        .map(Finding::reason)
        .any(|reason| reason == Reason::NotExecutor || reason.check() == Check::Identity)
}

pub fn obstacle(finding: &Finding) -> Obstacle {
    let mut obstacle = finding.reason().obstacle(&finding.subject);
    if finding.until.is_some() {
        obstacle.set_next_action(NextAction::RecheckLater);
    }
    obstacle
}

/// The part of a verdict that the record alone gives.
pub fn of(decision: &Decision) -> Verdict {
    let reasons: Vec<Obstacle> = told(&decision.findings).map(obstacle).collect();
    let mut verdict = Verdict {
        decision_id: decision.id.clone(),
        outcome: decision.outcome,
        next_action: reasons.first().map_or(NextAction::None.into(), |first| first.next_action),
        reasons,
        repeats_decision_id: decision.repeats_decision_id.clone(),
        first_denial_id: decision.first_denial_id.clone(),
        ..Verdict::default()
    };
    if let Some(case) = decision.case.as_ref().filter(|_| !is_discreet(&decision.findings)) {
        verdict.policy_revision.clone_from(&case.policy_revision);
        verdict.superseded_by.clone_from(&case.intent().superseded_by);
    }
    verdict
}
