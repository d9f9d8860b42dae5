//! Checking and merging the layers of a contract.

use prost::Message;

use super::{
    items::{CENTURY, known, segment},
    wrong,
};
use crate::{
    model::{Error, Result, Span, limits},
    pb::{self, ConsentMode, Contract, EffectClass, PinKind, ValueType},
};

/// The keys of budgets that every call has. No derived value may hide one.
pub const CALL_KEYS: [&str; 4] = ["principal", "run", "tool", "resource"];
const QUORUM: usize = 16;
/// Each costs a read or a write in every evaluation.
const MAP_ENTRIES: usize = 32;

/// Each length of time in a contract, with its path and its limit.
fn spans(contract: &mut Contract) -> impl Iterator<Item = (&'static str, &mut Option<Span>, Span)> {
    let wait = limits::LONGEST_WAIT;
    let own = [
        ("longest_call", &mut contract.longest_call, wait),
        ("start_within", &mut contract.start_within, Span::seconds(3600)),
        ("lease", &mut contract.lease, wait),
        ("queue_timeout", &mut contract.queue_timeout, wait),
        ("suspend_timeout", &mut contract.suspend_timeout, wait),
        ("idempotency_window", &mut contract.idempotency_window, CENTURY),
        ("effect_lifetime", &mut contract.effect_lifetime, CENTURY),
    ];
    own.into_iter().chain(contract.ask.as_mut().map(|ask| ("ask.expires", &mut ask.expires, wait)))
}

/// Puts `layer` over `contract`.
pub fn overlay(contract: &mut Contract, layer: &Contract) -> Result<()> {
    // Protobuf would merge the seconds of one duration with the nanoseconds of another.
    for ((_, earlier, _), (_, later, _)) in spans(contract).zip(spans(&mut layer.clone())) {
        earlier.take_if(|_| later.is_some());
    }
    contract.merge(layer.encode_to_vec().as_slice()).map_err(|error| Error::internal(error.to_string()))?;
    for list in [&mut contract.credentials, &mut contract.decimals, &mut contract.paths] {
        list.sort();
        list.dedup();
    }
    Ok(())
}

/// What must hold of a group's or a tool's contract, whatever it is merged with.
pub fn check_layer(layer: &Contract) -> Result<()> {
    known::<EffectClass>("effect", layer.effect)?;
    known::<ConsentMode>("consent", layer.consent)?;
    spans(&mut layer.clone()).try_for_each(|(field, span, limit)| limits::span(field, *span, limit))?;
    for (field, name) in [("connection", &layer.connection), ("artifact_source", &layer.artifact_source)] {
        name.iter().try_for_each(|name| segment(field, name))?;
    }
    let texts = [
        ("adapter_version", &layer.adapter_version),
        ("destination", &layer.destination),
        ("permit_audience", &layer.permit_audience),
    ];
    for (field, text) in texts {
        text.iter().try_for_each(|text| limits::line(field, text, limits::VALUE_BYTES))?;
    }
    limits::names("credentials", &layer.credentials)?;
    limits::names("decimals", &layer.decimals)?;
    limits::names("paths", &layer.paths)?;
    if let Some(ask) = &layer.ask {
        limits::optional_name("ask.role", &ask.role)?;
        limits::at_most("ask.quorum", ask.quorum as usize, QUORUM, "reviewers")?;
    }
    if let Some(name) = CALL_KEYS.iter().find(|name| layer.derived.contains_key(**name)) {
        return Err(wrong(&format!("derived.{name}"), format!("budgets give {name:?} another meaning; rename it")));
    }
    for (name, rule) in &layer.facts {
        fact(rule).map_err(|error| error.at(&format!("facts.{name}")))?;
    }
    Ok(())
}

fn fact(rule: &pb::FactRule) -> Result<()> {
    segment("source", &rule.source)?;
    known::<PinKind>("pin", rule.pin)?;
    limits::span("max_age", rule.max_age, CENTURY)?;
    if !rule.expect.is_empty() && rule.pin() == PinKind::Unspecified {
        return Err(wrong("expect", "needs a `pin`, or nothing would compare the revision"));
    }
    if rule.stale_attributes.is_some() && rule.max_age.is_none() {
        return Err(wrong("stale_attributes", "needs a `max_age`, or the fact is never stale"));
    }
    Ok(())
}

/// What must hold of a tool's contract once every layer is merged.
pub fn check_whole(contract: &Contract) -> Result<()> {
    limits::at_most("derived", contract.derived.len(), MAP_ENTRIES, "entries")?;
    limits::at_most("costs", contract.costs.len(), MAP_ENTRIES, "entries")?;
    limits::at_most("facts", contract.facts.len(), MAP_ENTRIES, "entries")?;
    if contract.is_read() && contract.effect_key.is_some() {
        return Err(wrong("effect_key", "a read has no effect; remove the key, or make the tool a write"));
    }
    let Some(ask) = &contract.ask else { return Ok(()) };
    if ask.role.is_empty() {
        let needs_role =
            [("scope", !ask.scope.is_empty()), ("quorum", ask.quorum > 1), ("independent", ask.independent)];
        if let Some((field, _)) = needs_role.iter().find(|(_, set)| *set) {
            return Err(wrong(&format!("ask.{field}"), "needs a `role`; without one only the requester is asked"));
        }
    }
    match ask.scope.as_str() {
        "" | "resource" => Ok(()),
        name => check_key(contract, name).map_err(|error| error.at("ask.scope")),
    }
}

/// Refuses a derived value that can't name a role's scope or a budget's counter.
pub fn check_key(contract: &Contract, name: &str) -> Result<()> {
    match contract.derived.get(name).map(pb::Derived::r#type) {
        Some(ValueType::String | ValueType::Long) => Ok(()),
        Some(_) => Err(wrong("", format!("the derived value {name:?} must be a string or a long"))),
        None => Err(wrong("", format!("there is no derived value {name:?}"))),
    }
}

/// The parts of a merged contract that look like a guard and are none.
pub fn doubts(contract: &Contract) -> impl Iterator<Item = &'static str> {
    let doubts = [
        (
            contract.ask.is_some() && contract.is_read() && contract.consent() == ConsentMode::Unspecified,
            "`ask` says whom to ask, but a read asks only with consent = \"always\"",
        ),
        (
            contract.effect_lifetime.is_some() && contract.effect_key.is_none(),
            "`effect_lifetime` does nothing without an `effect_key`",
        ),
        (
            contract.idempotency_window.is_some() && !contract.idempotency_keys(),
            "`idempotency_window` does nothing without `idempotency_keys`",
        ),
        (
            contract.conditional_writes()
                && !contract.is_read()
                && contract.facts.values().all(|rule| rule.pin() == PinKind::Unspecified),
            "it has `conditional_writes` but pins no fact, so its dispatches carry no expected revision",
        ),
    ];
    doubts.into_iter().filter_map(|(applies, doubt)| applies.then_some(doubt))
}
