//! What a manifest makes of a tenant's configuration: merged, checked and compiled, or refused whole.

mod budgets;
mod changes;
mod contracts;
mod items;
mod mappings;
mod owners;
pub mod pins;
#[cfg(test)]
mod tests;

use std::{slice, sync::Arc};

pub use mappings::resolved;
use prost::Message;

use crate::{
    model::{Error, Result, any_matches, limits},
    pb,
    policy::{Policy, Tool},
};

/// Leaves room in a message for what travels with a configuration.
const CONFIGURATION_BYTES: usize = limits::MESSAGE_BYTES / 4 * 3;
const TOOLS: usize = 2000;
/// More would bury the first ones, and could outgrow the response.
const WARNINGS: usize = 100;

/// What applying a manifest would put in force.
pub struct Plan {
    pub configuration: pb::Configuration,
    /// Every tool of the new configuration, in the order of their names.
    pub tools: Vec<Arc<Tool>>,
    /// Has no rules if none was ever published.
    pub policy: Arc<Policy>,
    /// Less those to principals and delegations.
    pub changes: Vec<pb::Change>,
    pub warnings: Vec<String>,
}

/// Merges `manifest` into `current`. An error's field is a path in the manifest, or empty if the fault is in something
/// that was applied before and no longer fits.
pub fn plan(current: &pb::Configuration, manifest: &pb::Manifest) -> Result<Plan> {
    limits::at_most("", manifest.encoded_len(), CONFIGURATION_BYTES, "bytes of configuration")?;
    let manifest = &items::checked(manifest)?;
    let mut warnings = Vec::new();
    let mut configuration = owners::merge(current, manifest, &mut warnings)?;
    limits::at_most("tools", configuration.tools.len(), TOOLS, "tools in the tenant")?;
    limits::at_most("groups", configuration.groups.len(), limits::LIST_ITEMS, "groups in the tenant")?;
    limits::at_most("budgets", configuration.budgets.len(), limits::LIST_ITEMS, "budgets in the tenant")?;

    let tools = mappings::compile(&configuration, manifest, &mut warnings)?;
    configuration.revisions = tools.iter().map(|tool| (tool.mapping.tool.clone(), tool.revision.clone())).collect();
    limits::at_most("", configuration.encoded_len(), CONFIGURATION_BYTES, "bytes of configuration in the tenant")?;

    for budget in &configuration.budgets {
        let place = Place::listed("budget", &budget.name, manifest.budgets.iter().map(|it| &it.name));
        budgets::fit(budget, &tools, &mut warnings).map_err(|error| place.blame(error))?;
        if current.budgets.iter().any(|old| old.name == budget.name && !budgets::same_counters(old, budget)) {
            warnings.push(format!("budget {:?}: its counters change, and may start again from zero", budget.name));
        }
    }
    let policy = compile_policy(&configuration, manifest, &tools, &mut warnings)?;
    let changes = changes::between(current, &configuration);
    if warnings.len() > WARNINGS {
        let more = warnings.drain(WARNINGS..).count();
        warnings.push(format!("and {more} more warnings"));
    }
    Ok(Plan { configuration, tools, policy: Arc::new(policy), changes, warnings })
}

/// The id under which a manifest's or a directory's delegation is kept.
pub fn delegation_id(delegation: &pb::Delegation) -> String {
    match delegation.id.as_str() {
        "" => format!("{}:{}", delegation.grantor, delegation.grantee),
        id => id.to_owned(),
    }
}

fn compile_policy(
    configuration: &pb::Configuration,
    manifest: &pb::Manifest,
    tools: &[Arc<Tool>],
    warnings: &mut Vec<String>,
) -> Result<Policy> {
    let source = configuration.policy.clone().unwrap_or_default();
    let text = source.text.clone();
    if text.trim().is_empty() {
        warnings.push("no policy is published, so every call is denied".to_owned());
    }
    let compiled = Policy::compile(source).and_then(|policy| {
        warnings.extend(policy.validate(tools)?);
        Ok(policy)
    });
    compiled.map_err(|error| {
        if manifest.policy.is_some() || error.field != "policy" {
            return error;
        }
        // The span is in text that the caller didn't send.
        let before = error.span.and_then(|span| text.get(..span.start));
        let line = before.map(|before| format!(" at its line {}", before.split('\n').count())).unwrap_or_default();
        Error::new(error.reason, format!("this would break the policy in force{line}: {}", error.message))
    })
}

/// Where an item of the configuration was written.
enum Place {
    /// At this path of the manifest.
    Here(String),
    /// In something applied before; described in words.
    Earlier(String),
}

impl Place {
    fn listed<'a>(kind: &str, name: &str, mut listed: impl Iterator<Item = &'a String>) -> Self {
        match listed.position(|it| it == name) {
            Some(index) => Self::Here(format!("{kind}s[{index}]")),
            None => Self::Earlier(format!("the {kind} {name:?}")),
        }
    }

    fn blame(&self, error: Error) -> Error {
        match self {
            Self::Here(path) => error.at(path),
            Self::Earlier(item) => {
                Error::new(error.reason, format!("this would break {item}, applied before: {error}"))
            }
        }
    }
}

fn wrong(field: &str, message: impl Into<String>) -> Error {
    Error::new(pb::ErrorReason::InvalidConfiguration, message).at(field)
}

/// A pattern that matches nothing is usually misspelt, and then its group or budget guards less than it seems to.
fn warn_of_idle_patterns(item: &str, patterns: &[String], tools: &[Arc<Tool>], warnings: &mut Vec<String>) {
    let idle = patterns
        .iter()
        .filter(|pattern| !tools.iter().any(|tool| any_matches(slice::from_ref(*pattern), &tool.mapping.tool)));
    warnings.extend(idle.map(|pattern| format!("{item}: {pattern:?} matches no tool")));
}
