//! Taking a tool call or a resource read through the gate.

use std::{
    collections::HashMap,
    pin::pin,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use rmcp::model::ErrorCode;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{
    Proxy, outcome,
    wire::{Message, Object, Raw, parse},
};
use crate::{
    canonical::{Digest, canonicalize},
    client::{Answer, Job, Lease, Report, Stopped, Unresolved},
    pb::{self, IntentState, Reason},
};

const PROGRESS_EVERY: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Tool,
    Resource,
}

/// All that is forwarded of a request. Anything else in it could change what the server does, unseen by the gate.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Params {
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    arguments: Option<Raw>,
    #[serde(skip_serializing_if = "Option::is_none")]
    uri: Option<String>,
    #[serde(rename = "_meta", skip_serializing_if = "Option::is_none")]
    pub meta: Option<Object>,
    #[serde(skip_serializing_if = "Option::is_none")]
    task: Option<Raw>,
    #[serde(skip_serializing_if = "Option::is_none")]
    input_responses: Option<Raw>,
    #[serde(skip_serializing_if = "Option::is_none")]
    request_state: Option<String>,
}

/// An intent that the same tool and arguments come back to.
#[derive(Clone)]
struct Open {
    intent_id: String,
    digest: String,
    /// The attempt that waits for the agent's input, and the state that the server gave with its request.
    suspended: Option<(u32, Option<String>)>,
    /// A reviewer changed the arguments.
    edited: bool,
}

impl Open {
    fn new(intent_id: &str, digest: &str, edited: bool) -> Self {
        Self { intent_id: intent_id.to_owned(), digest: digest.to_owned(), suspended: None, edited }
    }
}

/// By tool, then by the digest of the arguments. Most tools have none, and their calls need no digest.
#[derive(Default)]
pub struct OpenCalls(Mutex<HashMap<String, HashMap<Digest, Open>>>);

impl OpenCalls {
    fn all(&self) -> MutexGuard<'_, HashMap<String, HashMap<Digest, Open>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn content(call: &pb::Proposal) -> Option<Digest> {
        canonicalize(&call.arguments).ok().map(Digest::of)
    }

    fn get(&self, call: &pb::Proposal) -> Option<Open> {
        self.all().get(&call.tool)?;
        let content = Self::content(call)?;
        self.all().get(&call.tool)?.get(&content).cloned()
    }

    fn keep(&self, call: &pb::Proposal, open: Open) {
        let entry = Self::content(call).map(|content| (content, open));
        self.all().entry(call.tool.clone()).or_default().extend(entry);
    }

    fn close(&self, intent_id: &str) {
        self.all().retain(|_, calls| {
            calls.retain(|_, open| open.intent_id != intent_id);
            !calls.is_empty()
        });
    }
}

impl Kind {
    /// A model reads a tool's result, and may never see a protocol error. A resource has no such result.
    fn refusal(self, text: &str, intent: Option<&Stopped>) -> Message {
        let about = intent.map(|it| json!({"intentId": it.intent_id, "digest": it.digest, "decision": it.verdict}));
        match self {
            Self::Resource => Message::error(ErrorCode::INTERNAL_ERROR, text),
            Self::Tool => Message::result(&json!({
                "resultType": "complete",
                "content": [{"type": "text", "text": text}],
                "isError": true,
                "_meta": {"finalgate": about},
            })),
        }
    }
}

impl Proxy {
    pub(super) async fn call(&self, kind: Kind, params: Params, cancel: &CancellationToken) -> Message {
        let refusal = |error| kind.refusal(&format!("finalgate did not run this call: {error:#}."), None);
        self.gated(kind, params, cancel).await.unwrap_or_else(refusal)
    }

    async fn gated(&self, kind: Kind, mut params: Params, cancel: &CancellationToken) -> Result<Message> {
        let give_up = Instant::now() + self.options.wait;
        let (arguments, uri) = (params.arguments.take(), params.uri.take());
        let (tool, arguments) = match kind {
            Kind::Tool => (
                self.pinned_tool(params.name.as_deref().context("it names no tool")?, &params).await?,
                arguments.map_or_else(|| "{}".to_owned(), |arguments| Box::<str>::from(arguments).into()),
            ),
            Kind::Resource => (self.pinned_read().await?, json!({"uri": uri}).to_string()),
        };
        let (run_id, configuration) = (self.run_id().await?.to_owned(), self.options.configuration.clone());
        let call = pb::Proposal { run_id, tool, arguments, configuration, ..Default::default() };

        let open = self.open.get(&call);
        let mut edited = open.as_ref().is_some_and(|open| open.edited);
        let mut answer = self.first_answer(&call, open, &params).await?;
        loop {
            answer = match answer {
                Answer::Allowed(lease) => return Ok(self.forward(kind, &call, params, *lease, edited, cancel).await),
                Answer::Pending(intent) => {
                    self.open.keep(&call, Open::new(&intent.intent_id, &intent.digest, edited));
                    if !self.wait(&intent, &params, give_up, cancel).await? {
                        return Ok(kind.refusal(&come_back(&intent), Some(&intent)));
                    }
                    self.ask_about(intent.intent_id, intent.digest).await?
                }
                // The proxy replaces no intent, so this is a reviewer's edit.
                Answer::Denied(intent) if !intent.verdict.superseded_by.is_empty() => {
                    let pb::IntentView { intent_id, digest, .. } =
                        self.client.intent(&intent.verdict.superseded_by).await?;
                    self.open.keep(&call, Open::new(&intent_id, &digest, true));
                    edited = true;
                    self.ask_about(intent_id, digest).await?
                }
                Answer::Denied(intent) => return Ok(self.denied(kind, &intent)),
            }
        }
    }

    async fn ask_about(&self, intent_id: String, digest: String) -> Result<Answer> {
        let configuration = self.options.configuration.clone();
        Ok(self
            .client
            .final_gate(pb::FinalGateRequest { intent_id, digest, configuration, ..Default::default() })
            .await?)
    }

    async fn first_answer(&self, call: &pb::Proposal, open: Option<Open>, params: &Params) -> Result<Answer> {
        let continues = params.input_responses.is_some() || params.request_state.is_some();
        match open {
            Some(Open { intent_id, digest, suspended: Some((attempt, state)), .. })
                if continues && state == params.request_state =>
            {
                let configuration = call.configuration.clone();
                Ok(self.client.resume(pb::ResumeRequest { intent_id, attempt, digest, configuration }).await?)
            }
            // The server would act on a state that belongs to some other call than the one that the gate judged.
            _ if continues => bail!("it continues a call that is not waiting for input with these arguments"),
            Some(open) => self.ask_about(open.intent_id, open.digest).await,
            None => Ok(self.client.final_gate(call.clone()).await?),
        }
    }

    /// Sends progress until the question ends, and then says true.
    async fn wait(
        &self,
        intent: &Stopped,
        params: &Params,
        give_up: Instant,
        cancel: &CancellationToken,
    ) -> Result<bool> {
        let mut answered = pin!(self.client.answered(&intent.intent_id, give_up - Instant::now()));
        let token = params.meta.as_ref().and_then(|meta| meta.get("progressToken"));
        let message = format!("Waiting for a person to approve intent {}", intent.intent_id);
        let mut ticks = tokio::time::interval(PROGRESS_EVERY);
        loop {
            tokio::select! {
                biased;
                () = cancel.cancelled() => return Ok(false),
                () = self.closing.cancelled() => return Ok(false),
                answered = &mut answered => return Ok(answered?),
                _ = ticks.tick(), if token.is_some() => {
                    // Progress has to rise, and the server's own comes afterwards, so this stays far below 1.
                    let progress = (Instant::now() + self.options.wait - give_up).as_secs_f64() / 1e9;
                    let params = json!({"progressToken": token, "progress": progress, "message": message});
                    self.tell(Message::notification("notifications/progress", &params)).await;
                }
            }
        }
    }

    fn denied(&self, kind: Kind, intent: &Stopped) -> Message {
        let mut reasons = intent.verdict.reasons.iter().map(pb::Obstacle::reason);
        let unsettled = reasons.clone().any(|it| matches!(it, Reason::EffectInProgress | Reason::EffectUnknown));
        let over = |it: Reason| it.ends_consent() || it.check() == pb::Check::Request || it == Reason::EffectCompleted;
        // While its consent lives or its outcome is open, the same call has to come back to this intent.
        if !unsettled && reasons.any(over) {
            self.open.close(&intent.intent_id);
        }
        match intent.verdict.result.clone().and_then(outcome::stored) {
            Some(result) => Message { result: Some(result), ..Message::default() },
            None => kind.refusal(&format!("finalgate did not run this call.\n{intent}"), Some(intent)),
        }
    }

    async fn forward(
        &self,
        kind: Kind,
        call: &pb::Proposal,
        mut params: Params,
        lease: Lease,
        edited: bool,
        cancel: &CancellationToken,
    ) -> Message {
        let (digest, mut reply) = (lease.dispatch().digest.clone(), None);
        let approved = edited.then(|| lease.dispatch().arguments.clone());
        let kept = &mut reply;
        let effect = |mut job: Job| async move {
            let approved = serde_json::value::RawValue::from_string(std::mem::take(&mut job.dispatch.arguments))?;
            let method = if kind == Kind::Tool {
                params.arguments = Some(approved);
                "tools/call"
            } else {
                (params.name, params.uri) = (None, parse::<Params>(Some(&approved))?.uri);
                "resources/read"
            };
            if cancel.is_cancelled() {
                return Ok(Report::failed("the agent cancelled the call before it was sent"));
            }
            let Some(mut asked) = self.server.ask(method, &params).await else {
                return Ok(Report::failed("the server had gone"));
            };
            let replied = tokio::select! {
                replied = asked.reply() => Some(replied),
                () = job.cancelled() => None,
                () = cancel.cancelled() => None,
            };
            let Some(replied) = replied else {
                asked.cancel().await;
                return Ok(Report::unknown(
                    "it was cancelled, or passed the tool's longest call, while the server had it",
                ));
            };
            *kept = replied;
            Ok(outcome::report(kept.as_ref(), self.options.trust_errors))
        };
        let done = lease.execute(&Unresolved, effect).await;

        let pb::ReportRequest { intent_id, attempt, .. } = &done.report;
        let recorded = done.recorded.as_ref().map(pb::ReportResponse::state);
        let recorded =
            recorded.inspect_err(|error| (self.options.warn)(&format!("intent {intent_id} was not reported: {error}")));
        let open = Open::new(intent_id, &digest, edited);
        match (done.report.state(), recorded) {
            (pb::AttemptState::Suspended, _) => {
                let suspended = Some((*attempt, reply.as_ref().and_then(outcome::request_state)));
                self.open.keep(call, Open { suspended, ..open });
            }
            (pb::AttemptState::Unknown, Ok(IntentState::OutcomeUnknown) | Err(_)) => self.open.keep(call, open),
            _ => self.open.close(intent_id),
        }
        match (reply, approved) {
            (Some(reply), Some(approved)) => {
                outcome::with_note(reply, &format!("A reviewer changed the arguments to {approved}"))
            }
            (Some(reply), None) => reply,
            (None, _) => {
                let effect = if done.report.state() == pb::AttemptState::Failed {
                    "had no effect"
                } else {
                    "may have taken effect"
                };
                kind.refusal(&format!("The call {effect}: {}. Intent {intent_id}.", done.report.note), None)
            }
        }
    }
}

fn come_back(Stopped { intent_id, verdict, .. }: &Stopped) -> String {
    let until = verdict.answer_by.map(|time| format!(" until {time}")).unwrap_or_default();
    format!(
        "This call has not run: it is waiting for a person's approval (finalgate intent {intent_id}, open{until}). Tell \
         the user, then call the same tool with the same arguments again. That rejoins this request, and doesn't ask twice."
    )
}
