//! FinalGateBatch, and the client's use of it.

use finalgate::{client::Answer, pb::final_gate_batch_response::Result as Answered};
use futures_util::{TryStreamExt, future::join_all};

use super::*;

fn batch(requests: impl IntoIterator<Item = pb::FinalGateRequest>) -> pb::FinalGateBatchRequest {
    let calls = requests.into_iter().map(|request| pb::BatchedCall { request: Some(request), ..Default::default() });
    pb::FinalGateBatchRequest { calls: calls.collect() }
}

async fn send(shop: &Shop, requests: Vec<pb::FinalGateRequest>) -> Vec<Result<Outcome, (ErrorReason, String)>> {
    let answers = ok(shop.worker.gate().final_gate_batch(batch(requests)).await);
    let outcome = |answer: pb::FinalGateBatchResponse| match answer.result.unwrap() {
        Answered::Response(response) => Ok(response.outcome()),
        Answered::Failure(failure) => Err((failure.reason(), failure.field)),
    };
    answers.map_ok(outcome).try_collect().await.unwrap()
}

#[tokio::test]
async fn each_call_of_a_batch_is_decided_by_itself_and_answered_in_its_place() {
    let shop = Shop::open(World::new().await, json!({}), json!({})).await;
    let intent = shop.approved(json!({"amount": 1})).await;
    let requests = vec![gate_request(&intent), pb::FinalGateRequest::default(), pay(&shop, 2), gate_request(&intent)];
    let malformed = Err((ErrorReason::InvalidField, "request_id".to_owned()));
    assert_eq!(send(&shop, requests).await, [Ok(Outcome::Allow), malformed, Ok(Outcome::Pending), Ok(Outcome::Deny)]);

    for (calls, reason) in [(0, ErrorReason::InvalidField), (257, ErrorReason::LimitExceeded)] {
        let request = batch((0..calls).map(|amount| pay(&shop, amount)));
        assert_eq!(refused(shop.worker.gate().final_gate_batch(request).await), reason);
    }
}

#[tokio::test]
async fn answers_that_together_outgrow_a_message_all_reach_a_default_client() {
    let (shop, mut requests) = (open_shop().await, Vec::new());
    for amount in 0..6 {
        requests.push(gate_request(&shop.prepare(json!({"amount": amount, "note": "x".repeat(900_000)})).await));
    }
    assert_eq!(send(&shop, requests).await, vec![Ok(Outcome::Allow); 6]);
}

#[tokio::test]
async fn a_busy_client_batches_its_calls_and_gives_each_its_own_answer() {
    let shop = open_shop().await;
    let (listener, sent) = (tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap(), std::sync::Arc::new(()));
    let url = format!("http://{}", listener.local_addr().unwrap());
    // A plain proxy, which keeps a clone of `sent` for each RPC.
    let (upstream, counted) = (finalgate::client::Security::default().channel(&shop.url).unwrap(), sent.clone());
    let proxy = axum::Router::new().fallback(async move |request: axum::extract::Request| {
        std::mem::forget(counted.clone());
        tower::ServiceExt::oneshot(upstream, request.map(tonic::body::Body::new)).await.unwrap()
    });
    tokio::spawn(axum::serve(listener, proxy).into_future());

    let (client, before) = (Client::new(&url, &shop.tokens[1]).unwrap(), std::sync::Arc::strong_count(&sent));
    let amount = |n: usize| if n == 50 { json!("wrong") } else { json!(n) };
    let answers = join_all((0..100).map(|n| client.final_gate(shop.proposal(json!({"amount": amount(n)}))))).await;
    for (n, answer) in answers.into_iter().enumerate() {
        match answer {
            Ok(Answer::Allowed(lease)) => assert_eq!(lease.dispatch().arguments, format!(r#"{{"amount":{n}}}"#)),
            other => assert_eq!((n, other.unwrap_err().field), (50, "proposal.arguments.amount".to_owned())),
        }
    }
    assert!(std::sync::Arc::strong_count(&sent) - before < 20);
}
