//! Does an unbroken chain of delegation lead from the requester to the worker, and cover this call?

use super::Inquiry;
use crate::{
    model::{Time, any_matches},
    pb::{Delegation, Principal, PrincipalStatus, Reason, Run},
};

pub(super) fn check(inquiry: &mut Inquiry) {
    let case = inquiry.case;
    for reason in faults(case.run(), &case.chain, &case.principals, |time| inquiry.before(time)) {
        inquiry.deny(reason);
    }

    // An empty resource is an expression that failed, which has its own reason.
    let resource = &inquiry.intent.evaluated().resource;
    let covers = |link: &Delegation| link.resources.is_empty() || any_matches(&link.resources, resource);
    let in_scope = resource.is_empty() || case.chain.iter().all(covers);
    if !in_scope || !covers_tool(&case.chain, &inquiry.intent.consequence().tool) {
        inquiry.deny(Reason::OutOfScope);
    }
    if case.presented().token_revoked {
        inquiry.deny(Reason::TokenRevoked);
    }
}

/// Each link is tested, so none can give more than the one above it.
pub fn covers_tool(chain: &[Delegation], tool: &str) -> bool {
    chain.iter().all(|link| any_matches(&link.tools, tool))
}

pub fn active<'a>(principals: &'a [Principal], id: &str) -> Option<&'a Principal> {
    principals.iter().find(|principal| principal.id == id && principal.status() == PrincipalStatus::Active)
}

/// What is wrong with a run's authority, whatever the call. `before` says whether a time is yet to come.
pub fn faults(
    run: &Run,
    chain: &[Delegation],
    principals: &[Principal],
    mut before: impl FnMut(Time) -> bool,
) -> Vec<Reason> {
    let mut faults = Vec::new();
    let mut members = chain.iter().map(|link| &link.grantee).chain([&run.requester]);
    if members.any(|id| active(principals, id).is_none()) {
        faults.push(Reason::PrincipalInactive);
    }
    let climb = |below, link: &'_ Delegation| (!link.revoked && link.grantee == below).then_some(());
    let top = chain.iter().try_fold(run.worker.as_str(), |below, link| climb(below, link).map(|()| &*link.grantor));
    if top != Some(&run.requester) || !chain.last().is_some_and(|root| root.parent.is_empty()) {
        faults.push(Reason::DelegationRevoked);
    }
    if chain.iter().filter_map(|link| link.expires_at).any(|expiry| !before(expiry)) {
        faults.push(Reason::DelegationExpired);
    }
    faults
}
