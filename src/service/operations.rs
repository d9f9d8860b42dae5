//! The table of operations and the grants that they need, and the few that are more than one command.

use std::{any::TypeId, time::Duration};

use futures_util::TryFutureExt;
use prost::Message;
use tokio::time::Instant;

use super::{Caller, Service, generate_key};
use crate::{
    model::{Error, Result, Span, limits},
    pb::{
        self, ErrorReason,
        Grant::{self, Adapter, Admin, Auditor, Directory, Reviewer, Source, Worker},
    },
    rules::commands::{
        AcceptTool, Apply, Command, DeclareTools, FinalGate, Planned, Prepare, held_tool, tokens::CreateToken,
    },
};

/// A request that the service can perform.
pub trait Operation: Message + Sized {
    type Response;

    fn perform(self, service: &Service, caller: &Caller) -> impl Future<Output = Result<Self::Response>> + Send;
}

/// The caller needs any one of the grants, or any token at all where none is listed. A request with no method of its
/// own is its own command.
macro_rules! operations {
    ($($request:ident -> $response:ident, [$($grant:ident),*] $(, $method:ident)?;)*) => {$(
        impl pb::$request {
            pub const GRANTS: Grants = &[$($grant),*];
        }

        impl Operation for pb::$request {
            type Response = pb::$response;

            fn perform(self, service: &Service, caller: &Caller) -> impl Future<Output = Result<pb::$response>> + Send {
                let (grants, bytes) = (Self::GRANTS, self.encoded_len());
                operations!(@call service $($method)? (caller, grants, bytes, self))
            }
        }
    )*};
    (@call $service:ident $arguments:tt) => { $service.execute $arguments };
    (@call $service:ident $method:ident $arguments:tt) => { $service.$method $arguments };
}

operations! {
    StartRunRequest -> StartRunResponse, [Worker];
    EndRunRequest -> EndRunResponse, [Worker, Reviewer, Admin];
    DelegateRequest -> DelegateResponse, [Worker];
    HandoffRequest -> HandoffResponse, [Worker, Admin];
    DeclareToolsRequest -> DeclareToolsResponse, [Worker], declare_tools;
    ListAllowedToolsRequest -> ListAllowedToolsResponse, [Worker];
    PrepareRequest -> PrepareResponse, [Worker], prepare;
    FinalGateRequest -> FinalGateResponse, [Worker], gate;
    ClaimRequest -> ClaimResponse, [Adapter], claim;
    HeartbeatRequest -> HeartbeatResponse, [Worker, Adapter];
    ReportRequest -> ReportResponse, [Worker, Adapter];
    ResumeRequest -> ResumeResponse, [Worker, Adapter];
    QueryStatusRequest -> QueryStatusResponse, [Worker, Adapter];
    ReconcileRequest -> ReconcileResponse, [Worker, Adapter, Reviewer, Admin];
    GetIntentRequest -> GetIntentResponse, [Worker, Adapter, Reviewer, Auditor];
    RequestBudgetRequest -> RequestBudgetResponse, [Worker];
    SetFactsRequest -> SetFactsResponse, [Source];
    SetConnectionHealthRequest -> SetConnectionHealthResponse, [Adapter, Admin];
    GetPermitKeysRequest -> GetPermitKeysResponse, [];

    ListQuestionsRequest -> ListQuestionsResponse, [Reviewer], list_questions;
    GetReviewRequest -> GetReviewResponse, [Reviewer, Auditor];
    GetTimelineRequest -> GetTimelineResponse, [Reviewer, Auditor], timeline;
    GetCallerRequest -> GetCallerResponse, [];
    CreateSignInLinkRequest -> CreateSignInLinkResponse, [Reviewer, Auditor, Admin], create_sign_in_link;
    CreateSessionRequest -> CreateSessionResponse, [], create_session;
    EndSessionRequest -> EndSessionResponse, [];
    AnswerRequest -> AnswerResponse, [Reviewer];
    EditRequest -> EditResponse, [Reviewer];
    RevokeReceiptRequest -> RevokeReceiptResponse, [Reviewer, Admin];
    RecordManualEffectRequest -> RecordManualEffectResponse, [Reviewer, Admin];

    ApplyRequest -> ApplyResponse, [Admin], apply;
    GetConfigurationRequest -> GetConfigurationResponse, [Admin, Auditor];
    ListHeldToolsRequest -> ListHeldToolsResponse, [Admin, Auditor];
    AcceptToolRequest -> AcceptToolResponse, [Admin], accept_tool;
    UpdateDirectoryRequest -> UpdateDirectoryResponse, [Directory, Admin];
    GetPrincipalRequest -> GetPrincipalResponse, [Directory, Admin, Auditor];
    CreateTokenRequest -> CreateTokenResponse, [Admin], create_token;
    RevokeTokenRequest -> RevokeTokenResponse, [Admin];
    ListTokensRequest -> ListTokensResponse, [Admin];
    DisableRequest -> DisableResponse, [Admin];
    RestoreRequest -> RestoreResponse, [Admin];
    CreateWebhookRequest -> CreateWebhookResponse, [Admin], create_webhook;
    DeleteWebhookRequest -> DeleteWebhookResponse, [Admin];
    ListWebhooksRequest -> ListWebhooksResponse, [Admin];
    ListBudgetsRequest -> ListBudgetsResponse, [Admin, Auditor], list_budgets;
    ListBudgetIncreasesRequest -> ListBudgetIncreasesResponse, [Admin];
    AnswerBudgetIncreaseRequest -> AnswerBudgetIncreaseResponse, [Admin];
    ListUnknownAttemptsRequest -> ListUnknownAttemptsResponse, [Admin, Auditor, Adapter];
    EraseRequest -> EraseResponse, [Admin];
}

pub(super) type Grants = &'static [Grant];

const LONGEST_CLAIM_WAIT: Span = Span::seconds(60);
const CLAIM_POLL: Duration = Duration::from_millis(50);
const APPLY_TRIES: u32 = 5;

impl Service {
    fn prepare(
        &self,
        caller: &Caller,
        grants: Grants,
        bytes: usize,
        request: pb::PrepareRequest,
    ) -> impl Future<Output = Result<pb::PrepareResponse>> {
        let proposal = request.proposal.unwrap_or_default();
        let guess = self.engine.library.guess(&caller.tenant, &proposal.tool);
        self.execute(caller, grants, bytes, Prepare(Planned::new(proposal, guess.as_deref())))
    }

    fn gate(
        &self,
        caller: &Caller,
        grants: Grants,
        bytes: usize,
        request: pb::FinalGateRequest,
    ) -> impl Future<Output = Result<pb::FinalGateResponse>> + use<> {
        let guess = request.proposal.as_ref().and_then(|it| self.engine.library.guess(&caller.tenant, &it.tool));
        self.execute(caller, grants, bytes, FinalGate::new(request, guess.as_deref())).inspect_ok(|response| {
            let span = tracing::Span::current();
            if let Some(verdict) = response.decision.as_ref().filter(|_| !span.is_disabled()) {
                span.record("decision", &verdict.decision_id).record("outcome", verdict.outcome().as_str_name());
            }
        })
    }

    /// Fails if the caller's next FinalGate would be shed, which costs far less to say of a whole batch.
    pub fn require_room(&self, caller: &Caller) -> Result<()> {
        self.engine.require_room(&caller.tenant, self.callers.visit(caller, TypeId::of::<FinalGate>(), 0).ticket)
    }

    /// FinalGate, with a future that borrows nothing.
    pub fn final_gate_of(
        &self,
        caller: &Caller,
        request: pb::FinalGateRequest,
    ) -> impl Future<Output = Result<pb::FinalGateResponse>> + use<> {
        self.gate(caller, pb::FinalGateRequest::GRANTS, request.encoded_len(), request)
    }

    async fn claim(
        &self,
        caller: &Caller,
        grants: Grants,
        bytes: usize,
        request: pb::ClaimRequest,
    ) -> Result<pb::ClaimResponse> {
        limits::span("wait", request.wait.filter(|wait| *wait != Span::ZERO), LONGEST_CLAIM_WAIT)?;
        let (start, wait) = (Instant::now(), Duration::from(request.wait.unwrap_or(Span::ZERO)));
        loop {
            let waited = start.elapsed();
            let response = self.execute(caller, grants, bytes, request.clone()).await?;
            if !response.dispatches.is_empty() || response.voided > 0 || start.elapsed() >= wait {
                return Ok(pb::ClaimResponse { waited: Some(waited.into()), ..response });
            }
            tokio::time::sleep(CLAIM_POLL).await;
        }
    }

    /// One command looks at a bounded number of questions, of which none may be this reviewer's.
    async fn list_questions(
        &self,
        caller: &Caller,
        grants: Grants,
        bytes: usize,
        request: pb::ListQuestionsRequest,
    ) -> Result<pb::ListQuestionsResponse> {
        let size = request.page_size();
        let mut page = self.execute(caller, grants, bytes, request.clone()).await?;
        while page.intents.len() < size && !page.cursor.is_empty() {
            let limit = (size - page.intents.len()) as u32;
            let rest = pb::ListQuestionsRequest { limit, cursor: page.cursor, ..request.clone() };
            let more = self.execute(caller, grants, bytes, rest).await?;
            page.intents.extend(more.intents);
            page.cursor = more.cursor;
        }
        Ok(page)
    }

    async fn apply(
        &self,
        caller: &Caller,
        grants: Grants,
        bytes: usize,
        request: pb::ApplyRequest,
    ) -> Result<pb::ApplyResponse> {
        self.reconfigure(caller, grants, bytes, move |base, digest| Apply::new(request, base, digest)).await
    }

    async fn declare_tools(
        &self,
        caller: &Caller,
        grants: Grants,
        bytes: usize,
        request: pb::DeclareToolsRequest,
    ) -> Result<pb::DeclareToolsResponse> {
        self.reconfigure(caller, grants, bytes, move |base, digest| DeclareTools::new(request, base, digest)).await
    }

    async fn accept_tool(
        &self,
        caller: &Caller,
        grants: Grants,
        bytes: usize,
        request: pb::AcceptToolRequest,
    ) -> Result<pb::AcceptToolResponse> {
        let seen = request.clone();
        let held = self.read(caller, grants, Default::default(), move |tx, _| held_tool(tx, &seen)).await?;
        self.reconfigure(caller, grants, bytes, move |base, digest| AcceptTool::new(request, held, base, digest)).await
    }

    /// Plans a command on the configuration in force, outside any batch, and plans it again if that moves meanwhile.
    async fn reconfigure<C: Command>(
        &self,
        caller: &Caller,
        grants: Grants,
        bytes: usize,
        plan: impl FnOnce(pb::Configuration, String) -> Result<C> + Clone + Send + 'static,
    ) -> Result<C::Output> {
        let mut tries = 1..APPLY_TRIES;
        loop {
            let base = self.execute(caller, grants, 0, pb::GetConfigurationRequest {}).await?;
            let plan = plan.clone();
            let planned = tokio::task::spawn_blocking(|| plan(base.configuration.unwrap_or_default(), base.digest));
            let command = planned.await.map_err(|_| Error::internal("checking the manifest panicked"))??;
            match self.execute(caller, grants, bytes, command).await {
                Err(error) if error.reason == ErrorReason::Contended && tries.next().is_some() => {}
                result => return result,
            }
        }
    }

    async fn create_token(
        &self,
        caller: &Caller,
        grants: Grants,
        bytes: usize,
        request: pb::CreateTokenRequest,
    ) -> Result<pb::CreateTokenResponse> {
        let command = CreateToken { token: request.token.unwrap_or_default(), secret: generate_key() };
        self.execute(caller, grants, bytes, command).await
    }
}
