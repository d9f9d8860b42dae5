//! A call from prepare to report, by either kind of dispatch.

use finalgate::canonical::consequence_digest;

use super::prelude::*;

on_both_stores!(
    a_confirmed_call_is_dispatched_once_with_the_bytes_that_the_reviewer_saw,
    an_adapter_claims_a_queued_call_and_reports_on_it,
);

async fn a_confirmed_call_is_dispatched_once_with_the_bytes_that_the_reviewer_saw(world: World) {
    let shop = Shop::open(world, json!({"credentials": ["bank"], "destination": "the bank"}), json!({})).await;
    let intent = shop.prepare(json!({"order": "o1", "amount": 5.0})).await;
    assert_eq!(intent.outcome(), Outcome::Pending);
    assert_eq!(shop.gate(&intent).await.outcome(), Outcome::Pending);

    let listed = ok(shop.reviewer.review().list_questions(pb::ListQuestionsRequest::default()).await).intents;
    assert_eq!(listed.len(), 1);
    assert_eq!(listed[0].arguments(), r#"{"amount":5,"order":"o1"}"#);
    assert_eq!(shop.confirm(&shop.reviewer, &intent).await.outcome(), Outcome::Allow);

    let dispatch = shop.allowed(&intent).await;
    assert_eq!(dispatch.arguments, listed[0].arguments());
    assert_eq!(consequence_digest(dispatch.consequence.as_ref().unwrap()).to_string(), intent.digest);
    assert_eq!((&*dispatch.destination, &dispatch.credentials), ("the bank", &vec!["bank".to_owned()]));
    assert_eq!(shop.gate(&intent).await.reasons(), [Reason::EffectInProgress]);

    let report = pb::ReportRequest { result: "paid".to_owned(), ..report_request(&dispatch, AttemptState::Succeeded) };
    assert_eq!(ok(shop.worker.gate().report(report).await).state(), IntentState::Succeeded);
    let again = shop.gate(&intent).await;
    assert_eq!((again.reasons(), again.verdict().result()), (vec![Reason::EffectCompleted], "paid"));
}

async fn an_adapter_claims_a_queued_call_and_reports_on_it(world: World) {
    let shop = Shop::open(world, json!({"adapterOnly": true}), json!({})).await;
    let intent = shop.approved(json!({"amount": 5})).await;
    assert_eq!(shop.gate(&intent).await.reasons(), [Reason::NotExecutor]);
    assert_eq!(shop.enqueue(&intent).await.verdict().state(), IntentState::VerifyingPermission);

    let claimed = shop.claim().await.dispatches;
    assert_eq!(claimed.iter().map(|it| &*it.arguments).collect::<Vec<_>>(), [r#"{"amount":5}"#]);
    assert_eq!(shop.state(&intent).await, IntentState::Executing);
    assert_eq!(shop.claim().await.dispatches, []);
    assert_eq!(shop.report(&claimed[0], AttemptState::Succeeded).await, IntentState::Succeeded);

    let stages: Vec<_> = shop.decisions().await.iter().map(pb::Decision::stage).collect();
    assert_eq!(stages, [pb::Stage::Prepare, pb::Stage::Answer, pb::Stage::Gate, pb::Stage::Gate, pb::Stage::Claim]);
}
