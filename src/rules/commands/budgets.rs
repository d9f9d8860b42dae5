//! Asking for more room in a budget, and granting it.

use super::Command;
use crate::{
    model::{Error, Result, limits},
    pb::{
        AnswerBudgetIncreaseRequest, AnswerBudgetIncreaseResponse, BudgetIncrease, Choice, RequestBudgetRequest,
        RequestBudgetResponse, TenantRow, Token, log_entry::Event,
    },
    rules::{
        life::{Call, authority, ledger},
        state::{Tx, keys},
    },
};

/// Every batch loads the granted increases. Past this many, the limit itself is what needs raising.
const MOST_INCREASES: usize = 100;

impl Command for RequestBudgetRequest {
    type Output = RequestBudgetResponse;

    fn run(&self, tx: &mut Tx, token: &Token) -> Result<RequestBudgetResponse> {
        limits::note("note", &self.note)?;
        if self.amount <= 0 {
            return Err(Error::invalid("amount", "must be more than zero"));
        }
        let call = Call::load(tx, &self.intent_id)?;
        let run = authority::own_run(tx, token, &call.intent.consequence().run_id)?;
        let lines = ledger::lines(tx, &call, &run, &[], |_| true)?;
        let line = lines.iter().find(|line| line.budget == self.budget && !line.charge().counter.is_empty());
        let charge = line.ok_or_else(|| Error::invalid("budget", "is not a budget that covers the call"))?.charge();
        let increase = BudgetIncrease {
            id: tx.new_id(),
            budget: self.budget.clone(),
            counter: charge.counter.clone(),
            amount: self.amount,
            requested_by: token.principal.clone(),
            intent_id: self.intent_id.clone(),
            note: self.note.clone(),
            expires_at: charge.resets_at,
            granted: None,
        };
        tx.log_about(&call.intent, Event::BudgetIncrease(increase.clone()));
        tx.insert(&keys::increase(&increase.id), increase.clone());
        Ok(RequestBudgetResponse { increase: Some(increase) })
    }
}

impl Command for AnswerBudgetIncreaseRequest {
    type Output = AnswerBudgetIncreaseResponse;

    fn run(&self, tx: &mut Tx, token: &Token) -> Result<AnswerBudgetIncreaseResponse> {
        if self.choice() == Choice::Unspecified {
            return Err(Error::invalid("choice", "must be CONFIRM or DECLINE"));
        }
        let (key, granted) = (keys::increase(&self.id), self.choice() == Choice::Confirm);
        let mut increase = tx.copy(&key).ok_or_else(|| Error::not_found("budget request", &self.id))?;
        match increase.granted.replace(granted) {
            Some(earlier) if earlier == granted => {
                return Ok(AnswerBudgetIncreaseResponse { increase: Some(increase) });
            }
            Some(_) => return Err(Error::wrong_state("the request has already been answered otherwise")),
            None if increase.requested_by == token.principal => {
                return Err(Error::not_entitled("nobody may answer their own request"));
            }
            None => {}
        }
        if granted {
            let mut tenant = TenantRow::clone(&tx.tenant_row());
            tenant.increases.retain(|kept| kept.expires_at.is_none_or(|end| end > tx.now()));
            tenant.increases.push(BudgetIncrease { note: String::new(), ..increase.clone() });
            limits::at_most("the tenant", tenant.increases.len(), MOST_INCREASES, "increases in force")?;
            tx.put(&keys::tenant(), tenant);
        }
        let call = Call::load(tx, &increase.intent_id)?;
        tx.log_about(&call.intent, Event::BudgetIncrease(increase.clone()));
        tx.put(&key, increase.clone());
        Ok(AnswerBudgetIncreaseResponse { increase: Some(increase) })
    }
}
