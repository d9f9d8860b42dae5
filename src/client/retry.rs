//! Deadlines, and sending a request again.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};
use tonic::{Response, Status};

use super::Client;
use crate::{
    model::{Error, Result},
    pb::ErrorReason,
};

const LONGEST_PAUSE: Duration = Duration::from_secs(1);

impl Client {
    /// Sends `request` through `rpc`, and again unchanged after each failure that may pass, until the deadline. Use
    /// it only for a request that is safe to repeat.
    pub async fn send<Q: Clone, T, F>(&self, request: &Q, rpc: impl Fn(Q) -> F) -> Result<T>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        Ok(self.send_timed(request, rpc).await?.0)
    }

    /// Also gives the time at which the try that was answered was sent.
    pub(super) async fn send_timed<Q: Clone, T, F>(&self, request: &Q, rpc: impl Fn(Q) -> F) -> Result<(T, Instant)>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        self.retrying(|| {
            let response = rpc(request.clone());
            async { response.await.map(Response::into_inner).map_err(explain) }
        })
        .await
    }

    pub(super) async fn retrying<T, F: Future<Output = Result<T>>>(
        &self,
        once: impl Fn() -> F,
    ) -> Result<(T, Instant)> {
        let (deadline, mut pause) = (Instant::now() + self.deadline, Duration::ZERO);
        loop {
            let sent = Instant::now();
            let error = match timeout_at(deadline, once()).await {
                Ok(Ok(response)) => return Ok((response, sent)),
                Ok(Err(error)) => error,
                Err(_) => out_of_reach(format_args!("no answer within {:?}", self.deadline)),
            };
            pause = (pause * 2).min(LONGEST_PAUSE).max(error.reason.retry_after());
            // Callers that were shed together must not all come back together. A UUID ends in random bits.
            let [.., random] = uuid::Uuid::now_v7().into_bytes();
            let wait = pause + pause * random.into() / 512;
            if !error.reason.is_transient() || Instant::now() + wait >= deadline {
                return Err(error);
            }
            sleep(wait).await;
        }
    }
}

/// A status with a source came from the transport, whatever its code.
pub(super) fn explain(status: Status) -> Error {
    match std::error::Error::source(&status) {
        Some(cause) => unreachable_gate(cause),
        None => status.into(),
    }
}

pub(super) fn root<'a>(error: &'a (dyn std::error::Error + 'static)) -> &'a dyn std::error::Error {
    error.source().map_or(error, root)
}

pub fn unreachable_gate(error: &(dyn std::error::Error + 'static)) -> Error {
    out_of_reach(root(error))
}

fn out_of_reach(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorReason::Unavailable, format!("the gate can't be reached: {cause}"))
}
