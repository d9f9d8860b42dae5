//! Budgets: what a call needs of each, and moving the counters.
//!
//! What is charged once for a call is held on its intent, and what is charged for each try on its attempt. A charge
//! is held until its amount is final.

use jiff::{Timestamp, ToSpan, tz::TimeZoneDatabase};

use super::{Call, rechecks};
use crate::{
    model::{Error, Result, Span, Time, any_matches},
    pb::{Budget, BudgetIncrease, BudgetLine, Calendar, Charge, Intent, Measure, Run},
    policy::scope_value,
    rules::{
        checks::budget,
        state::{Tx, keys},
    },
};

/// A line for each budget that covers the call and has a measure that is `wanted`.
pub fn lines(
    tx: &mut Tx,
    call: &Call,
    run: &Run,
    held: &[Charge],
    wanted: impl Fn(Measure) -> bool,
) -> Result<Vec<BudgetLine>> {
    let tenant = tx.tenant_row();
    let mut lines = Vec::new();
    for budget in tenant.budgets.iter().filter(|budget| wanted(budget.measure())) {
        let Some(amount) = amount(budget, call) else { continue };
        let window = window(budget, tx.now())?;
        let counter = counter(budget, window, call, run).unwrap_or_default();
        let limit = limit(budget, &tenant.increases, &counter);
        let own = call.intent.charges.iter().chain(held).filter(|charge| charge.counter == counter);
        let own: i64 = own.map(|charge| charge.amount).sum();

        let resets_at = window.map(|(_, end)| end);
        let charge = Charge { counter, measure: budget.measure, unit: budget.unit.clone(), amount, resets_at };
        let mut line = BudgetLine { budget: budget.name.clone(), charge: Some(charge), limit, used: 0 };
        if !line.charge().counter.is_empty() {
            let most = budget::room(&line).saturating_add(own);
            line.used = tx.counter(&line.charge().counter, most).saturating_sub(own);
        }
        lines.push(line);
    }
    Ok(lines)
}

/// One counter's limit, with the increases that were granted for it.
pub fn limit(budget: &Budget, increases: &[BudgetIncrease], counter: &str) -> i64 {
    let increases = increases.iter().filter(|increase| increase.counter == counter);
    increases.fold(budget.limit, |limit, increase| limit.saturating_add(increase.amount))
}

/// `None` if the budget doesn't cover the call.
fn amount(budget: &Budget, call: &Call) -> Option<i64> {
    let contract = call.contract();
    if !budget.tools.is_empty() && !any_matches(&budget.tools, &call.intent.consequence().tool) {
        return None;
    }
    match budget.measure() {
        Measure::Cost => call.intent.evaluated().costs.get(&budget.unit).copied(),
        Measure::Effects => (!contract.is_read()).then_some(1),
        Measure::Time => Some(millis(contract.longest_call())),
        Measure::Output => Some(contract.max_output().into()),
        Measure::Calls | Measure::Attempts | Measure::Concurrency | Measure::StatusQueries | Measure::Unspecified => {
            Some(1)
        }
    }
}

pub fn millis(span: Span) -> i64 {
    (span.as_micros() + 999) / 1000
}

/// `None` if the call has no value for one of the budget's keys.
fn counter(budget: &Budget, window: Option<(Time, Time)>, call: &Call, run: &Run) -> Option<String> {
    let value = |key: &String| match key.as_str() {
        "principal" => Some(run.requester.clone()),
        "run" => Some(run.id.clone()),
        "tool" => Some(call.intent.consequence().tool.clone()),
        name => scope_value(call.intent.evaluated(), name),
    };
    let values: Vec<String> = budget.per.iter().map(value).collect::<Option<_>>()?;
    Some(counter_of(budget, window, &values))
}

/// The counter for these values of the budget's `per`.
pub fn counter_of(budget: &Budget, window: Option<(Time, Time)>, values: &[String]) -> String {
    let start = window.map_or(0, |(start, _)| start.as_micros() / 1000);
    let series = format!("{}{}@{start}", budget.measure, budget.unit);
    let parts: Vec<&str> = [&budget.name, &series].into_iter().chain(values).map(String::as_str).collect();
    keys::counter(&parts)
}

/// The start and end of the window that holds `now`. `None` for a total.
pub fn window(budget: &Budget, now: Time) -> Result<Option<(Time, Time)>> {
    if let Some(length) = budget.window {
        let start = Time::micros(now.as_micros() - now.as_micros().checked_rem(length.as_micros()).unwrap_or(0));
        return Ok(Some((start, start + length)));
    }
    if budget.calendar() == Calendar::Unspecified {
        return Ok(None);
    }
    let window = calendar_window(budget, now);
    window.map(Some).map_err(|error| Error::internal(format!("the window of the budget {}: {error}", budget.name)))
}

/// Uses the bundled time zones, so that every replica of one version agrees.
fn calendar_window(budget: &Budget, now: Time) -> Result<(Time, Time), jiff::Error> {
    let zone = TimeZoneDatabase::bundled().get(if budget.time_zone.is_empty() { "UTC" } else { &budget.time_zone })?;
    let today = Timestamp::from_microsecond(now.as_micros())?.to_zoned_datetime(zone.clone()).date();
    let (first, length) = match budget.calendar() {
        Calendar::Month => (today.first_of_month(), 1.month()),
        Calendar::Day | Calendar::Unspecified => (today, 1.day()),
    };
    let start = |date: jiff::civil::Date| {
        date.to_zoned_datetime(zone.clone()).map(|it| Time::micros(it.timestamp().as_microsecond()))
    };
    Ok((start(first)?, start(first.checked_add(length)?)?))
}

pub fn is_per_try(measure: Measure) -> bool {
    matches!(measure, Measure::Attempts | Measure::Time | Measure::Output)
}

/// Replaces the charges in `held` by those of the `lines` whose measure is `wanted`.
pub fn recharge(tx: &mut Tx, held: &mut Vec<Charge>, lines: &[BudgetLine], wanted: impl Fn(Measure) -> bool) {
    close(tx, held, |_| Some(0));
    held.extend(lines.iter().map(BudgetLine::charge).filter(|charge| wanted(charge.measure())).cloned());
    held.iter().for_each(|charge| tx.add(charge, charge.amount));
}

/// Lets go of each charge for which `actual` gives a final amount, and corrects its counter to that.
pub fn close(tx: &mut Tx, held: &mut Vec<Charge>, actual: impl Fn(&Charge) -> Option<i64>) {
    held.retain(|charge| {
        let actual = actual(charge);
        if let Some(actual) = actual {
            tx.add(charge, actual - charge.amount);
        }
        actual.is_none()
    });
}

/// Holds room for a call that is only planned.
pub fn reserve(tx: &mut Tx, intent: &mut Intent, lines: &[BudgetLine], length: Span) {
    let planned = |measure| matches!(measure, Measure::Calls | Measure::Effects | Measure::Cost);
    recharge(tx, &mut intent.charges, lines, planned);
    let until = tx.now() + length;
    intent.reserved_until = Some(until);
    rechecks::wake(tx, intent, until);
}

pub fn release_reservation(tx: &mut Tx, intent: &mut Intent) {
    if intent.reserved_until.take().is_some() {
        close(tx, &mut intent.charges, |_| Some(0));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn time(text: &str) -> Time {
        serde_json::from_value(text.into()).unwrap()
    }

    #[test]
    fn a_calendar_window_follows_its_time_zone_across_a_change_of_clocks() {
        let budget = |calendar: Calendar| Budget {
            calendar: calendar.into(),
            time_zone: "America/New_York".to_owned(),
            ..Budget::default()
        };
        let now = time("2027-03-15T03:30:00Z");
        let day = (time("2027-03-14T05:00:00Z"), time("2027-03-15T04:00:00Z"));
        assert_eq!(window(&budget(Calendar::Day), now), Ok(Some(day)));
        let month = (time("2027-03-01T05:00:00Z"), time("2027-04-01T04:00:00Z"));
        assert_eq!(window(&budget(Calendar::Month), now), Ok(Some(month)));
    }
}
