//! Checking a budget, alone and against the tools that it covers.

use std::sync::Arc;

use jiff::tz::TimeZoneDatabase;

use super::{
    contracts::{CALL_KEYS, check_key},
    items::{CENTURY, distinct, known, required, segment},
    warn_of_idle_patterns, wrong,
};
use crate::{
    model::{Result, Span, any_matches, limits},
    pb::{Budget, Calendar, Contract, Measure},
    policy::Tool,
};

/// Keeps sums of charges and increases far from overflow, and exact in any client's JSON.
const LARGEST_LIMIT: i64 = (1 << 53) - 1;
const KEYS: usize = 8;

pub fn check(budget: &Budget) -> Result<()> {
    segment("name", &budget.name)?;
    required::<Measure>("measure", budget.measure)?;
    known::<Calendar>("calendar", budget.calendar)?;
    limits::optional_name("unit", &budget.unit)?;
    limits::names("tools", &budget.tools)?;
    limits::at_most("per", budget.per.len(), KEYS, "keys")?;
    limits::names("per", &budget.per)?;
    distinct("per", budget.per.iter().cloned())?;
    limits::span("window", budget.window, CENTURY)?;
    limits::optional_name("time_zone", &budget.time_zone)?;

    let (is_cost, has_unit) = (budget.measure() == Measure::Cost, !budget.unit.is_empty());
    let (has_window, has_calendar) = (budget.window.is_some(), budget.calendar() != Calendar::Unspecified);
    let (has_zone, is_gauge) = (!budget.time_zone.is_empty(), budget.measure() == Measure::Concurrency);
    let faults = [
        (!(0..=LARGEST_LIMIT).contains(&budget.limit), "limit", "must be from 0 to 9007199254740991"),
        (is_cost && !has_unit, "unit", "is required for a cost"),
        (!is_cost && has_unit, "unit", "only a cost has a unit"),
        (has_window && has_calendar, "calendar", "a budget has a `window` or a `calendar`, not both"),
        (budget.window.is_some_and(|window| window < Span::seconds(1)), "window", "must be at least a second"),
        (is_gauge && has_window, "window", "concurrency is counted at each moment, not in a window"),
        (is_gauge && has_calendar, "calendar", "concurrency is counted at each moment, not in a window"),
        (has_zone && !has_calendar, "time_zone", "only a `calendar` has a time zone"),
        (
            has_zone && TimeZoneDatabase::bundled().get(&budget.time_zone).ok().is_none_or(|zone| zone.is_unknown()),
            "time_zone",
            "is not an IANA time zone, such as \"Europe/Paris\"",
        ),
    ];
    faults.into_iter().find(|(applies, ..)| *applies).map_or(Ok(()), |(_, field, fault)| Err(wrong(field, fault)))
}

/// Whether what was charged under `old` still counts under `new`.
pub fn same_counters(old: &Budget, new: &Budget) -> bool {
    Budget { limit: new.limit, tools: new.tools.clone(), ..old.clone() } == *new
}

/// Refuses a budget that a tool could never be charged to, and warns of one that counts less than it seems to.
pub fn fit(budget: &Budget, tools: &[Arc<Tool>], warnings: &mut Vec<String>) -> Result<()> {
    let item = format!("budget {:?}", budget.name);
    warn_of_idle_patterns(&item, &budget.tools, tools, warnings);
    let named = (tools.iter().map(|tool| (tool.mapping.tool.as_str(), tool.contract())))
        .filter(|(name, _)| budget.tools.is_empty() || any_matches(&budget.tools, name));
    let (covered, costless): (Vec<_>, Vec<_>) =
        named.partition(|(_, contract)| budget.measure() != Measure::Cost || contract.costs.contains_key(&budget.unit));
    if budget.measure() == Measure::Cost && covered.is_empty() {
        return Err(wrong("unit", format!("none of the budget's tools has a cost in {:?}", budget.unit)));
    }
    for (index, key) in budget.per.iter().enumerate().filter(|(_, key)| !CALL_KEYS.contains(&key.as_str())) {
        for (tool, contract) in &covered {
            check_key(contract, key).map_err(|error| {
                let message = format!("for the tool {tool:?}: {}; derive it, or narrow `tools`", error.message);
                wrong(&format!("per[{index}]"), message)
            })?;
        }
    }

    let mut warn = |tools: &[(&str, &Contract)], applies: &dyn Fn(&Contract) -> bool, doubt: &str| {
        let mut names = tools.iter().filter(|(_, contract)| applies(contract)).map(|(name, _)| name);
        if let Some(first) = names.next() {
            let others = Some(names.count()).filter(|count| *count > 0).map(|count| format!(" and {count} more"));
            warnings.push(format!("{item}: {doubt}: {first:?}{}", others.unwrap_or_default()));
        }
    };
    warn(&costless, &|_| !budget.tools.is_empty(), "it doesn't count a tool with no cost in its unit");
    warn(
        &covered,
        &|it| budget.measure() == Measure::Output && it.max_output.is_none(),
        "a tool with no `max_output` is charged only after its call",
    );
    warn(
        &covered,
        &|it| budget.per.iter().any(|key| key == "resource") && it.resource.is_none(),
        "a tool with no `resource` has one counter for all its calls",
    );
    let only_reads = budget.measure() == Measure::Effects && covered.iter().all(|(_, it)| it.is_read());
    warn(&covered, &|_| only_reads, "it counts effects, and covers only reads");
    Ok(())
}
