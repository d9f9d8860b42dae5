//! Bytes, bad input and rules that fail.

use finalgate::{canonical::Digest, model::limits};

use super::prelude::*;

on_both_stores!(
    storage_changes_no_byte_and_data_stays_data,
    bad_input_is_refused_with_its_path_changes_nothing_and_fails_no_neighbour,
    a_forbid_that_fails_at_run_time_denies_and_is_recorded,
    with_no_policy_nothing_is_allowed_and_a_misplaced_annotation_is_never_published,
    the_log_holds_no_argument_and_a_worker_no_rule,
);

fn raw(shop: &Shop, arguments: &str) -> pb::Proposal {
    pb::Proposal { arguments: arguments.to_owned(), ..shop.proposal(json!({})) }
}

async fn storage_changes_no_byte_and_data_stays_data(world: World) {
    let shop = Shop::open(world, waived(), json!({})).await;
    for (given, kept) in [
        (r#"{"note":"a\u0000b","amount":1e21}"#, r#"{"amount":1e+21,"note":"a\u0000b"}"#),
        (
            r#"{"amount":1,"note":{"__entity":{"type":"User","id":"a"}}}"#,
            r#"{"amount":1,"note":{"__entity":{"id":"a","type":"User"}}}"#,
        ),
        (r#"{"amount":1,"note":null}"#, r#"{"amount":1,"note":null}"#),
    ] {
        shop.enqueue(&shop.propose(raw(&shop, given)).await.unwrap()).await;
        let dispatch = shop.claim().await.dispatches.remove(0);
        assert_eq!(dispatch.arguments, kept);
        assert_eq!(dispatch.consequence.unwrap().arguments_digest, Digest::of(kept).to_string());
    }
}

async fn bad_input_is_refused_with_its_path_changes_nothing_and_fails_no_neighbour(world: World) {
    let shop = Shop::open(world, waived(), json!({})).await;
    let good = shop.proposal(json!({"amount": 1}));
    let deep = format!(r#"{{"amount":1,"note":{}{}}}"#, "[".repeat(64), "]".repeat(64));
    let cases = [
        (raw(&shop, r#"{"amount":9007199254740993}"#), ErrorReason::InvalidJson, "proposal.arguments.amount"),
        (raw(&shop, r#"{"amount":1,"amount":-1}"#), ErrorReason::InvalidJson, "proposal.arguments.amount"),
        (raw(&shop, r#"{"amount":1,"extra":1}"#), ErrorReason::SchemaViolation, "proposal.arguments.extra"),
        (raw(&shop, r#"{"amount":"1"}"#), ErrorReason::SchemaViolation, "proposal.arguments.amount"),
        (raw(&shop, &deep), ErrorReason::LimitExceeded, "proposal.arguments"),
        (
            shop.proposal(json!({"amount": 1, "note": "x".repeat(limits::PAYLOAD_BYTES)})),
            ErrorReason::LimitExceeded,
            "proposal.arguments",
        ),
        (pb::Proposal { tool: "nope".into(), ..good.clone() }, ErrorReason::UnknownTool, "proposal.tool"),
        (pb::Proposal { key: "a\0b".into(), ..good.clone() }, ErrorReason::InvalidField, "proposal.key"),
        (pb::Proposal { run_id: "x".repeat(100_000), ..good.clone() }, ErrorReason::LimitExceeded, "proposal.run_id"),
    ];
    let before = shop.log().await.len();
    let mut calls = tokio::task::JoinSet::new();
    for (proposal, reason, field) in cases.clone() {
        for (proposal, expected) in [(proposal, Some((reason, field))), (good.clone(), None)] {
            let mut gate = shop.worker.gate();
            calls.spawn(async move {
                (answer(gate.prepare(pb::PrepareRequest { proposal: Some(proposal) }).await).err(), expected)
            });
        }
    }
    for (error, expected) in calls.join_all().await {
        assert_eq!(error.as_ref().map(|error| error.reason), expected.map(|(reason, _)| reason), "{error:?}");
        assert!(
            error.as_ref().zip(expected).is_none_or(|(error, (_, field))| error.field.starts_with(field)),
            "{error:?}"
        );
    }
    assert_eq!(shop.log().await.len(), before + cases.len());
}

async fn a_forbid_that_fails_at_run_time_denies_and_is_recorded(world: World) {
    let policy = format!(
        "{PERMIT_ALL} forbid (principal, action, resource) when {{ context.args.amount * 9223372036854775807 < 0 }};"
    );
    let shop = Shop::open(world, waived(), json!({"policy": policy})).await;
    assert_eq!(shop.call(json!({"amount": 1})).await.outcome(), Outcome::Allow);
    for amount in [json!(2), json!(0.5)] {
        assert_eq!(shop.call(json!({"amount": amount})).await.reasons(), [Reason::PolicyError]);
        assert_eq!(shop.decisions().await.pop().unwrap().judgement.unwrap().errors.len(), 1);
    }
}

async fn with_no_policy_nothing_is_allowed_and_a_misplaced_annotation_is_never_published(world: World) {
    let shop = Shop::open(world, waived(), json!({"policy": null})).await;
    for policy in [
        r#"@aks("manager") forbid (principal, action, resource);"#,
        r#"@ask("manager") permit (principal, action, resource);"#,
    ] {
        let request: pb::ApplyRequest = message!("manifest": {"policy": format!("{PERMIT_ALL} {policy}")});
        assert_eq!(refused(shop.admin.admin().apply(request).await), ErrorReason::InvalidPolicy);
    }
    assert_eq!(shop.call(json!({"amount": 1})).await.reasons(), [Reason::NoPermit]);
}

async fn the_log_holds_no_argument_and_a_worker_no_rule(world: World) {
    let derived = json!({"derived": {"copy": {"expression": "args.order", "type": "VALUE_TYPE_STRING"}}});
    let policy =
        r#"@id("canary-rule") forbid (principal, action, resource) when { context.derived.copy == "canary-value" };"#;
    let shop = Shop::open(world, derived, json!({"policy": format!("{PERMIT_ALL} {policy}")})).await;
    let denial = shop.call(json!({"amount": 1, "order": "canary-value"})).await;
    assert_eq!(denial.reasons(), [Reason::Forbidden]);
    assert!(!format!("{denial:?}").contains("canary"));
    let decisions = format!("{:?}", shop.decisions().await);
    assert!(decisions.contains("canary-rule") && !decisions.contains("canary-value"));
}

#[tokio::test]
async fn a_hundred_large_rows_all_reach_a_default_client() {
    let shop = Shop::open(World::new().await, waived(), json!({})).await;
    let note = "x".repeat(256 << 10);
    let mut calls = tokio::task::JoinSet::new();
    for amount in 0..100 {
        let proposal = Some(raw(&shop, &format!(r#"{{"amount":{amount},"note":"{note}"}}"#)));
        let request =
            pb::FinalGateRequest { request_id: amount.to_string(), proposal, enqueue: true, ..Default::default() };
        let mut gate = shop.worker.gate();
        calls.spawn(async move { ok(gate.final_gate(request).await).intent_id });
    }
    let mut waiting: std::collections::HashSet<_> = calls.join_all().await.into_iter().collect();
    while !waiting.is_empty() {
        let claimed = shop.claim().await.dispatches;
        assert!(!claimed.is_empty());
        assert!(claimed.iter().all(|it| waiting.remove(&it.intent_id) && it.arguments.len() > note.len()));
    }
}
