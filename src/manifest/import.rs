//! Tool definitions from an MCP `tools/list` result or an OpenAI function list.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Mistake, Spot};
use crate::{model::Annotations, pb};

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
    let name = listed.name.ok_or_else(|| spot.mistake("this tool has no `name`"))?;
    let definition = pb::ToolDefinition::listed(name, listed.description, listed.input_schema, listed.annotations);
    let schema = listed.input_schema.map_or_else(|| spot.clone(), |schema| inside(&spot, schema));
    Ok(Imported { definition, spot, schema })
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
