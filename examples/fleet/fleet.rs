//! A planner that queues writes, and the adapters that perform them.

use std::time::Duration;

use finalgate::{
    Client,
    client::{Adapter, Answer, BoxError, Job, Report},
    pb::{self, AttemptState},
};
use reqwest::StatusCode;
use serde::Deserialize;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::provider::{API_KEY, Provider};

#[derive(Deserialize)]
struct Write {
    name: String,
    text: String,
}

/// The effect. Any `?` in it makes the outcome unknown.
pub async fn write_document(http: reqwest::Client, url: String, job: Job) -> Result<Report, BoxError> {
    let write: Write = serde_json::from_str(&job.dispatch.arguments)?;
    let mut request = (http.put(format!("{url}/documents/{}", write.name)).body(write.text))
        .header("x-api-key", job.credentials.get("store_key").ok_or("no key")?)
        .header("idempotency-key", &job.dispatch.idempotency_key);
    if let Some(revision) = job.expected_revision("document") {
        request = request.header("if-match", format!("\"{revision}\""));
    }
    let response = request.send().await?;
    Ok(match response.status() {
        StatusCode::OK => Report::succeeded(response.text().await?),
        StatusCode::PRECONDITION_FAILED => Report::of(AttemptState::Conflict, "the ETag has moved"),
        StatusCode::UNAUTHORIZED => Report::of(AttemptState::Refused, "the key was refused"),
        status => Report::unknown(status.as_str()),
    })
}

pub fn vault(name: &str) -> Option<String> {
    (name == "store_key").then(|| API_KEY.to_owned())
}

pub fn http() -> reqwest::Client {
    #[expect(deprecated, reason = "ring is the provider that the other dependencies use")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    reqwest::Client::builder().no_proxy().build().unwrap_or_default()
}

pub fn manifest() -> serde_json::Value {
    let fields = json!({"name": {"type": "string", "pattern": "^[a-z0-9-]+$"}, "text": {"type": "string"}});
    let schema = json!({"type": "object", "properties": fields, "required": ["name", "text"]});
    json!({
        "name": "fleet",
        "tools": [{"name": "write_document", "inputSchema": schema.to_string()}],
        "contracts": {"write_document": {
            "connection": "store",
            "credentials": ["store_key"],
            "consent": "CONSENT_MODE_WAIVED",
            "idempotencyKeys": true,
        }},
    })
}

async fn adapter(client: Client, url: String, stop: CancellationToken) -> Result<(), BoxError> {
    let http = http();
    let adapter = Adapter { client, connection: "store".to_owned(), concurrency: 4, credentials: vault };
    adapter.run(move |job| write_document(http.clone(), url.clone(), job), stop.cancelled()).await?;
    Ok(())
}

/// A worker that executes its own call.
async fn write_directly(client: &Client, url: String) -> Result<String, BoxError> {
    let run = client.start_run(pb::StartRunRequest::default()).await?;
    let proposal = pb::Proposal::new(&run, "write_document", json!({"name": "index", "text": "12 pages"}));
    match client.call(proposal, Duration::from_secs(60)).await? {
        Answer::Allowed(lease) => {
            let done = lease.execute(&vault, |job| write_document(http(), url, job)).await;
            println!("index: {}", finalgate::model::text::words(done.report.state()));
        }
        Answer::Pending(intent) | Answer::Denied(intent) => println!("index was not written: {intent}"),
    }
    Ok(run)
}

/// One document is written by the worker itself, and twelve by three adapters, of which one loses a reply.
pub async fn story(admin: &Client, client: &Client, provider: &Provider) -> Result<(), BoxError> {
    let manifest = Some(serde_json::from_value(manifest())?);
    admin.admin().apply(pb::ApplyRequest { manifest, ..Default::default() }).await?;
    let run = write_directly(client, provider.url.clone()).await?;

    provider.store().lose_next_reply = true;
    let stop = CancellationToken::new();
    let fleet = [(); 3].map(|()| tokio::spawn(adapter(client.clone(), provider.url.clone(), stop.clone())));
    let mut queued = Vec::new();
    for page in 1..=12 {
        let arguments = json!({"name": format!("page-{page}"), "text": "Hello"});
        queued.push(client.enqueue(pb::Proposal::new(&run, "write_document", arguments)).await?);
    }
    for (page, pb::FinalGateResponse { intent_id, digest, .. }) in (1..).zip(queued) {
        let mut state = settled(client, &intent_id).await?;
        if state == pb::IntentState::OutcomeUnknown {
            println!("page-{page}: the reply was lost; the provider has idempotency keys, so the gate allows a retry");
            client.enqueue(pb::FinalGateRequest { intent_id: intent_id.clone(), digest, ..Default::default() }).await?;
            state = settled(client, &intent_id).await?;
        }
        println!("page-{page}: {state:?}");
    }
    stop.cancel();
    for adapter in fleet {
        adapter.await??;
    }
    Ok(client.finish_run(&run).await?)
}

pub async fn settled(client: &Client, intent_id: &str) -> Result<pb::IntentState, BoxError> {
    let request = pb::WaitIntentRequest { intent_id: intent_id.to_owned(), timeout: None };
    Ok(client.audit().wait_intent(request).await?.into_inner().intent.unwrap_or_default().state())
}
