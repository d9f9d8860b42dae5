//! Is what the call was planned against still so? A fact that is missing is the evidence check's concern.

use super::{Inquiry, find_fact};
use crate::{
    canonical::Digest,
    pb::{Contract, Fact, Intent, Pin, PinKind, Reason},
};

pub(super) fn check(inquiry: &mut Inquiry) {
    let (intent, contract) = (inquiry.intent, inquiry.contract);
    for (pin, reason) in broken(intent, contract, &inquiry.case.facts) {
        inquiry.deny_for(reason, &pin.name, None);
    }
    if let Some(source) = &contract.artifact_source {
        for artifact in &intent.consequence().artifacts {
            if inquiry.fact(source, &artifact.address).is_some_and(|fact| fact.revision != artifact.digest) {
                inquiry.deny_for(Reason::ArtifactChanged, &artifact.address, None);
            }
        }
    }
    if intent.conflicted {
        inquiry.deny(Reason::ConflictReported);
    }
}

/// What a destination's pin keeps of its attributes.
pub fn attributes_digest(fact: &Fact) -> String {
    Digest::of(&fact.attributes).to_string()
}

/// The pins that no longer hold.
pub fn broken<'a>(intent: &'a Intent, contract: &Contract, facts: &[Fact]) -> Vec<(&'a Pin, Reason)> {
    let fault = |pin: &Pin| {
        let rule = contract.facts.get(&pin.name)?;
        let fact = find_fact(facts, &rule.source, &pin.resource).filter(|fact| rule.is_met_by(fact))?;
        let moved = fact.revision != pin.revision && intent.own_revisions.get(&pin.name) != Some(&fact.revision);
        match pin.kind() {
            PinKind::Destination if pin.attributes_digest.is_empty() => Some(Reason::NotPinned),
            PinKind::Destination => {
                (moved || attributes_digest(fact) != pin.attributes_digest).then_some(Reason::DestinationChanged)
            }
            _ if pin.revision.is_empty() => Some(Reason::NotPinned),
            PinKind::Alias => moved.then_some(Reason::AliasChanged),
            PinKind::Revision | PinKind::Unspecified => moved.then_some(Reason::RevisionChanged),
        }
    };
    intent.consequence().pins.iter().filter_map(|pin| Some((pin, fault(pin)?))).collect()
}
