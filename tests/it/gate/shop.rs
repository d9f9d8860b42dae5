//! A small shop to test on, and short ways to call its gate.

use std::ops::Deref;

use finalgate::{
    Client,
    client::request_id,
    model::{Error, Span},
    pb::{self, AttemptState, Choice, ErrorReason, IntentState, Outcome, Reason},
};
use serde_json::{Value, json};
use tonic::{Response, Status};

use crate::support::{World, message};

pub const PERMIT_ALL: &str = "permit (principal, action, resource);";

/// A contract that asks for no consent.
pub fn waived() -> Value {
    json!({"consent": "CONSENT_MODE_WAIVED"})
}

/// One run of the worker for the reviewer, with the tool `pay`.
pub struct Shop {
    pub world: World,
    pub run: String,
}

impl Deref for Shop {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

/// The body of a response, or the error.
pub fn answer<T>(response: Result<Response<T>, Status>) -> Result<T, Error> {
    Ok(response?.into_inner())
}

#[track_caller]
pub fn ok<T>(response: Result<Response<T>, Status>) -> T {
    answer(response).unwrap()
}

#[track_caller]
pub fn refused<T: std::fmt::Debug>(response: Result<Response<T>, Status>) -> ErrorReason {
    answer(response).unwrap_err().reason
}

/// Whatever carries a verdict.
pub trait Judged {
    fn verdict(&self) -> &pb::Verdict;

    fn reasons(&self) -> Vec<Reason> {
        self.verdict().reasons.iter().map(pb::Obstacle::reason).collect()
    }

    fn outcome(&self) -> Outcome {
        self.verdict().outcome()
    }
}

macro_rules! judged {
    ($($response:ident),*) => {$(
        impl Judged for pb::$response {
            fn verdict(&self) -> &pb::Verdict {
                self.decision.as_ref().unwrap()
            }
        }
    )*};
}
judged!(PrepareResponse, FinalGateResponse, AnswerResponse, EditResponse, ResumeResponse);

pub fn gate_request(intent: &pb::PrepareResponse) -> pb::FinalGateRequest {
    message!("requestId": request_id(), "intentId": intent.intent_id, "digest": intent.digest)
}

pub fn answer_request(intent: &pb::PrepareResponse, choice: Choice) -> pb::AnswerRequest {
    message!("intentId": intent.intent_id, "digest": intent.digest, "choice": choice)
}

pub fn report_request(dispatch: &pb::Dispatch, state: AttemptState) -> pb::ReportRequest {
    message!("intentId": dispatch.intent_id, "attempt": dispatch.attempt, "fence": dispatch.fence, "state": state)
}

impl Shop {
    /// `contract` is that of `pay`, and `more` the rest of the manifest, both as proto JSON.
    pub async fn open(world: World, contract: Value, more: Value) -> Self {
        let mut shop = Self { world, run: String::new() };
        shop.configure(contract, more).await;
        shop.run = shop.start(&shop.worker, message!()).await;
        shop
    }

    pub async fn configure(&self, contract: Value, more: Value) {
        let fields = json!({
            "amount": {"type": "number"}, "order": {"type": "string"}, "customer": {"type": "string"}, "note": {},
        });
        let schema = json!({"type": "object", "properties": fields, "required": ["amount"]}).to_string();
        let mut manifest = json!({
            "name": "shop",
            "tools": [{"name": "pay", "inputSchema": schema}],
            "contracts": {"pay": contract},
            "policy": PERMIT_ALL,
        });
        manifest.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        let request: pb::ApplyRequest = message!("manifest": manifest);
        ok(self.admin.admin().apply(request).await);
    }

    pub async fn publish(&self, policy: &str) {
        let request: pb::ApplyRequest = message!("manifest": {"policy": policy});
        ok(self.admin.admin().apply(request).await);
    }

    pub async fn start(&self, worker: &Client, request: pb::StartRunRequest) -> String {
        ok(worker.gate().start_run(request).await).run_id
    }

    pub async fn directory(&self, request: pb::UpdateDirectoryRequest) {
        ok(self.admin.admin().update_directory(request).await);
    }

    pub async fn set_status(&self, principal: &str, status: &str) {
        self.directory(
            message!("statuses": [{"principal": principal, "status": format!("PRINCIPAL_STATUS_{status}")}]),
        )
        .await;
    }

    /// Makes or changes a person, and gives a reviewer's client for them.
    pub async fn person(&self, id: &str, roles: &[&str]) -> Client {
        self.directory(message!("principals": [{"id": id, "roles": roles}])).await;
        self.client(id, &[pb::Grant::Reviewer]).await
    }

    pub async fn observe(&self, fact: Value) -> pb::SetFactsResponse {
        let request: pb::SetFactsRequest = message!("facts": [fact]);
        ok(self.admin.gate().set_facts(request).await)
    }

    pub fn proposal(&self, arguments: Value) -> pb::Proposal {
        message!("runId": self.run, "tool": "pay", "arguments": arguments.to_string())
    }

    pub async fn propose(&self, proposal: pb::Proposal) -> Result<pb::PrepareResponse, Error> {
        answer(self.worker.gate().prepare(pb::PrepareRequest { proposal: Some(proposal) }).await)
    }

    pub async fn prepare(&self, arguments: Value) -> pb::PrepareResponse {
        self.propose(self.proposal(arguments)).await.unwrap()
    }

    pub async fn confirm(&self, reviewer: &Client, intent: &pb::PrepareResponse) -> pb::AnswerResponse {
        ok(reviewer.review().answer(answer_request(intent, Choice::Confirm)).await)
    }

    /// A call that the requester has confirmed.
    pub async fn approved(&self, arguments: Value) -> pb::PrepareResponse {
        let intent = self.prepare(arguments).await;
        self.confirm(&self.reviewer, &intent).await;
        intent
    }

    pub async fn send(&self, request: pb::FinalGateRequest) -> pb::FinalGateResponse {
        let response = ok(self.worker.gate().final_gate(request.clone()).await);
        assert_eq!(response.dispatch.is_some(), response.outcome() == Outcome::Allow && !request.enqueue);
        response
    }

    pub async fn gate(&self, intent: &pb::PrepareResponse) -> pb::FinalGateResponse {
        self.send(gate_request(intent)).await
    }

    /// The dispatch of a call that has to be allowed.
    pub async fn allowed(&self, intent: &pb::PrepareResponse) -> pb::Dispatch {
        let response = self.gate(intent).await;
        assert_eq!(response.reasons(), []);
        response.dispatch.unwrap()
    }

    pub async fn enqueue(&self, intent: &pb::PrepareResponse) -> pb::FinalGateResponse {
        self.send(pb::FinalGateRequest { enqueue: true, ..gate_request(intent) }).await
    }

    /// Prepares and gates in one request.
    pub async fn call(&self, arguments: Value) -> pb::FinalGateResponse {
        self.send(message!("requestId": request_id(), "proposal": self.proposal(arguments))).await
    }

    pub async fn claim(&self) -> pb::ClaimResponse {
        let request: pb::ClaimRequest = message!("connection": "default", "limit": 100);
        ok(self.worker.gate().claim(request).await)
    }

    pub async fn report(&self, dispatch: &pb::Dispatch, state: AttemptState) -> IntentState {
        ok(self.worker.gate().report(report_request(dispatch, state)).await).state()
    }

    pub async fn heartbeat(&self, of: &pb::Dispatch) -> pb::HeartbeatResponse {
        let request = pb::HeartbeatRequest { intent_id: of.intent_id.clone(), attempt: of.attempt, fence: of.fence };
        ok(self.worker.gate().heartbeat(request).await)
    }

    /// How many attempts wait to be reconciled.
    pub async fn unknown(&self) -> usize {
        ok(self.admin.admin().list_unknown_attempts(pb::ListUnknownAttemptsRequest::default()).await).attempts.len()
    }

    pub async fn view(&self, intent_id: &str) -> pb::IntentView {
        let request = pb::GetIntentRequest { intent_id: intent_id.to_owned() };
        ok(self.auditor.gate().get_intent(request).await).intent.unwrap()
    }

    pub async fn state(&self, intent: &pb::PrepareResponse) -> IntentState {
        self.view(&intent.intent_id).await.state()
    }

    pub async fn wait(&self, seconds: i64) {
        self.advance(Span::seconds(seconds)).await;
    }

    pub async fn sweep(&self) {
        self.service.sweep(crate::support::TENANT).await.unwrap();
    }

    pub async fn decisions(&self) -> Vec<pb::Decision> {
        let decision = |entry: pb::LogEntry| match entry.event {
            Some(pb::log_entry::Event::Decision(decision)) => Some(*decision),
            _ => None,
        };
        self.log().await.into_iter().filter_map(decision).collect()
    }

    pub async fn disable(&self, scope: pb::SwitchScope, name: &str) {
        let request: pb::DisableRequest = message!("scope": scope, "name": name);
        ok(self.admin.admin().disable(request).await);
    }

    pub async fn restore(&self, scope: pb::SwitchScope, name: &str) {
        let reviewed = ok(self.admin.admin().get_configuration(pb::GetConfigurationRequest {}).await).digest;
        let request: pb::RestoreRequest = message!("scope": scope, "name": name, "configurationDigest": reviewed);
        ok(self.admin.admin().restore(request).await);
    }
}

/// Runs each of these functions of a `World` as two tests: in `memory` and on `postgres`.
macro_rules! on_both_stores {
    ($($name:ident),* $(,)?) => {
        crate::gate::shop::on_both_stores!(@store memory in_memory $($name)*);
        crate::gate::shop::on_both_stores!(@store postgres new $($name)*);
    };
    (@store $store:ident $world:ident $($name:ident)*) => {
        mod $store {$(
            #[tokio::test]
            async fn $name() {
                super::$name(crate::support::World::$world().await).await;
            }
        )*}
    };
}
pub(crate) use on_both_stores;
