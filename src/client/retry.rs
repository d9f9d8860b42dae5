//! Deadlines, and sending a request again.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};
use tonic::{Response, Status};

use super::Client;
use crate::{
    model::{Error, Result},
    pb::ErrorReason,
};

const FIRST_PAUSE: Duration = Duration::from_millis(25);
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
        let (deadline, mut pause) = (Instant::now() + self.deadline, FIRST_PAUSE);
        loop {
            let sent = Instant::now();
            let error = match timeout_at(deadline, rpc(request.clone())).await {
                Ok(Ok(response)) => return Ok((response.into_inner(), sent)),
                Ok(Err(status)) => explain(status),
                Err(_) => unreachable_gate(format_args!("no answer within {:?}", self.deadline)),
            };
            if !error.reason.is_transient() || Instant::now() + pause >= deadline {
                return Err(error);
            }
            sleep(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }
}

/// A status with a source came from the transport, whatever its code.
fn explain(status: Status) -> Error {
    match std::iter::successors(std::error::Error::source(&status), |cause| cause.source()).last() {
        Some(cause) => unreachable_gate(cause),
        None => status.into(),
    }
}

fn unreachable_gate(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorReason::Unavailable, format!("the gate can't be reached: {cause}"))
}
