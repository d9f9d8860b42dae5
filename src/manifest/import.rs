//! Tool definitions from an MCP `tools/list` result or an OpenAI function list.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Mistake, Spot};
use crate::pb;

/// A function with no schema takes no arguments. An open schema would let a misspelt key accept anything.
const NO_ARGUMENTS: &str = r#"{"type":"object","additionalProperties":false}"#;

#[derive(Deserialize)]
#[serde(expecting = "an array of tools, or an object with `tools`")]
struct Envelope<'a> {
    #[serde(borrow, alias = "functions", alias = "result")]
    tools: Option<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(expecting = "a tool, as an object with a `name`")]
struct Listed<'a> {
    #[serde(borrow)]
    function: Option<&'a RawValue>,
    name: Option<String>,
    description: Option<String>,
    /// Kept as written, so that the gate can refuse duplicate keys and numbers that would be rounded.
    #[serde(borrow, alias = "inputSchema", alias = "parameters")]
    input_schema: Option<&'a RawValue>,
    annotations: Option<Annotations>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Annotations {
    read_only_hint: Option<bool>,
    destructive_hint: Option<bool>,
    idempotent_hint: Option<bool>,
    open_world_hint: Option<bool>,
}

/// A definition, with the places of its entry and its schema.
pub struct Imported {
    pub definition: pb::ToolDefinition,
    pub spot: Spot,
    pub schema: Spot,
}

pub fn tools(file: &Spot) -> Result<Vec<Imported>, Mistake> {
    let mut list = inside(file, parse(file)?);
    // A JSON-RPC response holds a result, which holds the list.
    for _ in 0..2 {
        if list.text().starts_with('{') {
            let inner = parse::<Envelope>(&list)?.tools;
            list = inside(&list, inner.ok_or_else(|| list.mistake("expected an array of tools, or a key `tools`"))?);
        }
    }
    let entries: Vec<&RawValue> = parse(&list)?;
    if entries.is_empty() {
        return Err(list.mistake("the list has no tools"));
    }
    entries.into_iter().map(|entry| tool(inside(&list, entry))).collect()
}

fn tool(entry: Spot) -> Result<Imported, Mistake> {
    let spot = parse::<Listed>(&entry)?.function.map_or_else(|| entry.clone(), |function| inside(&entry, function));
    let listed: Listed = parse(&spot)?;
    let definition = pb::ToolDefinition {
        name: listed.name.ok_or_else(|| spot.mistake("this tool has no `name`"))?,
        description: listed.description.unwrap_or_default(),
        input_schema: listed.input_schema.map_or(NO_ARGUMENTS, RawValue::get).to_owned(),
        hints: hints(listed.annotations.as_ref()),
        ..Default::default()
    };
    let schema = listed.input_schema.map_or_else(|| spot.clone(), |schema| inside(&spot, schema));
    Ok(Imported { definition, spot, schema })
}

/// With MCP's defaults: a tool that doesn't say otherwise writes, may destroy, and reaches an open world.
fn hints(annotations: Option<&Annotations>) -> Vec<String> {
    let read_only = annotations.and_then(|it| it.read_only_hint).unwrap_or(false);
    let hints = [
        ("read_only", read_only),
        ("destructive", annotations.and_then(|it| it.destructive_hint).unwrap_or(!read_only)),
        ("idempotent", annotations.and_then(|it| it.idempotent_hint).unwrap_or(false)),
        ("open_world", annotations.and_then(|it| it.open_world_hint).unwrap_or(true)),
    ];
    hints.into_iter().filter(|(_, holds)| *holds).map(|(hint, _)| hint.to_owned()).collect()
}

fn parse<'a, T: Deserialize<'a>>(spot: &'a Spot) -> Result<T, Mistake> {
    serde_json::from_str(spot.text()).map_err(|error| {
        let line: usize = spot.text().split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum();
        let offset = line + error.column().saturating_sub(1);
        // The line that serde_json names is counted from the start of the part, not of the file.
        let message = error.to_string();
        spot.part(offset..offset + 1).mistake(message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause))
    })
}

/// The place of a value that was parsed from `outer`, and so borrows from it.
fn inside(outer: &Spot, value: &RawValue) -> Spot {
    let start = value.get().as_ptr().addr().saturating_sub(outer.text().as_ptr().addr());
    outer.part(start..start + value.get().len())
}
