//! An intent as a person reads it.

use super::{Call, required_facts};
use crate::{
    model::Result,
    pb::IntentView,
    rules::{
        checks::preconditions,
        state::{Tx, keys},
    },
};

/// The view for a list: no result, no attempt, and the arguments only if they are short.
pub fn brief(tx: &mut Tx, call: &Call, most_bytes: usize) -> Result<IntentView> {
    let (intent, consequence, contract) = (&call.intent, call.intent.consequence(), call.contract());
    let run = call.run(tx)?;
    let key = keys::arguments(intent.id());
    let arguments = if tx.is_larger(&key, most_bytes) { None } else { tx.get(&key) };
    let facts = required_facts(tx, call);
    let broken = preconditions::broken(intent, contract, &facts);
    let tool = tx.get(&keys::tool(&consequence.tool)).filter(|row| row.revision == consequence.mapping_revision);
    Ok(IntentView {
        intent_id: intent.id().to_owned(),
        digest: intent.digest.clone(),
        state: intent.state_at(tx.now()).into(),
        run_id: run.id.clone(),
        requester: run.requester.clone(),
        worker: run.worker.clone(),
        purpose: run.purpose.clone(),
        tool: consequence.tool.clone(),
        description: tool.map(|row| row.description.clone()).unwrap_or_default(),
        destination: contract.destination().to_owned(),
        resource: intent.evaluated().resource.clone(),
        arguments: arguments.map(|arguments| arguments.text.clone()),
        artifacts: consequence.artifacts.clone(),
        pins: consequence.pins.clone(),
        broken_pins: broken.iter().map(|(pin, _)| pin.name.clone()).collect(),
        residual_risk: contract.residual_risk().to_owned(),
        question: intent.question.as_ref().map(|question| question.shown(tx.now())),
        reasons: intent.denied_for().map(|reason| reason.obstacle("")).collect(),
        attempt: None,
        result: None,
        recheck_at: intent.recheck_at(),
        replaces: intent.replaces.clone(),
        superseded_by: intent.superseded_by.clone(),
        created_at: intent.created_at,
    })
}

pub fn whole(tx: &mut Tx, call: &Call) -> Result<IntentView> {
    let id = call.intent.id();
    Ok(IntentView {
        attempt: tx.copy(&keys::attempt(id, call.intent.attempts)),
        result: tx.get(&keys::result(id)).map(|result| result.text.clone()),
        ..brief(tx, call, usize::MAX)?
    })
}
