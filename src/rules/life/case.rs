//! Gathering all that an evaluation reads.

use super::{Call, authority::Authority, ledger};
use crate::{
    canonical::{Digest, consequence_digest},
    model::Result,
    pb::{Case, Charge, Fact, Intent, Measure, Presented, SwitchScope},
    rules::{
        checks::find_fact,
        state::{Tx, keys},
    },
};

/// The sum of a tool's row and the kill switches over it.
pub struct Switches {
    /// Empty if the tool was removed.
    pub revision: String,
    /// Grows with every change of revision and every switch thrown, and so never returns to an earlier value.
    pub generation: u32,
    pub disabled: bool,
    pub unhealthy: bool,
}

impl Switches {
    pub fn over(tx: &mut Tx, tool: &str, connection: &str) -> Self {
        let row = tx.get(&keys::tool(tool)).unwrap_or_default();
        let mut sum =
            Self { revision: row.revision.clone(), generation: row.generation, disabled: false, unhealthy: false };
        for (scope, name) in
            [(SwitchScope::Tenant, ""), (SwitchScope::Connection, connection), (SwitchScope::Tool, tool)]
        {
            if let Some(switch) = tx.get(&keys::switch(scope, name)) {
                sum.generation += switch.generation;
                sum.disabled |= switch.disabled;
                sum.unhealthy |= switch.unhealthy;
            }
        }
        sum
    }
}

/// The facts that the call's contract requires, of those that exist.
pub fn required_facts(tx: &mut Tx, call: &Call) -> Vec<Fact> {
    let (intent, contract) = (&call.intent, call.contract());
    let of_rules = contract.facts.iter().map(|(name, rule)| (&rule.source, rule.resource_of(name, intent.evaluated())));
    let artifacts = &intent.consequence().artifacts;
    let of_artifacts = contract
        .artifact_source
        .iter()
        .flat_map(|source| artifacts.iter().map(move |it| (source, it.address.as_str())));
    let mut facts = Vec::new();
    for (source, resource) in of_rules.chain(of_artifacts) {
        if find_fact(&facts, source, resource).is_none() {
            facts.extend(tx.copy(&keys::fact(source, resource)));
        }
    }
    facts
}

/// `held` is what the attempt under recheck has been charged for its own try.
pub fn gather(
    tx: &mut Tx,
    call: &Call,
    presented: Presented,
    arguments: Option<&str>,
    held: &[Charge],
) -> Result<Case> {
    let (intent, consequence) = (&call.intent, call.intent.consequence());
    let run = call.run(tx)?;
    let mut authority = Authority::of(tx, &run);
    for review in intent.question.iter().flat_map(|question| &question.reviews) {
        authority.include(tx, &review.reviewer);
    }
    let switches = Switches::over(tx, &consequence.tool, call.contract().connection_name());
    let shared_effect = call.shared_effect(tx).as_deref().cloned();
    let facts = required_facts(tx, call);
    let budgets = ledger::lines(tx, call, &run, held, |measure| measure != Measure::StatusQueries)?;
    let policy_revision = tx.tenant_row().policy_revision.clone();
    tx.loaded()?;

    let arguments_intact = arguments.is_some_and(|text| Digest::of(text).to_string() == consequence.arguments_digest)
        && consequence_digest(consequence).to_string() == intent.digest;
    Ok(Case {
        now: Some(tx.now()),
        presented: Some(presented),
        intent: Some(for_the_log(intent)),
        run: Some(run),
        chain: authority.chain,
        principals: authority.principals,
        mapping_revision: switches.revision,
        mapping_generation: switches.generation,
        disabled: switches.disabled,
        unhealthy: switches.unhealthy,
        shared_effect,
        facts,
        policy_revision,
        arguments_intact,
        receipt_intact: tx.keys.receipt_is_intact(intent)?,
        budgets,
    })
}

/// The intent without what comes from its arguments, which must be erasable, or what no check reads.
fn for_the_log(intent: &Intent) -> Intent {
    let mut intent = intent.clone();
    intent.content.clear();
    intent.checkpoint.clear();
    intent.evaluated.iter_mut().for_each(|evaluated| evaluated.derived.clear());
    if let Some(question) = &mut intent.question {
        question.reviews.iter_mut().for_each(|review| review.note.clear());
        question.receipt.iter_mut().for_each(|receipt| receipt.mac.clear());
    }
    intent
}
