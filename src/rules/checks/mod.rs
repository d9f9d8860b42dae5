//! The checks: one pure function of a [`Case`], which every stage and replay share.
//!
//! To add one, give it a `Reason`, put what it reads into the case, and write it in the file of its `Check`.

pub(super) mod budget;
pub(super) mod consent;
mod effect;
mod evidence;
pub(super) mod identity;
mod mapping;
mod policy;
pub(super) mod preconditions;
mod request;
mod run;

use crate::{
    model::{Span, Time},
    pb::{Case, Check, Contract, Fact, Finding, Intent, Judgement, Outcome, Reason, Requirement, Stage},
    policy::{Policy, Tool},
};

/// The large parts of a case, which it names by digest.
pub struct Parts<'a> {
    /// The mapping that the intent pinned.
    pub tool: &'a Tool,
    pub policy: Option<&'a Policy>,
    pub arguments: &'a str,
    /// The intent's derived values.
    pub derived: &'a str,
}

#[derive(Debug, Default)]
pub struct Evaluation {
    pub outcome: Outcome,
    /// In the order of `Reason`.
    pub findings: Vec<Finding>,
    pub judgement: Judgement,
    /// What the call's reviewers must satisfy. Empty if it needs no consent.
    pub requirements: Vec<Requirement>,
    /// From this time on, the same case may be judged otherwise.
    pub valid_until: Option<Time>,
}

impl Evaluation {
    pub fn has(&self, reason: Reason) -> bool {
        self.findings.iter().any(|finding| finding.reason() == reason)
    }

    pub fn fails(&self, check: Check) -> bool {
        self.findings.iter().any(|finding| finding.reason().check() == check)
    }

    /// The first reason that ends the intent's consent. Nothing dies through a request that is itself at fault.
    pub fn fatal(&self) -> Option<Reason> {
        self.fatal_among(|_| true)
    }

    pub fn fatal_among(&self, counts: impl Fn(Reason) -> bool) -> Option<Reason> {
        let mut lasting = self.findings.iter().filter(|finding| finding.until.is_none()).map(Finding::reason);
        lasting.find(|reason| reason.ends_consent() && counts(*reason)).filter(|_| !self.fails(Check::Request))
    }

    /// When to ask again, if the call is denied only for reasons that will pass.
    pub fn recheck_at(&self) -> Option<Time> {
        let denials = self.findings.iter().filter(|finding| finding.reason() != Reason::ConsentPending);
        denials.map(|finding| finding.until).collect::<Option<Vec<Time>>>()?.into_iter().max()
    }
}

/// One evaluation under way.
struct Inquiry<'a> {
    case: &'a Case,
    stage: Stage,
    parts: &'a Parts<'a>,
    intent: &'a Intent,
    contract: &'a Contract,
    now: Time,
    result: Evaluation,
}

impl<'a> Inquiry<'a> {
    /// Whether `time` is yet to come. Every comparison with the clock goes through here, to set `valid_until`.
    fn before(&mut self, time: Time) -> bool {
        let before = self.now < time;
        if before {
            self.result.valid_until = Some(self.result.valid_until.map_or(time, |until| until.min(time)));
        }
        before
    }

    fn deny(&mut self, reason: Reason) {
        self.deny_for(reason, "", None);
    }

    /// `until` marks a reason that will pass.
    fn deny_for(&mut self, reason: Reason, subject: &str, until: Option<Time>) {
        let finding = Finding { reason: reason.into(), subject: subject.to_owned(), until };
        if !self.result.findings.contains(&finding) {
            self.result.findings.push(finding);
        }
    }

    /// When to look again at something that has no time of its own: 5 s at first, doubling up to 320 s.
    fn soon(&self) -> Option<Time> {
        Some(self.now + Span::seconds(5 << self.intent.rechecks.min(6)))
    }

    fn fact(&self, source: &str, resource: &str) -> Option<&'a Fact> {
        find_fact(&self.case.facts, source, resource)
    }
}

pub(super) fn find_fact<'a>(facts: &'a [Fact], source: &str, resource: &str) -> Option<&'a Fact> {
    facts.iter().find(|fact| fact.source == source && fact.resource == resource)
}

pub fn evaluate(case: &Case, stage: Stage, parts: &Parts) -> Evaluation {
    let (intent, contract, now) = (case.intent(), parts.tool.contract(), case.now.unwrap_or_default());
    let mut inquiry = Inquiry { case, stage, parts, intent, contract, now, result: Evaluation::default() };

    request::check(&mut inquiry);
    run::check(&mut inquiry);
    identity::check(&mut inquiry);
    mapping::check(&mut inquiry);
    effect::check(&mut inquiry);
    // The rest ask whether the call may go ahead, which means nothing once it has.
    if intent.effect().completed_at.is_none() {
        preconditions::check(&mut inquiry);
        let evidence = evidence::check(&mut inquiry);
        policy::check(&mut inquiry, &evidence);
        budget::check(&mut inquiry);
        // Last, because a question is raised only if nothing else denies.
        consent::check(&mut inquiry);
    }

    let mut result = inquiry.result;
    result.findings.sort_by_key(|finding| finding.reason);
    result.outcome = match result.findings.as_slice() {
        [] => Outcome::Allow,
        [only] if only.reason() == Reason::ConsentPending => Outcome::Pending,
        _ => Outcome::Deny,
    };
    result
}
