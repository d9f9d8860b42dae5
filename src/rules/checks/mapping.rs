//! Does the tool still mean what it did, and has it stayed enabled all along?

use super::Inquiry;
use crate::pb::Reason;

pub(super) fn check(inquiry: &mut Inquiry) {
    let (case, intent) = (inquiry.case, inquiry.intent);
    if case.disabled || case.mapping_revision.is_empty() {
        inquiry.deny(Reason::Disabled);
    } else if case.mapping_revision != intent.consequence().mapping_revision
        || case.mapping_generation != intent.mapping_generation
    {
        inquiry.deny(Reason::MappingChanged);
    }
}
