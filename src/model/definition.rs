//! Tool definitions as MCP gives them.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::pb::ToolDefinition;

/// A function with no schema takes no arguments. An open schema would let a misspelt key accept anything.
const NO_ARGUMENTS: &str = r#"{"type":"object","additionalProperties":false}"#;

#[derive(Deserialize, Default)]
#[serde(rename_all = "camelCase")]
pub struct Annotations {
    read_only_hint: Option<bool>,
    destructive_hint: Option<bool>,
    idempotent_hint: Option<bool>,
    open_world_hint: Option<bool>,
}

impl ToolDefinition {
    /// With MCP's defaults: a tool that doesn't say otherwise writes, may destroy, and reaches an open world.
    pub fn listed(
        name: String,
        description: Option<String>,
        schema: Option<&RawValue>,
        annotations: Option<Annotations>,
    ) -> Self {
        let annotations = annotations.unwrap_or_default();
        let read_only = annotations.read_only_hint.unwrap_or(false);
        let hints = [
            ("read_only", read_only),
            ("destructive", annotations.destructive_hint.unwrap_or(!read_only)),
            ("idempotent", annotations.idempotent_hint.unwrap_or(false)),
            ("open_world", annotations.open_world_hint.unwrap_or(true)),
        ];
        Self {
            name,
            description: description.unwrap_or_default(),
            input_schema: schema.map_or(NO_ARGUMENTS, RawValue::get).to_owned(),
            hints: hints.into_iter().filter(|(_, holds)| *holds).map(|(hint, _)| hint.to_owned()).collect(),
            ..Self::default()
        }
    }

    /// The tool that stands for reading an MCP resource on a connection: the only read that a worker can declare.
    pub fn resource_read(connection: &str) -> Self {
        let schema = r#"{"properties":{"uri":{"type":"string"}},"required":["uri"],"type":"object"}"#;
        Self {
            name: format!("{connection}/resources/read"),
            description: "Read a resource of the MCP server.".to_owned(),
            input_schema: schema.to_owned(),
            hints: Vec::new(),
            trust_hints: false,
            connection: connection.to_owned(),
            declared: true,
        }
    }
}
