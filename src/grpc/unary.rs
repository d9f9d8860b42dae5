//! The unary RPCs.

use tonic::{Request, Response, Status, metadata::MetadataMap};
use tracing::Instrument;

use crate::{
    model::Result,
    pb::{
        self, ErrorReason, admin_service_server::AdminService, gate_service_server::GateService,
        review_service_server::ReviewService,
    },
    service::{Caller, Operation, Service},
};

pub(super) fn caller(metadata: &MetadataMap) -> Result<Caller> {
    let header = metadata.get("authorization").and_then(|header| header.to_str().ok()).unwrap_or_default();
    let bearer = header.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    Caller::parse(bearer.map_or("", |(_, token)| token.trim()))
}

pub(super) async fn perform<R: Operation>(
    service: &Service,
    method: &str,
    request: Request<R>,
) -> Result<Response<R::Response>, Status> {
    let caller = caller(request.metadata())?;
    let span = tracing::info_span!(target: "finalgate::rpc", "rpc", otel.name = method, tenant = caller.tenant);
    let result = request.into_inner().perform(service, &caller).instrument(span).await;
    if let Some(error) = result.as_ref().err().filter(|error| error.reason == ErrorReason::Internal) {
        tracing::error!(method, tenant = caller.tenant, %error, "a request failed");
    }
    Ok(Response::new(result?))
}

macro_rules! unary {
    ($service:ident { $($method:ident($request:ident);)* }) => {
        #[tonic::async_trait]
        impl $service for Service {$(
            async fn $method(
                &self,
                request: Request<pb::$request>,
            ) -> Result<Response<<pb::$request as Operation>::Response>, Status> {
                perform(self, stringify!($method), request).await
            }
        )*}
    };
}

unary!(GateService {
    start_run(StartRunRequest);
    end_run(EndRunRequest);
    delegate(DelegateRequest);
    handoff(HandoffRequest);
    declare_tools(DeclareToolsRequest);
    list_allowed_tools(ListAllowedToolsRequest);
    prepare(PrepareRequest);
    final_gate(FinalGateRequest);
    claim(ClaimRequest);
    heartbeat(HeartbeatRequest);
    report(ReportRequest);
    resume(ResumeRequest);
    query_status(QueryStatusRequest);
    reconcile(ReconcileRequest);
    get_intent(GetIntentRequest);
    request_budget(RequestBudgetRequest);
    set_facts(SetFactsRequest);
    set_connection_health(SetConnectionHealthRequest);
    get_permit_keys(GetPermitKeysRequest);
});

unary!(ReviewService {
    list_questions(ListQuestionsRequest);
    get_review(GetReviewRequest);
    get_timeline(GetTimelineRequest);
    get_caller(GetCallerRequest);
    create_sign_in_link(CreateSignInLinkRequest);
    create_session(CreateSessionRequest);
    end_session(EndSessionRequest);
    answer(AnswerRequest);
    edit(EditRequest);
    revoke_receipt(RevokeReceiptRequest);
    record_manual_effect(RecordManualEffectRequest);
});

unary!(AdminService {
    apply(ApplyRequest);
    get_configuration(GetConfigurationRequest);
    list_held_tools(ListHeldToolsRequest);
    accept_tool(AcceptToolRequest);
    update_directory(UpdateDirectoryRequest);
    get_principal(GetPrincipalRequest);
    create_token(CreateTokenRequest);
    revoke_token(RevokeTokenRequest);
    list_tokens(ListTokensRequest);
    disable(DisableRequest);
    restore(RestoreRequest);
    create_webhook(CreateWebhookRequest);
    delete_webhook(DeleteWebhookRequest);
    list_webhooks(ListWebhooksRequest);
    list_budgets(ListBudgetsRequest);
    list_budget_increases(ListBudgetIncreasesRequest);
    answer_budget_increase(AnswerBudgetIncreaseRequest);
    list_unknown_attempts(ListUnknownAttemptsRequest);
    erase(EraseRequest);
});
