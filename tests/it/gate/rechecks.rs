//! Evaluations that the gate schedules, and what the sweeper clears away.

use finalgate::model::Span;

use super::prelude::*;

on_both_stores!(
    a_rate_limit_schedules_a_new_evaluation_and_not_an_allow,
    an_approval_window_holds_a_call_that_asked_to_keep_trying,
    a_row_voided_for_a_passing_cause_is_queued_again_when_that_passes,
    a_question_that_a_claim_raises_requeues_the_call_once_it_is_confirmed,
    arguments_are_erased_after_their_time_and_can_never_be_dispatched,
);

async fn a_rate_limit_schedules_a_new_evaluation_and_not_an_allow(world: World) {
    let shop = Shop::open(world, json!({}), json!({})).await;
    let (kept, revoked) = (shop.approved(json!({"amount": 1})).await, shop.approved(json!({"amount": 2})).await);
    shop.enqueue(&kept).await;
    shop.enqueue(&revoked).await;
    let retry_at = Some(shop.now().await + Span::seconds(30));
    for dispatch in shop.claim().await.dispatches {
        let report = pb::ReportRequest { retry_at, ..report_request(&dispatch, AttemptState::RateLimited) };
        assert_eq!(ok(shop.worker.gate().report(report).await).state(), IntentState::ScheduledForRecheck);
    }
    let early = shop.gate(&kept).await;
    assert_eq!((early.reasons(), early.verdict().recheck_at), (vec![Reason::RateLimited], retry_at));
    shop.publish("permit (principal, action, resource) when { context.args.amount == 1 };").await;

    shop.wait(31).await;
    shop.sweep().await;
    let claimed: Vec<_> = shop.claim().await.dispatches.into_iter().map(|it| (it.intent_id, it.attempt)).collect();
    assert_eq!(claimed, [(kept.intent_id, 2)]);
    assert_eq!(shop.state(&revoked).await, IntentState::Denied);
}

async fn an_approval_window_holds_a_call_that_asked_to_keep_trying(world: World) {
    let shop = Shop::open(world, json!({}), json!({})).await;
    let (patient, plain) = (shop.prepare(json!({"amount": 1})).await, shop.prepare(json!({"amount": 2})).await);
    let request = pb::FinalGateRequest { enqueue: true, keep_trying: true, ..gate_request(&patient) };
    assert_eq!(shop.send(request).await.outcome(), Outcome::Pending);
    let not_before = Some(shop.now().await + Span::seconds(7200));
    for intent in [&patient, &plain] {
        let answered = ok(shop
            .reviewer
            .review()
            .answer(pb::AnswerRequest { not_before, ..answer_request(intent, Choice::Confirm) })
            .await);
        assert_eq!(
            (answered.reasons(), answered.verdict().state()),
            (vec![Reason::ConsentNotYetValid], IntentState::ScheduledForRecheck)
        );
    }
    assert_eq!(shop.enqueue(&plain).await.reasons(), [Reason::ConsentNotYetValid]);

    shop.wait(7201).await;
    shop.sweep().await;
    assert_eq!(
        (shop.state(&patient).await, shop.state(&plain).await),
        (IntentState::VerifyingPermission, IntentState::Ready)
    );
}

async fn a_row_voided_for_a_passing_cause_is_queued_again_when_that_passes(world: World) {
    let shop = Shop::open(world, json!({"facts": {"repo": {"source": "git", "maxAge": "10s"}}}), json!({})).await;
    let observe =
        async || shop.observe(json!({"source": "git", "resource": "pay", "observedAt": shop.now().await})).await;
    observe().await;
    let intent = shop.approved(json!({"amount": 1})).await;
    shop.enqueue(&intent).await;
    shop.wait(11).await;
    assert_eq!(shop.claim().await.voided, 1);

    let mut pauses = Vec::new();
    for _ in 0..2 {
        let pause = shop.view(&intent.intent_id).await.recheck_at.unwrap() - shop.now().await;
        pauses.push(pause);
        shop.advance(pause).await;
        shop.sweep().await;
    }
    assert_eq!(pauses, [Span::seconds(5), Span::seconds(10)]);
    shop.wait(20).await;
    observe().await;
    shop.sweep().await;
    assert_eq!(shop.claim().await.dispatches[0].attempt, 2);
}

async fn a_question_that_a_claim_raises_requeues_the_call_once_it_is_confirmed(world: World) {
    let shop = Shop::open(world, waived(), json!({})).await;
    let intent = shop.prepare(json!({"amount": 1})).await;
    shop.enqueue(&intent).await;
    shop.publish(&format!("{PERMIT_ALL} @ask forbid (principal, action, resource);")).await;
    assert_eq!(shop.claim().await.voided, 1);
    assert_eq!(shop.state(&intent).await, IntentState::WaitingForConsent);
    shop.confirm(&shop.reviewer, &intent).await;
    shop.sweep().await;
    assert_eq!(shop.claim().await.dispatches.len(), 1);
}

async fn arguments_are_erased_after_their_time_and_can_never_be_dispatched(world: World) {
    let shop = Shop::open(world, waived(), json!({})).await;
    let (old, unsent) =
        (shop.call(json!({"amount": 1})).await.dispatch.unwrap(), shop.prepare(json!({"amount": 2})).await);
    ok(shop
        .worker
        .gate()
        .report(pb::ReportRequest { result: "r".into(), ..report_request(&old, AttemptState::Succeeded) })
        .await);
    shop.wait(60).await;
    let young = shop.prepare(json!({"amount": 3})).await;
    shop.configure(waived(), json!({"settings": {"retainArguments": "100s"}})).await;
    shop.sweep().await;
    shop.wait(41).await;
    shop.sweep().await;

    let view = shop.view(&old.intent_id).await;
    assert_eq!((view.state(), view.arguments, view.result), (IntentState::Succeeded, None, None));
    assert_eq!(shop.gate(&unsent).await.reasons(), [Reason::ArgumentsUnavailable]);
    assert!(shop.view(&young.intent_id).await.arguments.is_some());
    ok(shop.admin.admin().erase(pb::EraseRequest { intent_id: young.intent_id.clone() }).await);
    assert_eq!(shop.view(&young.intent_id).await.arguments, None);
}

#[tokio::test]
async fn finished_outbox_rows_request_ids_and_old_windows_do_not_pile_up() {
    let budgets = json!({"budgets": [{"name": "hourly", "measure": "MEASURE_CALLS", "limit": 9, "window": "3600s"}]});
    let shop = Shop::open(World::new().await, waived(), budgets).await;
    shop.report(&shop.call(json!({"amount": 1})).await.dispatch.unwrap(), AttemptState::Succeeded).await;
    shop.call(json!({"amount": 2})).await;
    let left = async || -> Vec<String> {
        let kinds = "select split_part(key, '/', 1) from state where key ~ '^(attempt|request|counter)/' order by 1";
        sqlx::query_scalar(kinds).fetch_all(&mut shop.sql().await).await.unwrap()
    };
    assert!(left().await.len() >= 5);
    shop.wait(26 * 3600).await;
    shop.sweep().await;
    assert_eq!((left().await, shop.unknown().await), (["attempt", "request"].map(String::from).into(), 1));
}
