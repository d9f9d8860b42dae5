//! A tool's arguments and expressions, and the Cedar rules that judge a call. Nothing here has I/O or a clock.

mod annotations;
mod expression;
mod fields;
mod judge;
mod money;
mod reads;
mod rule;
mod schema;
mod shape;
mod slice;
mod tool;
mod validate;
mod view;

pub use judge::Policy;
use serde_json::Value;
pub use tool::{Draft, Tool};
pub use view::{Call, Seen};

use crate::{
    canonical,
    model::{Error, Result, limits, pb},
};

/// The canonical form of a principal's or a fact's attributes. No attributes may be written as no text.
pub fn attributes(text: &str) -> Result<String> {
    if text.is_empty() {
        return Ok(String::new());
    }
    limits::at_most("", text.len(), limits::ATTRIBUTE_BYTES, "bytes")?;
    canonical::to_bounded_text(&object(text)?, limits::ATTRIBUTE_BYTES)
}

/// What `name` stands for in a scope or a budget's key: the call's resource, or a derived string or whole number.
pub fn scope_value(evaluated: &pb::Evaluated, name: &str) -> Option<String> {
    if name == "resource" {
        return line(evaluated.resource.clone());
    }
    match canonical::parse(&evaluated.derived).ok()?.get_mut(name)?.take() {
        Value::String(text) => line(text),
        Value::Number(number) => Some(number.as_i64()?.to_string()),
        _ => None,
    }
}

/// `text`, if it can be part of a key or a role.
fn line(text: String) -> Option<String> {
    limits::line("", &text, limits::VALUE_BYTES).is_ok().then_some(text)
}

fn object(text: &str) -> Result<Value> {
    let value = canonical::parse(text)?;
    if !value.is_object() {
        return Err(Error::new(pb::ErrorReason::InvalidJson, "must be a JSON object"));
    }
    Ok(value)
}

/// Runs a parser or a validator on a stack of its own. They recurse in large frames, even within the limits on nesting.
fn with_room_to_compile<T>(work: impl FnOnce() -> T) -> T {
    stacker::grow(64 << 20, work)
}

/// Runs an evaluator with room for the deepest expression, so that no result depends on the caller's stack.
fn with_room_to_evaluate<T>(work: impl FnOnce() -> T) -> T {
    const ROOM: usize = if cfg!(debug_assertions) { 16 << 20 } else { 1 << 20 };
    stacker::maybe_grow(ROOM, 2 * ROOM, work)
}

fn misconfigured(message: impl Into<String>) -> Error {
    Error::new(pb::ErrorReason::InvalidConfiguration, message)
}

/// A library's message as one short line, since it may quote its input.
fn one_line(message: &str) -> String {
    const LONGEST: usize = 500;
    let mut shown: String = message.chars().take(LONGEST).map(|c| if c.is_control() { ' ' } else { c }).collect();
    if message.chars().nth(LONGEST).is_some() {
        shown.push('…');
    }
    shown
}
