//! The checks that need only the manifest.

use std::collections::BTreeSet;

use super::{budgets, contracts, delegation_id, wrong};
use crate::{
    canonical,
    model::{Result, Span, limits},
    pb,
};

const HINTS: [&str; 4] = ["read_only", "destructive", "idempotent", "open_world"];
const DESCRIPTION_BYTES: usize = 64 << 10;
/// The bound on lengths of time for which nothing waits.
pub const CENTURY: Span = Span::seconds(36_525 * 24 * 3600);

/// The manifest with each item checked, and with one spelling for its schemas and hints.
pub fn checked(manifest: &pb::Manifest) -> Result<pb::Manifest> {
    limits::optional_name("name", &manifest.name)?;
    let people = manifest.principals.len() + manifest.delegations.len();
    limits::at_most("", people, limits::DIRECTORY_CHANGES, "principals and delegations")?;
    distinct("principals", manifest.principals.iter().map(|it| it.id.clone()))?;
    distinct("delegations", manifest.delegations.iter().map(delegation_id))?;
    distinct("tools", manifest.tools.iter().map(|it| it.name.clone()))?;
    distinct("groups", manifest.groups.iter().map(|it| it.name.clone()))?;
    distinct("budgets", manifest.budgets.iter().map(|it| it.name.clone()))?;

    for (index, it) in manifest.groups.iter().enumerate() {
        group(it).map_err(|error| error.at(&format!("groups[{index}]")))?;
    }
    for (index, it) in manifest.budgets.iter().enumerate() {
        budgets::check(it).map_err(|error| error.at(&format!("budgets[{index}]")))?;
    }
    for (name, it) in &manifest.contracts {
        contracts::check_layer(it).map_err(|error| error.at(&format!("contracts.{name}")))?;
    }
    let attributes = [("principal", &manifest.principal_attributes), ("resource", &manifest.resource_attributes)];
    for (holder, declared) in attributes {
        for (name, kind) in declared {
            let field = format!("{holder}_attributes.{name}");
            limits::name(&field, name)?;
            required::<pb::ValueType>(&field, *kind)?;
        }
    }
    if let Some(settings) = &manifest.settings {
        settings.default_requester.iter().try_for_each(|id| limits::name("settings.default_requester", id))?;
        limits::span("settings.retain_arguments", settings.retain_arguments, CENTURY)?;
        if settings.open_connections != [""] {
            limits::names("settings.open_connections", &settings.open_connections)?;
        }
    }

    let mut manifest = manifest.clone();
    for (index, it) in manifest.tools.iter_mut().enumerate() {
        tool(it).map_err(|error| error.at(&format!("tools[{index}]")))?;
    }
    Ok(manifest)
}

pub fn tool(tool: &mut pb::ToolDefinition) -> Result<()> {
    action_name(&tool.name)?;
    limits::at_most("description", tool.description.len(), DESCRIPTION_BYTES, "bytes")?;
    if !tool.connection.is_empty() {
        segment("connection", &tool.connection)?;
    }
    hints(&tool.hints)?;
    tool.hints.sort();
    tool.hints.dedup();
    let schema = if tool.input_schema.is_empty() { r#"{"type":"object"}"# } else { &tool.input_schema };
    tool.input_schema = canonical::canonicalize(schema).map_err(|error| error.at("input_schema"))?;
    Ok(())
}

fn group(group: &pb::Group) -> Result<()> {
    action_name(&group.name)?;
    limits::names("tools", &group.tools)?;
    hints(&group.hints)?;
    if group.tools.is_empty() && group.hints.is_empty() {
        return Err(wrong("", "a group needs `tools` or `hints`, to say which tools are in it"));
    }
    group.contract.iter().try_for_each(contracts::check_layer).map_err(|error| error.at("contract"))
}

fn hints(hints: &[String]) -> Result<()> {
    limits::names("hints", hints)?;
    match hints.iter().position(|hint| !HINTS.contains(&hint.as_str())) {
        Some(index) => Err(wrong(&format!("hints[{index}]"), format!("must be one of {}", HINTS.join(", ")))),
        None => Ok(()),
    }
}

/// The name of a tool or a group.
fn action_name(name: &str) -> Result<()> {
    limits::name("name", name)?;
    if name.contains('*') || name.trim() != name {
        return Err(wrong("name", "can't have a `*`, or start or end with a space"));
    }
    Ok(())
}

/// A name that becomes one part of a stored key.
pub fn segment(field: &str, name: &str) -> Result<()> {
    limits::name(field, name)?;
    if name.contains(['/', '*']) {
        return Err(wrong(field, "can't have a `/` or a `*`"));
    }
    Ok(())
}

pub fn distinct(field: &str, names: impl Iterator<Item = String>) -> Result<()> {
    let mut seen = BTreeSet::new();
    for (index, name) in names.enumerate() {
        if let Some(name) = seen.replace(name) {
            return Err(wrong(&format!("{field}[{index}]"), format!("{name:?} is listed twice")));
        }
    }
    Ok(())
}

/// A number from a newer client would otherwise be read as the enum's default.
pub fn known<E: TryFrom<i32>>(field: &str, number: i32) -> Result<()> {
    E::try_from(number).map(drop).map_err(|_| wrong(field, format!("{number} is not a value that this gate knows")))
}

pub fn required<E: TryFrom<i32>>(field: &str, number: i32) -> Result<()> {
    if number == 0 { Err(wrong(field, "is required")) } else { known::<E>(field, number) }
}
