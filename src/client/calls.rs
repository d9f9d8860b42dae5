//! A worker's side of a call: its run, the question to the gate, and the wait for consent.

use std::time::Duration;

use tokio::time::Instant;

use super::{Client, Lease, request_id};
use crate::{
    model::{Error, Result, limits},
    pb::{self, AttemptState, IntentState, Outcome},
};

/// What the gate said of a call that the caller would execute.
#[derive(Debug)]
pub enum Answer {
    Allowed(Box<Lease>),
    Pending(Box<Stopped>),
    Denied(Box<Stopped>),
}

/// An intent that may not be executed now.
#[derive(Clone, Debug)]
pub struct Stopped {
    pub intent_id: String,
    pub digest: String,
    pub verdict: pb::Verdict,
}

impl Stopped {
    /// Asks about the same intent again. `configuration` is what it was proposed with.
    pub fn again(&self, configuration: impl IntoIterator<Item = (String, String)>) -> pb::FinalGateRequest {
        let (intent_id, digest) = (self.intent_id.clone(), self.digest.clone());
        pb::FinalGateRequest {
            intent_id,
            digest,
            configuration: configuration.into_iter().collect(),
            ..Default::default()
        }
    }
}

impl pb::Proposal {
    /// `arguments` is a JSON object, as a `serde_json::Value` or as text.
    pub fn new(run_id: &str, tool: &str, arguments: impl ToString) -> Self {
        Self { run_id: run_id.to_owned(), tool: tool.to_owned(), arguments: arguments.to_string(), ..Self::default() }
    }
}

impl From<pb::Proposal> for pb::FinalGateRequest {
    fn from(proposal: pb::Proposal) -> Self {
        Self { proposal: Some(proposal), ..Self::default() }
    }
}

impl Client {
    /// Gives the run's id. A request with no key gets one, so that a retry can't start a second run.
    pub async fn start_run(&self, mut request: pb::StartRunRequest) -> Result<String> {
        if request.key.is_empty() {
            request.key = request_id();
        }
        Ok(self.send(&request, |it| async move { self.gate().start_run(it).await }).await?.run_id)
    }

    pub async fn finish_run(&self, run_id: &str) -> Result<()> {
        let request = pb::EndRunRequest { run_id: run_id.to_owned(), ..Default::default() };
        self.send(&request, |it| async move { self.gate().end_run(it).await }).await.map(drop)
    }

    pub async fn declare_tools(
        &self,
        connection: &str,
        tools: Vec<pb::ToolDefinition>,
    ) -> Result<Vec<pb::DeclaredTool>> {
        let request = pb::DeclareToolsRequest { connection: connection.to_owned(), tools };
        Ok(self.send(&request, |it| async move { self.gate().declare_tools(it).await }).await?.tools)
    }

    pub async fn intent(&self, intent_id: &str) -> Result<pb::IntentView> {
        let request = pb::GetIntentRequest { intent_id: intent_id.to_owned() };
        let response = self.send(&request, |it| async move { self.gate().get_intent(it).await }).await?;
        Ok(response.intent.unwrap_or_default())
    }

    /// FinalGate, for a proposal or a prepared intent, under a new request id.
    pub async fn final_gate(&self, request: impl Into<pb::FinalGateRequest>) -> Result<Answer> {
        let request = pb::FinalGateRequest { request_id: request_id(), enqueue: false, ..request.into() };
        let bytes = request.proposal.as_ref().map_or(0, |proposal| proposal.arguments.len());
        limits::at_most("proposal.arguments", bytes, limits::PAYLOAD_BYTES, "bytes")?;
        let (response, sent) = self.retrying(|| self.ask_once(request.clone())).await?;
        let pb::FinalGateResponse { intent_id, digest, decision, dispatch } = response;
        let asked_for = |dispatch: &pb::Dispatch| match &request.proposal {
            Some(proposal) => {
                dispatch.tool == proposal.tool && dispatch.consequence.iter().all(|it| it.run_id == proposal.run_id)
            }
            None => dispatch.digest == request.digest,
        };
        let dispatch = dispatch.filter(asked_for);
        self.answer(Stopped { intent_id, digest, verdict: decision.unwrap_or_default() }, dispatch, sent)
    }

    /// Runs the checks on a suspended attempt, and leases it again.
    pub async fn resume(&self, request: pb::ResumeRequest) -> Result<Answer> {
        let (response, sent) = self.send_timed(&request, |it| async move { self.gate().resume(it).await }).await?;
        let dispatch = response.dispatch.filter(|dispatch| dispatch.digest == request.digest);
        let pb::ResumeRequest { intent_id, digest, .. } = request;
        self.answer(Stopped { intent_id, digest, verdict: response.decision.unwrap_or_default() }, dispatch, sent)
    }

    fn answer(&self, intent: Stopped, dispatch: Option<pb::Dispatch>, sent: Instant) -> Result<Answer> {
        match (intent.verdict.outcome(), dispatch) {
            (Outcome::Allow, Some(dispatch)) => Ok(Answer::Allowed(Box::new(Lease::new(self.clone(), dispatch, sent)))),
            (Outcome::Allow, None) => Err(Error::internal("the gate's allow has no dispatch for this call")),
            (Outcome::Pending, _) => Ok(Answer::Pending(Box::new(intent))),
            (Outcome::Deny | Outcome::Unspecified, _) => Ok(Answer::Denied(Box::new(intent))),
        }
    }

    /// As [`Client::final_gate`], but waits up to `patience` for a question to be answered, and then asks again.
    pub async fn call(&self, proposal: pb::Proposal, patience: Duration) -> Result<Answer> {
        let configuration = proposal.configuration.clone();
        let answer = self.final_gate(proposal).await?;
        match &answer {
            Answer::Pending(intent) if self.answered(&intent.intent_id, patience).await? => {
                self.final_gate(intent.again(configuration)).await
            }
            _ => Ok(answer),
        }
    }

    /// Whether the intent's question ended within `patience`. That allows nothing: ask the gate again.
    pub async fn answered(&self, intent_id: &str, patience: Duration) -> Result<bool> {
        // Each wait ends well within the deadline of one request.
        let timeout = Some((self.deadline / 2).into());
        let request = pb::WaitIntentRequest { intent_id: intent_id.to_owned(), timeout };
        let wait = async {
            loop {
                let response = self.send(&request, |it| async move { self.audit().wait_intent(it).await }).await?;
                if !response.timed_out || response.intent.is_some_and(|it| it.state() != IntentState::WaitingForConsent)
                {
                    return Ok(true);
                }
            }
        };
        tokio::time::timeout(patience, wait).await.unwrap_or(Ok(false))
    }

    /// Leaves the call for an adapter of its connection. The gate enqueues it by itself once a question is confirmed
    /// or a passing denial has passed.
    pub async fn enqueue(&self, request: impl Into<pb::FinalGateRequest>) -> Result<pb::FinalGateResponse> {
        let request =
            pb::FinalGateRequest { request_id: request_id(), enqueue: true, keep_trying: true, ..request.into() };
        Ok(self.retrying(|| self.ask_once(request.clone())).await?.0)
    }

    /// Settles an unknown attempt by asking its provider. `query` takes the idempotency key, and gives the result if
    /// the effect happened. The intent stays unknown if it found nothing while the call could still be on its way.
    pub async fn reconcile<E: From<Error>>(
        &self,
        intent_id: &str,
        attempt: u32,
        query: impl AsyncFnOnce(&str) -> Result<Option<String>, E>,
    ) -> Result<IntentState, E> {
        let request = pb::QueryStatusRequest { intent_id: intent_id.to_owned(), attempt };
        let leave = self.send(&request, |it| async move { self.gate().query_status(it).await }).await?;
        if !leave.allowed {
            return Err(Error::wrong_state("a budget of status queries lacks room").into());
        }
        let found = query(&leave.idempotency_key).await?;
        let finding = pb::ReconcileRequest {
            intent_id: request.intent_id,
            attempt,
            state: if found.is_some() { AttemptState::Succeeded } else { AttemptState::Failed }.into(),
            result: found.unwrap_or_default(),
            note: String::new(),
            status_query: true,
            queried_at: leave.queried_at,
        };
        Ok(self.send(&finding, |it| async move { self.gate().reconcile(it).await }).await?.state())
    }
}
