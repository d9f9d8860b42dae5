//! FinalGate, its repeats, and the rechecks that stand in for it.

use prost::Message;

use super::{Command, Planned};
use crate::{
    canonical::Digest,
    model::{Error, Result, Span, limits},
    pb::{
        AttemptState, Dispatch, ErrorReason, FinalGateRequest, FinalGateResponse, Presented, Proposal, Reason,
        RequestRow, Stage, Token, Verdict,
    },
    policy::Tool,
    rules::{
        life::{Call, Judged, attempts, authority, facts},
        state::{Tx, Wants, keys},
    },
};
use std::{collections::BTreeMap, mem};

const REQUESTS_KEPT_FOR: Span = Span::seconds(24 * 3600);

pub struct FinalGate {
    request: FinalGateRequest,
    planned: Option<Planned>,
    /// The digest of the request. It is stored, so it leaves out the configuration, which is compared by MAC.
    content: Digest,
}

impl FinalGate {
    /// `guess` is the mapping that a proposal's tool probably has.
    pub fn new(mut request: FinalGateRequest, guess: Option<&Tool>) -> Self {
        let inner = request.proposal.as_mut().map(|proposal| mem::take(&mut proposal.configuration));
        let outer = mem::take(&mut request.configuration);
        let content = Digest::of(request.encode_to_vec());
        request.configuration = outer;
        let proposal = request.proposal.take().zip(inner);
        let planned = proposal.map(|(it, configuration)| Planned::new(Proposal { configuration, ..it }, guess));
        Self { request, planned, content }
    }

    fn check(&self) -> Result<()> {
        let request = &self.request;
        limits::name("request_id", &request.request_id)?;
        if request.keep_trying && !request.enqueue {
            return Err(Error::invalid("keep_trying", "needs `enqueue`: only an adapter can execute a call later"));
        }
        if self.planned.is_none() {
            limits::name("intent_id", &request.intent_id)?;
            return limits::name("digest", &request.digest);
        }
        if !(request.intent_id.is_empty() && request.digest.is_empty() && request.configuration.is_empty()) {
            return Err(Error::invalid("proposal", "can't be given with `intent_id`, `digest` or `configuration`"));
        }
        Ok(())
    }

    fn configuration(&self) -> &BTreeMap<String, String> {
        self.planned.as_ref().map_or(&self.request.configuration, |planned| &planned.proposal.configuration)
    }
}

impl Command for FinalGate {
    type Output = FinalGateResponse;

    fn wants(&self, token_id: &str, wants: &mut Wants) {
        wants.row(keys::request(token_id, &self.request.request_id));
        facts::wants(&self.request.observations, wants);
        match &self.planned {
            Some(planned) => planned.wants(wants),
            None => Call::wants(&self.request.intent_id, wants),
        }
    }

    fn run(&self, tx: &mut Tx, token: &Token) -> Result<FinalGateResponse> {
        self.check()?;
        let request = &self.request;
        let key = keys::request(&token.id, &request.request_id);
        let earlier = tx.get(&key);
        if earlier.as_ref().is_some_and(|earlier| earlier.content != self.content.as_bytes()) {
            return Err(Error::new(ErrorReason::KeyReused, "was used before for another request").at("request_id"));
        }
        if earlier.is_none() {
            facts::observe(tx, token, "observations", &request.observations)?;
        }
        let mut call = match (&earlier, &self.planned) {
            (Some(earlier), _) => Call::current(tx, &earlier.intent_id)?,
            (None, Some(planned)) => planned.resolve(tx, token).map_err(|error| error.at("proposal"))?.0,
            (None, None) => Call::current(tx, &request.intent_id)?,
        };
        let presented = Presented {
            principal: token.principal.clone(),
            token_id: token.id.clone(),
            digest: request.digest.clone(),
            configuration_differs: !tx.keys.configuration_matches(&call.intent, self.configuration())?,
            executes: !request.enqueue,
            request_id: request.request_id.clone(),
            ..Presented::default()
        };

        let (intent_id, mut digest) = (call.intent.id().to_owned(), call.intent.digest.clone());
        let (verdict, dispatch) = if let Some(earlier) = earlier.as_deref().filter(|earlier| earlier.attempt > 0) {
            let answer = repeat(tx, &mut call, presented, earlier)?;
            call.save(tx);
            answer
        } else {
            // A request that was denied did nothing, so sending it again is simply asking again.
            let mut judged = Judged::new(tx, &call, Stage::Gate, presented, &[])?;
            judged.repeats = earlier.map(|earlier| earlier.decision_id.clone()).unwrap_or_default();
            if request.keep_trying {
                judged.retry_token.clone_from(&token.id);
            }
            let attempt = judged.allowed().map_or(0, |_| call.intent.attempts + 1);
            let (verdict, dispatch) = pass(tx, call, judged);
            let row = RequestRow {
                content: self.content.as_bytes().to_vec(),
                intent_id: intent_id.clone(),
                decision_id: verdict.decision_id.clone(),
                attempt,
                fence: dispatch.as_ref().map_or(0, |dispatch| dispatch.fence),
                expires_at: (attempt == 0).then(|| tx.now() + REQUESTS_KEPT_FOR),
            };
            tx.put(&key, row);
            (verdict, dispatch)
        };
        if self.planned.is_none() && verdict.reasons.iter().any(|obstacle| obstacle.reason() == Reason::NotExecutor) {
            digest.clear();
        }
        Ok(FinalGateResponse { intent_id, digest, decision: Some(verdict), dispatch })
    }
}

/// Records the decision and, if it allows, writes the outbox row: leased to the caller, or waiting for an adapter.
fn pass(tx: &mut Tx, mut call: Call, judged: Judged) -> (Verdict, Option<Dispatch>) {
    let mut dispatch = None;
    if let Some(allowed) = judged.allowed() {
        let mut attempt = attempts::begin(tx, &mut call, &allowed);
        if !attempt.queued {
            dispatch = Some(attempts::lease(tx, &mut call, &mut attempt, &allowed));
        }
        attempts::save(tx, &mut call, attempt);
    }
    let verdict = judged.record(tx, &mut call);
    call.save(tx);
    (verdict, dispatch)
}

/// Gives an allowed request's dispatch again, if it is still unused and every check still holds.
fn repeat(
    tx: &mut Tx,
    call: &mut Call,
    presented: Presented,
    first: &RequestRow,
) -> Result<(Verdict, Option<Dispatch>)> {
    let attempt = tx.copy(&keys::attempt(&first.intent_id, first.attempt)).unwrap_or_default();
    let unused = if presented.executes {
        attempt.state() == AttemptState::Leased
            && attempt.fence == first.fence
            && tx.before(attempt.start_by.unwrap_or_default())
    } else {
        attempt.state() == AttemptState::Queued
    };
    let presented = Presented { attempt: first.attempt, spent: !unused, ..presented };
    let mut judged = Judged::new(tx, call, Stage::Repeat, presented, &attempt.charges)?;
    judged.repeats.clone_from(&first.decision_id);
    let allowed = judged.allowed().filter(|_| !attempt.queued);
    let dispatch = allowed.map(|allowed| attempts::dispatch(tx, call, &attempt, &allowed));
    Ok((judged.record(tx, call), dispatch))
}

/// Makes the intent's scheduled evaluation, if it is due.
pub(super) fn recheck(tx: &mut Tx, intent_id: &str) -> Result<()> {
    let mut call = Call::current(tx, intent_id)?;
    let now = tx.now();
    let Some(recheck) = call.intent.recheck.take_if(|recheck| recheck.at.is_some_and(|at| at <= now)) else {
        call.save(tx);
        return Ok(());
    };
    let judged = if recheck.token_id.is_empty() {
        Judged::advisory(tx, &call, Stage::Advise)?
    } else {
        let row = tx.get(&keys::token(&recheck.token_id));
        let presented = Presented {
            principal: row.and_then(|row| Some(row.token.as_ref()?.principal.clone())).unwrap_or_default(),
            token_revoked: authority::valid_token(tx, &recheck.token_id).is_none(),
            token_id: recheck.token_id.clone(),
            ..Presented::default()
        };
        let mut judged = Judged::new(tx, &call, Stage::Recheck, presented, &[])?;
        judged.retry_token = recheck.token_id;
        judged
    };
    pass(tx, call, judged);
    Ok(())
}
