//! Principals, delegations, tokens and handoffs.

use finalgate::{Client, model::Span};

use super::prelude::*;

on_both_stores!(
    a_sub_agent_is_asked_too_and_is_cut_off_with_its_parent,
    a_link_gives_no_more_than_the_one_above_it,
    a_worker_passes_on_only_what_was_given_to_it,
    a_delegation_expires,
    a_caller_whose_identity_fails_learns_only_that_and_the_record_has_every_reason,
    authority_that_was_withdrawn_and_restored_between_checks_revives_no_consent,
    a_stranger_learns_nothing_of_an_intent_and_cannot_kill_its_consent,
    a_handoff_keeps_an_approval_only_if_policy_admits_the_new_executor,
    a_reviewer_who_is_handed_the_run_cannot_use_their_own_approval,
    a_revoked_token_is_refused_and_its_queued_call_is_voided,
    a_token_ends_with_its_time_its_principal_or_one_wrong_character,
    starting_a_run_is_idempotent_on_its_key,
    a_run_that_has_ended_allows_nothing,
    a_directory_cannot_touch_the_founders_and_a_bad_change_undoes_its_whole_request,
);

/// A client for the agent `helper`, to whom the worker has passed `tools`, and that link's id.
async fn helper(shop: &Shop, tools: &[&str]) -> (Client, String) {
    shop.directory(message!("principals": [{"id": "helper", "kind": "PRINCIPAL_KIND_AGENT"}])).await;
    let request: pb::DelegateRequest =
        message!("delegation": {"parent": "reviewer:worker", "grantee": "helper", "tools": tools});
    let link = ok(shop.worker.gate().delegate(request).await).delegation.unwrap();
    (shop.client("helper", &[Grant::Worker]).await, link.id)
}

async fn a_sub_agent_is_asked_too_and_is_cut_off_with_its_parent(world: World) {
    let mut shop = Shop::open(world, json!({}), json!({})).await;
    let (helper, link) = helper(&shop, &["*"]).await;
    shop.run = shop.start(&helper, message!("delegation": link)).await;
    shop.world.worker = helper;
    let intent = shop.prepare(json!({"amount": 1})).await;
    assert_eq!(shop.gate(&intent).await.outcome(), Outcome::Pending);
    shop.directory(message!("revoke": ["reviewer:worker"])).await;
    assert_eq!(shop.gate(&intent).await.reasons(), [Reason::DelegationRevoked]);
    let again: pb::StartRunRequest = message!("delegation": link);
    assert_eq!(refused(shop.worker.gate().start_run(again).await), ErrorReason::NotEntitled);
}

async fn a_link_gives_no_more_than_the_one_above_it(world: World) {
    let mut shop = Shop::open(world, json!({"resource": "args.order"}), json!({})).await;
    let (helper, link) = helper(&shop, &["*"]).await;
    shop.run = shop.start(&helper, message!("delegation": link)).await;
    shop.world.worker = helper;
    let root = |tools, resources| message!("delegations": [{"grantor": "reviewer", "grantee": "worker", "tools": [tools], "resources": [resources]}]);

    shop.directory(root("pay", "eu/*")).await;
    assert_eq!(shop.prepare(json!({"amount": 1, "order": "eu/1"})).await.outcome(), Outcome::Pending);
    assert_eq!(shop.prepare(json!({"amount": 1, "order": "us/1"})).await.reasons(), [Reason::OutOfScope]);
    shop.directory(root("get_*", "*")).await;
    assert_eq!(shop.prepare(json!({"amount": 1, "order": "eu/1"})).await.reasons(), [Reason::OutOfScope]);
}

async fn a_worker_passes_on_only_what_was_given_to_it(world: World) {
    let shop = Shop::open(world, json!({}), json!({})).await;
    let (helper, _) = helper(&shop, &["pay"]).await;
    for link in [
        json!({"parent": "reviewer:worker", "grantee": "auditor", "tools": ["*"]}),
        json!({"parent": "reviewer:worker", "grantor": "worker", "grantee": "auditor", "tools": ["*"]}),
    ] {
        let request: pb::DelegateRequest = message!("delegation": link);
        assert_eq!(refused(helper.gate().delegate(request).await), ErrorReason::NotEntitled);
    }
    for request in [message!(), message!("delegation": "reviewer:worker")] as [pb::StartRunRequest; 2] {
        assert_eq!(refused(helper.gate().start_run(request).await), ErrorReason::NotEntitled);
    }
}

async fn a_delegation_expires(world: World) {
    let shop = Shop::open(world, json!({}), json!({})).await;
    let expiry = shop.now().await + Span::seconds(60);
    shop.directory(
        message!("delegations": [{"grantor": "reviewer", "grantee": "worker", "tools": ["*"], "expiresAt": expiry}]),
    )
    .await;
    let intent = shop.approved(json!({"amount": 1})).await;
    shop.wait(61).await;
    assert_eq!(shop.gate(&intent).await.reasons(), [Reason::DelegationExpired]);
}

async fn a_caller_whose_identity_fails_learns_only_that_and_the_record_has_every_reason(world: World) {
    let shop = Shop::open(world, json!({}), json!({})).await;
    let intent = shop.approved(json!({"amount": 1})).await;
    shop.set_status("reviewer", "REMOVED").await;
    shop.publish("forbid (principal, action, resource);").await;
    let denial = shop.gate(&intent).await;
    assert_eq!(
        (denial.reasons(), denial.verdict().state()),
        (vec![Reason::PrincipalInactive], IntentState::Unspecified)
    );
    let recorded: Vec<_> = shop.decisions().await.pop().unwrap().findings.iter().map(pb::Finding::reason).collect();
    assert_eq!(
        recorded,
        [Reason::PrincipalInactive, Reason::NoPermit, Reason::Forbidden, Reason::ReviewersInsufficient]
    );
    let look = shop.worker.gate().get_intent(pb::GetIntentRequest { intent_id: intent.intent_id }).await;
    assert_eq!(refused(look), ErrorReason::NotEntitled);
}

async fn authority_that_was_withdrawn_and_restored_between_checks_revives_no_consent(world: World) {
    let shop = Shop::open(world, json!({"ask": {"role": "manager"}}), json!({})).await;
    let ann = shop.person("ann", &["manager"]).await;
    let status =
        |status: &str| json!({"statuses": [{"principal": "reviewer", "status": format!("PRINCIPAL_STATUS_{status}")}]});
    for steps in [
        [json!({"revoke": ["reviewer:worker"]}), json!({"reinstate": ["reviewer:worker"]})],
        [status("SUSPENDED"), status("ACTIVE")],
    ] {
        let intent = shop.prepare(json!({"amount": 1})).await;
        assert_eq!(shop.confirm(&ann, &intent).await.outcome(), Outcome::Allow);
        for step in steps {
            shop.directory(serde_json::from_value(step).unwrap()).await;
        }
        assert_eq!(shop.gate(&intent).await.reasons(), [Reason::ConsentDead]);
    }
}

async fn a_stranger_learns_nothing_of_an_intent_and_cannot_kill_its_consent(world: World) {
    let shop = Shop::open(world, json!({}), json!({})).await;
    let (stranger, _) = helper(&shop, &["*"]).await;
    let intent = shop.approved(json!({"amount": 1})).await;
    shop.publish("forbid (principal, action, resource);").await;
    let denial = ok(stranger.gate().final_gate(gate_request(&intent)).await);
    assert_eq!(
        (denial.reasons(), &*denial.digest, &*denial.verdict().policy_revision),
        (vec![Reason::NotExecutor], "", "")
    );
    let look = stranger.gate().get_intent(pb::GetIntentRequest { intent_id: intent.intent_id.clone() }).await;
    assert_eq!(refused(look), ErrorReason::NotEntitled);
    let proposal = Some(shop.proposal(json!({"amount": 1})));
    assert_eq!(refused(stranger.gate().prepare(pb::PrepareRequest { proposal }).await), ErrorReason::NotEntitled);
    shop.publish(PERMIT_ALL).await;
    shop.allowed(&intent).await;
}

async fn a_handoff_keeps_an_approval_only_if_policy_admits_the_new_executor(world: World) {
    let shop = Shop::open(world, json!({}), json!({})).await;
    let (helper, link) = helper(&shop, &["pay"]).await;
    let (small, large) = (shop.approved(json!({"amount": 1})).await, shop.approved(json!({"amount": 100})).await);
    shop.publish(r#"permit (principal, action, resource) when { context.executor == Principal::"worker" || context.args.amount < 10 };"#).await;
    ok(shop.worker.gate().handoff(pb::HandoffRequest { run_id: shop.run.clone(), delegation: link }).await);

    assert_eq!(shop.gate(&small).await.reasons(), [Reason::NotExecutor]);
    assert_eq!(ok(helper.gate().final_gate(gate_request(&small)).await).outcome(), Outcome::Allow);
    assert_eq!(ok(helper.gate().final_gate(gate_request(&large)).await).reasons(), [Reason::NoPermit]);
}

async fn a_reviewer_who_is_handed_the_run_cannot_use_their_own_approval(world: World) {
    let shop = Shop::open(world, json!({"ask": {"role": "manager"}}), json!({})).await;
    let (helper, link) = helper(&shop, &["pay"]).await;
    let intent = shop.prepare(json!({"amount": 1})).await;
    shop.confirm(&shop.person("helper", &["manager"]).await, &intent).await;
    ok(shop.worker.gate().handoff(pb::HandoffRequest { run_id: shop.run.clone(), delegation: link }).await);
    assert_eq!(ok(helper.gate().final_gate(gate_request(&intent)).await).reasons(), [Reason::ReviewersInsufficient]);
}

async fn a_revoked_token_is_refused_and_its_queued_call_is_voided(world: World) {
    let shop = Shop::open(world, json!({}), json!({})).await;
    let made = shop.token("worker", &[Grant::Worker]).await;
    let worker = shop.admin.with_token(&made.secret).unwrap();
    let intent = shop.approved(json!({"amount": 1})).await;
    let request = pb::FinalGateRequest { enqueue: true, ..gate_request(&intent) };
    assert_eq!(ok(worker.gate().final_gate(request.clone()).await).outcome(), Outcome::Allow);

    ok(shop.admin.admin().revoke_token(pb::RevokeTokenRequest { id: made.token.unwrap().id }).await);
    assert_eq!(refused(worker.gate().final_gate(request).await), ErrorReason::Unauthenticated);
    assert_eq!(shop.claim().await.voided, 1);
    assert_eq!(shop.view(&intent.intent_id).await.reasons[0].reason(), Reason::TokenRevoked);
}

async fn a_token_ends_with_its_time_its_principal_or_one_wrong_character(world: World) {
    let shop = Shop::open(world, json!({}), json!({})).await;
    let works = async |client: &Client| {
        answer(client.gate().get_permit_keys(pb::GetPermitKeysRequest {}).await).map(drop).map_err(|it| it.reason)
    };
    let ann = shop.person("ann", &[]).await;
    let expiry = shop.now().await + Span::seconds(60);
    let request: pb::CreateTokenRequest =
        message!("token": {"principal": "auditor", "grants": ["GRANT_AUDITOR"], "expiresAt": expiry});
    let brief = shop.admin.with_token(&ok(shop.admin.admin().create_token(request).await).secret).unwrap();
    assert_eq!((works(&ann).await, works(&brief).await), (Ok(()), Ok(())));

    shop.set_status("ann", "SUSPENDED").await;
    shop.set_status("ann", "ACTIVE").await;
    shop.wait(61).await;
    let forged = [format!("{}0", shop.tokens[0]), shop.tokens[0].replace("fg.test.", "fg.other."), String::new()];
    for client in [ann, brief].into_iter().chain(forged.map(|token| shop.admin.with_token(&token).unwrap())) {
        assert_eq!(works(&client).await, Err(ErrorReason::Unauthenticated));
    }
}

async fn starting_a_run_is_idempotent_on_its_key(world: World) {
    let shop = Shop::open(world, json!({}), json!({})).await;
    let first = shop.start(&shop.worker, message!("key": "job", "purpose": "a")).await;
    assert_eq!(shop.start(&shop.worker, message!("key": "job", "purpose": "a")).await, first);
    let other: pb::StartRunRequest = message!("key": "job", "purpose": "b");
    assert_eq!(refused(shop.worker.gate().start_run(other).await), ErrorReason::KeyReused);
}

async fn a_run_that_has_ended_allows_nothing(world: World) {
    let mut shop = Shop::open(world, json!({}), json!({})).await;
    for (cancel, reason) in [(false, Reason::RunFinished), (true, Reason::RunCancelled)] {
        shop.run = shop.start(&shop.worker, message!()).await;
        let intent = shop.approved(json!({"amount": 1})).await;
        let request = pb::EndRunRequest { run_id: shop.run.clone(), cancel, note: String::new() };
        assert_eq!(
            refused(shop.person("eve", &[]).await.gate().end_run(request.clone()).await),
            ErrorReason::NotEntitled
        );
        ok(shop.reviewer.gate().end_run(request).await);
        assert_eq!(shop.gate(&intent).await.reasons(), [reason]);
    }
}

async fn a_directory_cannot_touch_the_founders_and_a_bad_change_undoes_its_whole_request(world: World) {
    let shop = Shop::open(world, json!({}), json!({})).await;
    shop.directory(message!("principals": [{"id": "sync"}])).await;
    let directory = shop.client("sync", &[Grant::Directory]).await;
    for (request, reason) in [
        (json!({"principals": [{"id": "new"}, {"id": "admin", "roles": ["x"]}]}), ErrorReason::NotEntitled),
        (
            json!({"principals": [{"id": "new"}], "statuses": [{"principal": "admin", "status": 2}]}),
            ErrorReason::NotEntitled,
        ),
        (
            json!({"principals": [{"id": "new"}], "delegations": [{"grantor": "new", "grantee": "x", "tools": ["*"]}]}),
            ErrorReason::NotFound,
        ),
    ] {
        let request: pb::UpdateDirectoryRequest = serde_json::from_value(request).unwrap();
        assert_eq!(refused(directory.admin().update_directory(request).await), reason);
    }
    let made = directory.admin().get_principal(pb::GetPrincipalRequest { id: "new".to_owned() }).await;
    assert_eq!(refused(made), ErrorReason::NotFound);
}

#[tokio::test]
async fn a_directory_keeps_fifty_thousand_users_in_step() {
    let shop = Shop::open(World::new().await, json!({}), json!({})).await;
    let chunk = |chunk: u32| {
        let ids = (chunk * 2500..(chunk + 1) * 2500).map(|number| format!("user{number}"));
        let link = |grantor| pb::Delegation {
            grantor,
            grantee: "worker".into(),
            tools: vec!["pay".into()],
            ..Default::default()
        };
        pb::UpdateDirectoryRequest {
            principals: ids.clone().map(|id| pb::Principal { id, ..Default::default() }).collect(),
            delegations: ids.map(link).collect(),
            ..Default::default()
        }
    };
    for number in 0..20 {
        assert_eq!(ok(shop.admin.admin().update_directory(chunk(number)).await).changed, 5000);
    }
    assert_eq!(ok(shop.admin.admin().update_directory(chunk(7)).await).changed, 0);
    shop.start(&shop.worker, message!("requester": "user49999")).await;
    shop.set_status("user49999", "REMOVED").await;
    let request: pb::StartRunRequest = message!("requester": "user49999");
    assert_eq!(refused(shop.worker.gate().start_run(request).await), ErrorReason::NotEntitled);
}
