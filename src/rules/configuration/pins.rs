//! What the definitions that a worker declares make of a configuration. They add tools, and never change one.

use prost::Message;

use super::{CONFIGURATION_BYTES, Plan, TOOLS, items, plan, resolved};
use crate::{
    model::{Error, Result, any_matches, limits},
    pb::{self, ConsentMode, Contract, DeclaredState, EffectClass, ToolDefinition},
};

const DEFINITION_BYTES: usize = 128 << 10;

/// The worker chose the tool's name, and so its groups. Their guards count, and nothing that they grant or vouch for.
pub(super) fn strictest(groups: Contract, tool: &ToolDefinition) -> Contract {
    let reads = *tool == ToolDefinition::resource_read(&tool.connection);
    let asks = !reads || groups.consent() == ConsentMode::Always;
    Contract {
        effect: if reads { EffectClass::Read } else { EffectClass::Write }.into(),
        consent: if asks { ConsentMode::Always } else { ConsentMode::Unspecified }.into(),
        connection: Some(tool.connection.clone()),
        ask: groups.ask,
        adapter_only: groups.adapter_only,
        decimals: groups.decimals,
        paths: groups.paths,
        resource: groups.resource.or(reads.then(|| "args.uri".to_owned())),
        derived: groups.derived,
        costs: groups.costs,
        max_output: groups.max_output,
        facts: groups.facts,
        artifact_source: groups.artifact_source,
        ..Contract::default()
    }
}

/// What a declaration comes to.
#[derive(Default)]
pub struct Declaration {
    pub answers: Vec<pb::DeclaredTool>,
    /// Adds the tools seen for the first time, if there are any.
    pub plan: Option<Plan>,
    /// Each as it would be if an admin accepted it.
    pub changed: Vec<ToolDefinition>,
}

pub fn declare(current: &pb::Configuration, request: pb::DeclareToolsRequest) -> Result<Declaration> {
    let connection = if request.connection.is_empty() { "default" } else { &request.connection };
    items::segment("connection", connection)?;
    limits::at_most("tools", request.tools.len(), limits::LIST_ITEMS, "tools")?;
    items::distinct("tools", request.tools.iter().map(|tool| tool.name.clone()))?;

    let (mut declaration, mut new) = (Declaration::default(), Vec::new());
    for tool in request.tools {
        let name = tool.name.clone();
        let (state, message) = match compare(current, connection, tool) {
            Ok(Seen::Same) => (DeclaredState::Pinned, String::new()),
            Ok(Seen::New(tool)) => {
                new.push(tool);
                (DeclaredState::Pinned, String::new())
            }
            Ok(Seen::Changed(tool)) => {
                declaration.changed.push(tool);
                let message =
                    "its definition differs from the pinned one; an admin must accept it (`finalgate tools held`)";
                (DeclaredState::Held, message.to_owned())
            }
            Err(error) => (DeclaredState::Refused, error.to_string()),
        };
        declaration.answers.push(pb::DeclaredTool { name, state: state.into(), message });
    }
    declaration.add(current, &new);
    if let Some(added) = &mut declaration.plan {
        added.changes = super::changes::between(current, &added.configuration);
    }
    Ok(declaration)
}

enum Seen {
    Same,
    New(ToolDefinition),
    Changed(ToolDefinition),
}

fn compare(current: &pb::Configuration, connection: &str, tool: ToolDefinition) -> Result<Seen> {
    limits::at_most("", tool.encoded_len(), DEFINITION_BYTES, "bytes")?;
    let mut tool = ToolDefinition { trust_hints: false, connection: connection.to_owned(), declared: true, ..tool };
    items::tool(&mut tool)?;
    let Some(pinned) = pinned(current, &tool.name) else {
        if current.settings.as_ref().is_some_and(|it| any_matches(&it.open_connections, connection)) {
            return Ok(Seen::New(tool));
        }
        return Err(Error::not_entitled(format!(
            "the gate doesn't know it; an admin can import it, or add {connection:?} to `settings.open_connections`"
        )));
    };
    if resolved(pinned, current).contract.unwrap_or_default().connection_name() != connection {
        return Err(Error::not_entitled(format!(
            "its name belongs to a tool of another connection than {connection:?}"
        )));
    }
    let tool = redefined(pinned, &tool);
    Ok(if tool == *pinned { Seen::Same } else { Seen::Changed(tool) })
}

pub fn pinned<'a>(current: &'a pb::Configuration, name: &str) -> Option<&'a ToolDefinition> {
    current.tools.get(current.tools.binary_search_by(|tool| tool.name.as_str().cmp(name)).ok()?)
}

/// What a tool's author says comes from `proposed`, and what an admin says from `pinned`.
pub fn redefined(pinned: &ToolDefinition, proposed: &ToolDefinition) -> ToolDefinition {
    let ToolDefinition { description, input_schema, hints, .. } = proposed.clone();
    ToolDefinition { description, input_schema, hints, ..pinned.clone() }
}

impl Declaration {
    /// Halves a list that doesn't fit, so that a bad tool is refused alone.
    fn add(&mut self, current: &pb::Configuration, tools: &[ToolDefinition]) {
        if tools.is_empty() {
            return;
        }
        match (with(self.plan.as_ref().map_or(current, |plan| &plan.configuration), tools), tools) {
            (Ok(plan), _) => self.plan = Some(plan),
            (Err(error), [tool]) => self.refuse(&tool.name, &error.to_string()),
            // Each half that fails costs a whole plan, so a list of bad tools must not be searched to its end.
            (Err(_), _) if self.answers.iter().filter(|it| it.state() == DeclaredState::Refused).count() >= 16 => {
                tools.iter().for_each(|tool| self.refuse(&tool.name, "too many of the tools with it were refused"));
            }
            (Err(_), _) => tools.chunks(tools.len().div_ceil(2)).for_each(|half| self.add(current, half)),
        }
    }

    fn refuse(&mut self, name: &str, message: &str) {
        for answer in self.answers.iter_mut().filter(|answer| answer.name == name) {
            answer.set_state(DeclaredState::Refused);
            message.clone_into(&mut answer.message);
        }
    }
}

/// Its errors are fit for a worker to read: they quote no rule and no contract.
fn with(current: &pb::Configuration, tools: &[ToolDefinition]) -> Result<Plan> {
    // Workers leave half of a tenant's room to its admins.
    let declared = current.tools.iter().filter(|tool| tool.declared).chain(tools);
    limits::at_most("the tenant", declared.clone().count(), TOOLS / 2, "declared tools")?;
    let bytes = declared.map(Message::encoded_len).sum();
    limits::at_most("the tenant", bytes, CONFIGURATION_BYTES / 2, "bytes of declared tools")?;
    plan(current, &pb::Manifest { tools: tools.to_vec(), ..pb::Manifest::default() }).map_err(|error| {
        match error.field.strip_prefix("tools[0].").filter(|field| field.starts_with("input_schema")) {
            Some(field) => Error { field: field.to_owned(), ..error },
            None => Error::new(
                error.reason,
                "it doesn't fit the policy, groups or budgets in force; `finalgate tools import` shows an admin why",
            ),
        }
    })
}

/// Replaces one tool's definition, whichever manifest made it.
pub fn accept(current: &pb::Configuration, proposed: &ToolDefinition) -> Result<Plan> {
    let name = &proposed.name;
    let tool = redefined(pinned(current, name).ok_or_else(|| Error::not_found("tool", name))?, proposed);
    let mut unowned = current.clone();
    let owner = unowned.owners.remove(&format!("tool/{name}"));
    let mut plan = plan(&unowned, &pb::Manifest { tools: vec![tool], ..pb::Manifest::default() })?;
    plan.configuration.owners.clone_from(&current.owners);
    plan.warnings
        .extend(owner.map(|it| format!("change {name:?} in the manifest {it:?} too, or applying it undoes this")));
    Ok(plan)
}
