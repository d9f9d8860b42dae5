//! The unary RPCs, and the batch of FinalGate calls.

use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use tonic::{Request, Response, Status};

use super::call::{Call, caller, trace};
use crate::{
    model::{Error, Result, limits},
    pb::{
        self, admin_service_server::AdminService, final_gate_batch_response::Result as Answer,
        gate_service_server::GateService, review_service_server::ReviewService,
    },
    service::{Operation, Service},
};

pub(super) async fn perform<R: Operation>(
    service: &Service,
    name: &'static str,
    request: Request<R>,
) -> Result<Response<R::Response>, Status> {
    let mut caller = caller(service, &request);
    let call = Call::begin(service, name, caller.as_mut().ok(), trace(request.metadata(), ""));
    match &caller {
        Ok(caller) => Ok(Response::new(call.run(request.into_inner().perform(service, caller)).await?)),
        Err(error) => Ok(call.run(std::future::ready(Err(error.clone()))).await?),
    }
}

type Answers = BoxStream<'static, Result<pb::FinalGateBatchResponse, Status>>;

/// Every call joins its lane before the first is awaited.
fn final_gate_batch(service: &Service, request: Request<pb::FinalGateBatchRequest>) -> Result<Answers> {
    let caller = caller(service, &request)?;
    let (metadata, _, batch) = request.into_parts();
    limits::at_most("calls", batch.calls.len(), limits::BATCH_CALLS, "items")?;
    if batch.calls.is_empty() {
        return Err(Error::invalid("calls", "is required"));
    }
    let shed = |error: &Error| service.metrics().answered("FinalGateBatch", Default::default(), Some(error.reason));
    service.require_room(&caller).inspect_err(shed)?;
    let submit = |batched: pb::BatchedCall| {
        let mut caller = caller.clone();
        let call = Call::begin(service, "FinalGateRequest", Some(&mut caller), trace(&metadata, &batched.traceparent));
        call.run(service.final_gate_of(&caller, batched.request.unwrap_or_default()))
    };
    let submitted: Vec<_> = batch.calls.into_iter().map(submit).collect();
    let answer = |result: Result<_>| {
        let result = result.map_or_else(|error| Answer::Failure(error.into()), |it| Answer::Response(Box::new(it)));
        Ok(pb::FinalGateBatchResponse { result: Some(result) })
    };
    Ok(stream::iter(submitted).then(|reply| reply).map(answer).boxed())
}

macro_rules! unary {
    ($service:ident { $($method:ident($request:ident);)* } $($others:tt)*) => {
        #[tonic::async_trait]
        impl $service for Service {
            $(async fn $method(
                &self,
                request: Request<pb::$request>,
            ) -> Result<Response<<pb::$request as Operation>::Response>, Status> {
                perform(self, stringify!($request), request).await
            })*

            $($others)*
        }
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
}
    type FinalGateBatchStream = Answers;

    async fn final_gate_batch(&self, request: Request<pb::FinalGateBatchRequest>) -> Result<Response<Answers>, Status> {
        Ok(Response::new(final_gate_batch(self, request)?))
    }
);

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
