//! Notifications, to a receiver in this process.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::{
    Router,
    http::{StatusCode, Uri},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use finalgate::service::Site;
use hmac::{Hmac, KeyInit, Mac};
use serde_json::Value;
use tokio::{sync::mpsc, task::JoinSet};

use super::*;

const PATH: &str = "/services/T0/secret-part";

struct Receiver {
    url: String,
    requests: mpsc::UnboundedReceiver<(Uri, HeaderMap, String)>,
    tasks: JoinSet<()>,
}

impl Receiver {
    /// Answers with `statuses` in turn, and then with 200.
    async fn start(statuses: &[u16]) -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}{PATH}", listener.local_addr().unwrap());
        let (sender, requests) = mpsc::unbounded_channel();
        let statuses = Arc::new(Mutex::new(VecDeque::from(statuses.to_vec())));
        let router = Router::new().fallback(move |uri: Uri, headers: HeaderMap, body: String| {
            let _ = sender.send((uri, headers, body));
            let status = StatusCode::from_u16(statuses.lock().unwrap().pop_front().unwrap_or(200)).unwrap();
            async move { (status, [("location", "/elsewhere")]) }
        });
        let mut tasks = JoinSet::new();
        tasks.spawn(async move { axum::serve(listener, router).await.unwrap() });
        Self { url, requests, tasks }
    }

    fn notify_from(&mut self, world: &World) {
        let service = world.service.clone().with_site(Site { url: "https://gate.example".to_owned(), provider: None });
        self.tasks.spawn(async move { service.keep_notifying().await });
    }

    async fn next(&mut self) -> (HeaderMap, String) {
        let next = tokio::time::timeout(Duration::from_secs(30), self.requests.recv());
        let (uri, headers, body) = next.await.unwrap().unwrap();
        assert_eq!(uri.path(), PATH);
        (headers, body)
    }

    async fn json(&mut self) -> Value {
        serde_json::from_str(&self.next().await.1).unwrap()
    }
}

async fn add(world: &World, request: pb::CreateWebhookRequest) -> String {
    ok(world.admin.admin().create_webhook(request).await).secret
}

async fn until(world: &World, done: impl Fn(&pb::Webhook) -> bool) -> pb::Webhook {
    for _ in 0..600 {
        let webhook = ok(world.admin.admin().list_webhooks(pb::ListWebhooksRequest {}).await).webhooks.remove(0);
        if done(&webhook) {
            return webhook;
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    panic!("the webhook never came to that state");
}

#[tokio::test]
async fn two_replicas_deliver_each_event_in_order_signed_and_without_arguments() {
    let shop = Shop::open(World::new().await, json!({"resource": "args.order"}), json!({})).await;
    let (mut receiver, replica) = (Receiver::start(&[]).await, shop.replica(&shop.keys).await);
    shop.prepare(json!({"amount": 1, "order": "from before"})).await;
    let secret = add(&shop, message!("name": "ops", "url": receiver.url)).await;
    receiver.notify_from(&shop);
    receiver.notify_from(&replica);

    let intent = shop.prepare(json!({"amount": 5, "order": "private"})).await;
    let answer = pb::AnswerRequest { note: "private".to_owned(), ..answer_request(&intent, Choice::Confirm) };
    ok(shop.reviewer.review().answer(answer).await);
    shop.report(&shop.allowed(&intent).await, AttemptState::Unknown).await;
    let end: pb::EndRunRequest = message!("runId": shop.run, "cancel": true, "note": "private");
    ok(shop.worker.gate().end_run(end).await);

    let key = BASE64_STANDARD.decode(secret.strip_prefix("whsec_").unwrap()).unwrap();
    for kind in ["question.opened", "question.answered", "outcome.unknown", "run.cancelled"] {
        let (headers, body) = receiver.next().await;
        let header = |name: &str| headers[name].to_str().unwrap().to_owned();
        let signed = format!("{}.{}.{body}", header("webhook-id"), header("webhook-timestamp"));
        let mac = Hmac::<sha2::Sha256>::new_from_slice(&key).unwrap().chain_update(signed).finalize().into_bytes();
        assert_eq!(header("webhook-signature"), format!("v1,{}", BASE64_STANDARD.encode(mac)));
        let event: Value = serde_json::from_str(&body).unwrap();
        let path = if kind == "run.cancelled" { format!("/runs/{}", shop.run) } else { page_of(&intent) };
        assert_eq!(
            (&event["type"], &event["data"]["url"]),
            (&json!(kind), &json!(format!("https://gate.example{path}")))
        );
        assert!(!body.contains("private"), "{body}");
    }
    let size = shop.log().await.len() as u64;
    until(&shop, |webhook| webhook.next == size).await;
    assert!(receiver.requests.is_empty());
}

#[tokio::test]
async fn a_failure_or_a_redirect_is_tried_again_later_under_the_same_id() {
    let (shop, mut receiver) = (shop().await, Receiver::start(&[500, 307]).await);
    add(&shop, message!("name": "ops", "url": receiver.url)).await;
    let intents = [shop.prepare(json!({"amount": 1})).await, shop.prepare(json!({"amount": 2})).await];
    // With the tenant's clock ahead of the real one, a pause ends only when the test says.
    shop.wait(600).await;
    receiver.notify_from(&shop);
    let mut ids = Vec::new();
    for (failures, status) in [(1, "500"), (2, "307")] {
        ids.push(receiver.next().await.0["webhook-id"].clone());
        let webhook = until(&shop, |webhook| webhook.failures == failures).await;
        assert!(webhook.error.contains(status) && receiver.requests.is_empty());
        assert_eq!(webhook.idle_until.unwrap() - shop.now().await, finalgate::model::Span::seconds(failures.into()));
        shop.wait(failures.into()).await;
    }
    assert_eq!(ids, vec![receiver.next().await.0["webhook-id"].clone(); 2]);
    assert_eq!(receiver.json().await["data"]["intent_id"], intents[1].intent_id);
    until(&shop, |webhook| webhook.failures == 0 && webhook.error.is_empty()).await;
}

#[tokio::test]
async fn another_replica_delivers_what_one_that_died_had_taken() {
    let (shop, mut receiver) = (shop().await, Receiver::start(&[]).await);
    add(&shop, message!("name": "ops", "url": receiver.url)).await;
    let intent = shop.prepare(json!({"amount": 1})).await;
    let caller = finalgate::service::Caller::parse(&shop.tokens[0]).unwrap();
    for granted in [true, false] {
        let lease = shop.service.read(&caller, &[], Default::default(), |tx, _| {
            Ok(finalgate::rules::commands::webhooks::lease(tx, "ops").is_some())
        });
        assert_eq!(lease.await, Ok(granted));
    }
    shop.wait(60).await;
    receiver.notify_from(&shop);
    assert_eq!(receiver.json().await["data"]["intent_id"], intent.intent_id);
}

#[tokio::test]
async fn slack_gets_a_sentence_and_a_link_for_the_chosen_topics() {
    let (shop, mut receiver) = (shop().await, Receiver::start(&[]).await);
    let (format, topics) = ("WEBHOOK_FORMAT_SLACK", ["TOPIC_QUESTION_ANSWERED"]);
    assert_eq!(add(&shop, message!("name": "chat", "url": receiver.url, "format": format, "topics": topics)).await, "");
    receiver.notify_from(&shop);
    let intent = shop.approved(json!({"amount": 5})).await;
    let link = format!("<https://gate.example{}|Open it in finalgate>", page_of(&intent));
    assert_eq!(receiver.json().await["text"], format!("A call to `pay` was confirmed by `reviewer`. {link}"));
}

#[tokio::test]
async fn only_an_admin_sets_an_address_and_it_is_never_shown_again() {
    let (shop, mut receiver) = (shop().await, Receiver::start(&[404]).await);
    let request = |url: &str| -> pb::CreateWebhookRequest { message!("name": "ops", "url": url) };
    assert_eq!(refused(shop.worker.admin().create_webhook(request(&receiver.url)).await), ErrorReason::GrantMissing);
    let mut shown = String::new();
    for bad in ["http://hooks.example/secret-part", "ftp://localhost/secret-part", "secret-part"] {
        let error = answer(shop.admin.admin().create_webhook(request(bad)).await).unwrap_err();
        assert_eq!(error.field, "url");
        shown += &error.message;
    }
    let secret = add(&shop, request(&format!(" {}\r\n", receiver.url))).await;
    assert_eq!(refused(shop.admin.admin().create_webhook(request(&receiver.url)).await), ErrorReason::KeyReused);
    shop.wait(600).await;
    receiver.notify_from(&shop);
    shop.prepare(json!({"amount": 5})).await;
    let webhook = until(&shop, |webhook| webhook.failures == 1).await;
    let configuration = ok(shop.admin.admin().get_configuration(pb::GetConfigurationRequest {}).await);
    shown += &format!("{webhook:?} {configuration:?} {:?}", shop.log().await);
    assert!(!shown.contains("secret-part") && !shown.contains(&secret));

    ok(shop.admin.admin().delete_webhook(pb::DeleteWebhookRequest { name: "ops".to_owned() }).await);
    assert_eq!(ok(shop.admin.admin().list_webhooks(pb::ListWebhooksRequest {}).await).webhooks, []);
}
