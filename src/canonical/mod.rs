//! Bytes and digests: JSON with one reading, its RFC 8785 form, and SHA-256 over that.

mod digest;
mod strict;

pub use digest::{Digest, consequence_digest};
use serde_json::Value;
pub use strict::{parse, parse_within};

use crate::model::{Result, limits};

/// The RFC 8785 form of `value`. It rounds large whole numbers, which [`parse`] refuses beforehand.
pub fn to_text(value: &Value) -> String {
    // Only a key that is repeated or not a string, or a number that isn't finite, can fail. A `Value` has none.
    serde_json_canonicalizer::to_string(value).unwrap_or_default()
}

/// The RFC 8785 form of a JSON text. The result is itself accepted, and comes back unchanged.
pub fn canonicalize(text: &str) -> Result<String> {
    to_bounded_text(&parse(text)?, limits::PAYLOAD_BYTES)
}

/// As [`to_text`], within a limit. The canonical form can be the longer one: `1e20` has 21 digits.
pub(crate) fn to_bounded_text(value: &Value, limit: usize) -> Result<String> {
    let text = to_text(value);
    limits::at_most("", text.len(), limit, "bytes in canonical form")?;
    Ok(text)
}

/// A key as one step of an error's path. Keys come from a model, so any but a plain one is quoted and cut short.
pub(crate) fn step(key: &str) -> String {
    const LONGEST: usize = 64;
    let plain = key.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '-' | '$'));
    if plain && (1..=LONGEST).contains(&key.len()) {
        return key.to_owned();
    }
    let shown: String = key.chars().take(LONGEST).collect();
    format!("[{shown:?}{}]", if shown.len() < key.len() { "…" } else { "" })
}
