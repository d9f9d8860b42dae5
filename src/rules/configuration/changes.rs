//! The differences between two configurations, in words.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::{Map, Value};

use super::mappings;
use crate::pb::{self, ChangeAction};

type Fields = Map<String, Value>;

/// Longer values are named, not quoted.
const QUOTED_BYTES: usize = 60;
/// Keeps the changes to every tool of a tenant within one message.
const DETAIL_BYTES: usize = 400;

pub fn between(old: &pb::Configuration, new: &pb::Configuration) -> Vec<pb::Change> {
    let (old, new) = (items(old), items(new));
    let mut changes = Vec::new();
    for key @ (_, kind, name) in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
        let (action, mut detail) = match (old.get(key), new.get(key)) {
            (Some(old), Some(new)) if old == new => continue,
            (Some(old), Some(new)) => (ChangeAction::Update, differences(&old.fields, &new.fields)),
            (None, Some(new)) => (ChangeAction::Add, new.summary.clone()),
            (_, None) => (ChangeAction::Remove, String::new()),
        };
        if detail.len() > DETAIL_BYTES {
            detail.truncate(detail.floor_char_boundary(DETAIL_BYTES));
            detail.push('…');
        }
        changes.push(pb::Change { action: action.into(), kind: (*kind).to_owned(), name: name.clone(), detail });
    }
    changes
}

#[derive(PartialEq)]
struct Item {
    fields: Fields,
    summary: String,
}

/// By rank, kind and name.
fn items(configuration: &pb::Configuration) -> BTreeMap<(u8, &'static str, String), Item> {
    let mut items = BTreeMap::new();
    let mut add = |rank, kind, name: &str, fields: Fields, summary: Option<String>| {
        let summary = summary.unwrap_or_else(|| differences(&Fields::new(), &fields));
        items.insert((rank, kind, name.to_owned()), Item { fields, summary });
    };
    for tool in &configuration.tools {
        let mapping = mappings::resolved(tool, configuration);
        let contract = mapping.contract.unwrap_or_default();
        let mut all = fields(tool);
        all.extend(fields(&contract));
        all.insert("groups".to_owned(), mapping.groups.into());
        let effect = if contract.is_read() { "read" } else { "write" };
        let asks = if contract.asks() { "always asks" } else { "asks only if policy does" };
        add(0, "tool", &tool.name, all, Some(format!("{effect} on {}, {asks}", contract.connection_name())));
    }
    for group in &configuration.groups {
        let mut all = fields(&pb::Group { name: String::new(), contract: None, ..group.clone() });
        all.extend(group.contract.iter().flat_map(fields));
        add(1, "group", &group.name, all, None);
    }
    for budget in &configuration.budgets {
        let mut all = fields(&pb::Budget { name: String::new(), ..budget.clone() });
        all.insert("limit".to_owned(), budget.limit.into());
        add(2, "budget", &budget.name, all, None);
    }
    if let Some(policy) = &configuration.policy {
        add(3, "policy", "", fields(policy), Some(format!("{} lines", policy.text.lines().count())));
    }
    if let Some(settings) = &configuration.settings {
        add(4, "settings", "", fields(settings), None);
    }
    items
}

/// The fields that are set in a message, under their names in the proto.
pub fn fields(message: &impl Serialize) -> Fields {
    let Ok(Value::Object(fields)) = serde_json::to_value(message) else { return Fields::new() };
    let snake = |c: char| c.is_ascii_uppercase().then_some('_').into_iter().chain([c.to_ascii_lowercase()]);
    fields.into_iter().map(|(name, value)| (name.chars().flat_map(snake).collect(), value)).collect()
}

fn differences(old: &Fields, new: &Fields) -> String {
    let names: BTreeSet<_> = old.keys().chain(new.keys()).filter(|name| old.get(*name) != new.get(*name)).collect();
    let describe = |name: &String| {
        // Rules and schemas say nothing in a line, and rules are not for every reader of the log.
        let quote = |value| quoted(value).filter(|_| name != "text" && name != "input_schema");
        match (old.get(name).map(quote), new.get(name).map(quote)) {
            (Some(Some(old)), Some(Some(new))) => format!("{name} {old} → {new}"),
            (None, Some(Some(new))) => format!("{name} {new}"),
            (None, _) => format!("{name} set"),
            (_, None) => format!("{name} removed"),
            _ => format!("{name} changed"),
        }
    };
    names.into_iter().map(describe).collect::<Vec<_>>().join(", ")
}

fn quoted(value: &Value) -> Option<String> {
    const ENUMS: [&str; 4] = ["EFFECT_CLASS_", "CONSENT_MODE_", "MEASURE_", "CALENDAR_"];
    let word = value.as_str().and_then(|text| ENUMS.iter().find_map(|prefix| text.strip_prefix(prefix)));
    let text = word.map_or_else(|| value.to_string(), str::to_ascii_lowercase);
    (!value.is_object() && text.len() <= QUOTED_BYTES).then_some(text)
}
