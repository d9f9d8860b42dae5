//! The steps in the life of a call, each as a load. Every answer is checked.

use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use finalgate::{Client, client::request_id, pb};

use super::load::{IN_FLIGHT, Load, Timing};

/// A tenant's clients on one connection.
pub struct Seat {
    pub worker: Client,
    pub reviewer: Client,
    pub source: Client,
}

pub type Planned = (Rc<Seat>, pb::Proposal);
pub type Due = (Rc<Seat>, pb::ReportRequest);
type Timed<T> = Result<(Vec<T>, Timing)>;

pub struct Intent {
    pub seat: Rc<Seat>,
    pub id: String,
    pub digest: String,
    pub arguments: String,
}

pub fn expect(verdict: Option<&pb::Verdict>, outcome: pb::Outcome) -> Result<()> {
    ensure!(verdict.is_some_and(|verdict| verdict.outcome() == outcome), "expected {outcome:?}, and got {verdict:?}");
    Ok(())
}

impl Intent {
    pub fn request(&self) -> pb::FinalGateRequest {
        let (intent_id, digest) = (self.id.clone(), self.digest.clone());
        pb::FinalGateRequest { request_id: request_id(), intent_id, digest, ..Default::default() }
    }

    /// The report that is due after this answer, which must be an allow.
    pub fn allowed(self, response: pb::FinalGateResponse) -> Result<Due> {
        expect(response.decision.as_ref(), pb::Outcome::Allow)?;
        let dispatch = response.dispatch.context("an allow has no dispatch")?;
        ensure!(dispatch.arguments == self.arguments && dispatch.attempt == 1, "a wrong dispatch: {dispatch:?}");
        Ok((self.seat, success(dispatch)))
    }
}

fn success(pb::Dispatch { intent_id, attempt, fence, .. }: pb::Dispatch) -> pb::ReportRequest {
    let state = pb::AttemptState::Succeeded.into();
    pb::ReportRequest { intent_id, attempt, fence, state, result: "done".into(), ..Default::default() }
}

/// Each call raises a question.
pub async fn prepare(planned: Vec<Planned>, load: Load) -> Timed<Intent> {
    load.run(planned, async |(seat, proposal)| {
        let arguments = proposal.arguments.clone();
        let response = seat.worker.gate().prepare(pb::PrepareRequest { proposal: Some(proposal) }).await?.into_inner();
        expect(response.decision.as_ref(), pb::Outcome::Pending)?;
        Ok(Intent { seat, id: response.intent_id, digest: response.digest, arguments })
    })
    .await
}

pub async fn answer(intents: Vec<Intent>, load: Load) -> Timed<Intent> {
    load.run(intents, async |intent| {
        let request = pb::AnswerRequest {
            intent_id: intent.id.clone(),
            digest: intent.digest.clone(),
            choice: pb::Choice::Confirm.into(),
            ..Default::default()
        };
        let question = intent.seat.reviewer.review().answer(request).await?.into_inner().question.unwrap_or_default();
        ensure!(question.state() == pb::QuestionState::Confirmed, "not confirmed: {question:?}");
        Ok(intent)
    })
    .await
}

pub async fn confirmed(planned: Vec<Planned>) -> Result<Vec<Intent>> {
    let load = Load::closed(IN_FLIGHT);
    Ok(answer(prepare(planned, load).await?.0, load).await?.0)
}

/// Made before the clock starts, as the peers' requests are.
fn with_requests(intents: Vec<Intent>) -> Vec<(pb::FinalGateRequest, Intent)> {
    intents.into_iter().map(|intent| (intent.request(), intent)).collect()
}

/// One RPC for each call.
pub async fn final_gate(intents: Vec<Intent>, load: Load) -> Timed<Due> {
    load.run(with_requests(intents), async |(request, intent)| {
        let response = intent.seat.worker.gate().final_gate(request).await?;
        intent.allowed(response.into_inner())
    })
    .await
}

/// Through the Rust client, which gathers its calls into batches.
pub async fn final_gate_batched(intents: Vec<Intent>, load: Load) -> Timed<Due> {
    load.run(with_requests(intents), async |(request, intent)| {
        let response = intent.seat.worker.ask_once(request).await?;
        intent.allowed(response)
    })
    .await
}

pub async fn enqueue(intents: Vec<Intent>) -> Result<()> {
    let enqueue = async |intent: Intent| {
        let response = intent.seat.worker.ask_once(pb::FinalGateRequest { enqueue: true, ..intent.request() }).await?;
        expect(response.decision.as_ref(), pb::Outcome::Allow)
    };
    Load::closed(IN_FLIGHT).run(intents, enqueue).await.map(drop)
}

/// 16 adapter workers claim 16 rows at a time, so that as many rows are in flight as calls are in the other loads.
/// The timing counts rows.
pub async fn claim(seats: &[Rc<Seat>], rows: usize) -> Timed<Due> {
    const EACH: usize = 16;
    let workers = seats.iter().cycle().take(IN_FLIGHT / EACH).cloned();
    let claim = async |seat: &mut Rc<Seat>, _| {
        let request = pb::ClaimRequest { connection: "default".into(), limit: EACH as u32, wait: None };
        let mut due = Vec::new();
        while due.len() < EACH {
            let request = pb::ClaimRequest { limit: (EACH - due.len()) as u32, ..request.clone() };
            let response = seat.worker.send(&request, |it| async { seat.worker.gate().claim(it).await }).await?;
            ensure!(response.voided == 0, "a waiting call was voided");
            due.extend(response.dispatches.into_iter().map(|dispatch| (Rc::clone(seat), success(dispatch))));
        }
        Ok(due)
    };
    let (due, timing) = super::load::drive(workers, 0..rows / EACH, None, claim).await?;
    Ok((due.into_iter().flatten().collect(), Timing { calls: timing.calls * EACH, ..timing }))
}

pub async fn report(reports: Vec<Due>) -> Timed<()> {
    let report = async |(seat, report): Due| {
        let state = seat.worker.gate().report(report).await?.into_inner().state();
        ensure!(state == pb::IntentState::Succeeded, "a reported call is {state:?}");
        Ok(())
    };
    Load::closed(IN_FLIGHT).run(reports, report).await
}

/// One fact in each request. Each must be newer than the gate's.
pub async fn observe(facts: Vec<(Rc<Seat>, pb::Fact)>) -> Timed<()> {
    let observe = async |(seat, fact): (Rc<Seat>, pb::Fact)| {
        let response = seat.source.gate().set_facts(pb::SetFactsRequest { facts: vec![fact] }).await?;
        ensure!(response.get_ref().written == 1, "a fact was ignored");
        Ok(())
    };
    Load::closed(IN_FLIGHT).run(facts, observe).await
}
