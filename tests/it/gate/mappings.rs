//! Changes of meaning, kill switches, and the tools that a run could call.

use pb::SwitchScope;

use super::prelude::*;

on_both_stores!(
    a_name_that_moves_to_another_server_ends_consent_even_if_it_moves_back,
    applying_the_same_tool_again_disturbs_nothing_and_removing_it_stops_its_calls,
    a_kill_switch_stops_what_waits_and_tells_leaseholders_to_cancel,
    used_consent_does_not_outlive_a_kill_switch,
    a_switch_needs_a_real_target_and_lifts_only_for_the_configuration_in_force,
    a_run_is_offered_only_the_tools_that_it_could_be_allowed,
    an_adapter_claims_only_for_its_own_connections,
    a_signed_permit_binds_the_call_and_checks_against_the_published_keys,
);

const SWITCHES: [(SwitchScope, &str); 3] =
    [(SwitchScope::Tool, "pay"), (SwitchScope::Connection, "default"), (SwitchScope::Tenant, "")];

async fn a_name_that_moves_to_another_server_ends_consent_even_if_it_moves_back(world: World) {
    let shop = Shop::open(world, json!({"destination": "staging"}), json!({})).await;
    let (checked, unchecked) = (shop.approved(json!({"amount": 1})).await, shop.approved(json!({"amount": 2})).await);
    shop.configure(json!({"destination": "production"}), json!({})).await;
    assert_eq!(shop.gate(&checked).await.reasons(), [Reason::MappingChanged]);
    shop.configure(json!({"destination": "staging"}), json!({})).await;
    assert_eq!(shop.gate(&unchecked).await.reasons(), [Reason::MappingChanged]);
    shop.allowed(&shop.approved(json!({"amount": 1})).await).await;
}

async fn applying_the_same_tool_again_disturbs_nothing_and_removing_it_stops_its_calls(world: World) {
    let shop = Shop::open(world, json!({}), json!({})).await;
    let (kept, lost) = (shop.approved(json!({"amount": 1})).await, shop.approved(json!({"amount": 2})).await);
    shop.configure(json!({}), json!({"settings": {"stopAfter": 5}})).await;
    shop.allowed(&kept).await;
    shop.configure(json!({}), json!({"tools": [{"name": "other", "inputSchema": "{}"}], "contracts": {}})).await;
    assert_eq!(shop.gate(&lost).await.reasons(), [Reason::Disabled]);
    assert_eq!(shop.propose(shop.proposal(json!({"amount": 1}))).await.unwrap_err().reason, ErrorReason::UnknownTool);
}

async fn a_kill_switch_stops_what_waits_and_tells_leaseholders_to_cancel(world: World) {
    let shop = Shop::open(world, waived(), json!({})).await;
    for (scope, name) in SWITCHES {
        let running = shop.call(json!({"amount": 1})).await.dispatch.unwrap();
        shop.enqueue(&shop.prepare(json!({"amount": 2})).await).await;
        assert!(!shop.heartbeat(&running).await.cancel);

        shop.disable(scope, name).await;
        shop.configure(waived(), json!({})).await;
        assert_eq!(shop.call(json!({"amount": 3})).await.reasons(), [Reason::Disabled]);
        assert_eq!(shop.claim().await.voided, 1);
        assert!(shop.heartbeat(&running).await.cancel);
        shop.restore(scope, name).await;
        assert!(shop.heartbeat(&running).await.cancel);
    }
}

async fn used_consent_does_not_outlive_a_kill_switch(world: World) {
    let shop = Shop::open(world, json!({}), json!({})).await;
    for (scope, name) in SWITCHES {
        let intent = shop.approved(json!({"amount": 1})).await;
        shop.report(&shop.allowed(&intent).await, AttemptState::Failed).await;
        shop.disable(scope, name).await;
        shop.restore(scope, name).await;
        assert_eq!(shop.gate(&intent).await.reasons(), [Reason::MappingChanged]);
        assert_eq!(shop.prepare(json!({"amount": 1})).await.outcome(), Outcome::Pending);
    }
}

async fn a_switch_needs_a_real_target_and_lifts_only_for_the_configuration_in_force(world: World) {
    let shop = Shop::open(world, json!({}), json!({})).await;
    for scope in [SwitchScope::Tool, SwitchScope::Connection] {
        let misspelt: pb::DisableRequest = message!("scope": scope, "name": "pya");
        assert_eq!(refused(shop.admin.admin().disable(misspelt).await), ErrorReason::NotFound);
    }
    shop.disable(SwitchScope::Tool, "pay").await;
    let reviewed = ok(shop.admin.admin().get_configuration(pb::GetConfigurationRequest {}).await);
    assert_eq!(reviewed.switches.len(), 1);
    shop.configure(waived(), json!({})).await;
    let request: pb::RestoreRequest =
        message!("scope": SwitchScope::Tool, "name": "pay", "configurationDigest": reviewed.digest);
    assert_eq!(refused(shop.admin.admin().restore(request).await), ErrorReason::DigestMismatch);
}

async fn a_run_is_offered_only_the_tools_that_it_could_be_allowed(world: World) {
    let tools = ["pay", "get_a", "get_b", "get_c", "undelegated"].map(|name| json!({"name": name, "inputSchema": r#"{"properties":{"amount":{"type":"number"}},"required":["amount"]}"#}));
    let policy = r#"permit (principal, action, resource) when { context.args.amount < 5 }; forbid (principal, action == Action::"get_a", resource);"#;
    let shop = Shop::open(world, json!({}), json!({"tools": tools, "policy": policy})).await;
    shop.directory(message!("delegations": [{"grantor": "reviewer", "grantee": "worker", "tools": ["pay", "get_*"]}]))
        .await;
    shop.disable(SwitchScope::Tool, "get_b").await;
    let offered = async || {
        let tools =
            ok(shop.worker.gate().list_allowed_tools(pb::ListAllowedToolsRequest { run_id: shop.run.clone() }).await)
                .tools;
        tools.into_iter().map(|tool| tool.name).collect::<Vec<_>>()
    };
    assert_eq!(offered().await, ["get_c", "pay"]);
    shop.directory(message!("revoke": ["reviewer:worker"])).await;
    assert!(offered().await.is_empty());
}

async fn an_adapter_claims_only_for_its_own_connections(world: World) {
    let shop = Shop::open(world, json!({"connection": "bank"}), json!({})).await;
    let request: pb::CreateTokenRequest =
        message!("token": {"principal": "auditor", "grants": ["GRANT_ADAPTER"], "connections": ["mail"]});
    let mailer = shop.admin.with_token(&ok(shop.admin.admin().create_token(request).await).secret).unwrap();
    shop.enqueue(&shop.approved(json!({"amount": 1})).await).await;
    let claim = |connection: &str| -> pb::ClaimRequest { message!("connection": connection) };
    assert_eq!(refused(mailer.gate().claim(claim("bank")).await), ErrorReason::GrantMissing);
    assert_eq!(ok(mailer.gate().claim(claim("mail")).await).dispatches, []);
    let dispatch = ok(shop.worker.gate().claim(claim("bank")).await).dispatches.remove(0);
    assert_eq!(
        refused(mailer.gate().report(report_request(&dispatch, AttemptState::Failed)).await),
        ErrorReason::NotEntitled
    );
}

async fn a_signed_permit_binds_the_call_and_checks_against_the_published_keys(world: World) {
    use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
    let shop = Shop::open(world, json!({"permitAudience": "bank"}), json!({})).await;
    let dispatch = shop.allowed(&shop.approved(json!({"amount": 1})).await).await;
    let jwks: serde_json::Value =
        serde_json::from_str(&ok(shop.worker.gate().get_permit_keys(pb::GetPermitKeysRequest {}).await).jwks).unwrap();
    let public = BASE64.decode(jwks["keys"][0]["x"].as_str().unwrap()).unwrap();
    let key = ed25519_dalek::VerifyingKey::try_from(public.as_slice()).unwrap();

    let (signed, signature) = dispatch.permit.rsplit_once('.').unwrap();
    key.verify_strict(signed.as_bytes(), &BASE64.decode(signature).unwrap().as_slice().try_into().unwrap()).unwrap();
    let parts: Vec<serde_json::Value> =
        signed.split('.').map(|part| serde_json::from_slice(&BASE64.decode(part).unwrap()).unwrap()).collect();
    assert_eq!((&parts[0]["alg"], &parts[0]["kid"]), (&json!("EdDSA"), &jwks["keys"][0]["kid"]));
    assert_eq!(
        (&parts[1]["aud"], &parts[1]["digest"], &parts[1]["attempt"]),
        (&json!("bank"), &json!(dispatch.digest), &json!(1))
    );
    assert!(
        (0..=1).contains(&(parts[1]["exp"].as_i64().unwrap() - dispatch.start_by.unwrap().as_micros() / 1_000_000))
    );
}
