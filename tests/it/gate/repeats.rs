//! The caller's key, and repeated request ids.

use finalgate::client::request_id;

use super::prelude::*;

on_both_stores!(
    a_key_with_equal_content_finds_its_intent_and_answer_however_it_is_spelt,
    a_replayed_call_finds_its_intent_whatever_defaults_its_tool_has_by_then,
    a_key_with_other_content_supersedes_and_never_inherits_an_answer,
    a_key_whose_call_was_dispatched_refuses_other_content,
    a_dead_intent_is_replaced_only_by_a_prepare_that_says_so,
    a_replayed_checkpoint_gets_its_result_after_its_own_effect_moved_the_revision,
    a_repeated_request_gets_the_same_dispatch_and_is_charged_once,
    a_repeat_is_denied_once_its_dispatch_is_spent,
    a_repeat_never_returns_an_old_allow,
    configuration_must_be_what_was_prepared,
    a_declined_call_proposed_again_and_again_is_linked_and_then_stops_the_run,
    waiting_losing_a_race_and_retrying_the_transport_never_stop_a_run,
);

fn keyed(shop: &Shop, amount: u32) -> pb::Proposal {
    pb::Proposal { key: "call_1".to_owned(), ..shop.proposal(json!({"amount": amount})) }
}

async fn a_key_with_equal_content_finds_its_intent_and_answer_however_it_is_spelt(world: World) {
    let shop = Shop::open(world, json!({}), json!({})).await;
    let first = shop.propose(keyed(&shop, 1)).await.unwrap();
    shop.confirm(&shop.reviewer, &first).await;
    let again =
        shop.propose(pb::Proposal { arguments: "{ \"amount\": 1.0 }".to_owned(), ..keyed(&shop, 1) }).await.unwrap();
    assert_eq!((again.outcome(), &again.intent_id), (Outcome::Allow, &first.intent_id));
    let new_key = shop.propose(pb::Proposal { key: "call_2".to_owned(), ..keyed(&shop, 1) }).await.unwrap();
    assert_eq!(new_key.outcome(), Outcome::Pending);
}

async fn a_replayed_call_finds_its_intent_whatever_defaults_its_tool_has_by_then(world: World) {
    let shop = Shop::open(world, waived(), json!({})).await;
    let first = shop.propose(keyed(&shop, 1)).await.unwrap();
    shop.allowed(&first).await;
    for note in [json!({}), json!({"default": "a"}), json!({"default": "b"})] {
        let schema = json!({"type": "object", "properties": {"amount": {}, "note": note}}).to_string();
        shop.configure(waived(), json!({"tools": [{"name": "pay", "inputSchema": schema}]})).await;
        // From this call on, the gate drafts with the new mapping.
        shop.prepare(json!({"amount": 2})).await;
        assert_eq!(shop.propose(keyed(&shop, 1)).await.unwrap().intent_id, first.intent_id, "{note}");
    }
}

async fn a_key_with_other_content_supersedes_and_never_inherits_an_answer(world: World) {
    let shop = Shop::open(world, json!({}), json!({})).await;
    let open = shop.propose(keyed(&shop, 1)).await.unwrap();
    let confirmed = shop.propose(keyed(&shop, 2)).await.unwrap();
    let withdrawn = shop.reviewer.review().answer(answer_request(&open, Choice::Confirm)).await;
    assert_eq!(refused(withdrawn), ErrorReason::QuestionClosed);
    shop.confirm(&shop.reviewer, &confirmed).await;
    assert_eq!(shop.propose(keyed(&shop, 3)).await.unwrap().outcome(), Outcome::Pending);
    assert_eq!(shop.gate(&confirmed).await.reasons(), [Reason::Superseded]);
}

async fn a_key_whose_call_was_dispatched_refuses_other_content(world: World) {
    let shop = Shop::open(world, waived(), json!({})).await;
    let intent = shop.propose(keyed(&shop, 1)).await.unwrap();
    shop.allowed(&intent).await;
    let error = shop.propose(keyed(&shop, 2)).await.unwrap_err();
    assert_eq!((error.reason, &*error.field), (ErrorReason::KeyReused, "proposal.key"));
    let replacement = pb::Proposal { replaces: intent.intent_id, ..shop.proposal(json!({"amount": 1})) };
    assert_eq!(shop.propose(replacement).await.unwrap_err().reason, ErrorReason::WrongState);
}

async fn a_dead_intent_is_replaced_only_by_a_prepare_that_says_so(world: World) {
    let shop = Shop::open(world, json!({}), json!({})).await;
    let dead = shop.propose(keyed(&shop, 1)).await.unwrap();
    ok(shop.reviewer.review().answer(answer_request(&dead, Choice::Decline)).await);
    assert_eq!(shop.propose(keyed(&shop, 1)).await.unwrap().reasons(), [Reason::ConsentDeclined]);
    let replacement = pb::Proposal { replaces: dead.intent_id.clone(), ..keyed(&shop, 1) };
    let new = shop.propose(replacement.clone()).await.unwrap();
    assert_eq!(new.outcome(), Outcome::Pending);
    assert_eq!(shop.propose(replacement).await.unwrap().intent_id, new.intent_id);
    assert_eq!(shop.view(&new.intent_id).await.replaces, dead.intent_id);
}

async fn a_replayed_checkpoint_gets_its_result_after_its_own_effect_moved_the_revision(world: World) {
    let shop =
        Shop::open(world, json!({"facts": {"repo": {"source": "git", "pin": "PIN_KIND_REVISION"}}}), json!({})).await;
    shop.observe(json!({"source": "git", "resource": "pay", "revision": "1"})).await;
    let intent = shop.propose(keyed(&shop, 1)).await.unwrap();
    shop.confirm(&shop.reviewer, &intent).await;
    let dispatch = shop.allowed(&intent).await;
    ok(shop
        .worker
        .gate()
        .report(pb::ReportRequest { result: "done".into(), ..report_request(&dispatch, AttemptState::Succeeded) })
        .await);
    shop.observe(json!({"source": "git", "resource": "pay", "revision": "2"})).await;

    let replayed = pb::Proposal { expected_revisions: [("repo".into(), "2".into())].into(), ..keyed(&shop, 1) };
    let again = shop.propose(replayed).await.unwrap();
    assert_eq!(
        (&again.intent_id, again.reasons(), again.verdict().result()),
        (&intent.intent_id, vec![Reason::EffectCompleted], "done")
    );
    assert_eq!(again.verdict().next_action(), pb::NextAction::None);
}

async fn a_repeated_request_gets_the_same_dispatch_and_is_charged_once(world: World) {
    let budgets = json!([{"name": "tries", "measure": "MEASURE_ATTEMPTS", "limit": 2}]);
    let shop = Shop::open(world, waived(), json!({"budgets": budgets})).await;
    let request: pb::FinalGateRequest =
        message!("requestId": request_id(), "proposal": shop.proposal(json!({"amount": 1})));
    let first = shop.send(request.clone()).await;
    for _ in 0..3 {
        let again = shop.send(request.clone()).await;
        assert_eq!(again.verdict().repeats_decision_id, first.verdict().decision_id);
        let identity = |it: &pb::Dispatch| (it.intent_id.clone(), it.attempt, it.fence, it.start_by);
        assert_eq!(again.dispatch.as_ref().map(identity), first.dispatch.as_ref().map(identity));
    }
    assert_eq!(shop.call(json!({"amount": 2})).await.outcome(), Outcome::Allow);
    assert_eq!(shop.send(request.clone()).await.outcome(), Outcome::Allow);

    let other = pb::FinalGateRequest { proposal: Some(shop.proposal(json!({"amount": 3}))), ..request };
    assert_eq!(refused(shop.worker.gate().final_gate(other).await), ErrorReason::KeyReused);
}

async fn a_repeat_is_denied_once_its_dispatch_is_spent(world: World) {
    let shop = Shop::open(world, waived(), json!({})).await;
    let late = gate_request(&shop.prepare(json!({"amount": 1})).await);
    let reported = gate_request(&shop.prepare(json!({"amount": 2})).await);
    let claimed = pb::FinalGateRequest { enqueue: true, ..gate_request(&shop.prepare(json!({"amount": 3})).await) };
    shop.send(late.clone()).await;
    shop.report(&shop.send(reported.clone()).await.dispatch.unwrap(), AttemptState::Failed).await;
    shop.send(claimed.clone()).await;
    assert_eq!(shop.send(claimed.clone()).await.outcome(), Outcome::Allow);
    assert_eq!(shop.claim().await.dispatches.len(), 1);

    assert_eq!(shop.send(reported).await.reasons(), [Reason::DispatchSpent]);
    assert_eq!(shop.send(claimed).await.reasons(), [Reason::DispatchSpent]);
    shop.wait(11).await;
    assert_eq!(shop.send(late).await.reasons(), [Reason::DispatchSpent]);
}

async fn a_repeat_never_returns_an_old_allow(world: World) {
    let by_role = r#"permit (principal in Role::"payer", action, resource);"#;
    let shop = Shop::open(world, waived(), json!({"policy": by_role})).await;
    shop.person("reviewer", &["payer"]).await;
    let request = gate_request(&shop.prepare(json!({"amount": 1})).await);
    assert_eq!(shop.send(request.clone()).await.outcome(), Outcome::Allow);
    shop.person("reviewer", &[]).await;
    assert_eq!(shop.send(request.clone()).await.reasons(), [Reason::NoPermit]);
    shop.publish(&format!("{PERMIT_ALL} @ask forbid (principal, action, resource);")).await;
    assert_eq!(shop.send(request).await.reasons(), [Reason::ReviewersInsufficient]);
}

async fn configuration_must_be_what_was_prepared(world: World) {
    let shop = Shop::open(world, json!({}), json!({})).await;
    let endpoint = |url: &str| [("endpoint".to_owned(), url.to_owned())].into();
    let intent = shop.propose(pb::Proposal { configuration: endpoint("staging"), ..keyed(&shop, 1) }).await.unwrap();
    shop.confirm(&shop.reviewer, &intent).await;
    for configuration in [endpoint("production"), Default::default()] {
        let denial = shop.send(pb::FinalGateRequest { configuration, ..gate_request(&intent) }).await;
        assert_eq!(denial.reasons(), [Reason::ConfigurationMismatch]);
    }
    assert!(!format!("{:?}", shop.log().await).contains("staging"));
    let allowed = shop.send(pb::FinalGateRequest { configuration: endpoint("staging"), ..gate_request(&intent) }).await;
    assert_eq!(allowed.outcome(), Outcome::Allow);
}

async fn a_declined_call_proposed_again_and_again_is_linked_and_then_stops_the_run(world: World) {
    let shop = Shop::open(world, json!({}), json!({"settings": {"stopAfter": 3}})).await;
    let mut denials = Vec::new();
    for _ in 0..3 {
        let intent = shop.prepare(json!({"amount": 1})).await;
        assert_eq!(intent.outcome(), Outcome::Pending);
        denials
            .push(ok(shop.reviewer.review().answer(answer_request(&intent, Choice::Decline)).await).decision.unwrap());
    }
    assert!(denials[1..].iter().all(|later| later.first_denial_id == denials[0].decision_id));
    assert_eq!(shop.prepare(json!({"amount": 2})).await.reasons(), [Reason::RunStopped]);
}

async fn waiting_losing_a_race_and_retrying_the_transport_never_stop_a_run(world: World) {
    let policy = "permit (principal, action, resource) when { context.args.amount < 10 };";
    let shop = Shop::open(world, json!({}), json!({"settings": {"stopAfter": 2}, "policy": policy})).await;
    let (waiting, running) = (shop.prepare(json!({"amount": 1})).await, shop.approved(json!({"amount": 2})).await);
    shop.allowed(&running).await;
    let denied: pb::FinalGateRequest =
        message!("requestId": request_id(), "proposal": shop.proposal(json!({"amount": 50})));
    for _ in 0..4 {
        assert_eq!(shop.gate(&waiting).await.outcome(), Outcome::Pending);
        assert_eq!(shop.gate(&running).await.reasons(), [Reason::EffectInProgress]);
        assert_eq!(shop.send(denied.clone()).await.reasons(), [Reason::NoPermit]);
    }
}
