//! More calls than the gate will hold.

use finalgate::{
    model::Error,
    service::{Caller, Founding, Operation},
};
use futures_util::{FutureExt, future::join_all};
use tonic_types::StatusExt;

use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_flood_is_shed_with_a_hint_while_a_kill_switch_and_other_tenants_get_through() {
    let shop = Shop::open(World::new().await, waived(), json!({"settings": {"stopAfter": 0}})).await;
    let neighbour = shop.service.create_tenant(Founding::admin("neighbour")).await.unwrap().concat();
    let (worker, admin) = (Caller::parse(&shop.tokens[1]).unwrap(), Caller::parse(&shop.tokens[0]).unwrap());
    let mut lock = Lock::take(&shop).await;
    let first = pay(&shop, 0).perform(&shop.service, &worker);
    lock.until_waiting(1).await;
    // Each call joins the lane when it is made. These are large, so that few fill the gate.
    let large = |n| {
        pb::FinalGateRequest::from(pb::Proposal {
            configuration: [("padding".to_owned(), "x".repeat(56 << 10))].into(),
            ..shop.proposal(json!({"amount": n}))
        })
    };
    let large = |n| pb::FinalGateRequest { request_id: request_id(), ..large(n) };
    let flood = Vec::from_iter((0..1000).map(|n| large(n).perform(&shop.service, &worker)));

    let shed = shop.worker.gate().final_gate(pay(&shop, 1)).await.unwrap_err();
    assert_eq!(
        (shed.code(), Error::from(shed.clone()).reason),
        (tonic::Code::ResourceExhausted, ErrorReason::Overloaded)
    );
    assert_eq!(shed.get_details_retry_info().unwrap().retry_delay, Some(Duration::from_millis(500)));
    assert_eq!(whoami(&shop.admin.with_token(&neighbour).unwrap()).await.unwrap(), "admin");
    let disable: pb::DisableRequest = message!("scope": pb::SwitchScope::Tenant);
    let disabled = disable.perform(&shop.service, &admin);
    lock.release().await;
    disabled.await.unwrap();
    assert_eq!(first.await.unwrap().outcome(), Outcome::Allow);

    let results = join_all(flood).await.into_iter().map(|result| result.map(|it| it.outcome()).map_err(|it| it.reason));
    let results = Vec::from_iter(results);
    let count = |result| results.iter().filter(|it| **it == result).count();
    let [allowed, denied, shed] = [Ok(Outcome::Allow), Ok(Outcome::Deny), Err(ErrorReason::Overloaded)].map(count);
    // The switch came last, and overtook all but what was already in a batch.
    assert!(
        allowed <= 257 && denied > 200 && shed > 200 && allowed + denied + shed == 1000,
        "{allowed} {denied} {shed}"
    );
    assert_eq!(shop.call(json!({"amount": 1})).await.reasons(), [Reason::Disabled]);
}

#[tokio::test]
async fn made_up_tokens_and_tenants_cannot_crowd_out_a_caller_that_is_known() {
    let shop = open_shop().await;
    let strangers = Vec::from_iter(
        (0..3000)
            .map(|n| Caller::parse(&format!("fg.{}.{n}.guess", ["test", &format!("t{}", n % 100)][n % 2])).unwrap()),
    );
    let mut flood =
        Vec::from_iter(strangers.iter().map(|caller| Box::pin(pay(&shop, 1).perform(&shop.service, caller))));
    assert_eq!(flood.pop().unwrap().now_or_never().unwrap().unwrap_err().reason, ErrorReason::Overloaded);
    let known = Caller::parse(&shop.tokens[1]).unwrap();
    assert_eq!(pay(&shop, 1).perform(&shop.service, &known).await.unwrap().outcome(), Outcome::Allow);
    assert!(join_all(flood).await.iter().all(Result::is_err));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_call_whose_deadline_passes_in_the_queue_is_never_decided() {
    let shop = open_shop().await;
    let (mut lock, mut gate, request) = (Lock::take(&shop).await, shop.worker.gate(), pay(&shop, 1));
    let ahead = tokio::spawn(async move { ok(gate.final_gate(request).await) });
    lock.until_waiting(1).await;
    // The bare header, with a client that would wait for ever.
    let body = [
        &[0][..],
        &(prost::Message::encoded_len(&pay(&shop, 2)) as u32).to_be_bytes(),
        &prost::Message::encode_to_vec(&pay(&shop, 2)),
    ]
    .concat();
    let hasty = outbound::client()
        .unwrap()
        .post(format!("{}/finalgate.v1.GateService/FinalGate", shop.url))
        .bearer_auth(&shop.tokens[1]);
    let answer = hasty
        .header("content-type", "application/grpc")
        .header("grpc-timeout", "100m")
        .body(body)
        .send()
        .await
        .unwrap();
    assert_eq!(answer.headers()["grpc-status"], "1");
    lock.release().await;
    ahead.await.unwrap();
    shop.call(json!({"amount": 3})).await;
    assert_eq!(shop.decisions().await.len(), 2);
}
