//! What a step does. Most steps are one request, written with its own fields, less the ids that the player fills in.

use serde::de::DeserializeOwned;

use crate::{
    manifest::{Keys, Mistake, Node, Reader, SECTIONS, span, unknown},
    model::{Span, Time},
    pb,
};

pub enum Action {
    Call(CallAction),
    Prepare(pb::Proposal),
    /// With a proposal, or for a call that was prepared.
    Gate(pb::FinalGateRequest),
    StartRun(pb::StartRunRequest),
    EndRun(pb::EndRunRequest),
    Delegate(pb::Delegation),
    Handoff(pb::HandoffRequest),
    ListTools,
    Fact(pb::Fact),
    Health(pb::SetConnectionHealthRequest),
    /// The step itself holds the changes to the manifest.
    Apply,
    Directory(pb::UpdateDirectoryRequest),
    RevokeTokens(String),
    Disable(pb::DisableRequest),
    Restore(pb::RestoreRequest),
    AnswerBudget(pb::Choice),
    Wait {
        length: Span,
        sweep: bool,
    },
}

/// What is done to a call that exists.
pub enum CallAction {
    Answer(pb::AnswerRequest),
    Edit(pb::EditRequest),
    RevokeReceipt,
    DoneByHand(pb::RecordManualEffectRequest),
    Claim,
    Heartbeat(pb::HeartbeatRequest),
    Report(pb::ReportRequest),
    Resume(pb::ResumeRequest),
    QueryStatus(pb::QueryStatusRequest),
    Reconcile(pb::ReconcileRequest),
    RequestBudget(pb::RequestBudgetRequest),
    Erase,
    Check,
}

#[rustfmt::skip]
const VERBS: [&str; 33] = [
    "start_run", "end_run", "delegate", "handoff", "list_tools", "prepare", "approve", "decline", "edit",
    "revoke_receipt", "done_by_hand", "gate", "enqueue", "claim", "heartbeat", "report", "resume", "query_status",
    "reconcile", "request_budget", "grant_budget", "refuse_budget", "erase", "check", "fact", "health", "apply",
    "status", "revoke_delegation", "revoke_tokens", "disable", "restore", "wait",
];

/// The fields that the player fills in.
const FILLED: [&str; 9] = [
    "run_id",
    "intent_id",
    "request_id",
    "fence",
    "choice",
    "enqueue",
    "proposal",
    "configuration_digest",
    "queried_at",
];

struct Step<'a> {
    node: &'a Node,
    reader: Reader,
}

impl Action {
    pub fn read(node: &Node, now: Time) -> Result<Self, Mistake> {
        let step = Step { node, reader: Reader { now: Some(now) } };
        let verb = node.require("do")?;
        Ok(match verb.text()? {
            "start_run" => Self::StartRun(step.request(&["as", "name"])?),
            "end_run" => Self::EndRun(step.request(&["as", "run"])?),
            "delegate" => Self::Delegate(step.request(&["as"])?),
            "handoff" => Self::Handoff(step.request(&["as", "run"])?),
            "list_tools" => step.bare(&["as", "run"], Self::ListTools)?,
            "prepare" => Self::Prepare(step.proposal(&[])?),
            "gate" => Self::Gate(step.gate()?),
            "enqueue" => Self::Gate(pb::FinalGateRequest { enqueue: true, ..step.gate()? }),
            "grant_budget" => step.bare(&[], Self::AnswerBudget(pb::Choice::Confirm))?,
            "refuse_budget" => step.bare(&[], Self::AnswerBudget(pb::Choice::Decline))?,
            "fact" => Self::Fact(step.request(&[])?),
            "health" => Self::Health(step.request(&[]).and_then(|it| node.require("healthy").map(|_| it))?),
            "apply" => step.bare(&[&SECTIONS[..], &["remove", "reinstate"]].concat(), Self::Apply)?,
            "status" => {
                Self::Directory(pb::UpdateDirectoryRequest { statuses: vec![step.request(&[])?], ..<_>::default() })
            }
            "revoke_delegation" => {
                Self::Directory(pb::UpdateDirectoryRequest { revoke: vec![step.sole("id")?], ..<_>::default() })
            }
            "revoke_tokens" => Self::RevokeTokens(step.sole("principal")?),
            "disable" => Self::Disable(step.request(&[])?),
            "restore" => Self::Restore(step.request(&[])?),
            "wait" => {
                let (length, sweep) = (node.require("for")?, node.get("sweep").map_or(Ok(true), Node::flag)?);
                if span(length)? <= Span::ZERO {
                    return Err(length.spot.mistake("must be longer than zero"));
                }
                step.bare(&["for", "sweep"], Self::Wait { length: span(length)?, sweep })?
            }
            _ => Self::Call(step.call_action(verb)?),
        })
    }
}

impl Step<'_> {
    fn call_action(&self, verb: &Node) -> Result<CallAction, Mistake> {
        let own = &["as", "call"];
        let answer = |choice: pb::Choice| Ok(pb::AnswerRequest { choice: choice.into(), ..self.request(own)? });
        Ok(match verb.text()? {
            "approve" => CallAction::Answer(answer(pb::Choice::Confirm)?),
            "decline" => CallAction::Answer(answer(pb::Choice::Decline)?),
            "edit" => CallAction::Edit(self.request(&["as", "call", "name"])?),
            "revoke_receipt" => self.bare(own, CallAction::RevokeReceipt)?,
            "done_by_hand" => CallAction::DoneByHand(self.request(own)?),
            "claim" => self.bare(own, CallAction::Claim)?,
            "heartbeat" => CallAction::Heartbeat(self.request(own)?),
            "report" => CallAction::Report(self.request(own)?),
            "resume" => CallAction::Resume(self.request(own)?),
            "query_status" => CallAction::QueryStatus(self.request(own)?),
            "reconcile" => CallAction::Reconcile(self.request(own)?),
            "request_budget" => CallAction::RequestBudget(self.request(own)?),
            "erase" => self.bare(&["call"], CallAction::Erase)?,
            "check" => self.bare(&["call"], CallAction::Check)?,
            other => return Err(verb.spot.mistake(unknown("step", other, &VERBS))),
        })
    }

    fn gate(&self) -> Result<pb::FinalGateRequest, Mistake> {
        if self.node.get("tool").is_none() {
            return self.request(&["as", "call", "repeat"]);
        }
        let outer = ["keep_trying", "observations"];
        let proposal = Some(self.proposal(&outer)?);
        Ok(pb::FinalGateRequest { proposal, ..self.reader.message(&self.node.subset(&outer), Keys::default())? })
    }

    fn proposal(&self, own: &[&str]) -> Result<pb::Proposal, Mistake> {
        let mut proposal: pb::Proposal = self.request(&[&["as", "run", "name"], own].concat())?;
        self.node.require("tool")?;
        if self.node.get("arguments").is_none() {
            proposal.arguments = "{}".to_owned();
        }
        Ok(proposal)
    }

    fn request<T: DeserializeOwned>(&self, own: &[&str]) -> Result<T, Mistake> {
        self.reader.message(self.node, Keys { own: &[&["do", "expect"], own].concat(), hidden: &FILLED })
    }

    fn bare<T>(&self, own: &[&str], action: T) -> Result<T, Mistake> {
        self.node.only(&[&["do", "expect"], own].concat()).map(|()| action)
    }

    fn sole(&self, key: &str) -> Result<String, Mistake> {
        self.bare(&[key], ())?;
        Ok(self.node.require(key)?.text()?.to_owned())
    }
}
