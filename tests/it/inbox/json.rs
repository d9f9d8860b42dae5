//! HTTP/JSON.

use prost_reflect::DescriptorPool;
use serde_json::Value;

use super::*;

async fn call(world: &World, token: &str, method: &str, body: impl Into<reqwest::Body>) -> (u16, Value) {
    let request = outbound::client().unwrap().post(format!("{}/v1/{method}", world.url));
    let reply = Reply::to(request.bearer_auth(token).body(body)).await;
    (reply.status, serde_json::from_str(&reply.body).unwrap())
}

#[tokio::test]
async fn every_unary_rpc_is_reachable_and_wants_a_token() {
    let world = World::in_memory().await;
    let pool = DescriptorPool::decode(pb::DESCRIPTORS).unwrap();
    let methods: Vec<_> = pool.services().flat_map(|service| service.methods().collect::<Vec<_>>()).collect();
    let names: std::collections::BTreeSet<_> = methods.iter().map(|method| method.name()).collect();
    assert!(names.len() == methods.len() && names.len() > 50, "a method's name alone is its path");
    for method in &methods {
        let (status, body) = call(&world, "", method.name(), "{}").await;
        let expected = if method.is_server_streaming() { (400, "INVALID_FIELD") } else { (401, "UNAUTHENTICATED") };
        assert_eq!((status, body["error"]["reason"].as_str().unwrap()), expected, "{}", method.name());
    }
}

#[tokio::test]
async fn a_call_goes_from_prepare_to_report_and_a_denial_is_no_error() {
    let shop = shop().await;
    let send = async |token: usize, method: &str, body: Value| {
        let (status, body) = call(&shop, &shop.tokens[token], method, body.to_string()).await;
        assert_eq!(status, 200, "{body}");
        body
    };
    let intent = send(1, "Prepare", json!({"proposal": shop.proposal(json!({"amount": 5}))})).await;
    let (id, digest) = (&intent["intentId"], &intent["digest"]);
    send(2, "Answer", json!({"intent_id": id, "digest": digest, "choice": "CHOICE_CONFIRM"})).await;
    let allowed = send(1, "FinalGate", json!({"requestId": "a", "intentId": id, "digest": digest})).await;
    assert_eq!(allowed["dispatch"]["arguments"], r#"{"amount":5}"#);
    let (fence, state) = (&allowed["dispatch"]["fence"], "ATTEMPT_STATE_SUCCEEDED");
    send(1, "Report", json!({"intentId": id, "attempt": 1, "fence": fence, "state": state})).await;
    let again = send(1, "FinalGate", json!({"requestId": "b", "intentId": id, "digest": digest})).await;
    assert_eq!((&again["decision"]["outcome"], &again["dispatch"]), (&json!("OUTCOME_DENY"), &Value::Null));
}

#[tokio::test]
async fn bad_input_is_refused_with_its_cause_and_field() {
    let shop = shop().await;
    let proposal = |arguments: Value| json!({"proposal": shop.proposal(arguments)}).to_string();
    let cases = [
        ("Nothing", "{}".to_owned(), 404, "NOT_FOUND", ""),
        ("ListTokens", String::new(), 403, "GRANT_MISSING", ""),
        ("Prepare", "{".to_owned(), 400, "INVALID_JSON", ""),
        ("Prepare", r#"{"proposal":{"tool":"a","tool":"b"}}"#.to_owned(), 400, "INVALID_JSON", "proposal.tool"),
        ("Prepare", r#"{"proposal":{"run_id":"a","runId":"b"}}"#.to_owned(), 400, "INVALID_FIELD", "proposal.run_id"),
        ("Prepare", r#"{"proposal":{"arguments":{}}}"#.to_owned(), 400, "INVALID_FIELD", "proposal.arguments"),
        ("Prepare", proposal(json!({"amount": "x"})), 400, "SCHEMA_VIOLATION", "proposal.arguments.amount"),
        ("Prepare", proposal(json!({"note": "x".repeat(2 << 20)})), 400, "LIMIT_EXCEEDED", "proposal.arguments"),
        ("Prepare", proposal(json!({"note": "x".repeat(5 << 20)})), 400, "LIMIT_EXCEEDED", ""),
    ];
    for (method, body, status, reason, field) in cases {
        let (got, body) = call(&shop, &shop.tokens[1], method, body).await;
        let error = &body["error"];
        assert_eq!((got, &error["reason"], &error["field"]), (status, &json!(reason), &json!(field)), "{error}");
    }
    assert_eq!(shop.decisions().await, []);
    assert_eq!(call(&shop, &shop.tokens[1], "StartRun", "\u{feff}{\r\n}\r\n").await.0, 200);
    assert_eq!(call(&shop, &shop.tokens[1], "StartRun", r#"{"porpose":"x"}"#).await.0, 400);
}

#[tokio::test]
async fn neither_a_get_nor_a_cookie_calls_a_method() {
    let world = World::in_memory().await;
    let visitor = Visitor::reviewer(&world).await;
    assert_eq!(Reply::to(visitor.request("/v1/StartRun").bearer_auth(&world.tokens[1])).await.status, 405);
    assert_eq!(visitor.post("/v1/ListQuestions", &[]).await.status, 401);
}

#[tokio::test]
async fn an_unknown_path_is_a_page_for_a_browser_and_a_status_for_grpc() {
    let world = World::in_memory().await;
    let visitor = Visitor::new(&world.url);
    visitor.get("/nothing").await.says(404, "no such page");
    let request = visitor.http.post(format!("{}/other.Service/Call", world.url));
    assert_eq!(Reply::to(request.header("content-type", "application/grpc")).await.header("grpc-status"), "12");
}
