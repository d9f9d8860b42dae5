//! Does a rule permit the call, with none forbidding it and none in error?

use std::borrow::Cow;

use super::{Inquiry, evidence::Evidence};
use crate::{
    model::{Span, Time},
    pb::{Evaluated, Judgement, Reason},
    policy::Call,
};

pub(super) fn check(inquiry: &mut Inquiry, evidence: &Evidence) {
    if !inquiry.intent.evaluated().failed.is_empty() {
        return inquiry.deny(Reason::ExpressionError);
    }
    // The request check has denied the call, and there is nothing to judge.
    if !inquiry.case.arguments_intact {
        return;
    }
    let judgement = judge(inquiry, evidence);
    let (forbidden, failed) = (!judgement.forbids.is_empty(), !judgement.errors.is_empty());
    let denied = forbidden || failed || judgement.permits.is_empty();

    let window = judgement.freshness.unwrap_or(Span::ZERO);
    for (name, stale_at) in &evidence.borrowed {
        if denied || !inquiry.before(*stale_at + window) {
            inquiry.deny_for(Reason::FactStale, name, inquiry.soon());
        }
    }
    for name in evidence.reduced.iter().filter(|_| denied) {
        inquiry.deny_for(Reason::FactStale, name, inquiry.soon());
    }

    // A denial that rests on old facts may pass with the next observation, and so leaves consent alive.
    let until = inquiry.soon().filter(|_| !evidence.reduced.is_empty() || !evidence.borrowed.is_empty());
    if forbidden {
        inquiry.deny_for(Reason::Forbidden, "", until);
    }
    // A rule that reads a missing fact can't be evaluated, which the evidence check has already said.
    let lacks_facts = evidence.seen.iter().any(|seen| !seen.fresh && !evidence.reduced.contains(&seen.name));
    if failed && !lacks_facts {
        inquiry.deny_for(Reason::PolicyError, "", until);
    }
    if !failed && judgement.permits.is_empty() {
        inquiry.deny_for(Reason::NoPermit, "", until);
    }
    inquiry.result.judgement = judgement;
}

fn judge(inquiry: &mut Inquiry, evidence: &Evidence) -> Judgement {
    let (case, parts, run) = (inquiry.case, inquiry.parts, inquiry.case.run());
    let principal = |id: &str| case.principals.iter().find(|principal| principal.id == id);
    let (Some(policy), Some(requester), Some(executor)) =
        (parts.policy, principal(&run.requester), principal(&run.worker))
    else {
        return Judgement::default();
    };
    // Rules see the time in whole seconds, so their answer holds until the next one.
    if policy.reads_time(parts.tool) {
        inquiry.before(Time::seconds(inquiry.now.as_micros() / 1_000_000 + 1));
    }
    policy.judge(&Call {
        tool: parts.tool,
        requester,
        executor,
        purpose: &run.purpose,
        arguments: parts.arguments,
        evaluated: &evaluated(inquiry),
        facts: &evidence.seen,
        now: inquiry.now,
    })
}

/// The intent's expressions, with the derived values that a case leaves out.
pub(super) fn evaluated<'a>(inquiry: &Inquiry<'a>) -> Cow<'a, Evaluated> {
    match (inquiry.intent.evaluated(), inquiry.parts.derived) {
        (evaluated, "") => Cow::Borrowed(evaluated),
        (evaluated, derived) => Cow::Owned(Evaluated { derived: derived.to_owned(), ..evaluated.clone() }),
    }
}
