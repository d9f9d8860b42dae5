//! Is there room in every budget that covers the call?

use super::Inquiry;
use crate::pb::{BudgetLine, Measure, Reason};

pub(super) fn check(inquiry: &mut Inquiry) {
    for unit in &inquiry.intent.evaluated().invalid_costs {
        inquiry.deny_for(Reason::CostInvalid, unit, None);
    }
    for line in &inquiry.case.budgets {
        let charge = line.charge();
        if let Some(end) = charge.resets_at {
            inquiry.before(end);
        }
        if charge.counter.is_empty() {
            inquiry.deny_for(Reason::CostInvalid, &line.budget, None);
        } else if !fits(line) {
            let frees = if charge.measure() == Measure::Concurrency { inquiry.soon() } else { charge.resets_at };
            inquiry.deny_for(Reason::BudgetExhausted, &line.budget, frees.filter(|_| room(line) >= 0));
        }
    }
}

pub fn fits(line: &BudgetLine) -> bool {
    line.used <= room(line)
}

/// The most that others may have used, for the call still to fit.
pub fn room(line: &BudgetLine) -> i64 {
    let charge = line.charge();
    // Output with no estimate is charged afterwards, and needs some room left beforehand.
    let least = i64::from(charge.measure() == Measure::Output);
    line.limit.saturating_sub(charge.amount.max(least))
}
