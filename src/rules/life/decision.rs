//! Evaluating a call, and what follows from the result at every stage.

use super::{Call, case, ledger, questions, rechecks};
use crate::{
    model::Result,
    pb::{
        Case, Charge, Check, Decision, DenialsRow, Outcome, Presented, Reason, RunState, Stage, Verdict,
        log_entry::Event,
    },
    rules::{
        Evaluation, Parts, evaluate,
        state::{Text, Tx, keys},
        verdict,
    },
};

const DEFAULT_STOP_AFTER: u32 = 10;

/// An evaluation that is not recorded yet.
pub struct Judged {
    pub id: String,
    pub stage: Stage,
    pub case: Case,
    pub evaluation: Evaluation,
    /// The token under which a recheck may enqueue the call. Empty if a recheck is only to advise.
    pub retry_token: String,
    /// The earlier decision under the same request id.
    pub repeats: String,
    arguments: Option<Text>,
    never_asks: bool,
}

/// Proof of an allow at a stage that may dispatch, with the bytes that were judged.
pub struct Allowed<'a> {
    pub decision_id: &'a str,
    pub case: &'a Case,
    pub arguments: &'a str,
    _only_from_judged: (),
}

impl Judged {
    /// `held` is what the attempt under recheck has been charged for its own try.
    pub fn new(tx: &mut Tx, call: &Call, stage: Stage, presented: Presented, held: &[Charge]) -> Result<Self> {
        let arguments = tx.copy(&keys::arguments(call.intent.id()));
        let text = arguments.as_ref().map(|it| it.text.as_str());
        let case = case::gather(tx, call, presented, text, held)?;
        let policy = tx.policy(&case.policy_revision)?;
        let parts = Parts {
            tool: &call.tool,
            policy: policy.as_deref(),
            arguments: text.unwrap_or_default(),
            derived: &call.intent.evaluated().derived,
        };
        let evaluation = evaluate(&case, stage, &parts);
        // An answer guards its question's expiry itself, and its own receipt may be too brief to outlast any commit.
        if let Some(until) = evaluation.valid_until.filter(|_| stage != Stage::Answer) {
            tx.before(until);
        }
        let never_asks = !call.contract().asks() && !policy.is_some_and(|policy| policy.may_ask(&call.tool));
        let (retry_token, repeats) = Default::default();
        Ok(Self { id: tx.new_id(), stage, case, evaluation, retry_token, repeats, arguments, never_asks })
    }

    pub fn advisory(tx: &mut Tx, call: &Call, stage: Stage) -> Result<Self> {
        let presented = Presented { principal: tx.actor.clone(), ..Presented::default() };
        Self::new(tx, call, stage, presented, &[])
    }

    pub fn allowed(&self) -> Option<Allowed<'_>> {
        let arguments = &self.arguments.as_ref()?.text;
        (self.evaluation.outcome == Outcome::Allow && !self.stage.is_advisory()).then_some(Allowed {
            decision_id: &self.id,
            case: &self.case,
            arguments,
            _only_from_judged: (),
        })
    }

    /// Brings the intent and its run in line with the result, and logs the decision.
    pub fn record(self, tx: &mut Tx, call: &mut Call) -> Verdict {
        let stands = !self.evaluation.fails(Check::Request);
        let mut first_denial_id = String::new();
        let mut stops = false;
        if stands {
            self.mark(tx, call);
            (first_denial_id, stops) = self.count_denial(tx, call);
        }
        let question = stands.then(|| questions::follow(tx, call, &self)).flatten();

        let completion = self.completion(tx, call);
        let recheck_at = self.evaluation.recheck_at();
        let began = self.allowed().map_or(0, |_| call.intent.attempts);
        let decision = Decision {
            id: self.id,
            stage: self.stage.into(),
            outcome: self.evaluation.outcome.into(),
            findings: self.evaluation.findings,
            judgement: Some(self.evaluation.judgement),
            engine: env!("CARGO_PKG_VERSION").to_owned(),
            attempt: Some(self.case.presented().attempt).filter(|number| *number > 0).unwrap_or(began),
            case: Some(self.case),
            first_denial_id,
            repeats_decision_id: self.repeats,
            trace_id: tx.trace_id.clone(),
        };

        let mut verdict = verdict::of(&decision);
        if !verdict::is_discreet(&decision.findings) {
            verdict.set_state(call.intent.state_at(tx.now()));
            (verdict.recheck_at, verdict.never_asks) = (recheck_at, self.never_asks);
            verdict.answer_by = call.intent.open_question().and_then(|question| question.expires_at);
            verdict.decline = call.intent.question.as_ref().and_then(|question| question.decline(tx.now()));
            (verdict.completed_at, verdict.result) = completion;
        }
        tx.log(Event::Decision(Box::new(decision)));
        if let Some(event) = question {
            tx.log_about(&call.intent, event);
        }
        if stops {
            end_run(tx, &call.intent.consequence().run_id, RunState::Stopped, "it kept repeating a denied call");
        }
        verdict
    }

    fn mark(&self, tx: &mut Tx, call: &mut Call) {
        let intent = &mut call.intent;
        if self.stage.is_advisory() && intent.advisory_decision_id.is_empty() {
            intent.advisory_decision_id.clone_from(&self.id);
        }
        if !intent.is_under_way() {
            let denied = self.evaluation.outcome == Outcome::Deny;
            intent.denied_for =
                verdict::told(&self.evaluation.findings).filter(|_| denied).map(|it| it.reason).collect();
        }
        if self.evaluation.fatal().is_some() {
            ledger::release_reservation(tx, intent);
        }
        rechecks::follow(tx, intent, self);
    }

    /// Gives the first denial of an equivalent call, and whether the stop rule now ends the run.
    fn count_denial(&self, tx: &mut Tx, call: &Call) -> (String, bool) {
        if self.evaluation.outcome == Outcome::Allow {
            return (String::new(), false);
        }
        let key = keys::denials(&call.intent.consequence().run_id, &call.intent.content);
        let earlier = tx.copy(&key).unwrap_or_default();
        let first = earlier.first_decision_id.clone();
        // Losing a race, waiting for something that will pass and retrying the transport are not insisting.
        let insists = self.evaluation.outcome == Outcome::Deny
            && matches!(self.stage, Stage::Prepare | Stage::Answer | Stage::Gate)
            && self.repeats.is_empty()
            && self.evaluation.recheck_at().is_none()
            && !self.evaluation.fails(Check::Effect)
            && !self.evaluation.fails(Check::Run);
        if !insists {
            return (first, false);
        }
        let first_decision_id = if first.is_empty() { self.id.clone() } else { first.clone() };
        let count = earlier.count.saturating_add(1);
        tx.put(&key, DenialsRow { first_decision_id, count });
        let limit = tx.tenant_row().settings().stop_after.unwrap_or(DEFAULT_STOP_AFTER);
        (first, limit > 0 && count >= limit)
    }

    /// When the effect happened, and its result if that was in this run.
    fn completion(&self, tx: &mut Tx, call: &Call) -> (Option<crate::model::Time>, Option<String>) {
        let mut effects = [call.intent.effect()].into_iter().chain(&self.case.shared_effect);
        let effect =
            effects.find(|effect| effect.completed_at.is_some() && self.evaluation.has(Reason::EffectCompleted));
        let own_run = effect.filter(|effect| effect.run_id == self.case.run().id && self.stage != Stage::Answer);
        let result = own_run.and_then(|effect| tx.get(&keys::result(&effect.intent_id)));
        (effect.and_then(|effect| effect.completed_at), result.map(|result| result.text.clone()))
    }
}

/// Ends a run that is still active, and announces that.
pub fn end_run(tx: &mut Tx, id: &str, state: RunState, note: &str) {
    let key = keys::run(id);
    if let Some(mut run) = tx.copy(&key).filter(|run| run.state() == RunState::Active) {
        run.set_state(state);
        note.clone_into(&mut run.end_note);
        tx.log_in(id, "", Event::Run(run.clone()));
        tx.put(&key, run);
    }
}
