//! Reads JSON, refusing any text that two programs could read differently.

use std::{fmt, iter};

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value, map::Entry};

use super::{step, to_text};
use crate::model::{Error, Result, limits, pb::ErrorReason};

/// Below this, a double holds every whole number.
const EXACT: u64 = 1 << 53;

/// Reads a JSON text of at most 1 MiB and depth 64.
///
/// Refuses duplicate keys, lone surrogates, and numbers from 2^53 up whose value the canonical form would change.
/// Whole numbers come back as integers however they were written, so equal canonical forms give equal values.
pub fn parse(text: &str) -> Result<Value> {
    parse_within(text, limits::PAYLOAD_BYTES)
}

/// As [`parse`], with another limit on the size.
pub fn parse_within(text: &str, bytes: usize) -> Result<Value> {
    limits::at_most("", text.len(), bytes, "bytes")?;
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    let mut reader = Reader { unscanned: text, passed: 0, depth: 0, refusal: None, path: Vec::new() };
    let mut json = serde_json::Deserializer::from_str(text);
    let value = (&mut reader).deserialize(&mut json).and_then(|value| json.end().map(|()| value));
    value.map_err(|syntax| {
        let error = reader.refusal.unwrap_or_else(|| malformed(&syntax));
        reader.path.iter().fold(error, |error, step| error.at(step))
    })
}

fn malformed(syntax: &serde_json::Error) -> Error {
    let mut message = format!("is not valid JSON: {syntax}");
    if message.contains("hex escape") {
        message = format!("has a lone surrogate at line {} column {}", syntax.line(), syntax.column());
    }
    Error::new(ErrorReason::InvalidJson, message)
}

struct Reader<'a> {
    /// serde gives a number's value and not its digits, which are found here for the few numbers that need them.
    unscanned: &'a str,
    /// How many numbers of `unscanned` have been read.
    passed: usize,
    depth: usize,
    refusal: Option<Error>,
    /// The steps to an error, innermost first.
    path: Vec<String>,
}

impl<'a> Reader<'a> {
    fn refuse<E: de::Error>(&mut self, reason: ErrorReason, message: impl Into<String>) -> E {
        self.refusal = Some(Error::new(reason, message));
        E::custom("refused")
    }

    fn descend<E: de::Error>(&mut self) -> Result<(), E> {
        self.depth += 1;
        if self.depth > limits::DEPTH {
            return Err(self.refuse(ErrorReason::LimitExceeded, format!("is nested more than {} deep", limits::DEPTH)));
        }
        Ok(())
    }

    fn number<E: de::Error>(&mut self, number: f64) -> Result<Value, E> {
        if number.abs() < EXACT as f64 {
            self.passed += 1;
            return Ok(if number.fract() == 0.0 { Value::from(number as i64) } else { Value::from(number) });
        }
        let passed = std::mem::take(&mut self.passed);
        let written = iter::from_fn(|| self.next_literal()).nth(passed).unwrap_or_default();
        let canonical = to_text(&number.into());
        if significant(written) != significant(&canonical) {
            let advice = "is a number that the canonical form would change; send it as a string";
            return Err(self.refuse(ErrorReason::InvalidJson, advice));
        }
        canonical.parse().map(Value::Number).map_err(E::custom)
    }

    /// Moves past the next number, in text that is known to be JSON that far.
    fn next_literal(&mut self) -> Option<&'a str> {
        let (mut quoted, mut escaped) = (false, false);
        let start = self.unscanned.bytes().position(|byte| {
            quoted ^= byte == b'"' && !escaped;
            escaped = byte == b'\\' && !escaped;
            !quoted && byte.is_ascii_digit()
        })?;
        let rest = self.unscanned.get(start..)?;
        let end = rest.find(|c| !matches!(c, '0'..='9' | '.' | 'e' | 'E' | '+' | '-')).unwrap_or(rest.len());
        let (literal, rest) = rest.split_at(end);
        self.unscanned = rest;
        Some(literal)
    }
}

/// Two literals of one double have the same value if they have the same significant digits.
fn significant(literal: &str) -> String {
    let mantissa = literal.split(['e', 'E']).next().unwrap_or_default();
    mantissa.replace(['-', '.'], "").trim_matches('0').to_owned()
}

impl<'de> DeserializeSeed<'de> for &mut Reader<'_> {
    type Value = Value;

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut Reader<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<Value, E> {
        self.number(value as f64)
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<Value, E> {
        self.number(value as f64)
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<Value, E> {
        self.number(value)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        self.descend()?;
        let mut items = Vec::new();
        while let Some(item) =
            access.next_element_seed(&mut *self).inspect_err(|_| self.path.push(format!("[{}]", items.len())))?
        {
            items.push(item);
        }
        self.depth -= 1;
        Ok(Value::Array(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        self.descend()?;
        let mut fields = Map::new();
        while let Some(key) = access.next_key::<String>()? {
            match fields.entry(key) {
                Entry::Vacant(field) => {
                    let value = access.next_value_seed(&mut *self);
                    let value = value.inspect_err(|_| self.path.push(step(field.key())))?;
                    field.insert(value);
                }
                Entry::Occupied(field) => {
                    self.path.push(step(field.key()));
                    return Err(self.refuse(ErrorReason::InvalidJson, "is a duplicate key"));
                }
            }
        }
        self.depth -= 1;
        Ok(Value::Object(fields))
    }
}
