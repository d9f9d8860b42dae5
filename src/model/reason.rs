//! The table of reasons: each one's check, next action, wording and consequence for consent.

use super::pb::{Check, NextAction, Obstacle, Reason, Stage};

impl Stage {
    /// Whether an allow at this stage is only a forecast.
    pub fn is_advisory(self) -> bool {
        matches!(self, Self::Unspecified | Self::Prepare | Self::Answer | Self::Advise)
    }
}

impl Reason {
    pub fn check(self) -> Check {
        Check::try_from(self as i32 / 100).unwrap_or_default()
    }

    /// Whether a denial for this reason ends the intent's consent, used or not.
    pub fn ends_consent(self) -> bool {
        match self.check() {
            Check::Run | Check::Identity | Check::Mapping | Check::Preconditions | Check::Policy => true,
            Check::Consent => !matches!(self, Self::ConsentPending | Self::ConsentNotYetValid),
            Check::Unspecified | Check::Request | Check::Effect | Check::Evidence | Check::Budget => false,
        }
    }

    /// The reason as a worker may read it.
    pub fn obstacle(self, subject: &str) -> Obstacle {
        let (next_action, message) = self.advice();
        Obstacle {
            reason: self.into(),
            check: self.check().into(),
            next_action: next_action.into(),
            message: message.to_owned(),
            subject: subject.to_owned(),
        }
    }

    #[rustfmt::skip]
    fn advice(self) -> (NextAction, &'static str) {
        use NextAction::*;
        match self {
            Self::Unspecified => (Stop, "The gate gave a reason that this version doesn't know."),
            Self::DigestMismatch => (PrepareAgain, "The digest is not the intent's."),
            Self::ConfigurationMismatch => (PrepareAgain, "The configuration is not what the call was prepared with."),
            Self::Superseded => (PrepareAgain, "Another intent took this one's place."),
            Self::NotExecutor => (PrepareAgain, "This caller may not execute the intent."),
            Self::DispatchSpent => (WaitForReconciliation, "This request was allowed before, and that dispatch is spent."),
            Self::ArgumentsUnavailable => (PrepareAgain, "The arguments were erased or altered."),
            Self::RunCancelled => (Stop, "The run was cancelled."),
            Self::RunFinished => (Stop, "The run has finished."),
            Self::RunStopped => (Stop, "The run was stopped for repeating a denied call."),
            Self::PrincipalInactive => (RequestScope, "The requester or a delegate was suspended or removed."),
            Self::DelegationRevoked => (RequestScope, "The delegation was revoked."),
            Self::DelegationExpired => (RequestScope, "The delegation has expired."),
            Self::OutOfScope => (RequestScope, "The delegation doesn't cover this tool or resource."),
            Self::TokenRevoked => (RequestScope, "The token that queued the call is no longer valid."),
            Self::MappingChanged => (PrepareAgain, "The tool changed, or was disabled, after the call was prepared."),
            Self::Disabled => (Stop, "The tool is disabled."),
            Self::EffectCompleted => (None, "The effect has already happened."),
            Self::EffectInProgress => (WaitForReconciliation, "Another attempt is under way."),
            Self::EffectUnknown => (WaitForReconciliation, "An earlier attempt may have taken effect."),
            Self::RateLimited => (RecheckLater, "The provider asked for a pause."),
            Self::RevisionChanged => (Rebase, "The target has moved on from the pinned revision."),
            Self::AliasChanged => (Rebase, "The alias now names something else."),
            Self::ArtifactChanged => (Rebase, "The artifact's address holds other content."),
            Self::DestinationChanged => (Rebase, "The destination has changed."),
            Self::ConflictReported => (Rebase, "The provider reported a conflict."),
            Self::NotPinned => (PrepareAgain, "A fact to pin was missing when the call was prepared."),
            Self::FactMissing => (RecheckLater, "A required fact is missing."),
            Self::FactStale => (RecheckLater, "A required fact is too old."),
            Self::ConnectionUnhealthy => (RecheckLater, "The connection is unhealthy."),
            Self::NoPermit => (RequestScope, "No rule permits this call."),
            Self::Forbidden => (LocalPreview, "Policy forbids this call."),
            Self::PolicyError => (Stop, "Policy could not be evaluated for this call."),
            Self::ExpressionError => (Stop, "The tool's contract could not be evaluated for these arguments."),
            Self::ConsentPending => (WaitForAnswer, "The call is waiting for consent."),
            Self::ConsentDeclined => (NewApproval, "A reviewer declined."),
            Self::ConsentExpired => (NewApproval, "The question or its approval has expired."),
            Self::ConsentRevoked => (NewApproval, "The approval was taken back."),
            Self::ConsentNotIntact => (NewApproval, "The approval's receipt is not intact."),
            Self::ReviewersInsufficient => (NewApproval, "Those who approved no longer satisfy the rule."),
            Self::ConsentDead => (NewApproval, "An earlier denial ended this call's consent."),
            Self::ConsentNotYetValid => (RecheckLater, "The approval's window has not opened."),
            Self::BudgetExhausted => (RequestBudget, "A budget lacks room."),
            Self::CostInvalid => (Stop, "The call's cost can't be counted."),
        }
    }
}
