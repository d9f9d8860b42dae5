//! Effects, leases, unknown outcomes and suspension.

use finalgate::{Client, model::Error};
use serde_json::Value;

use super::prelude::*;

on_both_stores!(
    a_derived_effect_happens_once_across_runs_and_another_run_learns_only_when,
    an_effect_past_its_lifetime_can_happen_again_under_a_new_idempotency_key,
    a_lapsed_lease_blocks_the_next_attempt_until_a_person_has_looked,
    an_idempotency_key_makes_the_same_call_safe_to_retry_while_the_provider_remembers_it,
    a_late_report_settles_only_its_own_attempt,
    a_status_query_that_finds_nothing_counts_only_once_the_call_must_have_ended,
    a_read_whose_outcome_is_unknown_can_simply_be_tried_again,
    heartbeats_keep_a_lease_up_to_the_longest_call,
    a_conflict_stops_the_intent,
    a_row_that_waited_too_long_is_voided_and_frees_its_effect,
    doing_it_by_hand_completes_the_effect_and_never_makes_an_allow,
    resuming_needs_no_new_consent_or_charge_and_takes_a_new_fence,
    a_question_is_not_answered_by_resuming_and_a_long_suspension_becomes_unknown,
);

fn contract(more: Value) -> Value {
    let mut contract = waived();
    contract.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    contract
}

async fn reconcile(
    by: &Client,
    of: &pb::Dispatch,
    state: AttemptState,
    status_query: bool,
) -> Result<IntentState, Error> {
    let request: pb::ReconcileRequest =
        message!("intentId": of.intent_id, "attempt": of.attempt, "state": state, "statusQuery": status_query);
    answer(by.gate().reconcile(request).await).map(|response| response.state())
}

async fn resume(shop: &Shop, of: &pb::Dispatch) -> Result<pb::ResumeResponse, Error> {
    let request: pb::ResumeRequest = message!("intentId": of.intent_id, "attempt": of.attempt, "digest": of.digest);
    answer(shop.worker.gate().resume(request).await)
}

async fn a_derived_effect_happens_once_across_runs_and_another_run_learns_only_when(world: World) {
    let mut shop = Shop::open(world, contract(json!({"effectKey": "'refund/' + args.order"})), json!({})).await;
    let dispatch = shop.call(json!({"amount": 1, "order": "a"})).await.dispatch.unwrap();
    assert_eq!(shop.call(json!({"amount": 2, "order": "a"})).await.reasons(), [Reason::EffectInProgress]);
    ok(shop
        .worker
        .gate()
        .report(pb::ReportRequest { result: "r".into(), ..report_request(&dispatch, AttemptState::Succeeded) })
        .await);
    assert_eq!(shop.call(json!({"amount": 2, "order": "a"})).await.verdict().result(), "r");

    shop.run = shop.start(&shop.worker, message!()).await;
    let other = shop.call(json!({"amount": 1, "order": "a"})).await;
    assert_eq!(other.reasons(), [Reason::EffectCompleted]);
    assert_eq!((other.verdict().completed_at.is_some(), &other.verdict().result), (true, &None));
    assert_eq!(shop.call(json!({"amount": 1, "order": "b"})).await.outcome(), Outcome::Allow);
    assert_eq!(shop.call(json!({"amount": 1})).await.reasons(), [Reason::ExpressionError]);
}

async fn an_effect_past_its_lifetime_can_happen_again_under_a_new_idempotency_key(world: World) {
    let shop =
        Shop::open(world, contract(json!({"effectKey": "args.order", "effectLifetime": "100s"})), json!({})).await;
    let intent = shop.prepare(json!({"amount": 1, "order": "a"})).await;
    let first = shop.allowed(&intent).await;
    shop.report(&first, AttemptState::Succeeded).await;
    assert_eq!(shop.call(json!({"amount": 1, "order": "a"})).await.reasons(), [Reason::EffectCompleted]);
    shop.wait(101).await;
    assert_eq!(shop.gate(&intent).await.reasons(), [Reason::EffectCompleted]);
    let second = shop.call(json!({"amount": 1, "order": "a"})).await;
    assert_eq!(second.verdict().completed_at, None);
    let second = second.dispatch.unwrap();
    assert!(second.idempotency_key != first.idempotency_key && second.fence > first.fence);
}

async fn a_lapsed_lease_blocks_the_next_attempt_until_a_person_has_looked(world: World) {
    let shop = Shop::open(world, json!({}), json!({})).await;
    let intent = shop.approved(json!({"amount": 1})).await;
    let lost = shop.allowed(&intent).await;
    assert_eq!(
        reconcile(&shop.admin, &lost, AttemptState::Failed, false).await.unwrap_err().reason,
        ErrorReason::WrongState
    );
    shop.wait(71).await;
    assert_eq!(shop.state(&intent).await, IntentState::OutcomeUnknown);
    assert_eq!(shop.gate(&intent).await.reasons(), [Reason::EffectUnknown]);
    assert_eq!(shop.unknown().await, 1);

    assert_eq!(
        reconcile(&shop.worker, &lost, AttemptState::Failed, false).await.unwrap_err().reason,
        ErrorReason::NotEntitled
    );
    assert_eq!(
        reconcile(&shop.worker, &lost, AttemptState::Failed, true).await.unwrap_err().reason,
        ErrorReason::WrongState
    );
    assert_eq!(reconcile(&shop.reviewer, &lost, AttemptState::Failed, false).await, Ok(IntentState::Failed));
    let second = shop.allowed(&intent).await;
    assert_eq!((second.attempt, second.fence, shop.unknown().await), (2, 2, 0));
}

async fn an_idempotency_key_makes_the_same_call_safe_to_retry_while_the_provider_remembers_it(world: World) {
    let more = json!({"idempotencyKeys": true, "idempotencyWindow": "1000s", "effectKey": "args.order"});
    let shop = Shop::open(world, contract(more), json!({})).await;
    let intent = shop.prepare(json!({"amount": 1, "order": "a"})).await;
    let first = shop.allowed(&intent).await;
    shop.wait(71).await;
    assert_eq!(shop.call(json!({"amount": 2, "order": "a"})).await.reasons(), [Reason::EffectUnknown]);
    let second = shop.allowed(&intent).await;
    assert_eq!(second.idempotency_key, first.idempotency_key);
    shop.report(&second, AttemptState::Failed).await;
    shop.wait(860).await;
    assert_eq!(shop.gate(&intent).await.reasons(), [Reason::EffectUnknown]);
}

async fn a_late_report_settles_only_its_own_attempt(world: World) {
    let shop = Shop::open(world, contract(json!({"idempotencyKeys": true})), json!({})).await;
    let intent = shop.prepare(json!({"amount": 1})).await;
    let first = shop.allowed(&intent).await;
    shop.wait(71).await;
    shop.report(&shop.allowed(&intent).await, AttemptState::Unknown).await;
    assert_eq!(shop.report(&first, AttemptState::Failed).await, IntentState::OutcomeUnknown);
    assert_eq!(shop.unknown().await, 1);

    let third = shop.allowed(&intent).await;
    assert_eq!(shop.report(&third, AttemptState::Succeeded).await, IntentState::Succeeded);
    assert_eq!(shop.unknown().await, 0);
    assert_eq!(
        refused(shop.worker.gate().report(report_request(&third, AttemptState::Failed)).await),
        ErrorReason::WrongState
    );
}

async fn a_status_query_that_finds_nothing_counts_only_once_the_call_must_have_ended(world: World) {
    let budgets = json!({"budgets": [{"name": "queries", "measure": "MEASURE_STATUS_QUERIES", "limit": 2}]});
    let shop = Shop::open(world, contract(json!({"statusQueries": true})), budgets).await;
    let lost = shop.call(json!({"amount": 1})).await.dispatch.unwrap();
    shop.report(&lost, AttemptState::Unknown).await;
    let query = async || {
        ok(shop
            .worker
            .gate()
            .query_status(pb::QueryStatusRequest { intent_id: lost.intent_id.clone(), attempt: 1 })
            .await)
    };

    let early = query().await;
    assert_eq!(early.idempotency_key, lost.idempotency_key);
    shop.wait(71).await;
    assert_eq!(reconcile(&shop.worker, &lost, AttemptState::Failed, true).await, Ok(IntentState::OutcomeUnknown));
    assert!(query().await.allowed);
    let slow: pb::ReconcileRequest = message!("intentId": lost.intent_id, "attempt": 1, "state": AttemptState::Failed, "statusQuery": true, "queriedAt": early.queried_at);
    assert_eq!(ok(shop.worker.gate().reconcile(slow).await).state(), IntentState::OutcomeUnknown);
    assert!(!query().await.allowed);
    assert_eq!(reconcile(&shop.worker, &lost, AttemptState::Failed, true).await, Ok(IntentState::Failed));
}

async fn a_read_whose_outcome_is_unknown_can_simply_be_tried_again(world: World) {
    let shop = Shop::open(world, json!({"effect": "EFFECT_CLASS_READ"}), json!({})).await;
    let intent = shop.prepare(json!({"amount": 1})).await;
    shop.allowed(&intent).await;
    shop.wait(71).await;
    assert_eq!((shop.allowed(&intent).await.attempt, shop.unknown().await), (2, 0));
}

async fn heartbeats_keep_a_lease_up_to_the_longest_call(world: World) {
    let shop = Shop::open(world, contract(json!({"lease": "20s", "longestCall": "60s"})), json!({})).await;
    let dispatch = shop.call(json!({"amount": 1})).await.dispatch.unwrap();
    assert!(shop.heartbeat(&pb::Dispatch { fence: 9, ..dispatch.clone() }).await.cancel);
    for _ in 0..4 {
        shop.wait(16).await;
        assert!(!shop.heartbeat(&dispatch).await.cancel);
    }
    shop.wait(16).await;
    assert!(shop.heartbeat(&dispatch).await.cancel);
    assert_eq!(shop.report(&dispatch, AttemptState::Succeeded).await, IntentState::Succeeded);
}

async fn a_conflict_stops_the_intent(world: World) {
    let shop = Shop::open(world, json!({}), json!({})).await;
    let intent = shop.approved(json!({"amount": 1})).await;
    shop.report(&shop.allowed(&intent).await, AttemptState::Conflict).await;
    assert_eq!(shop.gate(&intent).await.reasons(), [Reason::ConflictReported]);
}

async fn a_row_that_waited_too_long_is_voided_and_frees_its_effect(world: World) {
    let shop = Shop::open(world, contract(json!({"effectKey": "args.order"})), json!({})).await;
    let intent = shop.prepare(json!({"amount": 1, "order": "a"})).await;
    shop.enqueue(&intent).await;
    shop.enqueue(&shop.prepare(json!({"amount": 1, "order": "b"})).await).await;
    shop.wait(301).await;
    assert_eq!(shop.state(&intent).await, IntentState::Failed);
    assert_eq!(shop.call(json!({"amount": 2, "order": "a"})).await.outcome(), Outcome::Allow);
    let claimed = shop.claim().await;
    assert_eq!((claimed.dispatches.len(), claimed.voided), (0, 1));
}

async fn doing_it_by_hand_completes_the_effect_and_never_makes_an_allow(world: World) {
    let shop = Shop::open(
        world,
        json!({"effectKey": "args.order"}),
        json!({"policy": "forbid (principal, action, resource);"}),
    )
    .await;
    let denied = shop.prepare(json!({"amount": 1, "order": "a"})).await;
    let request: pb::RecordManualEffectRequest = message!("intentId": denied.intent_id, "note": "paid at the desk");
    assert_eq!(
        refused(shop.person("eve", &[]).await.review().record_manual_effect(request.clone()).await),
        ErrorReason::NotEntitled
    );
    ok(shop.reviewer.review().record_manual_effect(request).await);
    shop.publish(PERMIT_ALL).await;
    assert_eq!(shop.gate(&denied).await.reasons(), [Reason::EffectCompleted]);
    assert_eq!(shop.prepare(json!({"amount": 2, "order": "a"})).await.reasons(), [Reason::EffectCompleted]);
}

async fn resuming_needs_no_new_consent_or_charge_and_takes_a_new_fence(world: World) {
    let facts = json!({"repo": {"source": "git", "pin": "PIN_KIND_REVISION"}});
    let budgets = ["EFFECTS", "ATTEMPTS"]
        .map(|measure| json!({"name": measure, "measure": format!("MEASURE_{measure}"), "limit": 1}));
    let shop = Shop::open(world, json!({"facts": facts}), json!({"budgets": budgets})).await;
    shop.observe(json!({"source": "git", "resource": "pay", "revision": "1"})).await;
    let intent = shop.approved(json!({"amount": 1})).await;
    let first = shop.allowed(&intent).await;
    let revisions = [("repo".to_owned(), "2".to_owned())].into();
    ok(shop
        .worker
        .gate()
        .report(pb::ReportRequest { revisions, ..report_request(&first, AttemptState::Suspended) })
        .await);
    shop.observe(json!({"source": "git", "resource": "pay", "revision": "2"})).await;
    shop.wait(3600).await;

    // A suspension is no question, and a replayed gate neither resumes it nor spoils it.
    let as_consent = shop.reviewer.review().answer(answer_request(&intent, Choice::Decline)).await;
    assert_eq!(refused(as_consent), ErrorReason::QuestionClosed);
    assert_eq!(shop.gate(&intent).await.reasons()[0], Reason::EffectInProgress);
    let second = resume(&shop, &first).await.unwrap().dispatch.unwrap();
    assert_eq!((second.attempt, second.fence), (1, 2));
    assert_eq!(resume(&shop, &first).await.unwrap_err().reason, ErrorReason::WrongState);
    assert_eq!(
        refused(shop.worker.gate().report(report_request(&first, AttemptState::Failed)).await),
        ErrorReason::WrongState
    );

    shop.report(&second, AttemptState::Suspended).await;
    shop.observe(json!({"source": "git", "resource": "pay", "revision": "3"})).await;
    assert_eq!(resume(&shop, &second).await.unwrap().reasons(), [Reason::RevisionChanged]);
}

async fn a_question_is_not_answered_by_resuming_and_a_long_suspension_becomes_unknown(world: World) {
    let shop = Shop::open(world, json!({"suspendTimeout": "100s"}), json!({})).await;
    let intent = shop.prepare(json!({"amount": 1})).await;
    let imagined = pb::Dispatch {
        intent_id: intent.intent_id.clone(),
        attempt: 1,
        digest: intent.digest.clone(),
        ..Default::default()
    };
    assert_eq!(resume(&shop, &imagined).await.unwrap_err().reason, ErrorReason::NotFound);

    shop.confirm(&shop.reviewer, &intent).await;
    let dispatch = shop.allowed(&intent).await;
    assert_eq!(shop.report(&dispatch, AttemptState::Suspended).await, IntentState::Suspended);
    shop.wait(101).await;
    assert_eq!(shop.report(&dispatch, AttemptState::Suspended).await, IntentState::OutcomeUnknown);
    assert_eq!(resume(&shop, &dispatch).await.unwrap_err().reason, ErrorReason::WrongState);
}
