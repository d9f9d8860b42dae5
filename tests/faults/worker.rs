//! A worker's process. It plans calls, plays their reviewer, races itself to the gates, executes, and claims.

use std::{cell::Cell, net::SocketAddr, time::Duration};

use finalgate::{
    Client,
    client::request_id,
    model::{Error, Span},
    pb::{self, AttemptState, Choice, Outcome},
};
use futures_util::future::join_all;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use crate::{
    admin,
    history::{Dispatched, Event, Order, Subject, Tool, id, now},
    providers::{Line, Reply, Request},
};

/// The variable that holds a worker's [`Orders`].
pub const ORDERS: &str = "FINALGATE_FAULT_ORDERS";

#[derive(Clone, Serialize, Deserialize)]
pub struct Orders {
    pub seed: u64,
    pub lanes: u64,
    pub gates: Vec<String>,
    pub worker_token: String,
    pub reviewer_token: String,
    /// The one that honours keys, and the other.
    pub providers: [SocketAddr; 2],
    /// When the first user's time began.
    pub started: u64,
    /// A planted bug: it sometimes acts on a denial, and sends again when a reply is lost.
    pub careless: bool,
}

/// One token's clients of every gate.
pub struct Gates(Vec<Client>, Cell<usize>);

impl Gates {
    pub fn new(urls: &[String], token: &str) -> Self {
        Self(urls.iter().map(|url| Client::new(url, token).unwrap()).collect(), Cell::new(0))
    }

    /// Tries the gates in turn until one gives an answer or a lasting error. Also gives when that try began.
    pub async fn send<T, E: Into<Error>>(&self, once: impl AsyncFn(&Client) -> Result<T, E>) -> Option<(T, u64)> {
        loop {
            let (gate, began) = (&self.0[self.1.replace(self.1.get() + 1) % self.0.len()], now());
            match timeout(Duration::from_secs(3), once(gate)).await.map(|result| result.map_err(E::into)) {
                Ok(Ok(response)) => return Some((response, began)),
                // A connection that breaks in the middle of an answer gives an internal error.
                Ok(Err(error)) if !error.reason.is_transient() && error.reason != pb::ErrorReason::Internal => {
                    return None;
                }
                _ => sleep(Duration::from_millis(20)).await,
            }
        }
    }
}

struct Lane<'a> {
    orders: &'a Orders,
    worker: &'a Gates,
    reviewer: &'a Gates,
    providers: [Line; 2],
    random: StdRng,
    /// The run of the user that it last worked for.
    run: Option<(u64, String)>,
}

pub async fn work(orders: Orders) {
    let [worker, reviewer] = [&orders.worker_token, &orders.reviewer_token].map(|it| Gates::new(&orders.gates, it));
    let lane = async |number: u64| {
        let providers = [Line::to(orders.providers[0]).await, Line::to(orders.providers[1]).await];
        let random = StdRng::seed_from_u64(orders.seed << 16 | number);
        let mut lane = Lane { orders: &orders, worker: &worker, reviewer: &reviewer, providers, random, run: None };
        loop {
            if number == 0 {
                lane.claim().await
            } else {
                lane.call().await
            };
        }
    };
    join_all((0..orders.lanes).map(lane)).await;
}

impl Lane<'_> {
    fn chance(&mut self, percent: u32) -> bool {
        self.random.random_ratio(percent, 100)
    }

    async fn plan(&mut self) -> Option<(Order, pb::Proposal)> {
        let users = admin::users(self.orders.started);
        if !self.run.as_ref().is_some_and(|(user, _)| users.contains(user)) || self.chance(5) {
            let user = self.random.random_range(users);
            self.run = Some((user, admin::run_of(self.worker, user).await?));
        }
        let (user, run) = self.run.clone()?;
        let tool = [Tool::Pay, Tool::Ship, Tool::Ping, Tool::Ping][self.random.random_range(0..4)];
        // Every worker picks the same number for a tenth of a second.
        let number = if self.chance(10) { now() / 100_000 } else { self.random.random_range(1 << 50..1 << 52) };
        let order = Order { tool, number, user };
        let proposal = pb::Proposal::new(&run, &format!("{tool:?}"), serde_json::to_string(&order).unwrap());
        Some((order, pb::Proposal { key: request_id(), ..proposal }))
    }

    /// Prepares the call, and usually has it confirmed.
    async fn seek_consent(&mut self, proposal: pb::Proposal) -> Option<pb::FinalGateRequest> {
        let request = pb::PrepareRequest { proposal: Some(proposal) };
        let (prepared, _) = self.worker.send(async |gate| gate.gate().prepare(request.clone()).await).await?;
        let pb::PrepareResponse { intent_id, digest, decision } = prepared.into_inner();
        Event::Advised(id(&decision.as_ref()?.decision_id)).tell();
        let asked = pb::FinalGateRequest { intent_id: intent_id.clone(), digest: digest.clone(), ..Default::default() };
        if decision?.outcome() != Outcome::Pending || self.chance(3) {
            return Some(asked);
        }

        let (intent, choice) = (id(&intent_id), if self.chance(5) { Choice::Decline } else { Choice::Confirm });
        let valid_for = self.chance(4).then_some(Span::micros(100_000));
        let answer = pb::AnswerRequest {
            intent_id: intent_id.clone(),
            digest,
            choice: choice.into(),
            valid_for,
            ..Default::default()
        };
        if choice == Choice::Confirm {
            Event::Confirming(intent).tell();
        }
        let (answered, _) = self.reviewer.send(async |gate| gate.review().answer(answer.clone()).await).await?;
        Event::Advised(id(&answered.into_inner().decision?.decision_id)).tell();
        let subject = Subject::Intent(intent);
        if let Some(life) = valid_for {
            Event::Revoked { subject, from: now() + life.as_micros() as u64 }.tell();
            sleep(Duration::from_millis(self.random.random_range(0..200))).await;
        } else if self.chance(4) {
            let request = pb::RevokeReceiptRequest { intent_id };
            self.reviewer.send(async |gate| gate.review().revoke_receipt(request.clone()).await).await?;
            Event::Revoked { subject, from: now() }.tell();
        }
        Some(asked)
    }

    async fn call(&mut self) -> Option<()> {
        let (order, proposal) = self.plan().await?;
        let mut request = if order.tool == Tool::Ping { proposal.into() } else { self.seek_consent(proposal).await? };
        request.enqueue = self.chance(10);
        let mut again = true;
        while again {
            let worker = self.worker;
            let racer = async |_| {
                let request = pb::FinalGateRequest { request_id: request_id(), ..request.clone() };
                let (response, began) = worker.send(async |gate| gate.ask_once(request.clone()).await).await?;
                let verdict = response.decision.as_ref()?;
                let (decision, allowed) = (id(&verdict.decision_id), verdict.outcome() == Outcome::Allow);
                Event::Gated { decision, allowed, intent: id(&response.intent_id), user: order.user, began }.tell();
                Some((decision, response.dispatch, began))
            };
            again = false;
            for (decision, dispatch, began) in
                join_all((0..self.random.random_range(1..4)).map(racer)).await.into_iter().flatten()
            {
                match dispatch {
                    // It asks again even after a success, now and then, as a replayed job would.
                    Some(dispatch) => {
                        again |= self.execute(dispatch, began).await != AttemptState::Succeeded || self.chance(10)
                    }
                    None if self.orders.careless && self.chance(5) => {
                        self.providers[1].ask(&Request { order, decision, idempotency_key: String::new() }).await;
                    }
                    None => {}
                }
            }
        }
        Some(())
    }

    async fn claim(&mut self) -> Option<()> {
        sleep(Duration::from_millis(50)).await;
        let request = pb::ClaimRequest { connection: "default".to_owned(), limit: 10, wait: None };
        let (claimed, began) = self.worker.send(async |gate| gate.gate().claim(request.clone()).await).await?;
        for dispatch in claimed.into_inner().dispatches {
            self.execute(dispatch, began).await;
        }
        Some(())
    }

    async fn execute(&mut self, dispatch: pb::Dispatch, began: u64) -> AttemptState {
        let order: Order = serde_json::from_str(&dispatch.arguments).unwrap();
        let (decision, intent, attempt) = (id(&dispatch.decision_id), id(&dispatch.intent_id), dispatch.attempt);
        Event::Dispatched(Dispatched { decision, intent, attempt, order, began }).tell();

        let provider = &mut self.providers[usize::from(order.tool != Tool::Pay)];
        let request = Request { order, decision, idempotency_key: dispatch.idempotency_key };
        let in_time = now() - began < dispatch.start_within.unwrap().as_micros().max(0) as u64;
        let mut reply = if in_time { provider.ask(&request).await } else { Reply::Refused };
        if reply == Reply::Lost && self.orders.careless {
            reply = provider.ask(&request).await;
        }
        let state = match reply {
            Reply::Done => AttemptState::Succeeded,
            Reply::Lost => AttemptState::Unknown,
            Reply::Refused => {
                Event::Harmless { intent, attempt }.tell();
                AttemptState::Failed
            }
        };
        let (intent_id, fence) = (dispatch.intent_id, dispatch.fence);
        let report = pb::ReportRequest { intent_id, attempt, fence, state: state.into(), ..Default::default() };
        self.worker.send(async |gate| gate.gate().report(report.clone()).await).await;
        state
    }
}
