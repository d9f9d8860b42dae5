//! The client against a real HTTP provider that changes, and that loses replies.

use finalgate::client::{Answer, BoxError, Executed, Lease};
use serde_json::Value;

use super::{fleet, provider::Provider, snippets, soon};
use crate::gate::prelude::*;

async fn open(contract: Value) -> (Shop, Provider) {
    let shop = Shop::open(World::new().await, json!({}), json!({})).await;
    let mut manifest = fleet::manifest();
    manifest["contracts"]["write_document"].as_object_mut().unwrap().extend(contract.as_object().unwrap().clone());
    super::configure(&shop, manifest).await;
    (shop, Provider::start().await.unwrap())
}

/// The same call each time.
async fn ask(shop: &Shop) -> Answer {
    let proposal = pb::Proposal::new(&shop.run, "write_document", json!({"name": "a", "text": "mine"}));
    shop.worker.final_gate(pb::Proposal { key: "k".to_owned(), ..proposal }).await.unwrap()
}

async fn allowed(shop: &Shop) -> Lease {
    let Answer::Allowed(lease) = ask(shop).await else { panic!("not allowed") };
    *lease
}

async fn denied(shop: &Shop) -> Reason {
    let Answer::Denied(intent) = ask(shop).await else { panic!("not denied") };
    intent.verdict.reasons[0].reason()
}

async fn write(lease: Lease, provider: &Provider) -> Executed {
    lease.execute(&fleet::vault, |job| fleet::write_document(fleet::http(), provider.url.clone(), job)).await
}

#[tokio::test]
async fn a_provider_that_changes_after_the_allow_gives_a_conflict() {
    let facts = json!({"document": {"source": "store", "resource": "args.name", "pin": pb::PinKind::Revision}});
    let (shop, provider) = open(json!({"conditionalWrites": true, "facts": facts})).await;
    shop.observe(json!({"source": "store", "resource": "a", "revision": "0"})).await;
    let lease = allowed(&shop).await;
    let theirs = fleet::http().put(format!("{}/documents/a", provider.url)).body("theirs");
    theirs.header("x-api-key", super::provider::API_KEY).send().await.unwrap();

    assert_eq!(write(lease, &provider).await.report.state(), AttemptState::Conflict);
    assert_eq!(denied(&shop).await, Reason::ConflictReported);
    assert_eq!(provider.store().documents["a"], ["theirs"]);
}

#[tokio::test]
async fn a_lost_reply_is_retried_under_the_same_idempotency_key_and_writes_once() {
    let (shop, provider) = open(json!({})).await;
    provider.store().lose_next_reply = true;
    assert_eq!(write(allowed(&shop).await, &provider).await.recorded.unwrap().state(), IntentState::OutcomeUnknown);
    assert_eq!(write(allowed(&shop).await, &provider).await.report.result, "version 1");
    assert_eq!(denied(&shop).await, Reason::EffectCompleted);
    let store = provider.store();
    assert_eq!((store.requests, store.documents["a"].len()), (2, 1));
}

#[tokio::test]
async fn without_idempotency_keys_a_lost_reply_blocks_every_retry_and_a_status_query_settles_it() {
    let (shop, provider) = open(json!({"idempotencyKeys": false, "statusQueries": true})).await;
    provider.store().lose_next_reply = true;
    let lost = write(allowed(&shop).await, &provider).await.report;
    assert_eq!((lost.state(), denied(&shop).await), (AttemptState::Unknown, Reason::EffectUnknown));

    let query = async |key: &str| Ok::<_, BoxError>(provider.store().replies.get(key).cloned());
    assert_eq!(shop.worker.reconcile(&lost.intent_id, lost.attempt, query).await.unwrap(), IntentState::Succeeded);
    assert_eq!((denied(&shop).await, provider.store().requests), (Reason::EffectCompleted, 1));
}

#[tokio::test]
async fn the_example_fleet_writes_each_document_once_and_is_what_the_docs_show() {
    let (shop, provider) = open(json!({})).await;
    soon(fleet::story(&shop.admin, &shop.worker, &provider)).await.unwrap();
    let store = provider.store();
    assert_eq!((store.requests, store.documents.len(), store.documents.values().flatten().count()), (14, 13, 13));

    let squeezed = |text: &str| text.split_whitespace().collect::<String>();
    let (source, shown) =
        (squeezed(include_str!("../../../examples/fleet/fleet.rs")), snippets("rust-client.md", "rust"));
    assert!(!shown.is_empty());
    for snippet in shown {
        assert!(source.contains(&squeezed(&snippet)), "not in the example:\n{snippet}");
    }
}
