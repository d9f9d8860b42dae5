//! Resolving each tool's definition, groups and contract into its mapping.

use std::sync::Arc;

use prost::Message;
use serde_json::Value;

use super::{Place, changes::fields, contracts, pins, warn_of_idle_patterns, wrong};
use crate::{
    model::{Error, Result, any_matches, limits},
    pb::{self, ConsentMode, Contract, EffectClass},
    policy::Tool,
};

/// A group's contract is copied into each of its tools, so mappings can outgrow the configuration.
const MAPPINGS_BYTES: usize = 16 << 20;

/// A tool, with what its contract is merged from.
struct Layers<'a> {
    definition: &'a pb::ToolDefinition,
    groups: Vec<&'a pb::Group>,
    own: Option<&'a Contract>,
}

pub fn compile(
    configuration: &pb::Configuration,
    manifest: &pb::Manifest,
    warnings: &mut Vec<String>,
) -> Result<Vec<Arc<Tool>>> {
    check_names(configuration, manifest)?;
    let mut bytes = 0;
    let mut tools = Vec::new();
    for definition in &configuration.tools {
        let layers = Layers::of(definition, configuration);
        let mapping = layers.resolve(warnings)?;
        bytes += mapping.encoded_len();
        limits::at_most("", bytes, MAPPINGS_BYTES, "bytes of schemas and contracts, with groups merged in")?;
        let contract = mapping.contract.clone().unwrap_or_default();
        let tool = (contracts::check_whole(&contract).map_err(|error| error.at("contract")))
            .and_then(|()| Tool::compile(mapping))
            .map_err(|error| layers.blame(error, &contract, manifest))?;
        warnings.extend(contracts::doubts(&contract).map(|doubt| format!("tool {:?}: {doubt}", definition.name)));
        tools.push(Arc::new(tool));
    }
    for group in &configuration.groups {
        let item = format!("group {:?}", group.name);
        warn_of_idle_patterns(&item, &group.tools, &tools, warnings);
        let idle = group.hints.iter().filter(|hint| !configuration.tools.iter().any(|tool| has_hint(tool, hint)));
        warnings.extend(idle.map(|hint| format!("{item}: no tool whose hints are trusted has the hint {hint:?}")));
    }
    Ok(tools)
}

/// A tool's mapping in a configuration that was checked before.
pub fn resolved(definition: &pb::ToolDefinition, configuration: &pb::Configuration) -> pb::Mapping {
    Layers::of(definition, configuration).resolve(&mut Vec::new()).unwrap_or_default()
}

fn check_names(configuration: &pb::Configuration, manifest: &pb::Manifest) -> Result<()> {
    let is_tool = |name: &String| configuration.tools.binary_search_by(|tool| tool.name.cmp(name)).is_ok();
    if let Some(name) = configuration.contracts.keys().find(|name| !is_tool(name)) {
        let error = wrong("", format!("there is no tool {name:?}; define its schema, or import it"));
        return Err(contract_place(name, manifest).blame(error));
    }
    if let Some(group) = configuration.groups.iter().find(|group| is_tool(&group.name)) {
        let error = wrong("name", "a tool has the same name, and policy could not tell them apart");
        return Err(group_place(group, manifest).blame(error));
    }
    Ok(())
}

fn contract_place(tool: &str, manifest: &pb::Manifest) -> Place {
    match manifest.contracts.contains_key(tool) {
        true => Place::Here(format!("contracts.{tool}")),
        false => Place::Earlier(format!("the contract of {tool:?}")),
    }
}

fn group_place(group: &pb::Group, manifest: &pb::Manifest) -> Place {
    Place::listed("group", &group.name, manifest.groups.iter().map(|it| &it.name))
}

/// A tool that claims both to be read-only and to destroy is not believed to be read-only.
fn has_hint(tool: &pb::ToolDefinition, hint: &str) -> bool {
    let claims = |hint| tool.hints.iter().any(|it| it == hint);
    tool.trust_hints && claims(hint) && !(hint == "read_only" && claims("destructive"))
}

impl<'a> Layers<'a> {
    fn of(definition: &'a pb::ToolDefinition, configuration: &'a pb::Configuration) -> Self {
        let is_member = |group: &&pb::Group| {
            any_matches(&group.tools, &definition.name) || group.hints.iter().any(|hint| has_hint(definition, hint))
        };
        let groups = configuration.groups.iter().filter(is_member).collect();
        Self { definition, groups, own: configuration.contracts.get(&definition.name) }
    }

    fn resolve(&self, warnings: &mut Vec<String>) -> Result<pb::Mapping> {
        let pb::ToolDefinition { name, connection, input_schema, .. } = self.definition;
        let mut contract =
            Contract { connection: Some(connection.clone()).filter(|it| !it.is_empty()), ..Contract::default() };
        if has_hint(self.definition, "read_only") {
            contract.set_effect(EffectClass::Read);
        }
        for (group, layer) in self.groups.iter().filter_map(|group| Some((&group.name, group.contract.as_ref()?))) {
            if (contract.consent() == ConsentMode::Always && layer.consent() == ConsentMode::Waived)
                || (contract.effect() == EffectClass::Write && layer.is_read())
            {
                warnings.push(format!("tool {name:?}: the group {group:?} loosens what an earlier group set"));
            }
            contracts::overlay(&mut contract, layer)?;
        }
        match self.own {
            Some(layer) => contracts::overlay(&mut contract, layer)?,
            None if self.definition.declared => contract = pins::strictest(contract, self.definition),
            None => {}
        }
        let mut groups: Vec<_> = self.groups.iter().map(|group| group.name.clone()).collect();
        groups.sort();
        Ok(pb::Mapping { tool: name.clone(), input_schema: input_schema.clone(), groups, contract: Some(contract) })
    }

    /// Moves an error from its path in the mapping to the layer that the value came from.
    fn blame(&self, mut error: Error, merged: &Contract, manifest: &pb::Manifest) -> Error {
        let name = &self.definition.name;
        if let Some(path) = error.field.strip_prefix("contract.") {
            let merged = fields(merged);
            let find = |layer: &Contract| path_in(&fields(layer), &merged, path);
            if let Some(field) = self.own.and_then(find) {
                return contract_place(name, manifest).blame(Error { field, ..error });
            }
            if let Some((group, field)) =
                self.groups.iter().rev().find_map(|it| Some((it, find(it.contract.as_ref()?)?)))
            {
                let error = Error { field, message: format!("for the tool {name:?}: {}", error.message), ..error };
                return group_place(group, manifest).blame(error.at("contract"));
            }
            error.field = path.to_owned();
            return contract_place(name, manifest).blame(error);
        }
        Place::listed("tool", name, manifest.tools.iter().map(|it| &it.name)).blame(error)
    }
}

/// The path in `layer` of what `merged` has at `path`, if the layer sets it.
fn path_in(
    layer: &serde_json::Map<String, Value>,
    merged: &serde_json::Map<String, Value>,
    path: &str,
) -> Option<String> {
    let (field, rest) = path.split_at(path.find(['.', '[']).unwrap_or(path.len()));
    match (layer.get(field)?, rest.strip_prefix('.')) {
        (Value::Array(items), _) if !rest.is_empty() => {
            let item = merged.get(field)?.get(rest.trim_matches(['[', ']']).parse::<usize>().ok()?)?;
            Some(format!("{field}[{}]", items.iter().position(|it| it == item)?))
        }
        (Value::Object(entries), Some(rest)) => {
            let leads =
                |key: &String| rest.strip_prefix(key).is_some_and(|tail| tail.is_empty() || tail.starts_with('.'));
            entries.keys().any(leads).then(|| path.to_owned())
        }
        _ => Some(path.to_owned()),
    }
}
