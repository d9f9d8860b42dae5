//! What a reviewer does with a question: answer it, edit its call, or take consent back.

use std::sync::Arc;

use super::Command;
use crate::{
    model::{Error, Result, limits},
    pb::{
        AnswerRequest, AnswerResponse, Choice, Consequence, EditRequest, EditResponse, ErrorReason, Intent, KeyRow,
        Question, QuestionState, Review, RevokeReceiptRequest, RevokeReceiptResponse, Stage, Token,
    },
    rules::{
        checks::consent::Panel,
        life::{
            Call, Judged,
            authority::{self, Standing},
            intents, ledger, questions,
        },
        state::{Tx, Wants, keys},
    },
};

/// Refuses a reviewer whose answer wouldn't count, or who saw something else.
fn require_reviewer(tx: &mut Tx, token: &Token, call: &Call, digest: &str) -> Result<()> {
    limits::name("digest", digest)?;
    if call.intent.question.is_none() {
        return Err(Error::new(ErrorReason::QuestionClosed, "the intent has no question"));
    }
    if authority::standing(tx, token, call)? != Standing::Reviewer {
        return Err(Error::not_entitled("the question is for someone else"));
    }
    if digest != call.intent.digest {
        return Err(Error::new(ErrorReason::DigestMismatch, "is not the intent's digest").at("digest"));
    }
    Ok(())
}

/// The question, if it can be answered now.
fn open(tx: &mut Tx, intent: &Intent) -> Result<Question> {
    let question = intent.question.clone().unwrap_or_default();
    let expiry = question.expires_at.unwrap_or_default();
    let why = match question.state() {
        QuestionState::Open if tx.before(expiry) => return Ok(question),
        QuestionState::Open | QuestionState::Expired => {
            return Err(Error::new(ErrorReason::QuestionExpired, format!("the question expired at {expiry}")));
        }
        QuestionState::Confirmed => "is already confirmed".to_owned(),
        QuestionState::Declined => "was declined".to_owned(),
        _ if !intent.superseded_by.is_empty() => format!("was superseded by the intent {}", intent.superseded_by),
        _ => "was withdrawn".to_owned(),
    };
    Err(Error::new(ErrorReason::QuestionClosed, format!("the question {why}")))
}

impl AnswerRequest {
    fn check(&self, tx: &Tx) -> Result<()> {
        if self.choice() == Choice::Unspecified {
            return Err(Error::invalid("choice", "must be CONFIRM or DECLINE"));
        }
        limits::note("note", &self.note)?;
        limits::span("valid_for", self.valid_for, limits::LONGEST_WAIT)?;
        let delay = self.not_before.filter(|time| *time > tx.now()).map(|time| time - tx.now());
        limits::span("not_before", delay, limits::LONGEST_WAIT)
    }

    fn add_to(&self, tx: &mut Tx, token: &Token, call: &mut Call, judged: &Judged) -> Result<()> {
        let mut question = open(tx, &call.intent)?;
        let reviewer = tx.copy(&keys::principal(&token.principal)).unwrap_or_default();
        question.reviews.retain(|review| review.reviewer != reviewer.id);
        limits::at_most("reviews", question.reviews.len() + 1, limits::LIST_ITEMS, "items")?;
        question.reviews.push(Review {
            reviewer: reviewer.id.clone(),
            choice: self.choice,
            at: Some(tx.now()),
            note: self.note.clone(),
            generation: reviewer.generation,
            not_before: self.not_before,
            valid_for: self.valid_for,
        });
        let principals = [judged.case.principals.as_slice(), &[reviewer]].concat();
        let panel = Panel { principals: &principals, ..Panel::of(&judged.case) };
        if self.choice() == Choice::Decline {
            question.set_state(QuestionState::Declined);
        } else if panel.satisfies(&question, &question.requirements) {
            questions::confirm(tx, call, &mut question, &judged.case.policy_revision);
        }
        call.intent.question = Some(question);
        questions::announce(tx, &call.intent);
        Ok(())
    }
}

impl Command for AnswerRequest {
    type Output = AnswerResponse;

    fn wants(&self, _: &str, wants: &mut Wants) {
        Call::wants(&self.intent_id, wants);
    }

    fn run(&self, tx: &mut Tx, token: &Token) -> Result<AnswerResponse> {
        self.check(tx)?;
        let mut call = Call::current(tx, &self.intent_id)?;
        // Policy may ask for more than it did when the question was raised.
        let mut judged = Judged::advisory(tx, &call, Stage::Answer)?;
        if let Some(question) = call.intent.question.as_mut().filter(|it| it.state() == QuestionState::Open) {
            question.requirements.clone_from(&judged.evaluation.requirements);
        }
        require_reviewer(tx, token, &call, &self.digest)?;

        let generation = tx.get(&keys::principal(&token.principal)).map(|reviewer| reviewer.generation);
        let same = |review: &Review| {
            (&review.reviewer, review.choice, Some(review.generation)) == (&token.principal, self.choice, generation)
                && (review.not_before, review.valid_for) == (self.not_before, self.valid_for)
        };
        let question = call.intent.question.as_ref();
        let stands = question.is_some_and(|it| it.state_at(tx.now()) != QuestionState::Expired);
        if stands && question.is_some_and(|question| question.reviews.iter().any(same)) {
            judged.repeats.clone_from(&call.intent.advisory_decision_id);
        } else {
            self.add_to(tx, token, &mut call, &judged)?;
            judged = Judged::advisory(tx, &call, Stage::Answer)?;
        }
        let decision = Some(judged.record(tx, &mut call));
        let question = call.intent.question.as_ref().map(|question| question.shown(tx.now()));
        call.save(tx);
        Ok(AnswerResponse { question, decision })
    }
}

impl Command for EditRequest {
    type Output = EditResponse;

    fn run(&self, tx: &mut Tx, token: &Token) -> Result<EditResponse> {
        let old = Call::current(tx, &self.intent_id)?;
        require_reviewer(tx, token, &old, &self.digest)?;
        let awaited = open(tx, &old.intent)?.awaited;
        let draft = old.tool.draft(&self.arguments).map_err(|error| error.at("arguments"))?;

        // Where the edit leaves a pin's resource alone, the agent's plan still rests on the revision that it pinned.
        let before = old.intent.consequence();
        let mut pins = intents::pins(tx, &old.tool, &draft.evaluated, &Default::default())?;
        for pin in pins.iter_mut().filter(|pin| !draft.evaluated.fact_revisions.contains_key(&pin.name)) {
            if let Some(kept) = before.pins.iter().find(|it| (&it.name, &it.resource) == (&pin.name, &pin.resource)) {
                pin.clone_from(kept);
            }
        }
        let consequence = Consequence { intent_id: tx.new_id(), pins, ..before.clone() };
        let intent = Intent {
            key: old.intent.key.clone(),
            content: old.intent.content.clone(),
            checkpoint: old.intent.checkpoint.clone(),
            worker: old.intent.worker.clone(),
            editor: token.principal.clone(),
            ask: old.intent.ask,
            answer_within: old.intent.answer_within,
            mapping_generation: old.intent.mapping_generation,
            recheck: old.intent.recheck.clone().filter(|recheck| recheck.at.is_none()),
            ..Intent::default()
        };
        let mut call = intents::store(tx, intent, consequence, &draft, Arc::clone(&old.tool));
        intents::supersede(tx, old, &mut call.intent);
        call.lapse_overdue(tx)?;

        let (intent_id, digest) = (call.intent.id().to_owned(), call.intent.digest.clone());
        if !call.intent.key.is_empty() {
            let key = keys::intent_key(&call.intent.consequence().run_id, &call.intent.key);
            let row = tx.copy(&key).unwrap_or_default();
            tx.put(&key, KeyRow { id: intent_id.clone(), ..row });
        }
        let decision = Some(Judged::advisory(tx, &call, Stage::Prepare)?.record(tx, &mut call));
        call.intent.question.iter_mut().for_each(|question| question.awaited = awaited);
        call.save(tx);
        Ok(EditResponse { intent_id, digest, decision })
    }
}

impl Command for RevokeReceiptRequest {
    type Output = RevokeReceiptResponse;
    const AFFIRMS: bool = true;

    fn run(&self, tx: &mut Tx, token: &Token) -> Result<RevokeReceiptResponse> {
        let mut call = Call::current(tx, &self.intent_id)?;
        authority::require_overseer(tx, token, &call)?;
        let intent = &mut call.intent;
        let receipt = intent.question.as_mut().and_then(|question| question.receipt.as_mut());
        let receipt =
            receipt.ok_or_else(|| Error::wrong_state("the intent has no receipt; an open question is declined"))?;
        if receipt.revoked_by.is_empty() {
            receipt.revoked_by.clone_from(&token.principal);
            intent.denied_for = vec![crate::pb::Reason::ConsentRevoked.into()];
            intent.recheck = None;
            ledger::release_reservation(tx, intent);
            questions::announce(tx, intent);
        }
        let state = intent.state_at(tx.now()).into();
        call.save(tx);
        Ok(RevokeReceiptResponse { state })
    }
}
