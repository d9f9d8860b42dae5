//! The operators' pages.

use super::*;

async fn admin(world: &World) -> Visitor {
    Visitor::signed_in(&world.url, &world.tokens[0]).await
}

#[tokio::test]
async fn an_admin_settles_an_unknown_outcome_without_reading_its_arguments() {
    let shop = shop().await;
    let (admin, intent) = (admin(&shop).await, shop.approved(json!({"amount": 5, "note": "private"})).await);
    let dispatch = shop.allowed(&intent).await;
    shop.report(&dispatch, AttemptState::Unknown).await;
    assert_eq!(admin.get("/").await.header("location"), "/unknown");
    assert!(!admin.get("/unknown").await.says(200, &dispatch.idempotency_key).body.contains("private"));
    admin.get(&page_of(&intent)).await.says(403, "grant");

    let (path, finding) =
        (format!("{}/settle", page_of(&intent)), [("attempt", "1"), ("state", "ATTEMPT_STATE_SUCCEEDED")]);
    Visitor::signed_in(&shop.url, &shop.tokens[3]).await.post(&path, &finding).await.says(403, "grant");
    assert_eq!(admin.post(&path, &finding).await.status, 303);
    assert_eq!(shop.state(&intent).await, IntentState::Succeeded);
}

#[tokio::test]
async fn budgets_show_their_use_and_a_granted_request_raises_the_limit() {
    let budgets = json!([
        {"name": "orders", "measure": "MEASURE_CALLS", "limit": 1, "per": ["resource"], "calendar": "CALENDAR_MONTH"},
        {"name": "all", "measure": "MEASURE_CALLS", "limit": 50},
    ]);
    let contract = json!({"consent": "CONSENT_MODE_WAIVED", "resource": "args.order"});
    let shop = Shop::open(World::new().await, contract, json!({"budgets": budgets})).await;
    shop.call(json!({"amount": 5, "order": "eu/o1"})).await;
    let denied = shop.call(json!({"amount": 6, "order": "eu/o1"})).await;
    let plea: pb::RequestBudgetRequest = message!("intentId": denied.intent_id, "budget": "orders", "amount": 3);
    let id = ok(shop.worker.gate().request_budget(plea).await).increase.unwrap().id;

    let admin = admin(&shop).await;
    let reply = admin.get("/budgets").await;
    reply.says(200, "3 more in orders, for eu/o1").says(200, "eu/o1 1 of 1").says(200, "In all 1 of 50");
    admin.post("/budgets", &[("id", &id), ("choice", "CHOICE_CONFIRM")]).await;
    admin.get("/budgets").await.says(200, "eu/o1 1 of 4");
}

#[tokio::test]
async fn a_kill_switch_is_lifted_only_for_the_configuration_that_was_shown() {
    let shop = shop().await;
    let (admin, target) = (admin(&shop).await, ("target", "SWITCH_SCOPE_TOOL:pay"));
    admin.post("/switches/disable", &[target, ("note", "an incident")]).await;
    assert_eq!(shop.call(json!({"amount": 5})).await.reasons(), [Reason::Disabled]);
    let digest = ok(shop.admin.admin().get_configuration(pb::GetConfigurationRequest {}).await).digest;
    admin.get("/switches").await.says(200, "an incident").says(200, &digest);
    admin.post("/switches/restore", &[target, ("digest", "another")]).await.says(400, "review that first");
    admin.post("/switches/restore", &[target, ("digest", &digest)]).await;
    admin.get("/switches").await.says(200, "No switch is thrown");
}

#[tokio::test]
async fn decisions_are_searched_and_denials_are_counted_by_reason() {
    let policy = format!("{PERMIT_ALL} forbid (principal, action, resource) when {{ context.args.amount > 9 }};");
    let shop =
        Shop::open(World::new().await, json!({"consent": "CONSENT_MODE_WAIVED"}), json!({"policy": policy})).await;
    for amount in 8..70 {
        shop.call(json!({"amount": amount})).await;
    }
    let auditor = Visitor::signed_in(&shop.url, &shop.tokens[3]).await;
    let rows = |reply: &Reply| reply.body.matches("data-row").count();
    let denials = shop.decisions().await.iter().filter(|it| it.outcome() == Outcome::Deny).count();
    let mut reply = auditor.get("/decisions?outcome=OUTCOME_DENY&tool=pay").await;
    let mut listed = rows(reply.says(200, &format!("Forbidden{denials}")));
    while let Some((before, _)) = reply.body.split_once("\">Older decisions") {
        let older = before.rsplit('"').next().unwrap().replace("&#38;", "&");
        reply = auditor.get(&older).await;
        listed += rows(&reply);
    }
    assert!(listed == denials && listed > 50, "{listed} of {denials}");
    assert_eq!(rows(&auditor.get("/decisions?tool=other").await), 0);
    auditor.get("/decisions?period=soon").await.says(400, "period:");
}
