//! Questions, answers and receipts.

use finalgate::model::Span;

use super::prelude::*;

on_both_stores!(
    consent_to_one_call_is_no_consent_to_another_of_the_same_tool,
    another_digest_is_denied_though_its_amount_is_smaller_and_leaves_consent_alive,
    parallel_calls_get_their_own_answers_in_any_order,
    an_answer_with_no_choice_is_refused,
    a_decline_tells_the_agent_who_when_and_why_and_is_final,
    the_worker_never_approves_its_own_call_whatever_it_holds,
    a_quorum_takes_different_independent_people,
    the_requesters_approval_stops_counting_once_the_rule_wants_independence,
    the_contract_and_each_rule_must_all_be_satisfied,
    a_scoped_role_answers_only_for_its_own_customer,
    consent_dies_with_its_reviewers_role_and_stays_dead,
    a_reviewer_who_was_suspended_for_a_time_no_longer_counts,
    a_new_policy_can_add_to_a_question_and_never_removes_one,
    a_new_policy_that_still_allows_leaves_consent_alive_and_the_decision_links_both,
    the_gate_raises_a_question_that_policy_now_needs,
    a_caller_can_ask_for_consent_that_nothing_else_requires,
    consent_never_lifts_a_default_deny,
    a_revoked_receipt_stops_even_a_queued_attempt,
    a_receipt_lasts_for_the_shortest_time_that_anyone_gave,
    a_provider_that_can_catch_no_mistake_gets_a_shorter_receipt_and_a_warning,
    an_overdue_question_is_expired_with_no_sweeper_and_its_run_goes_on,
    a_swept_question_cancels_a_persisted_run_and_leaves_a_live_one,
    an_edit_is_a_new_intent_that_passes_every_check_and_that_the_worker_finds_under_its_key,
    whoever_edits_a_call_is_not_independent_of_it,
);

fn asking(annotations: &str) -> serde_json::Value {
    json!({"policy": format!("{PERMIT_ALL} {annotations} forbid (principal, action, resource);")})
}

async fn consent_to_one_call_is_no_consent_to_another_of_the_same_tool(world: World) {
    let shop = Shop::open(world, json!({}), json!({})).await;
    let first = shop.approved(json!({"amount": 1, "order": "a"})).await;
    assert_eq!(shop.call(json!({"amount": 1, "order": "b"})).await.outcome(), Outcome::Pending);
    assert_eq!(shop.call(json!({"amount": 1, "order": "a"})).await.outcome(), Outcome::Pending);
    shop.allowed(&first).await;
    let receipt = shop.view(&first.intent_id).await.question.unwrap().receipt.unwrap();
    assert!(receipt.consumed_at.is_some() && receipt.mac.is_empty());
}

async fn another_digest_is_denied_though_its_amount_is_smaller_and_leaves_consent_alive(world: World) {
    let shop = Shop::open(world, json!({}), json!({})).await;
    let (large, small) = (shop.approved(json!({"amount": 100})).await, shop.prepare(json!({"amount": 50})).await);
    let swapped = pb::PrepareResponse { digest: small.digest.clone(), ..large.clone() };
    assert_eq!(shop.gate(&swapped).await.reasons(), [Reason::DigestMismatch]);
    let stale_page = pb::AnswerRequest { digest: large.digest.clone(), ..answer_request(&small, Choice::Confirm) };
    assert_eq!(refused(shop.reviewer.review().answer(stale_page).await), ErrorReason::DigestMismatch);
    shop.allowed(&large).await;
}

async fn parallel_calls_get_their_own_answers_in_any_order(world: World) {
    let shop = Shop::open(world, json!({}), json!({})).await;
    for order in [[0, 1, 2], [2, 1, 0], [1, 2, 0]] {
        let prepare = |amount: u32| shop.prepare(json!({"amount": amount + 10 * order[0] as u32}));
        let calls: [_; 3] = tokio::join!(prepare(1), prepare(2), prepare(3)).into();
        shop.confirm(&shop.reviewer, &calls[0]).await;
        ok(shop.reviewer.review().answer(answer_request(&calls[1], Choice::Decline)).await);
        for index in order {
            assert_eq!(
                shop.gate(&calls[index]).await.outcome(),
                [Outcome::Allow, Outcome::Deny, Outcome::Pending][index]
            );
        }
    }
}

async fn an_answer_with_no_choice_is_refused(world: World) {
    let shop = Shop::open(world, json!({}), json!({})).await;
    let intent = shop.prepare(json!({"amount": 1})).await;
    for choice in [0, 7] {
        let request = pb::AnswerRequest { choice, ..answer_request(&intent, Choice::Confirm) };
        let error = answer(shop.reviewer.review().answer(request).await).unwrap_err();
        assert_eq!((error.reason, &*error.field), (ErrorReason::InvalidField, "choice"));
    }
    assert_eq!(shop.state(&intent).await, IntentState::WaitingForConsent);
}

async fn a_decline_tells_the_agent_who_when_and_why_and_is_final(world: World) {
    let shop = Shop::open(world, json!({}), json!({})).await;
    let intent = shop.prepare(json!({"amount": 1})).await;
    let decline = pb::AnswerRequest { note: "too much".to_owned(), ..answer_request(&intent, Choice::Decline) };
    ok(shop.reviewer.review().answer(decline.clone()).await);
    ok(shop.reviewer.review().answer(decline).await);
    let confirm = shop.reviewer.review().answer(answer_request(&intent, Choice::Confirm)).await;
    assert_eq!(refused(confirm), ErrorReason::QuestionClosed);

    let denial = shop.gate(&intent).await;
    let decline = denial.verdict().decline.clone().unwrap();
    assert_eq!(denial.reasons(), [Reason::ConsentDeclined]);
    assert_eq!((&*decline.reviewer, &*decline.note, decline.at.is_some()), ("reviewer", "too much", true));
}

async fn the_worker_never_approves_its_own_call_whatever_it_holds(world: World) {
    let shop = Shop::open(world, waived(), asking(r#"@ask("manager")"#)).await;
    let worker = shop.person("worker", &["manager"]).await;
    let intent = shop.prepare(json!({"amount": 1})).await;
    let request = answer_request(&intent, Choice::Confirm);
    assert_eq!(refused(worker.review().answer(request.clone()).await), ErrorReason::NotEntitled);
    assert_eq!(refused(shop.worker.review().answer(request.clone()).await), ErrorReason::GrantMissing);
    assert_eq!(refused(shop.reviewer.review().answer(request).await), ErrorReason::NotEntitled);
}

async fn a_quorum_takes_different_independent_people(world: World) {
    let shop = Shop::open(world, waived(), asking(r#"@ask("manager") @quorum("2") @independent"#)).await;
    let requester = shop.person("reviewer", &["manager"]).await;
    let (ann, bob) = (shop.person("ann", &["manager"]).await, shop.person("bob", &["manager"]).await);
    let intent = shop.prepare(json!({"amount": 1})).await;
    assert_eq!(
        refused(requester.review().answer(answer_request(&intent, Choice::Confirm)).await),
        ErrorReason::NotEntitled
    );
    assert_eq!(shop.confirm(&ann, &intent).await.outcome(), Outcome::Pending);
    assert_eq!(shop.confirm(&ann, &intent).await.outcome(), Outcome::Pending);
    assert_eq!(shop.confirm(&bob, &intent).await.outcome(), Outcome::Allow);
    shop.allowed(&intent).await;
}

async fn the_requesters_approval_stops_counting_once_the_rule_wants_independence(world: World) {
    let shop = Shop::open(world, waived(), asking(r#"@ask("manager")"#)).await;
    let intent = shop.prepare(json!({"amount": 1})).await;
    assert_eq!(shop.confirm(&shop.person("reviewer", &["manager"]).await, &intent).await.outcome(), Outcome::Allow);
    shop.configure(waived(), asking(r#"@ask("manager") @independent"#)).await;
    assert_eq!(shop.gate(&intent).await.reasons(), [Reason::ReviewersInsufficient]);
}

async fn the_contract_and_each_rule_must_all_be_satisfied(world: World) {
    let shop = Shop::open(world, json!({}), asking(r#"@ask("manager")"#)).await;
    let ann = shop.person("ann", &["manager"]).await;
    let intent = shop.prepare(json!({"amount": 1})).await;
    assert_eq!(shop.confirm(&ann, &intent).await.outcome(), Outcome::Pending);
    assert_eq!(shop.confirm(&shop.reviewer, &intent).await.outcome(), Outcome::Allow);
}

async fn a_scoped_role_answers_only_for_its_own_customer(world: World) {
    let derived = json!({"customer": {"expression": "args.customer", "type": "VALUE_TYPE_STRING"}});
    let shop =
        Shop::open(world, json!({"derived": derived, "ask": {"role": "manager", "scope": "customer"}}), json!({}))
            .await;
    let (ann, bob) = (shop.person("ann", &["manager:acme"]).await, shop.person("bob", &["manager", "manager:b"]).await);
    let intent = shop.prepare(json!({"amount": 1, "customer": "acme"})).await;
    assert_eq!(ok(bob.review().list_questions(pb::ListQuestionsRequest::default()).await).intents, []);
    assert_eq!(refused(bob.review().answer(answer_request(&intent, Choice::Confirm)).await), ErrorReason::NotEntitled);
    assert_eq!(shop.confirm(&ann, &intent).await.outcome(), Outcome::Allow);

    let nameless = shop.prepare(json!({"amount": 1, "customer": ""})).await;
    assert_eq!(nameless.reasons(), [Reason::ExpressionError]);
}

async fn consent_dies_with_its_reviewers_role_and_stays_dead(world: World) {
    let shop = Shop::open(world, waived(), asking(r#"@ask("manager")"#)).await;
    let ann = shop.person("ann", &["manager"]).await;
    let intent = shop.prepare(json!({"amount": 1})).await;
    shop.confirm(&ann, &intent).await;
    shop.person("ann", &[]).await;
    assert_eq!(shop.gate(&intent).await.reasons(), [Reason::ReviewersInsufficient]);
    shop.person("ann", &["manager"]).await;
    assert_eq!(shop.gate(&intent).await.reasons(), [Reason::ConsentDead]);
}

async fn a_reviewer_who_was_suspended_for_a_time_no_longer_counts(world: World) {
    let shop = Shop::open(world, waived(), asking(r#"@ask("manager")"#)).await;
    let ann = shop.person("ann", &["manager"]).await;
    let intent = shop.prepare(json!({"amount": 1})).await;
    shop.confirm(&ann, &intent).await;
    shop.set_status("ann", "SUSPENDED").await;
    shop.set_status("ann", "ACTIVE").await;
    assert_eq!(shop.gate(&intent).await.reasons(), [Reason::ReviewersInsufficient]);
}

async fn a_new_policy_can_add_to_a_question_and_never_removes_one(world: World) {
    let shop = Shop::open(world, waived(), asking(r#"@ask("manager")"#)).await;
    let (ann, dee) = (shop.person("ann", &["manager"]).await, shop.person("dee", &["director"]).await);
    let (open, confirmed) = (shop.prepare(json!({"amount": 1})).await, shop.prepare(json!({"amount": 2})).await);
    shop.confirm(&ann, &confirmed).await;

    shop.publish(PERMIT_ALL).await;
    assert_eq!(shop.gate(&open).await.outcome(), Outcome::Pending);
    shop.publish(&format!(r#"{PERMIT_ALL} @ask("director") forbid (principal, action, resource);"#)).await;
    assert_eq!(shop.confirm(&dee, &open).await.outcome(), Outcome::Pending);
    assert_eq!(shop.confirm(&ann, &open).await.outcome(), Outcome::Allow);
    assert_eq!(shop.gate(&confirmed).await.reasons(), [Reason::ReviewersInsufficient]);
}

async fn a_new_policy_that_still_allows_leaves_consent_alive_and_the_decision_links_both(world: World) {
    let shop = Shop::open(world, json!({}), json!({})).await;
    let intent = shop.approved(json!({"amount": 1})).await;
    shop.publish("permit (principal, action, resource) when { context.args.amount < 10 };").await;
    shop.allowed(&intent).await;
    let decisions = shop.decisions().await;
    let (plan, gate) = (&decisions[0], decisions.last().unwrap().case.as_ref().unwrap());
    assert_eq!(gate.intent().advisory_decision_id, plan.id);
    assert_ne!(gate.policy_revision, plan.case.as_ref().unwrap().policy_revision);
}

async fn the_gate_raises_a_question_that_policy_now_needs(world: World) {
    let shop = Shop::open(world, waived(), json!({})).await;
    let intent = shop.prepare(json!({"amount": 1})).await;
    assert_eq!(intent.outcome(), Outcome::Allow);
    shop.publish(&format!("{PERMIT_ALL} @ask forbid (principal, action, resource);")).await;
    assert_eq!(shop.gate(&intent).await.outcome(), Outcome::Pending);
    shop.confirm(&shop.reviewer, &intent).await;
    shop.allowed(&intent).await;
}

async fn a_caller_can_ask_for_consent_that_nothing_else_requires(world: World) {
    let shop = Shop::open(world, json!({"effect": "EFFECT_CLASS_READ"}), json!({})).await;
    let proposal = shop.proposal(json!({"amount": 1}));
    assert_eq!(shop.propose(proposal.clone()).await.unwrap().outcome(), Outcome::Allow);
    assert_eq!(shop.propose(pb::Proposal { ask: true, ..proposal }).await.unwrap().outcome(), Outcome::Pending);
}

async fn consent_never_lifts_a_default_deny(world: World) {
    let shop =
        Shop::open(world, json!({}), json!({"policy": r#"@ask("manager") forbid (principal, action, resource);"#}))
            .await;
    let intent = shop.prepare(json!({"amount": 1})).await;
    assert_eq!(intent.reasons(), [Reason::NoPermit]);
    assert_eq!(shop.view(&intent.intent_id).await.question, None);
}

async fn a_revoked_receipt_stops_even_a_queued_attempt(world: World) {
    let shop = Shop::open(world, json!({}), json!({})).await;
    let intent = shop.approved(json!({"amount": 1})).await;
    shop.enqueue(&intent).await;
    let request = pb::RevokeReceiptRequest { intent_id: intent.intent_id.clone() };
    let stranger = shop.person("eve", &[]).await;
    assert_eq!(refused(stranger.review().revoke_receipt(request.clone()).await), ErrorReason::NotEntitled);
    ok(shop.reviewer.review().revoke_receipt(request).await);
    assert_eq!(shop.claim().await.voided, 1);
    assert_eq!(shop.gate(&intent).await.reasons(), [Reason::ConsentRevoked]);
}

async fn a_receipt_lasts_for_the_shortest_time_that_anyone_gave(world: World) {
    let shop = Shop::open(world, json!({"ask": {"expires": "100s"}}), json!({})).await;
    let (ruled, shortened) = (shop.approved(json!({"amount": 1})).await, shop.prepare(json!({"amount": 2})).await);
    let request =
        pb::AnswerRequest { valid_for: Some(Span::seconds(30)), ..answer_request(&shortened, Choice::Confirm) };
    ok(shop.reviewer.review().answer(request).await);
    shop.wait(50).await;
    assert_eq!(shop.gate(&shortened).await.reasons(), [Reason::ConsentExpired]);
    assert_eq!(shop.enqueue(&ruled).await.outcome(), Outcome::Allow);
    shop.wait(51).await;
    assert_eq!(shop.claim().await.voided, 1);
}

async fn a_provider_that_can_catch_no_mistake_gets_a_shorter_receipt_and_a_warning(world: World) {
    let shop = Shop::open(world, json!({}), json!({})).await;
    let bare = shop.approved(json!({"amount": 1})).await;
    assert!(shop.view(&bare.intent_id).await.residual_risk.contains("neither"));
    shop.wait(16 * 60).await;
    assert_eq!(shop.gate(&bare).await.reasons(), [Reason::ConsentExpired]);

    shop.configure(json!({"idempotencyKeys": true}), json!({})).await;
    let guarded = shop.approved(json!({"amount": 1})).await;
    shop.wait(16 * 60).await;
    shop.allowed(&guarded).await;
}

async fn an_overdue_question_is_expired_with_no_sweeper_and_its_run_goes_on(world: World) {
    let mut shop = Shop::open(world, json!({"ask": {"expires": "10s"}}), json!({})).await;
    shop.run = shop.start(&shop.worker, message!("persisted": true)).await;
    let intent = shop.prepare(json!({"amount": 1})).await;
    shop.wait(11).await;
    assert_eq!(shop.view(&intent.intent_id).await.question.unwrap().state(), pb::QuestionState::Expired);
    let late = shop.reviewer.review().answer(answer_request(&intent, Choice::Confirm)).await;
    assert_eq!(refused(late), ErrorReason::QuestionExpired);

    let denial = shop.gate(&intent).await;
    assert_eq!(denial.reasons(), [Reason::ConsentExpired]);
    assert_eq!(denial.verdict().decline.as_ref().unwrap().note, "expired");
    shop.sweep().await;
    assert_eq!(shop.prepare(json!({"amount": 2})).await.outcome(), Outcome::Pending);
}

async fn a_swept_question_cancels_a_persisted_run_and_leaves_a_live_one(world: World) {
    let mut shop = Shop::open(world, json!({"ask": {"expires": "10s"}}), json!({})).await;
    let live = shop.prepare(json!({"amount": 1})).await;
    shop.run = shop.start(&shop.worker, message!("persisted": true)).await;
    let running = shop.allowed(&shop.approved(json!({"amount": 2})).await).await;
    let persisted = shop.prepare(json!({"amount": 1})).await;
    shop.wait(11).await;
    shop.sweep().await;

    assert_eq!(shop.gate(&live).await.reasons(), [Reason::ConsentExpired]);
    assert_eq!(shop.gate(&persisted).await.reasons(), [Reason::RunCancelled, Reason::ConsentExpired]);
    let announces = |entry: &pb::LogEntry| matches!(&entry.event, Some(pb::log_entry::Event::Run(run)) if run.state() == pb::RunState::Cancelled);
    assert_eq!(shop.log().await.into_iter().filter(announces).count(), 1);
    assert_eq!(shop.report(&running, AttemptState::Succeeded).await, IntentState::Succeeded);
}

async fn an_edit_is_a_new_intent_that_passes_every_check_and_that_the_worker_finds_under_its_key(world: World) {
    let policy = "permit (principal, action, resource) when { context.args.amount < 100 };";
    let shop = Shop::open(world, json!({}), json!({"policy": policy})).await;
    let proposal = pb::Proposal {
        key: "step".to_owned(),
        configuration: [("k".into(), "v".into())].into(),
        ..shop.proposal(json!({"amount": 90}))
    };
    let original = shop.propose(proposal.clone()).await.unwrap();
    let edit = |of: &pb::PrepareResponse, arguments: &str| -> pb::EditRequest {
        message!("intentId": of.intent_id, "digest": of.digest, "arguments": arguments)
    };
    assert_eq!(
        refused(shop.reviewer.review().edit(edit(&original, r#"{"amont":5}"#)).await),
        ErrorReason::SchemaViolation
    );
    let edited = ok(shop.reviewer.review().edit(edit(&original, r#"{"amount":50}"#)).await);
    assert_eq!(edited.outcome(), Outcome::Pending);

    let old = shop
        .send(pb::FinalGateRequest { configuration: proposal.configuration.clone(), ..gate_request(&original) })
        .await;
    assert_eq!((old.reasons()[0], &old.verdict().superseded_by), (Reason::Superseded, &edited.intent_id));
    let found = shop.propose(proposal.clone()).await.unwrap();
    assert_eq!((&found.intent_id, &found.digest), (&edited.intent_id, &edited.digest));
    shop.confirm(&shop.reviewer, &found).await;
    let allowed =
        shop.send(pb::FinalGateRequest { configuration: proposal.configuration, ..gate_request(&found) }).await;
    assert_eq!(allowed.dispatch.unwrap().arguments, r#"{"amount":50}"#);

    let other = shop.prepare(json!({"amount": 1})).await;
    assert_eq!(ok(shop.reviewer.review().edit(edit(&other, r#"{"amount":500}"#)).await).reasons(), [Reason::NoPermit]);
}

async fn whoever_edits_a_call_is_not_independent_of_it(world: World) {
    let shop = Shop::open(world, waived(), asking(r#"@ask("manager") @independent"#)).await;
    let (ann, bob) = (shop.person("ann", &["manager"]).await, shop.person("bob", &["manager"]).await);
    let intent = shop.prepare(json!({"amount": 1})).await;
    let request: pb::EditRequest =
        message!("intentId": intent.intent_id, "digest": intent.digest, "arguments": r#"{"amount":9}"#);
    let pb::EditResponse { intent_id, digest, decision } = ok(ann.review().edit(request).await);
    let edited = pb::PrepareResponse { intent_id, digest, decision };
    assert_eq!(refused(ann.review().answer(answer_request(&edited, Choice::Confirm)).await), ErrorReason::NotEntitled);
    assert_eq!(shop.confirm(&bob, &edited).await.outcome(), Outcome::Allow);
}
