//! Every RPC that the descriptors list, called by those who may not; and a secret that must show up nowhere.

use std::sync::{Arc, Mutex};

use Grant::*;
use finalgate::{http::Dynamic, model::Error, service::Founding};
use nix::sys::signal::Signal;
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor, MethodDescriptor};
use sqlx::AssertSqlSafe;

use super::*;

const ALL: [Grant; 7] = [Worker, Adapter, Reviewer, Source, Directory, Auditor, Admin];

/// Who may call what, as the protos' comments have it.
const MAY: &[(&[Grant], &str)] = &[
    (&ALL, "GetPermitKeys GetCaller EndSession"),
    (
        &[Worker],
        "StartRun Delegate DeclareTools ListAllowedTools Prepare FinalGate FinalGateBatch RequestBudget WatchRuns",
    ),
    (&[Adapter], "Claim"),
    (&[Source], "SetFacts"),
    (&[Reviewer], "ListQuestions Answer Edit"),
    (
        &[Auditor],
        "ListEntries CountEntries TraceRun Explain Watch ReadLog GetArguments GetRevision GetCheckpoint ProveInclusion ProveConsistency",
    ),
    (
        &[Admin],
        "Apply AcceptTool CreateToken RevokeToken ListTokens Disable Restore CreateWebhook DeleteWebhook ListWebhooks ListBudgetIncreases AnswerBudgetIncrease Erase",
    ),
    (&[Worker, Adapter], "Heartbeat Report Resume QueryStatus"),
    (&[Worker, Admin], "Handoff"),
    (&[Worker, Reviewer, Admin], "EndRun"),
    (&[Worker, Adapter, Reviewer, Admin], "Reconcile"),
    (&[Worker, Adapter, Reviewer, Auditor], "GetIntent WaitIntent"),
    (&[Reviewer, Auditor], "GetReview GetTimeline"),
    (&[Reviewer, Admin], "RevokeReceipt RecordManualEffect"),
    (&[Reviewer, Auditor, Admin], "CreateSignInLink CreateSession"),
    (&[Admin, Auditor], "GetConfiguration ListHeldTools ListBudgets"),
    (&[Admin, Adapter], "SetConnectionHealth"),
    (&[Admin, Directory], "UpdateDirectory"),
    (&[Admin, Directory, Auditor], "GetPrincipal"),
    (&[Admin, Auditor, Adapter], "ListUnknownAttempts"),
];

fn grants_of(method: &str) -> &'static [Grant] {
    let row = MAY.iter().find(|(_, methods)| methods.split(' ').any(|name| name == method));
    row.unwrap_or_else(|| panic!("say who may call {method}")).0
}

fn methods() -> Vec<MethodDescriptor> {
    let pool = DescriptorPool::decode(pb::DESCRIPTORS).unwrap();
    pool.services().flat_map(|service| Vec::from_iter(service.methods())).collect()
}

/// A message with each of the `values` whose name it has a field for, at any depth.
fn filled(kind: &MessageDescriptor, values: &Value) -> Value {
    let field = |field: prost_reflect::FieldDescriptor| {
        let value = match field.kind().as_message() {
            Some(inner) if ["proposal", "calls", "request", "filter"].contains(&field.name()) => filled(inner, values),
            _ => values.get(format!("{}.{}", kind.name(), field.name())).or(values.get(field.name()))?.clone(),
        };
        Some((field.name().to_owned(), if field.is_list() { json!([value]) } else { value }))
    };
    let is_alternative = |name: &str| kind.name() == "FinalGateRequest" && name == "proposal";
    kind.fields().filter_map(field).filter(|(name, _)| !is_alternative(name)).collect()
}

/// The first reply as JSON, or nothing if none comes soon.
async fn call(client: &Client, method: &MethodDescriptor, values: &Value) -> Result<String, Error> {
    let request = DynamicMessage::deserialize(method.input(), filled(&method.input(), values)).unwrap();
    let (mut grpc, path) = (
        tonic::client::Grpc::new(client.transport()),
        format!("/{}/{}", method.parent_service().full_name(), method.name()),
    );
    grpc.ready().await.unwrap();
    let mut replies = grpc
        .server_streaming(tonic::Request::new(request), path.parse().unwrap(), Dynamic(method.output()))
        .await?
        .into_inner();
    let Ok(reply) = tokio::time::timeout(Duration::from_secs(2), replies.message()).await else {
        return Ok(String::new());
    };
    let Some(reply) = reply? else { return Ok(String::new()) };
    match reply.get_field_by_name("failure").filter(|_| reply.has_field_by_name("failure")) {
        Some(failure) => Err(failure.as_message().unwrap().transcode_to::<pb::Failure>().unwrap().into()),
        None => Ok(serde_json::to_string(&reply).unwrap()),
    }
}

/// A shop with a dispatched call, and values that name it.
async fn shop_with_a_call(proposal: impl Fn(&Shop) -> pb::Proposal) -> (Shop, Value) {
    let shop = Shop::open(World::new().await, json!({}), json!({})).await;
    let intent = shop.propose(proposal(&shop)).await.unwrap();
    shop.confirm(&shop.reviewer, &intent).await;
    let allow =
        shop.send(pb::FinalGateRequest { configuration: proposal(&shop).configuration, ..gate_request(&intent) }).await;
    let (id, run) = (&intent.intent_id, &shop.run);
    let values = json!({
        "run_id": run, "run_ids": run, "runs": run, "intent_id": id, "intent_ids": id, "digest": intent.digest,
        "attempt": 1, "fence": 1, "request_id": "r", "tool": "pay", "arguments": r#"{"amount":2}"#, "note": "n",
        "choice": "CHOICE_DECLINE", "state": "ATTEMPT_STATE_FAILED", "connection": "default", "timeout": "0.1s", "from": 0,
        "HandoffRequest.delegation": "reviewer:worker", "budget": "b", "amount": 1,
        "ExplainRequest.id": allow.verdict().decision_id, "RevokeTokenRequest.id": shop.tokens[1].split('.').nth(2),
        "GetRevisionRequest.revision": allow.dispatch.unwrap().consequence.unwrap().mapping_revision,
    });
    (shop, values)
}

/// Every row of every table, as text. Bytes that can be read are left as they are.
async fn dump(world: &World, filter: &str) -> String {
    let (mut sql, mut text) = (world.sql().await, String::new());
    sqlx::raw_sql("set bytea_output = escape").execute(&mut sql).await.unwrap();
    let tables = "select tablename::text from pg_tables where schemaname = 'public' order by 1";
    for table in sqlx::query_scalar::<_, String>(tables).fetch_all(&mut sql).await.unwrap() {
        let rows = AssertSqlSafe(format!(
            "select line from (select it::text from {table} it) lines (line) where line like '{filter}' order by 1"
        ));
        text += &sqlx::query_scalar::<_, String>(rows).fetch_all(&mut sql).await.unwrap().join("\n");
    }
    text
}

#[tokio::test(flavor = "multi_thread")]
async fn every_rpc_refuses_no_token_a_wrong_secret_and_each_wrong_grant_and_changes_nothing() {
    let (shop, values) = shop_with_a_call(|shop| shop.proposal(json!({"amount": 1}))).await;
    let mut holders = Vec::new();
    for grant in ALL {
        holders.push((grant, shop.client("worker", &[grant]).await));
    }
    let before = dump(&shop, "%").await;
    for method in methods() {
        for token in ["", "fg", &format!("{}0", shop.tokens[0]), &shop.tokens[0].replace("fg.test.", "fg.other.")] {
            let result = call(&shop.admin.with_token(token).unwrap(), &method, &values).await;
            assert_eq!(result.map_err(|it| it.reason), Err(ErrorReason::Unauthenticated), "{}", method.name());
        }
        for (grant, holder) in holders.iter().filter(|(grant, _)| !grants_of(method.name()).contains(grant)) {
            let result = call(holder, &method, &values).await;
            assert_eq!(
                result.map_err(|it| it.reason),
                Err(ErrorReason::GrantMissing),
                "{} with {grant:?}",
                method.name()
            );
        }
    }
    assert!(dump(&shop, "%").await == before);
}

#[tokio::test(flavor = "multi_thread")]
async fn no_rpc_shows_or_changes_anything_for_another_tenants_ids() {
    const PRIVATE: &str = "only-ours";
    let (shop, values) = shop_with_a_call(|shop| shop.proposal(json!({"amount": 1, "note": PRIVATE}))).await;
    // It has the same principals, and every grant.
    let founder = shop.service.create_tenant(Founding::dev("rival")).await.unwrap().remove(0);
    let token = json!({"principal": "worker", "grants": ALL, "connections": ["*"], "sources": ["*"]});
    let request: pb::CreateTokenRequest = message!("token": token);
    let rival = ok(shop.admin.with_token(&founder).unwrap().admin().create_token(request).await).secret;
    let (rival, own) = (shop.admin.with_token(&rival).unwrap(), shop.client("worker", &ALL).await);

    let reveals = |reply: &str| {
        [PRIVATE, values["digest"].as_str().unwrap(), &shop.run, "\"pay\""].iter().any(|it| reply.contains(it))
    };
    let (before, mut not_found) = (dump(&shop, "%test,%").await, 0);
    for method in methods() {
        match call(&rival, &method, &values).await {
            Ok(reply) => assert!(!reveals(&reply), "{}: {reply}", method.name()),
            Err(error) => not_found += usize::from(error.reason == ErrorReason::NotFound),
        }
    }
    assert!(before.contains(PRIVATE) && dump(&shop, "%test,%").await == before);
    // The requests were good enough to be looked up, and the tenant's own token gets answers to them.
    let mut revealing = 0;
    for method in methods().iter().filter(|method| method.name() != "RevokeToken") {
        revealing += usize::from(call(&own, method, &values).await.is_ok_and(|reply| reveals(&reply)));
    }
    assert!(not_found >= 20 && revealing >= 8, "{not_found} {revealing}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_secret_in_configuration_is_in_no_table_log_span_metric_page_reply_or_error() {
    const CANARY: &str = "canary-7d1f0c9b";
    let secretive = |shop: &Shop| pb::Proposal {
        configuration: [("api_key".to_owned(), CANARY.to_owned())].into(),
        ..shop.proposal(json!({"amount": 1, "note": "in-plain-sight"}))
    };
    let (shop, mut values) = shop_with_a_call(secretive).await;
    let (spans, collector) =
        (Arc::new(Mutex::new(String::new())), tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap());
    let (exporting, kept) = (
        deployment(&shop).with("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{}", collector.local_addr().unwrap())),
        spans.clone(),
    );
    let keep = async move |body: axum::body::Bytes| *kept.lock().unwrap() += &String::from_utf8_lossy(&body);
    tokio::spawn(axum::serve(collector, axum::Router::new().fallback(keep)).into_future());
    let mut gate = Served::start(&exporting.with("RUST_LOG", "trace"), "");
    let relay = Served::start(&Shell::new().with("RUST_LOG", "trace"), &format!("--upstream {}", gate.url));
    let token = shop.token("worker", &ALL).await.secret;

    // Calls that are pending, repeated, mismatched and malformed, and one that the database refuses.
    let (client, mut replies) = (relay.client(&token), String::new());
    sqlx::raw_sql("alter table state add check (position('poison' in value) = 0)")
        .execute(&mut shop.sql().await)
        .await
        .unwrap();
    let with =
        |arguments: &str| pb::Proposal { arguments: arguments.to_owned(), key: "k".to_owned(), ..secretive(&shop) };
    for proposal in [
        with(r#"{"amount":2}"#),
        with(r#"{"amount":2}"#),
        with("{"),
        with("{}"),
        with(r#"{"amount":3,"note":"poison"}"#),
    ] {
        replies += &format!(
            "{:?}",
            client.ask_once(pb::FinalGateRequest { request_id: request_id(), ..proposal.into() }).await
        );
    }
    let http = outbound::client().unwrap();
    for configuration in [json!({"api_key": [CANARY]}), json!(CANARY), json!({"other": CANARY})] {
        let body = json!({"requestId": request_id(), "intentId": values["intent_id"], "digest": values["digest"], "configuration": configuration});
        replies += &http
            .post(format!("{}/v1/FinalGate", gate.url))
            .bearer_auth(&token)
            .json(&body)
            .send()
            .await
            .unwrap()
            .text()
            .await
            .unwrap();
    }

    let (session, mut pages) = (shop.token("reviewer", &[Reviewer, Auditor, Admin]).await.secret, String::new());
    let signed_in = http
        .post(format!("{}/sign-in", gate.url))
        .header("origin", &gate.url)
        .form(&[("token", &session)])
        .send()
        .await
        .unwrap();
    let cookie = signed_in.headers()["set-cookie"].to_str().unwrap().split(';').next().unwrap().to_owned();
    let [intent, decision] = ["intent_id", "ExplainRequest.id"].map(|name| text(&values[name]));
    let paths = format!(
        "/ /intents/{intent} /runs/{} /decisions /decisions/{decision} /unknown /tools /budgets /switches",
        shop.run
    );
    for path in paths.split(' ') {
        let page = http.get(format!("{}{path}", gate.url)).header("cookie", &cookie).send().await.unwrap();
        pages += &page.error_for_status().unwrap().text().await.unwrap();
    }
    values["configuration"] = json!({"api_key": CANARY});
    for method in methods().iter().filter(|method| !["RevokeToken", "Erase"].contains(&method.name())) {
        replies += &format!("{:?}", call(&client, method, &values).await);
    }
    let metrics = gate.metrics().await;
    gate.server.signal(Signal::SIGTERM);
    tokio::task::block_in_place(|| gate.server.0.wait()).unwrap();

    // Each place is shown to hold what it should, so that finding no secret there means something.
    for (place, text, expected) in [
        ("tables", dump(&shop, "%").await, "in-plain-sight"),
        ("log", gate.log() + &relay.log(), "a database call failed"),
        ("spans", spans.lock().unwrap().clone(), "FinalGate"),
        ("metrics", metrics, "FinalGate"),
        ("pages", pages, "in-plain-sight"),
        ("replies", replies, "CONFIGURATION_MISMATCH"),
    ] {
        assert!(text.contains(expected), "no {expected} in the {place}");
        for secret in [CANARY, token.rsplit('.').next().unwrap(), &shop.keys] {
            let leak =
                text.find(secret).map(|at| &text[text.floor_char_boundary(at.saturating_sub(300))..at + secret.len()]);
            assert_eq!(leak, None, "in the {place}");
        }
    }
}
