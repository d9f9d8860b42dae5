//! Showing an intent, and erasing what it was called with.

use super::Command;
use crate::{
    model::{Error, Result},
    pb::{EraseRequest, EraseResponse, Erased, GetIntentRequest, GetIntentResponse, Grant, Token, log_entry::Event},
    rules::{
        life::{
            Call,
            authority::{self, Authority, Standing},
            view,
        },
        state::{Tx, Wants, keys},
    },
};

impl Command for GetIntentRequest {
    type Output = GetIntentResponse;

    fn wants(&self, _: &str, wants: &mut Wants) {
        Call::wants(&self.intent_id, wants);
        wants.row(keys::result(&self.intent_id));
    }

    fn run(&self, tx: &mut Tx, token: &Token) -> Result<GetIntentResponse> {
        let call = Call::load(tx, &self.intent_id)?;
        let run = call.run(tx)?;
        let view = view::whole(tx, &call)?;
        let given =
            view.attempt.as_ref().is_some_and(|it| token.adapts(&it.connection) && it.holder == token.principal);
        if !(given || token.has(Grant::Auditor) || authority::standing(tx, token, &call)? >= Standing::Requester) {
            if !token.works_on(&run) {
                return Err(Error::not_entitled("the caller has no part in this call"));
            }
            // A stored result is the requester's data, and is not for a worker that no longer acts for them.
            Authority::of(tx, &run).require_whole(tx, &run)?;
        }
        Ok(GetIntentResponse { intent: Some(view) })
    }
}

impl Command for EraseRequest {
    type Output = EraseResponse;
    const AFFIRMS: bool = true;

    fn run(&self, tx: &mut Tx, _: &Token) -> Result<EraseResponse> {
        erase(tx, &self.intent_id).map(|()| EraseResponse {})
    }
}

pub(super) fn erase(tx: &mut Tx, intent_id: &str) -> Result<()> {
    let mut call = Call::load(tx, intent_id)?;
    if !call.intent.erased {
        call.intent.erased = true;
        call.intent.evaluated.iter_mut().for_each(|evaluated| evaluated.derived.clear());
        tx.delete(&keys::arguments(intent_id));
        tx.delete(&keys::result(intent_id));
        tx.log_about(&call.intent, Event::Erased(Erased {}));
        // Nobody can consent to what they can't see.
        crate::rules::life::questions::close(tx, &mut call.intent, crate::pb::QuestionState::Withdrawn);
        call.save(tx);
    }
    Ok(())
}
