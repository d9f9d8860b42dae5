//! The steps in the life of a call.

use std::collections::BTreeMap;

use super::{
    action::CallAction,
    expect::Seen,
    player::{Player, Stop},
};
use crate::{
    Client,
    client::request_id,
    manifest::{Mistake, Node},
    pb::{self, Grant, Outcome},
};

/// What a worker would remember of an intent.
#[derive(Clone, Default)]
pub(super) struct Call {
    run_id: String,
    digest: String,
    configuration: BTreeMap<String, String>,
    last_request: Option<pb::FinalGateRequest>,
    /// Each dispatch, and who was given it.
    leases: Vec<(pb::Dispatch, Client)>,
}

impl Player<'_> {
    pub(super) async fn prepare(&mut self, proposal: pb::Proposal, step: &Node, seen: &mut Seen) -> Result<(), Stop> {
        let (proposal, worker) = self.propose(proposal, step).await?;
        let response =
            worker.gate().prepare(pb::PrepareRequest { proposal: Some(proposal.clone()) }).await?.into_inner();
        self.remember(step, response.intent_id, response.digest, proposal.run_id, proposal.configuration)?;
        seen.verdict(response.decision);
        Ok(())
    }

    pub(super) async fn gate(
        &mut self,
        mut request: pb::FinalGateRequest,
        step: &Node,
        seen: &mut Seen,
    ) -> Result<(), Stop> {
        request.request_id = request_id();
        let worker = if let Some(proposal) = request.proposal.take() {
            let (proposal, worker) = self.propose(proposal, step).await?;
            request.proposal = Some(proposal);
            worker
        } else {
            let (intent_id, call) = self.call(step)?;
            request.intent_id = intent_id;
            request.digest = unless_given(step, "digest", request.digest, call.digest);
            request.configuration = unless_given(step, "configuration", request.configuration, call.configuration);
            if step.get("repeat").map_or(Ok(false), Node::flag)? {
                request = call.last_request.ok_or_else(|| step.spot.mistake("there is no request to repeat"))?;
            }
            self.worker(step, &call.run_id).await?
        };
        let response = worker.gate().final_gate(request.clone()).await?.into_inner();
        if let Some(pb::Proposal { run_id, configuration, .. }) = request.proposal.clone() {
            self.remember(step, response.intent_id.clone(), response.digest, run_id, configuration)?;
        }
        self.calls.entry(response.intent_id).and_modify(|call| call.last_request = Some(request));
        seen.verdict(response.decision);
        response.dispatch.into_iter().for_each(|dispatch| self.execute(dispatch, &worker, seen));
        Ok(())
    }

    pub(super) async fn act_on_call(&mut self, action: CallAction, step: &Node, seen: &mut Seen) -> Result<(), Stop> {
        let (intent_id, call) = self.call(step)?;
        let digest = |given| unless_given(step, "digest", given, call.digest.clone());
        match action {
            CallAction::Answer(request) => {
                let request = pb::AnswerRequest { intent_id, digest: digest(request.digest), ..request };
                seen.verdict(self.reviewer(step).await?.review().answer(request).await?.into_inner().decision);
            }
            CallAction::Edit(request) => {
                let request = pb::EditRequest { intent_id, digest: digest(request.digest), ..request };
                let edited = self.reviewer(step).await?.review().edit(request).await?.into_inner();
                self.remember(step, edited.intent_id, edited.digest, call.run_id, call.configuration)?;
                seen.verdict(edited.decision);
            }
            CallAction::RevokeReceipt => {
                self.reviewer(step).await?.review().revoke_receipt(pb::RevokeReceiptRequest { intent_id }).await?;
            }
            CallAction::DoneByHand(request) => {
                let request = pb::RecordManualEffectRequest { intent_id, ..request };
                self.reviewer(step).await?.review().record_manual_effect(request).await?;
            }
            CallAction::Claim => self.claim(&intent_id, step, seen).await?,
            CallAction::Heartbeat(request) => {
                let (attempt, fence, holder) = self.lease(&call, request.attempt, step).await?;
                let beat = holder.gate().heartbeat(pb::HeartbeatRequest { intent_id, attempt, fence }).await?;
                seen.put("cancel", beat.into_inner().cancel);
            }
            CallAction::Report(request) => {
                let (attempt, fence, holder) = self.lease(&call, request.attempt, step).await?;
                holder.gate().report(pb::ReportRequest { intent_id, attempt, fence, ..request }).await?;
            }
            CallAction::Resume(request) => {
                let (attempt, _, holder) = self.lease(&call, request.attempt, step).await?;
                let configuration =
                    unless_given(step, "configuration", request.configuration, call.configuration.clone());
                let request = pb::ResumeRequest { intent_id, attempt, digest: digest(request.digest), configuration };
                let resumed = holder.gate().resume(request).await?.into_inner();
                seen.verdict(resumed.decision);
                resumed.dispatch.into_iter().for_each(|dispatch| self.execute(dispatch, &holder, seen));
            }
            CallAction::QueryStatus(request) => {
                let (attempt, _, holder) = self.lease(&call, request.attempt, step).await?;
                let leave =
                    holder.gate().query_status(pb::QueryStatusRequest { intent_id, attempt }).await?.into_inner();
                seen.outcome(if leave.allowed { Outcome::Allow } else { Outcome::Deny });
                seen.reasons(&leave.reasons);
            }
            CallAction::Reconcile(request) => {
                let (attempt, _, holder) = self.lease(&call, request.attempt, step).await?;
                let finder = if request.status_query { holder } else { self.reviewer(step).await? };
                finder.gate().reconcile(pb::ReconcileRequest { intent_id, attempt, ..request }).await?;
            }
            CallAction::RequestBudget(request) => {
                let worker = self.worker(step, &call.run_id).await?;
                worker.gate().request_budget(pb::RequestBudgetRequest { intent_id, ..request }).await?;
            }
            CallAction::Erase => drop(self.admin.admin().erase(pb::EraseRequest { intent_id }).await?),
            CallAction::Check => {
                let view = self.view(step).await?;
                seen.reasons(&view.reasons);
                view.result.as_ref().inspect(|result| seen.put("result", result));
                seen.intent(view);
            }
        }
        Ok(())
    }

    /// An adapter takes every row of the call's connection. The step sees what became of this call's.
    async fn claim(&mut self, intent_id: &str, step: &Node, seen: &mut Seen) -> Result<(), Stop> {
        let attempt = self.view(step).await?.attempt.ok_or_else(|| step.spot.mistake("the call was never enqueued"))?;
        let adapter = self.actor(step, "admin", Grant::Adapter).await?;
        let request = pb::ClaimRequest { connection: attempt.connection, limit: 100, wait: None };
        let mut dispatched = false;
        for dispatch in adapter.gate().claim(request).await?.into_inner().dispatches {
            if dispatch.intent_id == intent_id {
                dispatched = true;
                self.execute(dispatch, &adapter, seen);
            } else {
                self.execute(dispatch, &adapter, &mut Seen::default());
            }
        }
        // An adapter is not told why a row was voided, so the reasons are read as an auditor.
        let view = self.view(step).await?;
        seen.outcome(if dispatched { Outcome::Allow } else { Outcome::Deny });
        seen.reasons(&view.reasons);
        seen.intent(view);
        Ok(())
    }

    /// Stands where a real adapter would act.
    fn execute(&mut self, dispatch: pb::Dispatch, holder: &Client, seen: &mut Seen) {
        self.invoked += 1;
        seen.put("arguments", &dispatch.arguments);
        self.calls.entry(dispatch.intent_id.clone()).or_default().leases.push((dispatch, holder.clone()));
    }

    pub(super) async fn view(&mut self, step: &Node) -> Result<pb::IntentView, Stop> {
        let request = pb::GetIntentRequest { intent_id: self.subject(step)? };
        let auditor = self.client("auditor", Grant::Auditor).await?;
        Ok(auditor.gate().get_intent(request).await?.into_inner().intent.unwrap_or_default())
    }

    /// The call that a finished step is about. After an edit, that is the one that it made.
    pub(super) fn subject(&self, step: &Node) -> Result<String, Mistake> {
        let edited = step.require("do")?.text()? == "edit";
        self.call_names.find(&step.subset(if edited { &[] } else { &["call"] }), "call")
    }

    async fn propose(&mut self, proposal: pb::Proposal, step: &Node) -> Result<(pb::Proposal, Client), Stop> {
        let (run_id, worker) = self.run(step).await?;
        let replaces = step.get("replaces").map(|_| self.call_names.find(step, "replaces")).transpose()?;
        Ok((pb::Proposal { run_id, replaces: replaces.unwrap_or_default(), ..proposal }, worker))
    }

    fn remember(
        &mut self,
        step: &Node,
        intent_id: String,
        digest: String,
        run_id: String,
        configuration: BTreeMap<String, String>,
    ) -> Result<(), Mistake> {
        self.calls.entry(intent_id.clone()).or_insert(Call { run_id, digest, configuration, ..Call::default() });
        self.call_names.note(step, intent_id)
    }

    fn call(&self, step: &Node) -> Result<(String, Call), Mistake> {
        let intent_id = self.call_names.find(step, "call")?;
        let call = self.calls.get(&intent_id).cloned().unwrap_or_default();
        Ok((intent_id, call))
    }

    async fn reviewer(&mut self, step: &Node) -> Result<Client, Stop> {
        self.actor(step, "reviewer", Grant::Reviewer).await
    }

    /// The number, fence and holder of the latest lease on `attempt`, or on any attempt if that is 0.
    async fn lease(&mut self, call: &Call, attempt: u32, step: &Node) -> Result<(u32, u64, Client), Stop> {
        let lease = call.leases.iter().rfind(|(dispatch, _)| attempt == 0 || dispatch.attempt == attempt);
        let (dispatch, holder) = lease.ok_or_else(|| step.spot.mistake("no such attempt was dispatched"))?;
        let holder = if step.get("as").is_some() { self.worker(step, &call.run_id).await? } else { holder.clone() };
        Ok((dispatch.attempt, dispatch.fence, holder))
    }
}

fn unless_given<T>(step: &Node, key: &str, given: T, usual: T) -> T {
    if step.get(key).is_some() { given } else { usual }
}
