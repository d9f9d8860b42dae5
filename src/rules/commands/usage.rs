//! Where the use of each budget is counted.

use std::sync::Arc;

use super::Command;
use crate::{
    model::Result,
    pb::{Budget, BudgetUse, CounterUse, ListBudgetsRequest, TenantRow, Token},
    rules::{life::ledger, state::Tx},
};

/// A budget's counters in the present window. Rules can't list them, so the store is asked.
pub struct Series {
    /// The key of the one counter of a budget with no `per`, and otherwise what the keys start with, before a `/`.
    pub stem: String,
    budget: Budget,
    tenant: Arc<TenantRow>,
    usage: BudgetUse,
}

impl Series {
    /// `fullest` has keys and amounts, out of `compared` counters.
    pub fn with(self, fullest: Vec<(String, i64)>, compared: u32) -> BudgetUse {
        let counter = |(key, used): (String, i64)| CounterUse {
            name: key.get(self.stem.len() + 1..).unwrap_or_default().to_owned(),
            used,
            limit: ledger::limit(&self.budget, &self.tenant.increases, &key),
        };
        let counters = fullest.into_iter().map(counter).collect();
        BudgetUse { counters, compared, budget: Some(self.budget), ..self.usage }
    }
}

impl Command for ListBudgetsRequest {
    type Output = Vec<Series>;

    fn run(&self, tx: &mut Tx, _: &Token) -> Result<Vec<Series>> {
        let tenant = tx.tenant_row();
        let series = |budget: &Budget| {
            let window = ledger::window(budget, tx.now())?;
            let usage = BudgetUse { resets_at: window.map(|(_, end)| end), ..BudgetUse::default() };
            let stem = ledger::counter_of(budget, window, &[]);
            Ok(Series { stem, budget: budget.clone(), tenant: Arc::clone(&tenant), usage })
        };
        tenant.budgets.iter().map(series).collect()
    }
}
