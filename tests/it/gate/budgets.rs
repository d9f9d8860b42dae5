//! Budgets: what is charged, when it comes back, and who shares a counter.

use finalgate::model::Span;
use serde_json::Value;

use super::prelude::*;

on_both_stores!(
    money_is_counted_exactly_and_what_cannot_be_is_denied,
    each_ending_gives_back_what_was_not_used,
    a_retry_costs_an_attempt_and_not_a_second_effect,
    a_report_of_actual_use_always_commits_even_past_the_limit,
    a_success_that_follows_word_of_a_failure_is_charged_again,
    reads_use_up_an_output_budget,
    each_value_of_a_key_has_its_own_counter_and_a_call_with_no_value_is_denied,
    a_window_resets_and_says_when_unless_the_call_could_never_fit,
    a_claim_disregards_its_own_charge_and_sees_a_lowered_limit,
    a_reservation_holds_room_until_it_is_used_replaced_or_expires,
    a_granted_increase_makes_room_in_one_counter_and_consent_has_waited,
);

fn contract() -> Value {
    json!({
        "consent": "CONSENT_MODE_WAIVED",
        "costs": {"cents": "units(args.amount, 2)"},
        "derived": {"customer": {"expression": "has(args.customer) ? args.customer : 'none'", "type": "VALUE_TYPE_STRING"}},
    })
}

/// One budget, named "cap".
fn cap(measure: &str, limit: i64, mut more: Value) -> Value {
    let unit = if measure == "COST" { "cents" } else { "" };
    let budget = json!({"name": "cap", "measure": format!("MEASURE_{measure}"), "limit": limit, "unit": unit});
    more.as_object_mut().unwrap().extend(budget.as_object().unwrap().clone());
    json!({"budgets": [more]})
}

/// What the counter holds, as a new call's record shows it.
async fn used(shop: &Shop) -> i64 {
    shop.prepare(json!({"amount": 0})).await;
    shop.decisions().await.pop().unwrap().case.unwrap().budgets[0].used
}

async fn money_is_counted_exactly_and_what_cannot_be_is_denied(world: World) {
    let shop = Shop::open(world, contract(), cap("COST", 2000, json!({}))).await;
    assert_eq!(shop.call(json!({"amount": 19.99})).await.outcome(), Outcome::Allow);
    for amount in [json!(-1), json!(0.001), json!(1e30)] {
        assert_eq!(shop.call(json!({"amount": amount})).await.reasons(), [Reason::CostInvalid], "{amount}");
    }
    let denial = shop.call(json!({"amount": 0.02})).await;
    assert_eq!(
        (denial.reasons(), denial.verdict().next_action()),
        (vec![Reason::BudgetExhausted], pb::NextAction::RequestBudget)
    );
    assert_eq!(shop.call(json!({"amount": 0.01})).await.outcome(), Outcome::Allow);
}

async fn each_ending_gives_back_what_was_not_used(world: World) {
    let shop = Shop::open(world, contract(), json!({})).await;
    for (measure, expected) in [
        // Queued, voided, failed, unknown, succeeded.
        ("CALLS", [1, 0, 1, 1, 1]),
        ("ATTEMPTS", [1, 1, 1, 1, 1]),
        ("EFFECTS", [1, 0, 0, 1, 1]),
        ("COST", [500, 0, 0, 500, 500]),
        ("CONCURRENCY", [1, 0, 0, 1, 0]),
        ("TIME", [60_000, 0, 7, 60_000, 7]),
    ] {
        shop.configure(contract(), cap(measure, 1_000_000, json!({}))).await;
        shop.enqueue(&shop.prepare(json!({"amount": 5})).await).await;
        let mut charged = vec![used(&shop).await];
        shop.wait(301).await;
        shop.sweep().await;
        charged.push(used(&shop).await);
        for state in [AttemptState::Failed, AttemptState::Unknown, AttemptState::Succeeded] {
            let before = used(&shop).await;
            let dispatch = shop.call(json!({"amount": 5})).await.dispatch.unwrap();
            ok(shop
                .worker
                .gate()
                .report(pb::ReportRequest { duration: Some(Span::micros(7000)), ..report_request(&dispatch, state) })
                .await);
            charged.push(used(&shop).await - before);
        }
        assert_eq!(charged, expected, "{measure}");
    }
}

async fn a_retry_costs_an_attempt_and_not_a_second_effect(world: World) {
    let mut retryable = contract();
    retryable["idempotencyKeys"] = json!(true);
    let limits = [("ATTEMPTS", 3), ("EFFECTS", 1), ("CALLS", 1), ("CONCURRENCY", 1)];
    let budgets = limits
        .map(|(measure, limit)| json!({"name": measure, "measure": format!("MEASURE_{measure}"), "limit": limit}));
    let shop = Shop::open(world, retryable, json!({"budgets": budgets})).await;
    let intent = shop.prepare(json!({"amount": 1})).await;
    for state in [AttemptState::Failed, AttemptState::Unknown, AttemptState::Failed] {
        shop.report(&shop.allowed(&intent).await, state).await;
    }
    let subjects =
        |it: pb::FinalGateResponse| it.decision.unwrap().reasons.into_iter().map(|it| it.subject).collect::<Vec<_>>();
    assert_eq!(subjects(shop.gate(&intent).await), ["ATTEMPTS"]);
    assert_eq!(subjects(shop.call(json!({"amount": 2})).await).len(), 4);
}

async fn a_report_of_actual_use_always_commits_even_past_the_limit(world: World) {
    let shop = Shop::open(world, contract(), cap("COST", 1000, json!({}))).await;
    for (state, actual, total) in
        [(AttemptState::Succeeded, 30, 30), (AttemptState::Failed, 5, 35), (AttemptState::Succeeded, 5000, 5035)]
    {
        let dispatch = shop.call(json!({"amount": 5})).await.dispatch.unwrap();
        let spent =
            |cents| pb::ReportRequest { costs: [("cents".into(), cents)].into(), ..report_request(&dispatch, state) };
        assert_eq!(refused(shop.worker.gate().report(spent(-1)).await), ErrorReason::InvalidField);
        ok(shop.worker.gate().report(spent(actual)).await);
        ok(shop.worker.gate().report(spent(actual)).await);
        assert_eq!(used(&shop).await, total);
    }
    assert_eq!(shop.call(json!({"amount": 0})).await.reasons(), [Reason::BudgetExhausted]);
}

async fn a_success_that_follows_word_of_a_failure_is_charged_again(world: World) {
    let shop = Shop::open(world, contract(), cap("COST", 1000, json!({}))).await;
    let dispatch = shop.call(json!({"amount": 5})).await.dispatch.unwrap();
    shop.report(&dispatch, AttemptState::Failed).await;
    assert_eq!(shop.report(&dispatch, AttemptState::Succeeded).await, IntentState::Succeeded);
    assert_eq!(used(&shop).await, 500);
}

async fn reads_use_up_an_output_budget(world: World) {
    let shop =
        Shop::open(world, json!({"effect": "EFFECT_CLASS_READ"}), cap("OUTPUT", 10, json!({"per": ["run"]}))).await;
    for _ in 0..2 {
        let dispatch = shop.call(json!({"amount": 1})).await.dispatch.unwrap();
        ok(shop
            .worker
            .gate()
            .report(pb::ReportRequest { result: "12345".into(), ..report_request(&dispatch, AttemptState::Succeeded) })
            .await);
    }
    assert_eq!(shop.call(json!({"amount": 1})).await.reasons(), [Reason::BudgetExhausted]);
}

async fn each_value_of_a_key_has_its_own_counter_and_a_call_with_no_value_is_denied(world: World) {
    let mut shop =
        Shop::open(world, contract(), cap("CALLS", 1, json!({"per": ["customer", "run", "principal", "tool"]}))).await;
    for _ in 0..2 {
        for (customer, reasons) in
            [("a", vec![]), ("b/c", vec![]), ("a", vec![Reason::BudgetExhausted]), ("", vec![Reason::CostInvalid])]
        {
            assert_eq!(shop.call(json!({"amount": 1, "customer": customer})).await.reasons(), reasons);
        }
        shop.run = shop.start(&shop.worker, message!()).await;
    }
}

async fn a_window_resets_and_says_when_unless_the_call_could_never_fit(world: World) {
    let shop = Shop::open(world, contract(), cap("COST", 100, json!({"window": "3600s"}))).await;
    shop.wait(3600 - shop.now().await.as_micros() / 1_000_000 % 3600).await;
    assert_eq!(shop.call(json!({"amount": 1})).await.outcome(), Outcome::Allow);
    let denial = shop.call(json!({"amount": 1})).await;
    assert_eq!(denial.verdict().next_action(), pb::NextAction::RecheckLater);
    assert_eq!(
        denial.verdict().recheck_at.unwrap().as_micros(),
        (shop.now().await.as_micros() / 3_600_000_000 + 1) * 3_600_000_000
    );
    assert_eq!(shop.call(json!({"amount": 2})).await.verdict().recheck_at, None);
    shop.wait(3600).await;
    assert_eq!(shop.call(json!({"amount": 1})).await.outcome(), Outcome::Allow);
}

async fn a_claim_disregards_its_own_charge_and_sees_a_lowered_limit(world: World) {
    let shop = Shop::open(world, contract(), cap("COST", 200, json!({}))).await;
    shop.enqueue(&shop.prepare(json!({"amount": 2})).await).await;
    let dispatch = shop.claim().await.dispatches.remove(0);
    assert_eq!(used(&shop).await, 200);
    shop.report(&dispatch, AttemptState::Refused).await;

    shop.enqueue(&shop.prepare(json!({"amount": 2})).await).await;
    shop.configure(contract(), cap("COST", 199, json!({}))).await;
    assert_eq!(shop.claim().await.voided, 1);
    assert_eq!(used(&shop).await, 0);
}

async fn a_reservation_holds_room_until_it_is_used_replaced_or_expires(world: World) {
    let shop = Shop::open(world, contract(), cap("COST", 1000, json!({}))).await;
    let reserve = async |key: &str, amount: u32| {
        let proposal = pb::Proposal {
            key: key.into(),
            reserve_for: Some(Span::seconds(60)),
            ..shop.proposal(json!({"amount": amount}))
        };
        shop.propose(proposal).await.unwrap()
    };
    let planned = reserve("a", 6).await;
    assert_eq!(reserve("b", 5).await.reasons(), [Reason::BudgetExhausted]);
    reserve("c", 4).await;
    reserve("c", 3).await;
    shop.allowed(&planned).await;
    assert_eq!(used(&shop).await, 900);
    shop.wait(61).await;
    shop.sweep().await;
    assert_eq!(used(&shop).await, 600);

    let doomed = reserve("d", 2).await;
    assert_eq!(used(&shop).await, 800);
    shop.publish("forbid (principal, action, resource);").await;
    shop.gate(&doomed).await;
    assert_eq!(used(&shop).await, 600);
}

async fn a_granted_increase_makes_room_in_one_counter_and_consent_has_waited(world: World) {
    let mut asking = contract();
    asking["consent"] = json!("CONSENT_MODE_ALWAYS");
    let shop = Shop::open(world, asking, cap("CALLS", 1, json!({"per": ["customer"]}))).await;
    let mut denied = Vec::new();
    for customer in ["a", "b"] {
        let arguments = json!({"amount": 1, "customer": customer});
        let (first, second) = (shop.approved(arguments.clone()).await, shop.approved(arguments).await);
        shop.allowed(&first).await;
        assert_eq!(shop.gate(&second).await.reasons(), [Reason::BudgetExhausted]);
        denied.push(second);
    }
    let plea: pb::RequestBudgetRequest = message!("intentId": denied[0].intent_id, "budget": "cap", "amount": 1);
    ok(shop.worker.gate().request_budget(plea).await);
    let open = ok(shop.admin.admin().list_budget_increases(pb::ListBudgetIncreasesRequest::default()).await).increases;
    let grant: pb::AnswerBudgetIncreaseRequest = message!("id": open[0].id, "choice": Choice::Confirm);
    for _ in 0..2 {
        ok(shop.admin.admin().answer_budget_increase(grant.clone()).await);
    }
    shop.allowed(&denied[0]).await;
    assert_eq!(shop.gate(&denied[1]).await.reasons(), [Reason::BudgetExhausted]);
    assert_eq!(shop.prepare(json!({"amount": 1, "customer": "a"})).await.reasons(), [Reason::BudgetExhausted]);
}
