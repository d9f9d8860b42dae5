//! The audit service, whose calls can last, and so end at a shutdown.

use futures_util::{
    StreamExt, TryStreamExt,
    stream::{BoxStream, try_unfold},
};
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status};

use super::{call::caller, unary::perform};
use crate::{
    model::Error,
    pb::{self, ErrorReason, audit_service_server::AuditService},
    service::{Operation, Service, Streamed},
};

pub(super) struct Audit {
    pub service: Service,
    pub shutdown: CancellationToken,
}

type Messages<R> = BoxStream<'static, Result<<R as Streamed>::Response, Status>>;

fn stopping() -> Error {
    Error::new(ErrorReason::Unavailable, "the gate is shutting down")
}

impl Audit {
    async fn stream<R: Streamed<Response: 'static>>(
        &self,
        request: Request<R>,
    ) -> Result<Response<Messages<R>>, Status> {
        let caller = caller(&self.service, &request)?;
        let messages = request.into_inner().open(self.service.clone(), caller).await?;
        let until_shutdown = try_unfold((messages, self.shutdown.clone()), |(mut messages, shutdown)| async move {
            let next = shutdown.run_until_cancelled(messages.try_next()).await.ok_or_else(stopping)??;
            Ok(next.map(|message| (message, (messages, shutdown))))
        });
        Ok(Response::new(until_shutdown.boxed()))
    }
}

macro_rules! audit {
    (unary { $($unary:ident($request:ident);)* } streams { $($method:ident($streamed:ident) -> $stream:ident;)* }) => {
        #[tonic::async_trait]
        impl AuditService for Audit {
            $(async fn $unary(
                &self,
                request: Request<pb::$request>,
            ) -> Result<Response<<pb::$request as Operation>::Response>, Status> {
                let call = perform(&self.service, stringify!($request), request);
                self.shutdown.run_until_cancelled(call).await.ok_or_else(stopping)?
            })*

            $(type $stream = Messages<pb::$streamed>;

            async fn $method(&self, request: Request<pb::$streamed>) -> Result<Response<Self::$stream>, Status> {
                self.stream(request).await
            })*
        }
    };
}

audit! {
    unary {
        list_entries(ListEntriesRequest);
        count_entries(CountEntriesRequest);
        explain(ExplainRequest);
        wait_intent(WaitIntentRequest);
        get_arguments(GetArgumentsRequest);
        get_revision(GetRevisionRequest);
        get_checkpoint(GetCheckpointRequest);
        prove_inclusion(ProveInclusionRequest);
        prove_consistency(ProveConsistencyRequest);
    }
    streams {
        trace_run(TraceRunRequest) -> TraceRunStream;
        watch(WatchRequest) -> WatchStream;
        watch_runs(WatchRunsRequest) -> WatchRunsStream;
        read_log(ReadLogRequest) -> ReadLogStream;
    }
}
