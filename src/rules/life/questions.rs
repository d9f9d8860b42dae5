//! Raising and closing questions.

use super::{Call, Judged};
use crate::{
    model::{Span, Time},
    pb::{Intent, Outcome, Question, QuestionChanged, QuestionState, Reason, Receipt, Stage, log_entry::Event},
    rules::{
        checks::consent,
        state::{Place, Tx, Waiting, keys, queues},
    },
};

const DEFAULT_ANSWER_WITHIN: Span = Span::seconds(3600);

/// Changes the intent's question as a decision requires, and gives the event to log after that decision.
pub fn follow(tx: &mut Tx, call: &mut Call, judged: &Judged) -> Option<Event> {
    let (intent, evaluation, now) = (&mut call.intent, &judged.evaluation, tx.now());
    let before = intent.question.as_ref().map(|question| (question.state, question.requirements.len()));

    if evaluation.outcome == Outcome::Pending {
        let question = intent.question.get_or_insert_with(|| {
            let pin = |(kind, id, generation)| (format!("{kind}/{id}"), generation);
            intent.authority = consent::authority(&judged.case).map(pin).collect();
            let asked = evaluation.requirements.iter().filter_map(|need| need.expires).min();
            let life = asked.unwrap_or(DEFAULT_ANSWER_WITHIN);
            let life = intent.answer_within.map_or(life, |shorter| shorter.min(life));
            Question { state: QuestionState::Open.into(), expires_at: Some(now + life), ..Question::default() }
        });
        question.requirements.clone_from(&evaluation.requirements);
        let to_worker = judged.case.presented().principal == judged.case.run().worker;
        question.awaited |= to_worker && matches!(judged.stage, Stage::Prepare | Stage::Gate);
    }

    if let Some(question) = &mut intent.question {
        question.set_state(question.state_at(now));
        // An expiry lasts by itself, and must stay apart from other deaths because Resume overlooks it.
        let fatal = evaluation.fatal_among(|reason| reason != Reason::ConsentExpired);
        if let Some(reason) = fatal.filter(|_| intent.died_of == 0) {
            intent.died_of = reason.into();
            if question.state() == QuestionState::Open {
                question.set_state(QuestionState::Withdrawn);
            }
        }
    }
    let after = intent.question.as_ref().map(|question| (question.state, question.requirements.len()));
    (before != after).then(|| event(intent, now))
}

/// Keeps a question in the inbox of each of its requirements for as long as it is open. Requirements are only added.
pub fn post(tx: &mut Tx, posted: usize, intent: &Intent) {
    let Some(question) = intent.open_question() else {
        return (0..posted).for_each(|number| tx.delete(&keys::waiting(intent.id(), number)));
    };
    for (number, need) in question.requirements.iter().enumerate().skip(posted) {
        let run = tx.get(&keys::run(&intent.consequence().run_id)).unwrap_or_default();
        let place = Place::new(queues::inbox(&need.role, &run.requester), question.expires_at);
        tx.insert(&keys::waiting(intent.id(), number), Waiting(place));
    }
}

fn event(intent: &Intent, now: Time) -> Event {
    Event::Question(QuestionChanged { question: intent.question.as_ref().map(|question| question.shown(now)) })
}

pub fn announce(tx: &mut Tx, intent: &Intent) {
    tx.log_about(intent, event(intent, tx.now()));
}

/// Ends the question unanswered, if it is open.
pub fn close(tx: &mut Tx, intent: &mut Intent, state: QuestionState) {
    if let Some(question) = intent.question.as_mut().filter(|question| question.state() == QuestionState::Open) {
        question.set_state(state);
        announce(tx, intent);
    }
}

/// Turns a question whose requirements are met into a receipt, for the narrowest window that anyone gave.
pub fn confirm(tx: &Tx, call: &Call, question: &mut Question, policy_revision: &str) {
    let not_before = question.reviews.iter().filter_map(|review| review.not_before).max().filter(|at| *at > tx.now());
    let ruled = question.requirements.iter().map(|need| need.expires.unwrap_or(call.contract().receipt_life()));
    let life = ruled.chain(question.reviews.iter().filter_map(|review| review.valid_for)).min();
    let receipt = Receipt {
        policy_revision: policy_revision.to_owned(),
        not_before,
        expires_at: Some(not_before.unwrap_or(tx.now()) + life.unwrap_or(Span::ZERO)),
        ..Receipt::default()
    };
    question.set_state(QuestionState::Confirmed);
    question.receipt = Some(tx.keys.seal(&call.intent, question, receipt));
}
