//! Facts, pins and freshness.

use finalgate::model::{Span, Time};
use serde_json::Value;

use super::prelude::*;

on_both_stores!(
    each_kind_of_pin_goes_out_in_the_dispatch_and_denies_for_good_once_it_moves,
    a_destination_is_pinned_with_its_attributes,
    the_revision_that_a_call_was_planned_against_is_the_one_pinned,
    a_fact_that_was_missing_at_prepare_is_never_pinned_later,
    a_fact_from_another_source_or_with_no_revision_is_no_evidence,
    a_fact_stands_only_for_its_own_source_and_resource,
    an_artifact_must_still_be_at_its_address,
    stale_evidence_denies_and_leaves_consent_alive_even_where_policy_reads_it,
    a_denial_on_a_fresh_fact_is_final,
    a_stale_fact_can_reduce_the_scope_that_policy_sees,
    a_rule_that_reads_what_a_reduced_fact_hides_denies_for_now,
    a_bounded_read_may_use_an_older_fact_under_the_permit_that_says_so,
    an_older_observation_never_replaces_a_newer_and_a_retry_is_no_fresher,
    only_a_source_writes_facts_and_its_observations_commit_even_on_a_denial,
    an_unhealthy_connection_denies_even_a_read_until_it_recovers,
);

fn fact(revision: &str) -> Value {
    json!({"source": "git", "resource": "pay", "revision": revision})
}

fn seen(at: Time, visibility: &str) -> Value {
    json!({"source": "git", "resource": "pay", "observedAt": at, "attributes": json!({"visibility": visibility}).to_string()})
}

fn with_visibility(policy: &str) -> Value {
    json!({"policy": policy, "resourceAttributes": {"visibility": "VALUE_TYPE_STRING"}})
}

const PRIVATE_ONLY: &str = r#"permit (principal, action, resource) when { resource.visibility == "private" };"#;

async fn each_kind_of_pin_goes_out_in_the_dispatch_and_denies_for_good_once_it_moves(world: World) {
    let shop = Shop::open(world, json!({}), json!({})).await;
    for (pin, reason) in [
        ("REVISION", Reason::RevisionChanged),
        ("ALIAS", Reason::AliasChanged),
        ("DESTINATION", Reason::DestinationChanged),
    ] {
        shop.configure(json!({"facts": {"target": {"source": "git", "pin": format!("PIN_KIND_{pin}")}}}), json!({}))
            .await;
        shop.observe(fact("1")).await;
        let (early, late) = (shop.approved(json!({"amount": 1})).await, shop.approved(json!({"amount": 2})).await);
        assert_eq!(shop.allowed(&early).await.consequence.unwrap().pins[0].revision, "1");

        shop.observe(fact("2")).await;
        assert_eq!(shop.view(&late.intent_id).await.broken_pins, ["target"]);
        let denial = shop.gate(&late).await;
        assert_eq!((denial.reasons(), denial.verdict().next_action()), (vec![reason], pb::NextAction::Rebase));
        shop.observe(fact("1")).await;
        assert_eq!(shop.gate(&late).await.reasons(), [Reason::ConsentDead]);
    }
}

async fn a_destination_is_pinned_with_its_attributes(world: World) {
    let shop =
        Shop::open(world, json!({"facts": {"to": {"source": "git", "pin": "PIN_KIND_DESTINATION"}}}), json!({})).await;
    shop.observe(seen(shop.now().await, "private")).await;
    let intent = shop.approved(json!({"amount": 1})).await;
    shop.observe(seen(shop.now().await, "public")).await;
    assert_eq!(shop.gate(&intent).await.reasons(), [Reason::DestinationChanged]);
}

async fn the_revision_that_a_call_was_planned_against_is_the_one_pinned(world: World) {
    let rule = json!({"source": "git", "pin": "PIN_KIND_REVISION"});
    let shop = Shop::open(world, json!({"facts": {"repo": rule}}), json!({})).await;
    shop.observe(fact("2")).await;
    let expecting = |name: &str| pb::Proposal {
        expected_revisions: [(name.into(), "1".into())].into(),
        ..shop.proposal(json!({"amount": 1}))
    };
    assert_eq!(shop.propose(expecting("repo")).await.unwrap().reasons(), [Reason::RevisionChanged]);
    assert_eq!(shop.propose(expecting("rpeo")).await.unwrap_err().field, "proposal.expected_revisions.rpeo");

    shop.configure(
        json!({"facts": {"repo": {"source": "git", "pin": "PIN_KIND_REVISION", "expect": "args.order"}}}),
        json!({}),
    )
    .await;
    assert_eq!(shop.prepare(json!({"amount": 1, "order": "1"})).await.reasons(), [Reason::RevisionChanged]);
    assert_eq!(shop.prepare(json!({"amount": 1, "order": "2"})).await.outcome(), Outcome::Pending);
}

async fn a_fact_that_was_missing_at_prepare_is_never_pinned_later(world: World) {
    let shop = Shop::open(world, json!({}), json!({})).await;
    for (source, pin) in [("a", "PIN_KIND_REVISION"), ("b", "PIN_KIND_DESTINATION")] {
        shop.configure(json!({"facts": {"target": {"source": source, "pin": pin}}}), json!({})).await;
        let intent = shop.prepare(json!({"amount": 1})).await;
        assert_eq!(intent.reasons(), [Reason::FactMissing]);
        shop.observe(json!({"source": source, "resource": "pay", "revision": "1"})).await;
        assert_eq!(shop.gate(&intent).await.reasons(), [Reason::NotPinned]);
    }
}

async fn a_fact_from_another_source_or_with_no_revision_is_no_evidence(world: World) {
    let shop =
        Shop::open(world, json!({"facts": {"repo": {"source": "git", "pin": "PIN_KIND_REVISION"}}}), json!({})).await;
    shop.observe(json!({"source": "rumour", "resource": "pay", "revision": "1"})).await;
    shop.observe(fact("")).await;
    assert_eq!(shop.prepare(json!({"amount": 1})).await.reasons(), [Reason::FactMissing]);
}

async fn a_fact_stands_only_for_its_own_source_and_resource(world: World) {
    let shop = Shop::open(world, json!({}), json!({})).await;
    shop.observe(fact("1")).await;
    for other in [json!({"source": "git", "resource": "args.order"}), json!({"source": "ci"})] {
        shop.configure(json!({"facts": {"repo": {"source": "git"}, "other": other}}), json!({})).await;
        assert_eq!(shop.prepare(json!({"amount": 1, "order": "o"})).await.reasons(), [Reason::FactMissing]);
    }
}

async fn an_artifact_must_still_be_at_its_address(world: World) {
    let shop = Shop::open(world, json!({"artifactSource": "registry"}), json!({})).await;
    let artifacts = vec![pb::Artifact { address: "app:1".into(), digest: "aa".into() }];
    let intent = shop.propose(pb::Proposal { artifacts, ..shop.proposal(json!({"amount": 1})) }).await.unwrap();
    assert_eq!(intent.reasons(), [Reason::FactMissing]);
    shop.observe(json!({"source": "registry", "resource": "app:1", "revision": "aa"})).await;
    assert_eq!(shop.gate(&intent).await.outcome(), Outcome::Pending);
    shop.confirm(&shop.reviewer, &intent).await;
    shop.observe(json!({"source": "registry", "resource": "app:1", "revision": "bb"})).await;
    assert_eq!(shop.gate(&intent).await.reasons(), [Reason::ArtifactChanged]);
}

async fn stale_evidence_denies_and_leaves_consent_alive_even_where_policy_reads_it(world: World) {
    let shop = Shop::open(
        world,
        json!({"facts": {"repo": {"source": "git", "maxAge": "60s"}}}),
        with_visibility(PRIVATE_ONLY),
    )
    .await;
    shop.observe(seen(shop.now().await, "private")).await;
    let intent = shop.approved(json!({"amount": 1})).await;
    shop.wait(61).await;
    let denial = shop.gate(&intent).await;
    assert_eq!(
        (denial.reasons(), denial.verdict().state()),
        (vec![Reason::FactStale], IntentState::ScheduledForRecheck)
    );
    shop.observe(seen(shop.now().await, "private")).await;
    shop.allowed(&intent).await;
}

async fn a_denial_on_a_fresh_fact_is_final(world: World) {
    let contract = json!({"facts": {"repo": {"source": "git", "maxAge": "60s"}}});
    let shop = Shop::open(world, contract, with_visibility(PRIVATE_ONLY)).await;
    shop.observe(seen(shop.now().await, "private")).await;
    let intent = shop.approved(json!({"amount": 1})).await;
    shop.observe(seen(shop.now().await, "public")).await;
    assert_eq!(shop.gate(&intent).await.reasons(), [Reason::NoPermit]);
    shop.observe(seen(shop.now().await, "private")).await;
    assert_eq!(shop.gate(&intent).await.reasons(), [Reason::ConsentDead]);
}

async fn a_stale_fact_can_reduce_the_scope_that_policy_sees(world: World) {
    let rule = json!({"source": "git", "maxAge": "60s", "staleAttributes": r#"{"visibility":"public"}"#});
    let policy = format!("{PRIVATE_ONLY} permit (principal, action, resource) when {{ context.args.amount < 10 }};");
    let shop = Shop::open(world, json!({"facts": {"repo": rule}}), with_visibility(&policy)).await;
    shop.observe(seen(shop.now().await, "private")).await;
    let (small, large) = (shop.approved(json!({"amount": 1})).await, shop.approved(json!({"amount": 100})).await);
    shop.wait(61).await;
    shop.allowed(&small).await;
    assert_eq!(shop.gate(&large).await.reasons(), [Reason::FactStale, Reason::NoPermit]);
    shop.observe(seen(shop.now().await, "private")).await;
    shop.allowed(&large).await;
}

async fn a_rule_that_reads_what_a_reduced_fact_hides_denies_for_now(world: World) {
    let rule = json!({"source": "git", "maxAge": "60s", "staleAttributes": "{}"});
    let shop = Shop::open(world, json!({"facts": {"repo": rule}}), with_visibility(PRIVATE_ONLY)).await;
    shop.observe(seen(shop.now().await, "private")).await;
    let intent = shop.approved(json!({"amount": 1})).await;
    shop.wait(61).await;
    assert_eq!(shop.gate(&intent).await.reasons(), [Reason::FactStale, Reason::PolicyError]);
    shop.observe(seen(shop.now().await, "private")).await;
    shop.allowed(&intent).await;
}

async fn a_bounded_read_may_use_an_older_fact_under_the_permit_that_says_so(world: World) {
    let policy = r#"
        @freshness("30s") permit (principal, action == Action::"pay", resource) when { context.args.amount <= 2 };
        permit (principal, action, resource) when { context.args.amount == 3 };
        forbid (principal, action, resource) when { context.args.amount == 2 };"#;
    let facts = json!({"repo": {"source": "git", "maxAge": "60s"}});
    let shop = Shop::open(
        world,
        json!({"effect": "EFFECT_CLASS_READ", "maxOutput": 100, "facts": facts}),
        json!({"policy": policy}),
    )
    .await;
    shop.observe(seen(shop.now().await, "private")).await;
    shop.wait(70).await;
    assert_eq!(shop.call(json!({"amount": 1})).await.outcome(), Outcome::Allow);
    let forbidden = shop.call(json!({"amount": 2})).await;
    assert_eq!(
        (forbidden.reasons(), forbidden.verdict().recheck_at.is_some()),
        (vec![Reason::FactStale, Reason::Forbidden], true)
    );
    assert_eq!(shop.call(json!({"amount": 3})).await.reasons(), [Reason::FactStale]);
    shop.wait(21).await;
    assert_eq!(shop.call(json!({"amount": 1})).await.reasons(), [Reason::FactStale]);

    let on_a_write: pb::ApplyRequest = message!("manifest": {"name": "shop", "tools": [{"name": "pay", "inputSchema": "{}"}], "policy": r#"@freshness("30s") permit (principal, action, resource);"#});
    assert_eq!(refused(shop.admin.admin().apply(on_a_write).await), ErrorReason::InvalidPolicy);
}

async fn an_older_observation_never_replaces_a_newer_and_a_retry_is_no_fresher(world: World) {
    let shop = Shop::open(world, json!({"facts": {"repo": {"source": "git", "maxAge": "60s"}}}), json!({})).await;
    let ordered =
        |order: i64, revision: &str| json!({"source": "git", "resource": "pay", "revision": revision, "order": order});
    assert_eq!(shop.observe(ordered(5, "new")).await.written, 1);
    assert_eq!(shop.observe(ordered(4, "old")).await.ignored, 1);
    let earlier =
        json!({"source": "git", "resource": "pay", "revision": "old", "order": 5, "observedAt": Time::seconds(1)});
    assert_eq!(shop.observe(earlier).await.ignored, 1);
    shop.wait(61).await;
    assert_eq!(shop.observe(ordered(5, "new")).await.ignored, 1);
    assert_eq!(shop.prepare(json!({"amount": 1})).await.reasons(), [Reason::FactStale]);

    let future: pb::SetFactsRequest =
        message!("facts": [ordered(6, "x"), seen(shop.now().await + Span::seconds(60), "x")]);
    assert_eq!(answer(shop.admin.gate().set_facts(future).await).unwrap_err().field, "facts[1].observed_at");
    assert_eq!(shop.observe(ordered(6, "x")).await.written, 1);
}

async fn only_a_source_writes_facts_and_its_observations_commit_even_on_a_denial(world: World) {
    let shop =
        Shop::open(world, json!({"facts": {"repo": {"source": "git", "pin": "PIN_KIND_REVISION"}}}), json!({})).await;
    shop.observe(fact("1")).await;
    let intent = shop.approved(json!({"amount": 1})).await;
    let request = pb::FinalGateRequest {
        observations: vec![serde_json::from_value(fact("2")).unwrap()],
        ..gate_request(&intent)
    };
    assert_eq!(refused(shop.worker.gate().final_gate(request.clone()).await), ErrorReason::GrantMissing);

    let source = shop.client("worker", &[Grant::Worker, Grant::Source]).await;
    assert_eq!(ok(source.gate().final_gate(request).await).reasons(), [Reason::RevisionChanged]);
    assert_eq!(shop.observe(fact("2")).await.ignored, 1);
}

async fn an_unhealthy_connection_denies_even_a_read_until_it_recovers(world: World) {
    let shop =
        Shop::open(world, json!({"effect": "EFFECT_CLASS_READ", "consent": "CONSENT_MODE_ALWAYS"}), json!({})).await;
    let health = async |healthy| {
        ok(shop
            .worker
            .gate()
            .set_connection_health(pb::SetConnectionHealthRequest { connection: "default".into(), healthy })
            .await)
    };
    let intent = shop.approved(json!({"amount": 1})).await;
    health(false).await;
    assert_eq!(shop.gate(&intent).await.reasons(), [Reason::ConnectionUnhealthy]);
    health(true).await;
    shop.allowed(&intent).await;
}
