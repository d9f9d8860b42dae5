//! Is this the intent that the caller means, and is it the caller's to execute?

use super::Inquiry;
use crate::pb::Reason;

pub(super) fn check(inquiry: &mut Inquiry) {
    let (case, intent) = (inquiry.case, inquiry.intent);
    let presented = case.presented();

    if !presented.digest.is_empty() && presented.digest != intent.digest {
        inquiry.deny(Reason::DigestMismatch);
    }
    if presented.configuration_differs {
        inquiry.deny(Reason::ConfigurationMismatch);
    }
    if !intent.superseded_by.is_empty() {
        inquiry.deny(Reason::Superseded);
    }

    let stranger = presented.principal != case.run().worker;
    let needs_adapter = presented.executes && inquiry.contract.adapter_only();
    if !inquiry.stage.is_advisory() && !presented.adapter && (stranger || needs_adapter) {
        inquiry.deny(Reason::NotExecutor);
    }
    if presented.spent {
        inquiry.deny(Reason::DispatchSpent);
    }
    if !case.arguments_intact {
        inquiry.deny(Reason::ArgumentsUnavailable);
    }
}
