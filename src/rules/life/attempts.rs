//! Making, leasing and dispatching attempts. Each of these takes an [`Allowed`].

use super::{Allowed, Call, ledger};
use crate::{
    canonical::Digest,
    model::{Span, Time},
    pb::{Attempt, AttemptState, Dispatch, Effect, OpenAttempt},
    rules::state::{Tx, keys},
};

/// Consumes the receipt and makes the next outbox row, which waits for an adapter unless it is then leased.
pub fn begin(tx: &mut Tx, call: &mut Call, allowed: &Allowed) -> Attempt {
    let now = tx.now();
    if let Some(receipt) = call.intent.question.as_mut().and_then(|question| question.receipt.as_mut()) {
        receipt.consumed_at.get_or_insert(now);
    }
    // The key's last completion has outlived its lifetime, or the call would not have been allowed.
    call.change_shared_effect(tx, |effect| {
        if effect.completed_at.is_some() {
            let open = std::mem::take(&mut effect.open);
            *effect = Effect { epoch: effect.epoch + 1, fence: effect.fence, open, ..Effect::default() };
        }
    });
    call.intent.attempts += 1;
    call.intent.denied_for.clear();
    let mut attempt = Attempt {
        intent_id: call.intent.id().to_owned(),
        number: call.intent.attempts,
        state: AttemptState::Queued.into(),
        connection: call.contract().connection_name().to_owned(),
        decision_id: allowed.decision_id.to_owned(),
        token_id: allowed.case.presented().token_id.clone(),
        request_id: allowed.case.presented().request_id.clone(),
        queued: !allowed.case.presented().executes,
        queued_at: (!allowed.case.presented().executes).then_some(now),
        deadline: Some(now + call.contract().queue_timeout()),
        bytes: u32::try_from(allowed.arguments.len()).unwrap_or(u32::MAX),
        ..Attempt::default()
    };
    charge(tx, call, &mut attempt, allowed);
    attempt
}

/// Makes the charges those that the allow counted on. They differ from earlier ones if a window or a budget changed.
pub fn charge(tx: &mut Tx, call: &mut Call, attempt: &mut Attempt, allowed: &Allowed) {
    call.intent.reserved_until = None;
    ledger::recharge(tx, &mut call.intent.charges, &allowed.case.budgets, |measure| !ledger::is_per_try(measure));
    ledger::recharge(tx, &mut attempt.charges, &allowed.case.budgets, ledger::is_per_try);
}

/// Gives the attempt to the caller under a new fencing number.
pub fn lease(tx: &mut Tx, call: &mut Call, attempt: &mut Attempt, allowed: &Allowed) -> Dispatch {
    let now = tx.now();
    let start_by = now + call.contract().start_within();
    // A commit that is held up must not hand out a lease that is already useless.
    tx.before(start_by.max(now + Span::seconds(2)));

    let fence = call.shared_effect(tx).map_or(call.intent.effect().fence, |shared| shared.fence) + 1;
    call.change_effects(tx, |effect| effect.fence = fence);
    attempt.set_state(AttemptState::Leased);
    attempt.holder.clone_from(&allowed.case.presented().principal);
    attempt.fence = fence;
    (attempt.leased_at, attempt.start_by) = (Some(now), Some(start_by));
    attempt.deadline = Some(start_by + call.contract().lease());
    dispatch(tx, call, attempt, allowed)
}

pub fn dispatch(tx: &mut Tx, call: &Call, attempt: &Attempt, allowed: &Allowed) -> Dispatch {
    let contract = call.contract();
    let mut dispatch = Dispatch {
        intent_id: attempt.intent_id.clone(),
        attempt: attempt.number,
        fence: attempt.fence,
        tool: call.intent.consequence().tool.clone(),
        arguments: allowed.arguments.to_owned(),
        digest: call.intent.digest.clone(),
        consequence: call.intent.consequence.clone(),
        idempotency_key: idempotency_key(tx, call),
        connection: attempt.connection.clone(),
        destination: contract.destination().to_owned(),
        adapter_version: contract.adapter_version().to_owned(),
        credentials: contract.credentials.clone(),
        start_by: attempt.start_by,
        start_within: attempt.start_by.map(|time| time - tx.now()),
        lease_until: attempt.deadline,
        permit: String::new(),
        decision_id: allowed.decision_id.to_owned(),
    };
    if let Some(audience) = &contract.permit_audience {
        dispatch.permit = tx.keys.permit(tx.tenant, audience, &dispatch);
    }
    dispatch
}

/// The same for every attempt at one effect.
pub fn idempotency_key(tx: &mut Tx, call: &Call) -> String {
    let key = &call.intent.evaluated().effect_key;
    if key.is_empty() {
        return call.intent.id().to_owned();
    }
    let epoch = call.shared_effect(tx).map_or(0, |effect| effect.epoch);
    Digest::of(format!("{}/{epoch}/{key}", tx.tenant)).to_string()
}

/// From this time on, the attempt can't still be on its way to the provider.
pub fn quiet_at(call: &Call, attempt: &Attempt) -> Time {
    attempt.start_by.unwrap_or_default() + call.contract().longest_call()
}

/// Writes the attempt, and makes the intent's and the effect's summaries of it agree.
pub fn save(tx: &mut Tx, call: &mut Call, attempt: Attempt) {
    if attempt.number == call.intent.attempts {
        call.intent.attempt_state = attempt.state;
    }
    let contract = call.contract();
    // A retry has to reach the provider while it still remembers the first try.
    let margin = contract.start_within() + contract.longest_call();
    let remembered = attempt.leased_at.zip(contract.idempotency_window()).map(|(at, window)| at + (window - margin));
    let entry = attempt.retired_at.is_none().then(|| OpenAttempt {
        intent_id: attempt.intent_id.clone(),
        number: attempt.number,
        live_until: attempt.deadline.filter(|_| attempt.state() != AttemptState::Unknown),
        repeatable_until: remembered,
    });
    call.change_effects(tx, |effect| {
        let is_this = |open: &OpenAttempt| open.intent_id == attempt.intent_id && open.number == attempt.number;
        let first = effect.open.iter().find(|open| is_this(open)).and_then(|open| open.repeatable_until);
        effect.open.retain(|open| !is_this(open));
        effect.open.extend(entry.clone().map(|it| OpenAttempt { repeatable_until: first.or(remembered), ..it }));
    });
    tx.insert(&keys::attempt(&attempt.intent_id, attempt.number), attempt);
}
