//! The Rust client: retries, the last checks before an effect, and what becomes of one that goes wrong.

use std::{
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use finalgate::{
    Client,
    client::{Adapter, Answer, BoxError, Job, Lease, Report, Unresolved},
};
use serde_json::Value;
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    time::sleep,
};

use super::{endings, question, review, soon};
use crate::gate::prelude::*;

async fn open(mut contract: Value) -> Shop {
    contract["consent"] = json!(pb::ConsentMode::Waived);
    Shop::open(World::new().await, contract, json!({})).await
}

async fn lease(shop: &Shop, client: &Client) -> Lease {
    match client.final_gate(shop.proposal(json!({"amount": 5}))).await.unwrap() {
        Answer::Allowed(lease) => *lease,
        other => panic!("{other:?}"),
    }
}

async fn never(_: Job) -> Result<Report, BoxError> {
    panic!("the effect was started")
}

#[tokio::test]
async fn a_call_waits_for_its_answer_and_is_then_gated_again() {
    let shop = Shop::open(World::new().await, json!({}), json!({})).await;
    let call = |seconds| shop.worker.call(shop.proposal(json!({"amount": 5})), Duration::from_secs(seconds));
    let answer = async |choice| review(&shop, &question(&shop).await, choice).await;
    assert!(matches!(tokio::join!(call(60), answer(Choice::Confirm)).0, Ok(Answer::Allowed(_))));
    let Ok(Answer::Denied(declined)) = tokio::join!(call(60), answer(Choice::Decline)).0 else { panic!() };
    assert!(declined.to_string().contains("says the reviewer"), "{declined}");
    assert!(matches!(call(0).await, Ok(Answer::Pending(_))));
}

#[tokio::test]
async fn a_lost_allow_is_asked_for_again_under_its_request_id_and_gives_one_attempt() {
    let shop = open(json!({"startWithin": "60s"})).await;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let client = Client::new(&format!("http://{}", listener.local_addr().unwrap()), &shop.tokens[1]).unwrap();
    let relay = async {
        let connect = async || {
            let near = listener.accept().await.unwrap().0;
            (near, TcpStream::connect(shop.url.trim_start_matches("http://")).await.unwrap())
        };
        // The first connection carries nothing back, and breaks once the gate has decided.
        let (mut near, mut far) = connect().await;
        let decided = async {
            while shop.decisions().await.is_empty() {
                sleep(Duration::from_millis(20)).await;
            }
        };
        tokio::select! { _ = tokio::io::copy(&mut near, &mut far) => {}, () = decided => {} }
        drop((near, far));
        let (mut near, mut far) = connect().await;
        copy_bidirectional(&mut near, &mut far).await
    };
    let lease = tokio::select! { lease = lease(&shop, &client) => lease, ended = relay => panic!("{ended:?}") };
    let stages: Vec<_> = shop.decisions().await.iter().map(pb::Decision::stage).collect();
    assert_eq!((lease.dispatch().attempt, stages), (1, vec![pb::Stage::Gate, pb::Stage::Repeat]));
}

#[tokio::test]
async fn a_gate_that_is_closed_or_silent_gives_an_error_by_the_deadline() {
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let closed = super::rig::closed_port();
    for address in [silent.local_addr().unwrap(), closed.local_addr().unwrap()] {
        let client = Client::new(&format!("http://{address}"), "t").unwrap().with_deadline(Duration::from_millis(300));
        let error = soon(client.final_gate(pb::Proposal::new("r", "pay", "{}"))).await.unwrap_err();
        assert!(error.message.starts_with("the gate can't be reached"), "{error}");
    }
}

#[tokio::test]
async fn only_the_named_credentials_are_resolved_and_a_missing_one_stops_the_effect() {
    let shop = open(json!({"credentials": ["bank"]})).await;
    let asked = Mutex::new(Vec::new());
    let vault = |name: &str| {
        asked.lock().unwrap().push(name.to_owned());
        Some("secret".to_owned())
    };
    let effect = |job: Job| async move { Ok(Report::succeeded(format!("{:?}", job.credentials))) };
    assert_eq!(lease(&shop, &shop.worker).await.execute(&vault, effect).await.report.result, r#"{"bank": "secret"}"#);
    assert_eq!(*asked.lock().unwrap(), ["bank"]);

    let done = lease(&shop, &shop.worker).await.execute(&|_: &str| None, never).await;
    assert_eq!(done.recorded.unwrap().state(), IntentState::Failed);
}

#[tokio::test]
async fn an_effect_does_not_start_after_its_time() {
    let shop = open(json!({"startWithin": "0.2s"})).await;
    let lease = lease(&shop, &shop.worker).await;
    sleep(Duration::from_millis(250)).await;
    assert_eq!(lease.execute(&Unresolved, never).await.recorded.unwrap().state(), IntentState::Failed);
}

#[tokio::test]
async fn a_panic_or_an_error_is_unknown_and_its_text_stays_out_of_the_log() {
    let shop = open(json!({})).await;
    lease(&shop, &shop.worker).await.execute(&Unresolved, never).await;
    let done = lease(&shop, &shop.worker).await.execute(&Unresolved, |_| async { Err("password=1".into()) }).await;
    assert_eq!(done.error.unwrap().to_string(), "password=1");
    assert_eq!(endings(&shop).await, vec![(AttemptState::Unknown, "the executor failed in the middle".to_owned()); 2]);
}

#[tokio::test]
async fn a_result_too_large_to_keep_is_still_a_success() {
    let shop = open(json!({})).await;
    let effect = |_| async { Ok(Report::succeeded("x".repeat(5 << 20))) };
    let done = lease(&shop, &shop.worker).await.execute(&Unresolved, effect).await;
    assert_eq!(done.recorded.unwrap().state(), IntentState::Succeeded);
}

#[tokio::test]
async fn heartbeats_keep_a_lease_past_its_first_end() {
    let shop = open(json!({"startWithin": "2s", "lease": "2s"})).await;
    let effect = |job: Job| {
        let shop = &shop;
        async move {
            sleep(Duration::from_millis(4500)).await;
            Ok(Report::succeeded(shop.view(&job.dispatch.intent_id).await.state().as_str_name()))
        }
    };
    assert_eq!(
        lease(&shop, &shop.worker).await.execute(&Unresolved, effect).await.report.result,
        "INTENT_STATE_EXECUTING"
    );
}

#[tokio::test]
async fn a_kill_switch_cancels_effects_and_drops_one_that_ignores_it() {
    let shop = open(json!({})).await;
    let (heeds, ignores) = (lease(&shop, &shop.worker).await, lease(&shop, &shop.worker).await);
    shop.disable(pb::SwitchScope::Tool, "pay").await;
    let heeded = heeds.execute(&Unresolved, |job| async move {
        job.cancelled().await;
        Ok(Report::failed("stopped in time"))
    });
    let ignored = ignores.execute(&Unresolved, |_| std::future::pending());
    let (heeded, ignored) = soon(async { tokio::join!(heeded, ignored) }).await;
    assert_eq!((heeded.report.state(), ignored.report.state()), (AttemptState::Failed, AttemptState::Unknown));
}

#[tokio::test]
async fn an_adapter_outlives_a_panic_and_finishes_its_effects_before_it_stops() {
    static STARTED: AtomicBool = AtomicBool::new(false);
    let shop = open(json!({})).await;
    for amount in [1, 2] {
        shop.worker.enqueue(shop.proposal(json!({"amount": amount}))).await.unwrap();
    }
    let effect = |job: Job| async move {
        assert_ne!(job.dispatch.arguments, r#"{"amount":1}"#);
        STARTED.store(true, Ordering::SeqCst);
        sleep(Duration::from_millis(1500)).await;
        Ok(Report::succeeded(""))
    };
    let stop =
        std::future::poll_fn(|_| if STARTED.load(Ordering::SeqCst) { ().into() } else { std::task::Poll::Pending });
    let adapter =
        |client| Adapter { client, connection: "default".to_owned(), concurrency: 2, credentials: Unresolved };
    soon(adapter(shop.worker.clone()).run(effect, stop)).await.unwrap();
    let states: Vec<_> = endings(&shop).await.into_iter().map(|(state, _)| state).collect();
    assert_eq!(states, [AttemptState::Unknown, AttemptState::Succeeded]);

    let refused = soon(adapter(shop.reviewer.clone()).run(never, std::future::pending())).await;
    assert_eq!(refused.unwrap_err().reason, ErrorReason::GrantMissing);
}
