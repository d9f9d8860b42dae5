//! Evaluations that the gate schedules for itself. A schedule holds a time and a token's id, never an allow.

use super::Judged;
use crate::{
    model::Time,
    pb::{Intent, Outcome, Recheck, Stage, TimerRow},
    rules::state::{Tx, keys},
};

/// After this many the gate stops trying, and the intent stays denied until someone asks again.
const MOST_RECHECKS: u32 = 50;

/// Has the sweeper look at the intent at `at`.
pub fn wake(tx: &mut Tx, intent: &Intent, at: Time) {
    let id = tx.new_id();
    tx.insert(&keys::timer(&id), TimerRow { intent_id: intent.id().to_owned(), at: Some(at) });
}

/// With an empty `token_id` the recheck only advises.
pub fn schedule(tx: &mut Tx, intent: &mut Intent, at: Time, token_id: String) {
    let sooner = |recheck: &Recheck| recheck.token_id == token_id && recheck.at.is_some_and(|set| set <= at);
    if intent.recheck.as_ref().is_some_and(sooner) {
        return;
    }
    intent.recheck = None;
    if intent.rechecks < MOST_RECHECKS {
        intent.rechecks += 1;
        intent.recheck = Some(Recheck { at: Some(at), token_id });
        wake(tx, intent, at);
    }
}

/// Sets, keeps or drops the intent's recheck as a decision requires.
pub fn follow(tx: &mut Tx, intent: &mut Intent, judged: &Judged) {
    let earlier = intent.recheck.as_ref().map_or("", |recheck| &recheck.token_id);
    let token_id = if judged.retry_token.is_empty() { earlier } else { &judged.retry_token }.to_owned();
    let enqueues = !token_id.is_empty();
    match (judged.evaluation.outcome, judged.evaluation.recheck_at()) {
        _ if matches!(judged.stage, Stage::Repeat | Stage::Resume) => {}
        (Outcome::Deny, Some(at)) if judged.stage != Stage::Advise => schedule(tx, intent, at, token_id),
        (Outcome::Pending, _) if enqueues => intent.recheck = Some(Recheck { at: None, token_id }),
        (Outcome::Allow, _) if enqueues && judged.stage.is_advisory() => schedule(tx, intent, tx.now(), token_id),
        _ => intent.recheck = None,
    }
}
