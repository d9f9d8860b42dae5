//! The stated limits on input.

use std::collections::BTreeMap;

use super::{Error, Result, Span, pb::ErrorReason};

/// Arguments and results, in bytes.
pub const PAYLOAD_BYTES: usize = 1 << 20;
/// Nesting of JSON.
pub const DEPTH: usize = 64;
/// Ids, keys, roles and other names, in bytes.
pub const NAME_BYTES: usize = 256;
/// Resources, revisions, effect keys and other values that come from a call, in bytes.
pub const VALUE_BYTES: usize = 1024;
/// Notes, purposes and checkpoints, in bytes.
pub const NOTE_BYTES: usize = 4096;
/// The attributes of a principal or a fact, in bytes.
pub const ATTRIBUTE_BYTES: usize = 16 << 10;
/// Artifacts in one call.
pub const ARTIFACTS: usize = 32;
/// Roles, patterns and the like, in one record.
pub const LIST_ITEMS: usize = 256;
/// Links in a chain of delegation.
pub const CHAIN_LINKS: usize = 16;
/// Calls in one FinalGateBatch.
pub const BATCH_CALLS: usize = 256;
/// Observations in one request.
pub const FACTS: usize = 1000;
/// Changes in one directory update.
pub const DIRECTORY_CHANGES: usize = 5000;
/// One gRPC message, in bytes. It is what a client accepts by default.
pub const MESSAGE_BYTES: usize = 4 << 20;
/// The life of a question, a receipt or a reservation.
pub const LONGEST_WAIT: Span = Span::seconds(30 * 24 * 3600);

/// Refuses `size` if it is past `limit`.
pub fn at_most(field: &str, size: usize, limit: usize, unit: &str) -> Result<()> {
    if size > limit {
        return Err(
            Error::new(ErrorReason::LimitExceeded, format!("has {size} {unit}; the limit is {limit}")).at(field)
        );
    }
    Ok(())
}

/// Refuses text that is empty, longer than `limit`, or has a control character.
pub fn line(field: &str, text: &str, limit: usize) -> Result<()> {
    if text.is_empty() {
        return Err(Error::invalid(field, "is required"));
    }
    at_most(field, text.len(), limit, "bytes")?;
    let plain = text.bytes().fold(true, |plain, byte| plain & matches!(byte, b' '..=b'~'));
    if !plain && text.chars().any(char::is_control) {
        return Err(Error::invalid(field, "has a control character"));
    }
    Ok(())
}

/// Refuses what can't be an id, a key or a name.
pub fn name(field: &str, text: &str) -> Result<()> {
    line(field, text, NAME_BYTES)
}

/// As [`name`], for a field that may be left out.
pub fn optional_name(field: &str, text: &str) -> Result<()> {
    if text.is_empty() { Ok(()) } else { name(field, text) }
}

/// Refuses a list that is too long, or has an item that can't be a name or a pattern.
pub fn names(field: &str, items: &[String]) -> Result<()> {
    at_most(field, items.len(), LIST_ITEMS, "items")?;
    items.iter().enumerate().try_for_each(|(index, item)| line(&format!("{field}[{index}]"), item, VALUE_BYTES))
}

/// Refuses free text that is too long.
pub fn note(field: &str, text: &str) -> Result<()> {
    at_most(field, text.len(), NOTE_BYTES, "bytes")
}

/// Refuses a length of time that is not positive, or is longer than `limit`.
pub fn span(field: &str, span: Option<Span>, limit: Span) -> Result<()> {
    match span {
        Some(span) if span <= Span::ZERO => Err(Error::invalid(field, "must be longer than zero")),
        Some(span) if span > limit => {
            Err(Error::new(ErrorReason::LimitExceeded, format!("is longer than the limit of {limit}")).at(field))
        }
        _ => Ok(()),
    }
}

/// Refuses revisions, by the names of their pins, that could not be pinned.
pub fn revisions(field: &str, revisions: &BTreeMap<String, String>) -> Result<()> {
    at_most(field, revisions.len(), LIST_ITEMS, "items")?;
    revisions.iter().try_for_each(|(name, revision)| line(name, revision, VALUE_BYTES).map_err(|error| error.at(field)))
}
