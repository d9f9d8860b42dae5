//! Sending the FinalGate calls that are made at the same moment as one RPC. No call waits for a timer.

use std::{
    mem,
    sync::{Arc, Mutex, PoisonError},
};

use prost::Message;
use tokio::sync::oneshot;

use super::{Client, retry::explain};
use crate::{
    model::{Error, Result},
    pb::{self, ErrorReason, final_gate_batch_response::Result as Answer},
};

/// With no more calls than this in flight, each goes by itself.
const FEW: usize = 4;
/// Several smaller batches keep the client, the gate and its database all at work.
const BATCH_CALLS: usize = 64;
/// A larger request gains nothing from company, and a batch of these fits in a message.
const LARGEST_BYTES: usize = 32 << 10;

type Reply = oneshot::Sender<Result<pb::FinalGateResponse>>;

#[derive(Debug, Default)]
pub(super) struct Batcher {
    waiting: Mutex<Vec<(pb::BatchedCall, Reply)>>,
    /// Each call in flight holds a clone.
    in_flight: Arc<()>,
}

impl Client {
    /// One try at FinalGate, with no retry. Under load it shares a FinalGateBatch with other calls of this client.
    pub async fn ask_once(&self, request: pb::FinalGateRequest) -> Result<pb::FinalGateResponse> {
        let in_flight = Arc::clone(&self.batcher.in_flight);
        if Arc::strong_count(&in_flight) <= 1 + FEW || request.encoded_len() > LARGEST_BYTES {
            return Ok(Box::pin(self.gate().final_gate(request)).await.map_err(explain)?.into_inner());
        }
        let traceparent = self.bearer.traceparent.as_ref().and_then(|it| it.to_str().ok()).unwrap_or_default();
        let call = pb::BatchedCall { request: Some(request), traceparent: traceparent.to_owned() };
        let (reply, answer) = oneshot::channel();
        {
            let mut waiting = self.batcher.waiting.lock().unwrap_or_else(PoisonError::into_inner);
            if waiting.is_empty() {
                tokio::spawn(self.clone().in_trace("").flush());
            }
            waiting.push((call, reply));
        }
        let broke_off = || Err(Error::new(ErrorReason::Unavailable, "the gate did not answer the call's batch"));
        answer.await.unwrap_or_else(|_| broke_off())
    }

    async fn flush(self) {
        // The other tasks that are ready add their calls first.
        tokio::task::yield_now().await;
        let waiting = mem::take(&mut *self.batcher.waiting.lock().unwrap_or_else(PoisonError::into_inner));
        let mut awaited = waiting.into_iter().filter(|(_, reply)| !reply.is_closed()).peekable();
        while awaited.peek().is_some() {
            let (calls, replies) = awaited.by_ref().take(BATCH_CALLS).unzip();
            tokio::spawn(tokio::time::timeout(self.deadline, self.clone().send_batch(calls, replies)));
        }
    }

    async fn send_batch(self, calls: Vec<pb::BatchedCall>, replies: Vec<Reply>) {
        let mut replies = replies.into_iter();
        let sent = async {
            let mut answers = self.gate().final_gate_batch(pb::FinalGateBatchRequest { calls }).await?.into_inner();
            while let Some((answer, reply)) = answers.message().await?.and_then(|it| Some((it, replies.next()?))) {
                // A caller that has gone finds out what happened by retrying.
                let _ = reply.send(match answer.result {
                    Some(Answer::Response(response)) => Ok(*response),
                    Some(Answer::Failure(failure)) => Err(failure.into()),
                    None => Err(Error::internal("the gate gave an answer that this version doesn't know")),
                });
            }
            Ok(())
        };
        if let Err(error) = sent.await.map_err(explain) {
            replies.for_each(|reply| drop(reply.send(Err(error.clone()))));
        }
    }
}
