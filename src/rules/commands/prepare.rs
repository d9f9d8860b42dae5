//! Prepare: store a call, and say what the gate would say now.

use super::{Command, Planned};
use crate::{
    model::Result,
    pb::{Outcome, PrepareResponse, Stage, Token},
    rules::{
        life::{Judged, ledger},
        state::{Tx, Wants},
    },
};

pub struct Prepare(pub Planned);

impl Command for Prepare {
    type Output = PrepareResponse;

    fn wants(&self, _: &str, wants: &mut Wants) {
        self.0.wants(wants);
    }

    fn run(&self, tx: &mut Tx, token: &Token) -> Result<PrepareResponse> {
        let (mut call, new) = self.0.resolve(tx, token).map_err(|error| error.at("proposal"))?;
        let judged = Judged::advisory(tx, &call, Stage::Prepare)?;
        if let Some(length) = self.0.proposal.reserve_for.filter(|_| new && judged.evaluation.outcome != Outcome::Deny)
        {
            ledger::reserve(tx, &mut call.intent, &judged.case.budgets, length);
        }
        let decision = Some(judged.record(tx, &mut call));
        let (intent_id, digest) = (call.intent.id().to_owned(), call.intent.digest.clone());
        call.save(tx);
        Ok(PrepareResponse { intent_id, digest, decision })
    }
}
