//! Are the facts that the call needs there, and recent enough?

use super::Inquiry;
use crate::{
    model::{Span, Time},
    pb::Reason,
    policy::Seen,
};

/// The facts as policy is to see them.
#[derive(Default)]
pub(super) struct Evidence<'a> {
    pub seen: Vec<Seen<'a>>,
    /// Stale facts of which policy sees only what the contract leaves.
    pub reduced: Vec<&'a str>,
    /// Facts that count as fresh only under a permit's freshness window, and when each went stale.
    pub borrowed: Vec<(&'a str, Time)>,
}

pub(super) fn check<'a>(inquiry: &mut Inquiry<'a>) -> Evidence<'a> {
    let (intent, contract, parts) = (inquiry.intent, inquiry.contract, inquiry.parts);
    let window = parts.policy.filter(|_| contract.is_bounded_read()).and_then(|policy| policy.freshness(parts.tool));
    let mut evidence = Evidence::default();

    for (name, rule) in &contract.facts {
        let fact = inquiry.fact(&rule.source, rule.resource_of(name, intent.evaluated()));
        let fact = fact.filter(|fact| rule.is_met_by(fact));
        let stale_at = fact.zip(rule.max_age).map(|(fact, age)| fact.observed_at.unwrap_or_default() + age);
        let fresh = match stale_at {
            _ if fact.is_none() => {
                inquiry.deny_for(Reason::FactMissing, name, inquiry.soon());
                false
            }
            None => true,
            Some(stale_at) if inquiry.before(stale_at) => true,
            Some(stale_at) if inquiry.before(stale_at + window.unwrap_or(Span::ZERO)) => {
                evidence.borrowed.push((name, stale_at));
                true
            }
            Some(_) if rule.stale_attributes.is_some() => {
                evidence.reduced.push(name);
                false
            }
            Some(_) => {
                inquiry.deny_for(Reason::FactStale, name, inquiry.soon());
                false
            }
        };
        evidence.seen.push(Seen { name, fact, fresh });
    }

    if let Some(source) = &contract.artifact_source {
        for artifact in &intent.consequence().artifacts {
            if inquiry.fact(source, &artifact.address).is_none() {
                inquiry.deny_for(Reason::FactMissing, &artifact.address, inquiry.soon());
            }
        }
    }
    if inquiry.case.unhealthy {
        inquiry.deny_for(Reason::ConnectionUnhealthy, "", inquiry.soon());
    }
    evidence
}
