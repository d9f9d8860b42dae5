//! Which questions are in whose inbox.

use finalgate::{
    Client,
    model::Span,
    rules::state::{Scan, Wants, queues},
};

use super::*;

on_both_stores!(
    inboxes_merge_by_expiry_and_page_without_gap_or_repeat,
    a_question_reaches_a_role_that_a_new_policy_adds_and_leaves_once_closed,
    filters_find_a_question_behind_many_others,
);

const ASKS: &str = r#"permit (principal, action, resource);
    @ask("finance") forbid (principal, action, resource) when { context.args.amount <= 2 };
    @ask("legal") forbid (principal, action, resource) when { context.args.amount >= 2 };"#;

/// Every page of `limit`, as intent ids.
async fn inbox(reviewer: &Client, mut request: pb::ListQuestionsRequest) -> Vec<String> {
    let mut ids = Vec::new();
    loop {
        let page = ok(reviewer.review().list_questions(request.clone()).await);
        assert!(page.intents.len() <= request.page_size());
        ids.extend(page.intents.into_iter().map(|view| view.intent_id));
        request.cursor = page.cursor;
        if request.cursor.is_empty() {
            return ids;
        }
    }
}

async fn inboxes_merge_by_expiry_and_page_without_gap_or_repeat(world: World) {
    let shop = Shop::open(world, json!({"consent": "CONSENT_MODE_WAIVED"}), json!({"policy": ASKS})).await;
    let (both, legal) = (shop.person("ana", &["finance", "legal"]).await, shop.person("ben", &["legal"]).await);
    let mut asked = Vec::new();
    for index in 0..30 {
        // Each expires before the last. The amounts go to finance, to both, and to legal.
        let proposal = shop.proposal(json!({"amount": 1 + index % 3}));
        let proposal = pb::Proposal { answer_within: Some(Span::seconds(3000 - 60 * index)), ..proposal };
        asked.insert(0, (index % 3, shop.propose(proposal).await.unwrap().intent_id));
    }
    let from = |least| asked.iter().filter(|(kind, _)| *kind >= least).map(|(_, id)| id.clone()).collect::<Vec<_>>();
    for limit in [1, 4, 20, 200] {
        assert_eq!(inbox(&both, message!("limit": limit)).await, from(0));
        assert_eq!(inbox(&legal, message!("limit": limit)).await, from(1));
    }
    assert!(inbox(&shop.reviewer, message!()).await.is_empty());
}

async fn a_question_reaches_a_role_that_a_new_policy_adds_and_leaves_once_closed(world: World) {
    let shop = Shop::open(world, json!({}), json!({})).await;
    let (finance, intent) = (shop.person("ana", &["finance"]).await, shop.prepare(json!({"amount": 1})).await);
    assert!(inbox(&finance, message!()).await.is_empty());
    shop.publish(ASKS).await;
    shop.confirm(&shop.reviewer, &intent).await;
    assert!(inbox(&shop.reviewer, message!()).await.is_empty());
    assert_eq!(inbox(&finance, message!()).await, [intent.intent_id.as_str()]);
    shop.confirm(&finance, &intent).await;

    shop.prepare(json!({"amount": 2})).await;
    shop.wait(3600).await;
    shop.sweep().await;
    let mut wants = Wants::default();
    for role in ["", "finance", "legal"] {
        let queue = queues::inbox(role, "reviewer");
        wants.scan(Scan { queue, limit: 10, ..Default::default() });
    }
    let loaded = shop.service.store().session().await.unwrap().load(crate::support::TENANT, &wants).await.unwrap();
    assert_eq!(loaded.scans.into_iter().flatten().collect::<Vec<_>>().len(), 0);
}

async fn filters_find_a_question_behind_many_others(world: World) {
    let shop = Shop::open(world, json!({"resource": "args.order"}), json!({})).await;
    for _ in 0..70 {
        shop.prepare(json!({"amount": 1, "order": "other"})).await;
    }
    let intent = shop.prepare(json!({"amount": 1, "order": "Order-7"})).await;
    let found = inbox(&shop.reviewer, message!("resource": "der-7", "tool": "PAY", "principal": "work")).await;
    assert_eq!(found, [intent.intent_id]);
    assert!(inbox(&shop.reviewer, message!("tool": "refund")).await.is_empty());
    assert!(inbox(&shop.reviewer, message!("principal": "nobody")).await.is_empty());
}
