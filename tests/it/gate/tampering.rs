//! What someone with the database, and without the keys, can't do.

use finalgate::service::generate_key;
use prost::Message;

use super::prelude::*;

async fn rewrite(shop: &Shop, intent: &pb::PrepareResponse, change: impl FnOnce(&mut pb::Intent)) {
    let (mut sql, key) = (shop.sql().await, format!("intent/{}", intent.intent_id));
    let stored: Vec<u8> =
        sqlx::query_scalar("select value from state where key = $1").bind(&key).fetch_one(&mut sql).await.unwrap();
    let mut row = pb::Intent::decode(stored.as_slice()).unwrap();
    change(&mut row);
    sqlx::query("update state set value = $2 where key = $1")
        .bind(&key)
        .bind(row.encode_to_vec())
        .execute(&mut sql)
        .await
        .unwrap();
}

#[tokio::test]
async fn a_receipt_that_was_altered_or_moved_is_not_intact() {
    let shop = Shop::open(World::new().await, json!({}), json!({"settings": {"stopAfter": 0}})).await;
    let mut copied = None;
    rewrite(&shop, &shop.approved(json!({"amount": 1})).await, |intent| copied = intent.question.clone()).await;
    type Change<'a> = &'a dyn Fn(&mut pb::Intent);
    let question = |intent: &mut pb::Intent, change: fn(&mut pb::Question)| change(intent.question.as_mut().unwrap());
    let changes: [Change; 6] = [
        &|intent| intent.question.clone_from(&copied),
        &|intent| intent.checkpoint = "another".to_owned(),
        &|intent| intent.authority.clear(),
        &|intent| {
            question(intent, |it| {
                it.receipt.as_mut().unwrap().expires_at = Some(finalgate::model::Time::seconds(1 << 34))
            })
        },
        &|intent| question(intent, |it| it.requirements.clear()),
        &|intent| question(intent, |it| it.reviews[0].reviewer = "admin".to_owned()),
    ];
    for change in changes {
        let intent = shop.approved(json!({"amount": 1})).await;
        rewrite(&shop, &intent, change).await;
        assert_eq!(shop.gate(&intent).await.reasons(), [Reason::ConsentNotIntact]);
    }
}

#[tokio::test]
async fn arguments_or_pins_that_were_altered_are_never_dispatched() {
    let shop = Shop::open(World::new().await, json!({}), json!({})).await;
    let (swapped, repinned) = (shop.approved(json!({"amount": 1})).await, shop.approved(json!({"amount": 2})).await);
    let swap = sqlx::query(r#"update state set value = '{"amount":999}' where key = 'arguments/' || $1"#);
    swap.bind(&swapped.intent_id).execute(&mut shop.sql().await).await.unwrap();
    rewrite(&shop, &repinned, |intent| intent.consequence.as_mut().unwrap().artifacts.push(Default::default())).await;
    for intent in [swapped, repinned] {
        assert_eq!(shop.gate(&intent).await.reasons(), [Reason::ArgumentsUnavailable]);
    }
}

#[tokio::test]
async fn a_corrupt_row_fails_its_own_call_and_is_never_taken_for_absent() {
    let shop = Shop::open(World::new().await, waived(), json!({})).await;
    shop.disable(pb::SwitchScope::Tool, "pay").await;
    sqlx::raw_sql(r"update state set value = '\xff' where key = 'switch/tool/pay'; update tenants set epoch = 1")
        .execute(&mut shop.sql().await)
        .await
        .unwrap();
    let (prepared, _) =
        tokio::join!(shop.propose(shop.proposal(json!({"amount": 1}))), shop.start(&shop.worker, message!()));
    assert_eq!(prepared.unwrap_err().reason, ErrorReason::Internal);
}

#[tokio::test]
async fn a_replica_without_a_receipts_key_is_unavailable_and_one_that_has_retired_it_allows() {
    let shop = Shop::open(World::new().await, json!({}), json!({})).await;
    let intent = shop.approved(json!({"amount": 1})).await;
    let new = generate_key();
    let unaware = shop.replica(&new).await;
    let status = unaware.worker.gate().final_gate(gate_request(&intent)).await.unwrap_err();
    assert_eq!(status.code(), tonic::Code::Unavailable);
    let rotated = shop.replica(&format!("{new},{}", shop.keys)).await;
    assert_eq!(ok(rotated.worker.gate().final_gate(gate_request(&intent)).await).outcome(), Outcome::Allow);
}
