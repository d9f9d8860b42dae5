//! Settling what no report settled: status queries, people's findings, and things done by hand.

use super::Command;
use crate::{
    model::{Error, Result, limits, text::words},
    pb::{
        Attempt, AttemptState, ManualEffect, Measure, QueryStatusRequest, QueryStatusResponse, Reason,
        ReconcileRequest, ReconcileResponse, RecordManualEffectRequest, RecordManualEffectResponse, StatusQueried,
        Token, log_entry::Event,
    },
    rules::{
        checks::budget,
        life::{
            Call, attempts, authority, facts, ledger,
            settlement::{self, Ending},
        },
        state::{Tx, keys},
    },
};

fn require_querier(tx: &mut Tx, token: &Token, call: &Call) -> Result<()> {
    let contract = call.contract();
    if !token.adapts(contract.connection_name()) && !token.works_on(&call.run(tx)?) {
        return Err(Error::not_entitled("only the run's worker or an adapter of the connection may query a status"));
    }
    if !contract.status_queries() {
        return Err(Error::wrong_state(
            "the tool's contract has no status queries, so a person must settle the attempt",
        ));
    }
    Ok(())
}

fn require_unknown(attempt: &Attempt) -> Result<()> {
    match attempt.state() {
        AttemptState::Unknown => Ok(()),
        state => Err(Error::wrong_state(format!("the attempt is {}, not unknown", words(state)))),
    }
}

impl Command for QueryStatusRequest {
    type Output = QueryStatusResponse;

    fn run(&self, tx: &mut Tx, token: &Token) -> Result<QueryStatusResponse> {
        let call = Call::current(tx, &self.intent_id)?;
        require_querier(tx, token, &call)?;
        let attempt = call.attempt(tx, self.attempt)?;
        require_unknown(&attempt)?;

        let run = call.run(tx)?;
        let lines = ledger::lines(tx, &call, &run, &[], |measure| measure == Measure::StatusQueries)?;
        let full = lines.iter().filter(|line| line.charge().counter.is_empty() || !budget::fits(line));
        let reasons: Vec<_> = full.map(|line| Reason::BudgetExhausted.obstacle(&line.budget)).collect();
        let allowed = reasons.is_empty();
        tx.log_about(&call.intent, Event::StatusQueried(StatusQueried { number: attempt.number, allowed }));
        if !allowed {
            return Ok(QueryStatusResponse { reasons, ..QueryStatusResponse::default() });
        }
        lines.iter().for_each(|line| tx.add(line.charge(), 1));
        let response = QueryStatusResponse {
            allowed,
            reasons,
            idempotency_key: attempts::idempotency_key(tx, &call),
            conclusive_after: Some(attempts::quiet_at(&call, &attempt)),
            queried_at: Some(tx.now()),
        };
        tx.put(&keys::attempt(&self.intent_id, self.attempt), Attempt { queried_at: response.queried_at, ..attempt });
        Ok(response)
    }
}

impl Command for ReconcileRequest {
    type Output = ReconcileResponse;
    const AFFIRMS: bool = true;

    fn run(&self, tx: &mut Tx, token: &Token) -> Result<ReconcileResponse> {
        if !matches!(self.state(), AttemptState::Succeeded | AttemptState::Failed) {
            return Err(Error::invalid("state", "must be SUCCEEDED or FAILED"));
        }
        limits::at_most("result", self.result.len(), limits::PAYLOAD_BYTES, "bytes")?;
        limits::note("note", &self.note)?;
        let mut call = Call::current(tx, &self.intent_id)?;
        if self.status_query {
            require_querier(tx, token, &call)
        } else {
            authority::require_overseer(tx, token, &call)
        }?;

        let attempt = call.attempt(tx, self.attempt)?;
        if attempt.state() != self.state() {
            require_unknown(&attempt)?;
            if self.status_query && attempt.queried_at.is_none() {
                return Err(Error::wrong_state("no status query has been let through; call QueryStatus first"));
            }
            // Until the attempt is quiet, the call may still be on its way to a provider that has nothing to show yet.
            let asked_at = attempt.queried_at.min(self.queried_at.or(attempt.queried_at));
            let too_early = self.status_query && asked_at < Some(attempts::quiet_at(&call, &attempt));
            if !(too_early && self.state() == AttemptState::Failed) {
                let cause = if self.status_query { "status query" } else { "finding" };
                let ending =
                    Ending { state: self.state(), cause, note: &self.note, result: &self.result, ..Ending::default() };
                settlement::end(tx, &mut call, attempt, &ending)?;
            }
        }
        let state = call.intent.state_at(tx.now()).into();
        call.save(tx);
        Ok(ReconcileResponse { state })
    }
}

impl Command for RecordManualEffectRequest {
    type Output = RecordManualEffectResponse;
    const AFFIRMS: bool = true;

    fn run(&self, tx: &mut Tx, token: &Token) -> Result<RecordManualEffectResponse> {
        limits::at_most("result", self.result.len(), limits::PAYLOAD_BYTES, "bytes")?;
        limits::note("note", &self.note)?;
        let mut call = Call::current(tx, &self.intent_id)?;
        authority::require_overseer(tx, token, &call)?;
        if call.intent.effect().completed_at.is_none() {
            facts::observe(tx, token, "observations", &self.observations)?;
            tx.log_about(&call.intent, Event::ManualEffect(ManualEffect { note: self.note.clone() }));
            ledger::release_reservation(tx, &mut call.intent);
            settlement::complete(tx, &mut call, &self.result)?;
        }
        let state = call.intent.state_at(tx.now()).into();
        call.save(tx);
        Ok(RecordManualEffectResponse { state })
    }
}
