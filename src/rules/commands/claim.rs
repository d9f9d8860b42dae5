//! Claim and Resume: running every check again on an attempt that exists, and leasing it.

use super::Command;
use crate::{
    model::{Error, Result, limits, text::words},
    pb::{
        Attempt, AttemptState, ClaimRequest, ClaimResponse, Dispatch, Presented, ResumeRequest, ResumeResponse, Stage,
        Token,
    },
    rules::{
        life::{
            Call, Judged, attempts, authority,
            settlement::{self, Ending},
        },
        state::{Key, Scan, Tx, Wants, keys, queues},
    },
};

const MOST_ROWS: usize = 100;
/// With what surrounds the arguments, a response stays within what a client accepts by default.
const MOST_BYTES: usize = 3 << 20;

impl ClaimRequest {
    fn scan(&self) -> Scan {
        Scan {
            queue: queues::outbox(&self.connection),
            any_part: true,
            limit: (self.limit as usize).clamp(1, MOST_ROWS),
            ..Scan::default()
        }
    }
}

impl Command for ClaimRequest {
    type Output = ClaimResponse;

    fn wants(&self, _: &str, wants: &mut Wants) {
        if limits::name("connection", &self.connection).is_ok() {
            wants.scan(self.scan());
        }
    }

    fn run(&self, tx: &mut Tx, token: &Token) -> Result<ClaimResponse> {
        limits::name("connection", &self.connection)?;
        authority::require_adapter(token, &self.connection)?;
        limits::at_most("limit", self.limit as usize, MOST_ROWS, "rows")?;
        let scan = self.scan();
        let mut haul = Haul { limit: scan.limit, ..Haul::default() };
        haul.take_from(tx, token, scan.clone())?;
        if tx.is_parted() && !haul.is_full() {
            haul.take_from(tx, token, Scan { any_part: false, ..scan })?;
        }
        Ok(haul.response)
    }
}

#[derive(Default)]
struct Haul {
    response: ClaimResponse,
    limit: usize,
    rows: usize,
    bytes: usize,
}

impl Haul {
    fn is_full(&self) -> bool {
        self.rows == self.limit || self.bytes > MOST_BYTES
    }

    /// Reads on past the rows that this batch, or the commit under way, has already given to others.
    fn take_from(&mut self, tx: &mut Tx, token: &Token, mut scan: Scan) -> Result<()> {
        loop {
            self.take(tx, token, &scan)?;
            match tx.rest_of(&scan).filter(|_| !self.is_full()) {
                Some(rest) => scan = rest,
                None => return Ok(()),
            }
        }
    }

    fn take(&mut self, tx: &mut Tx, token: &Token, scan: &Scan) -> Result<()> {
        for (_, key) in tx.scan(scan) {
            let waiting = tx.get(&Key::<Attempt>::stored(key)).filter(|it| it.state() == AttemptState::Queued);
            let Some(waiting) = waiting else { continue };
            // The claims that follow in the batch will take the rest, and would otherwise each need a load of their own.
            if tx.loaded().is_err() {
                tx.expect(&keys::intent(&waiting.intent_id));
                tx.expect(&keys::arguments(&waiting.intent_id));
            }
            if self.is_full() {
                if tx.loaded().is_ok() {
                    break;
                }
                continue;
            }
            let around = tx.record(&keys::intent(&waiting.intent_id)).map_or(0, |it| it.bytes.len());
            (self.rows, self.bytes) = (self.rows + 1, self.bytes + waiting.bytes as usize + around);
            if self.bytes > MOST_BYTES {
                continue;
            }
            // Asked for now, even large arguments come in the next load.
            tx.record(&keys::arguments(&waiting.intent_id));
            match claim(tx, token, &waiting) {
                Ok(Some(dispatch)) => self.response.dispatches.push(dispatch),
                Ok(None) => self.response.voided += 1,
                // Go on, so that one more load fetches what all the rows lack.
                Err(_) if tx.loaded().is_err() => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

/// `None` if the row was voided.
fn claim(tx: &mut Tx, token: &Token, waiting: &Attempt) -> Result<Option<Dispatch>> {
    let mut call = Call::current(tx, &waiting.intent_id)?;
    let attempt = call.attempt(tx, waiting.number)?;
    if attempt.state() != AttemptState::Queued {
        return Ok(None);
    }
    let presented = presented(tx, token, &attempt);
    let mut judged = Judged::new(tx, &call, Stage::Claim, presented, &attempt.charges)?;
    judged.retry_token.clone_from(&attempt.token_id);
    let dispatch = lease(tx, &mut call, attempt.clone(), &judged);
    if dispatch.is_none() {
        let voided = Ending { state: AttemptState::Voided, cause: "claim", ..Ending::default() };
        settlement::end(tx, &mut call, attempt, &voided)?;
    }
    judged.record(tx, &mut call);
    call.save(tx);
    Ok(dispatch)
}

fn presented(tx: &mut Tx, token: &Token, attempt: &Attempt) -> Presented {
    Presented {
        principal: token.principal.clone(),
        token_id: token.id.clone(),
        executes: true,
        adapter: attempt.queued && token.adapts(&attempt.connection),
        attempt: attempt.number,
        token_revoked: attempt.queued && authority::valid_token(tx, &attempt.token_id).is_none(),
        ..Presented::default()
    }
}

fn lease(tx: &mut Tx, call: &mut Call, mut attempt: Attempt, judged: &Judged) -> Option<Dispatch> {
    let allowed = judged.allowed()?;
    attempts::charge(tx, call, &mut attempt, &allowed);
    let dispatch = attempts::lease(tx, call, &mut attempt, &allowed);
    attempts::save(tx, call, attempt);
    Some(dispatch)
}

impl Command for ResumeRequest {
    type Output = ResumeResponse;

    fn wants(&self, _: &str, wants: &mut Wants) {
        Call::wants(&self.intent_id, wants);
        wants.row(keys::attempt(&self.intent_id, self.attempt));
    }

    fn run(&self, tx: &mut Tx, token: &Token) -> Result<ResumeResponse> {
        limits::name("digest", &self.digest)?;
        let mut call = Call::current(tx, &self.intent_id)?;
        let attempt = call.attempt(tx, self.attempt)?;
        let executor = if attempt.queued { token.adapts(&attempt.connection) } else { token.works_on(&call.run(tx)?) };
        if !executor {
            return Err(Error::not_entitled("only the attempt's executor may resume it"));
        }
        if attempt.state() != AttemptState::Suspended {
            return Err(Error::wrong_state(format!("the attempt is {}, not suspended", words(attempt.state()))));
        }
        let presented = Presented {
            digest: self.digest.clone(),
            configuration_differs: !attempt.queued
                && !tx.keys.configuration_matches(&call.intent, &self.configuration)?,
            ..presented(tx, token, &attempt)
        };
        let judged = Judged::new(tx, &call, Stage::Resume, presented, &attempt.charges)?;
        let dispatch = lease(tx, &mut call, attempt, &judged);
        let decision = Some(judged.record(tx, &mut call));
        call.save(tx);
        Ok(ResumeResponse { decision, dispatch })
    }
}
