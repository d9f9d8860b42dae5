//! How an attempt ends, and what that does to its effect and its charges.

use std::collections::BTreeMap;

use super::{Call, attempts, ledger, questions};
use crate::{
    canonical::Digest,
    model::{Result, Span},
    pb::{Attempt, AttemptChanged, AttemptState, Charge, Measure, QuestionState, log_entry::Event},
    rules::state::{Text, Tx, keys},
};

/// The news about an attempt. Use that isn't given stays as it was estimated.
#[derive(Default)]
pub struct Ending<'a> {
    pub state: AttemptState,
    pub cause: &'a str,
    pub note: &'a str,
    pub result: &'a str,
    pub costs: Option<&'a BTreeMap<String, i64>>,
    pub duration: Option<Span>,
    pub output: Option<i64>,
}

/// Ends an attempt whose deadline has passed. One that nobody claimed did nothing; any other may have.
pub fn lapse(tx: &mut Tx, intent_id: &str, number: u32) -> Result<()> {
    let mut call = Call::load(tx, intent_id)?;
    let attempt = call.attempt(tx, number)?;
    let state = if attempt.state() == AttemptState::Queued { AttemptState::Voided } else { AttemptState::Unknown };
    end(tx, &mut call, attempt, &Ending { state, cause: "deadline", ..Ending::default() })?;
    call.save(tx);
    Ok(())
}

pub fn end(tx: &mut Tx, call: &mut Call, mut attempt: Attempt, ending: &Ending) -> Result<()> {
    let succeeded = ending.state == AttemptState::Succeeded;
    let changed = AttemptChanged {
        number: attempt.number,
        state: ending.state.into(),
        cause: ending.cause.to_owned(),
        note: ending.note.to_owned(),
        result_digest: if succeeded { Digest::of(ending.result).to_string() } else { String::new() },
    };
    tx.log_about(&call.intent, Event::Attempt(changed));

    attempt.set_state(ending.state);
    let unknown = ending.state == AttemptState::Unknown;
    // Not knowing whether a read happened, or a second try at what is done, harms nothing.
    let moot = call.contract().is_read() || call.intent.effect().completed_at.is_some();
    if ending.state == AttemptState::Suspended || (unknown && !moot) {
        attempts::save(tx, call, attempt);
        return Ok(());
    }

    let voided = ending.state == AttemptState::Voided;
    ledger::close(tx, &mut attempt.charges, |charge| match charge.measure() {
        Measure::Attempts => Some(charge.amount),
        _ if voided => Some(0),
        Measure::Time => ending.duration.map(ledger::millis),
        _ => ending.output,
    });
    attempt.retired_at = Some(tx.now());
    attempts::save(tx, call, attempt);
    call.intent.own_revisions.clear();

    let spent =
        |charge: &Charge| ending.costs?.get(&charge.unit).copied().filter(|_| charge.measure() == Measure::Cost);
    if succeeded {
        charge_if_refunded(tx, call)?;
        ledger::close(tx, &mut call.intent.charges, spent);
        complete(tx, call, ending.result)?;
    } else if call.intent.is_under_way() {
        // Another attempt still answers for the estimates, so what this one spent comes on top.
        call.intent.charges.iter().for_each(|charge| tx.add(charge, spent(charge).unwrap_or(0)));
    } else {
        let ever_dispatched = call.intent.effect().fence > 0;
        ledger::close(tx, &mut call.intent.charges, |charge| match charge.measure() {
            Measure::Calls if ever_dispatched => None,
            Measure::Cost if unknown => None,
            _ => Some(spent(charge).unwrap_or(0)),
        });
    }
    Ok(())
}

/// A success that follows word of a failure finds the call's effect and cost given back, and takes them again.
fn charge_if_refunded(tx: &mut Tx, call: &mut Call) -> Result<()> {
    let refundable = |measure| matches!(measure, Measure::Effects | Measure::Cost);
    let held = call.intent.charges.iter().any(|charge| refundable(charge.measure()));
    let budgeted = tx.tenant_row().budgets.iter().any(|budget| refundable(budget.measure()));
    if budgeted && !held && call.intent.effect().completed_at.is_none() {
        let run = call.run(tx)?;
        let lines = ledger::lines(tx, call, &run, &[], refundable)?;
        for charge in lines.iter().map(|line| line.charge()).filter(|charge| !charge.counter.is_empty()) {
            tx.add(charge, charge.amount);
            call.intent.charges.push(charge.clone());
        }
    }
    Ok(())
}

/// Records that the effect has happened, unless that is known already.
pub fn complete(tx: &mut Tx, call: &mut Call, result: &str) -> Result<()> {
    if call.intent.effect().completed_at.is_some() {
        return Ok(());
    }
    let (now, consequence) = (tx.now(), call.intent.consequence().clone());
    call.change_effects(tx, |effect| {
        effect.completed_at = Some(now);
        effect.intent_id.clone_from(&consequence.intent_id);
        effect.run_id.clone_from(&consequence.run_id);
    });
    let expires_at = call.contract().effect_lifetime.map(|lifetime| now + lifetime);
    call.change_shared_effect(tx, |effect| effect.expires_at = expires_at);
    if !call.intent.erased {
        tx.insert(&keys::result(&consequence.intent_id), Text { text: result.to_owned(), stored_at: None });
    }

    // Earlier tries whose outcome is unknown have nothing left to decide.
    for open in call.intent.effect().open.clone().iter().filter(|open| open.live_until.is_none()) {
        let attempt = call.attempt(tx, open.number)?;
        attempts::save(tx, call, Attempt { retired_at: Some(now), ..attempt });
    }
    let kept = |charge: &Charge| Some(if charge.measure() == Measure::Concurrency { 0 } else { charge.amount });
    ledger::close(tx, &mut call.intent.charges, kept);
    (call.intent.recheck, call.intent.denied_for) = Default::default();
    questions::close(tx, &mut call.intent, QuestionState::Withdrawn);
    Ok(())
}
