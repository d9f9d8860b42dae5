//! What a leaseholder says: heartbeats and reports.

use super::Command;
use crate::{
    model::{Error, Result, Span, limits, text::words},
    pb::{Attempt, AttemptState, HeartbeatRequest, HeartbeatResponse, ReportRequest, ReportResponse, RunState, Token},
    rules::{
        life::{
            Call, Switches, attempts, facts, rechecks,
            settlement::{self, Ending},
        },
        state::{Tx, Wants, keys},
    },
};

/// The largest amount that JSON holds exactly.
const MOST_USE: i64 = 1 << 53;

fn held(tx: &mut Tx, token: &Token, intent_id: &str, number: u32) -> Result<(Call, Attempt)> {
    let call = Call::current(tx, intent_id)?;
    let attempt = call.attempt(tx, number)?;
    if attempt.holder != token.principal {
        return Err(Error::not_entitled("the attempt was not leased to this caller"));
    }
    Ok((call, attempt))
}

impl Command for HeartbeatRequest {
    type Output = HeartbeatResponse;

    fn wants(&self, _: &str, wants: &mut Wants) {
        wants.row(keys::intent(&self.intent_id));
        wants.row(keys::attempt(&self.intent_id, self.attempt));
    }

    fn run(&self, tx: &mut Tx, token: &Token) -> Result<HeartbeatResponse> {
        let (mut call, mut attempt) = held(tx, token, &self.intent_id, self.attempt)?;
        if attempt.state() != AttemptState::Leased || attempt.fence != self.fence {
            return Ok(HeartbeatResponse { lease_until: None, cancel: true });
        }
        let switches = Switches::over(tx, &call.intent.consequence().tool, &attempt.connection);
        let revised = switches.revision != call.intent.consequence().mapping_revision;
        // A switch that was thrown and lifted between two heartbeats still counts.
        let killed = switches.disabled || (!revised && switches.generation != call.intent.mapping_generation);
        let cancel = killed || matches!(call.run(tx)?.state(), RunState::Cancelled | RunState::Stopped);

        let extended = (tx.now() + call.contract().lease()).min(attempts::quiet_at(&call, &attempt));
        let lease_until = attempt.deadline.max(Some(extended));
        if lease_until != attempt.deadline {
            attempt.deadline = lease_until;
            attempts::save(tx, &mut call, attempt);
            call.save(tx);
        }
        Ok(HeartbeatResponse { lease_until, cancel })
    }
}

impl ReportRequest {
    fn check(&self) -> Result<()> {
        use AttemptState::{Leased, Queued, RateLimited, Unspecified, Voided};
        if matches!(self.state(), Unspecified | Queued | Leased | Voided) {
            let message = "must be SUCCEEDED, FAILED, CONFLICT, REFUSED, RATE_LIMITED, SUSPENDED or UNKNOWN";
            return Err(Error::invalid("state", message));
        }
        if self.state() == RateLimited && self.retry_at.is_none() {
            return Err(Error::invalid("retry_at", "is required when the provider asked for a pause"));
        }
        limits::at_most("result", self.result.len(), limits::PAYLOAD_BYTES, "bytes")?;
        limits::note("note", &self.note)?;
        limits::revisions("revisions", &self.revisions)?;
        let costs = self.costs.iter().map(|(unit, amount)| (format!("costs.{unit}"), *amount));
        let output = self.output_bytes.map(|bytes| ("output_bytes".to_owned(), bytes));
        let duration = self.duration.map(|span| ("duration".to_owned(), span.as_micros()));
        match costs.chain(output).chain(duration).find(|(_, amount)| !(0..=MOST_USE).contains(amount)) {
            Some((field, _)) => Err(Error::invalid(&field, "is negative or too large")),
            None => Ok(()),
        }
    }

    /// False for a report that says nothing new.
    fn is_news(&self, attempt: &Attempt) -> Result<bool> {
        use AttemptState::{Leased, Succeeded, Suspended, Unknown};
        if attempt.fence != self.fence {
            return Err(
                Error::wrong_state(format!("is not the fence of the attempt's lease, {}", attempt.fence)).at("fence")
            );
        }
        match (attempt.state(), self.state()) {
            (old, new) if old == new => Ok(false),
            // Once a lease has lapsed another attempt may have begun, so this one can't become live again.
            (Unknown, Suspended) => Ok(false),
            (Leased | Suspended | Unknown, _) => Ok(true),
            // Word that the effect happened outweighs any that it didn't.
            (_, Succeeded) => Ok(true),
            (_, Unknown) => Ok(false),
            (old, _) => Err(Error::wrong_state(format!("the attempt is already settled as {}", words(old)))),
        }
    }
}

impl Command for ReportRequest {
    type Output = ReportResponse;
    const AFFIRMS: bool = true;

    fn wants(&self, _: &str, wants: &mut Wants) {
        wants.row(keys::intent(&self.intent_id));
        wants.row(keys::attempt(&self.intent_id, self.attempt));
        facts::wants(&self.observations, wants);
    }

    fn run(&self, tx: &mut Tx, token: &Token) -> Result<ReportResponse> {
        self.check()?;
        let (mut call, mut attempt) = held(tx, token, &self.intent_id, self.attempt)?;
        if self.is_news(&attempt)? {
            facts::observe(tx, token, "observations", &self.observations)?;
            let now = tx.now();
            let leased = attempt.leased_at.filter(|_| attempt.state() != AttemptState::Suspended);
            let ran_for = attempt.ran_for.unwrap_or(Span::ZERO) + leased.map_or(Span::ZERO, |since| now - since);
            let retry_token = if attempt.queued { attempt.token_id.clone() } else { String::new() };
            match self.state() {
                AttemptState::Suspended => {
                    attempt.deadline = Some(now + call.contract().suspend_timeout());
                    attempt.ran_for = Some(ran_for);
                    let pinned = |name: &String| call.tool.contract().facts.contains_key(name);
                    call.intent
                        .own_revisions
                        .extend(self.revisions.clone().into_iter().filter(|(name, _)| pinned(name)));
                }
                AttemptState::Conflict => call.intent.conflicted = true,
                AttemptState::RateLimited => call.intent.retry_at = call.intent.retry_at.max(self.retry_at),
                _ => {}
            }
            let ending = Ending {
                state: self.state(),
                cause: "report",
                note: &self.note,
                result: &self.result,
                costs: Some(&self.costs),
                duration: self.duration.or(Some(ran_for.clamp(Span::ZERO, call.contract().longest_call()))),
                output: self.output_bytes.or(i64::try_from(self.result.len()).ok()),
            };
            let latest = attempt.number == call.intent.attempts;
            settlement::end(tx, &mut call, attempt, &ending)?;
            if let Some(at) = self.retry_at.filter(|_| latest && self.state() == AttemptState::RateLimited) {
                rechecks::schedule(tx, &mut call.intent, at, retry_token);
            }
        }
        let response =
            ReportResponse { state: call.intent.state_at(tx.now()).into(), recheck_at: call.intent.recheck_at() };
        call.save(tx);
        Ok(response)
    }
}
