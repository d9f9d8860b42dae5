//! The demo's parties, each a real client with its own token.

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::repository::{self, Repository};
use crate::{Client, cli::dev::Tokens, client, model::Span, pb};

const TOOL: &str = "apply_patch";
const CONNECTION: &str = "git";
const POLICY: &str = r#"permit (principal, action == Action::"apply_patch", resource);"#;

#[derive(Serialize, Deserialize)]
struct Arguments {
    repository: String,
    message: String,
    patch: String,
}

fn manifest() -> pb::Manifest {
    let text = json!({ "type": "string" });
    let schema = json!({
        "type": "object",
        "properties": { "repository": text, "message": text, "patch": text },
        "required": ["repository", "message", "patch"],
    });
    let pinned = |source: &str, pin: pb::PinKind| pb::FactRule {
        source: source.into(),
        resource: "args.repository".into(),
        pin: pin.into(),
        ..Default::default()
    };
    let facts =
        [("base", pinned("git", pb::PinKind::Revision)), ("audience", pinned("hosting", pb::PinKind::Destination))];
    let contract = pb::Contract {
        connection: Some(CONNECTION.into()),
        adapter_only: Some(true),
        conditional_writes: Some(true),
        resource: Some("args.repository".into()),
        facts: facts.map(|(name, rule)| (name.to_owned(), rule)).into(),
        ..Default::default()
    };
    pb::Manifest {
        tools: vec![pb::ToolDefinition { name: TOOL.into(), input_schema: schema.to_string(), ..Default::default() }],
        contracts: [(TOOL.to_owned(), contract)].into(),
        policy: Some(POLICY.into()),
        ..Default::default()
    }
}

pub struct Cast {
    pub repository: Repository,
    source: Client,
    agent: Client,
    reviewer: Client,
    adapter: Client,
    run_id: String,
}

impl Cast {
    pub async fn assemble(url: &str, tokens: &Tokens) -> Result<Self> {
        let admin = Client::new(url, &tokens.admin)?;
        let mut manifest = manifest();
        let kind = pb::PrincipalKind::Service.into();
        manifest.principals.push(pb::Principal { id: "git-adapter".into(), kind, ..Default::default() });
        admin.admin().apply(pb::ApplyRequest { manifest: Some(manifest), ..Default::default() }).await?;
        let token = pb::Token {
            principal: "git-adapter".into(),
            grants: vec![pb::Grant::Adapter.into()],
            connections: vec![CONNECTION.into()],
            ..Default::default()
        };
        let adapter = admin.admin().create_token(pb::CreateTokenRequest { token: Some(token) }).await?.into_inner();
        let agent = admin.with_token(&tokens.worker)?;
        let run = pb::StartRunRequest { purpose: "Tune the shop's settings".into(), ..Default::default() };
        Ok(Self {
            repository: Repository::create()?,
            run_id: agent.gate().start_run(run).await?.into_inner().run_id,
            reviewer: admin.with_token(&tokens.reviewer)?,
            adapter: admin.with_token(&adapter.secret)?,
            source: admin,
            agent,
        })
    }

    /// The sources tell the gate what they see.
    pub async fn observe(&self) -> Result<()> {
        self.source.gate().set_facts(pb::SetFactsRequest { facts: self.repository.facts()? }).await?;
        Ok(())
    }

    pub async fn propose(&self, message: &str, patch: &str) -> Result<pb::PrepareResponse> {
        let arguments = Arguments { repository: repository::NAME.into(), message: message.into(), patch: patch.into() };
        let proposal = pb::Proposal {
            run_id: self.run_id.clone(),
            tool: TOOL.into(),
            arguments: serde_json::to_string(&arguments)?,
            ..Default::default()
        };
        Ok(self.agent.gate().prepare(pb::PrepareRequest { proposal: Some(proposal) }).await?.into_inner())
    }

    /// The reviewer confirms the one question that waits.
    pub async fn approve(&self, valid_for: Option<Span>) -> Result<pb::AnswerResponse> {
        let mut review = self.reviewer.review();
        let waiting = review.list_questions(pb::ListQuestionsRequest::default()).await?.into_inner().intents;
        let pb::IntentView { intent_id, digest, .. } = waiting.into_iter().next().context("no question was raised")?;
        let choice = pb::Choice::Confirm.into();
        let answer = pb::AnswerRequest { intent_id, digest, choice, valid_for, ..Default::default() };
        Ok(review.answer(answer).await?.into_inner())
    }

    pub async fn gate(&self, intent: &pb::PrepareResponse) -> Result<pb::FinalGateResponse> {
        let request = pb::FinalGateRequest {
            request_id: client::request_id(),
            intent_id: intent.intent_id.clone(),
            digest: intent.digest.clone(),
            enqueue: true,
            ..Default::default()
        };
        Ok(self.agent.gate().final_gate(request).await?.into_inner())
    }

    /// The adapter executes whatever it can claim. Gives the number of calls.
    pub async fn drain_outbox(&self) -> Result<usize> {
        let mut gate = self.adapter.gate();
        let claim = pb::ClaimRequest { connection: CONNECTION.into(), limit: 10, wait: None };
        let dispatches = gate.claim(claim).await?.into_inner().dispatches;
        for dispatch in &dispatches {
            let report = pb::ReportRequest {
                intent_id: dispatch.intent_id.clone(),
                attempt: dispatch.attempt,
                fence: dispatch.fence,
                state: self.execute(dispatch)?.into(),
                result: self.repository.head()?,
                ..Default::default()
            };
            gate.report(report).await?;
        }
        Ok(dispatches.len())
    }

    /// A conditional write: the patch goes only onto the revision that was pinned.
    fn execute(&self, dispatch: &pb::Dispatch) -> Result<pb::AttemptState> {
        let head = self.repository.head()?;
        let mut pins = dispatch.consequence.iter().flat_map(|consequence| &consequence.pins);
        if !pins.any(|pin| pin.name == "base" && pin.revision == head) {
            return Ok(pb::AttemptState::Conflict);
        }
        let Arguments { message, patch, .. } = serde_json::from_str(&dispatch.arguments)?;
        self.repository.commit_patch(&patch, &message)?;
        Ok(pb::AttemptState::Succeeded)
    }
}
