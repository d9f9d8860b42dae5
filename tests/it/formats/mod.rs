//! Canonical JSON, arguments, expressions and Cedar, through the library and with no server.

mod arguments;
mod canonical;
mod evidence;
mod expressions;
mod judging;
mod oracle;
mod publishing;
mod shared_data;

use std::sync::Arc;

use finalgate::{
    model::{Result, Time},
    pb,
    policy::{Call, Policy, Seen, Tool},
};
use serde_json::{Value, json};

/// 2027-01-01T12:00:00.5Z.
const NOW: Time = Time::micros(1_798_804_800_500_000);
const ALL: &str = "permit(principal, action, resource);\n";

/// A tool named `pay` in the group `money`, from its schema and its contract in proto JSON.
fn compile(schema: Value, contract: Value) -> Result<Tool> {
    named("pay", schema, contract)
}

fn named(name: &str, schema: Value, contract: Value) -> Result<Tool> {
    Tool::compile(pb::Mapping {
        tool: name.into(),
        input_schema: schema.to_string(),
        groups: vec!["money".into()],
        contract: Some(serde_json::from_value(contract).unwrap()),
    })
}

fn tool(properties: Value, contract: Value) -> Arc<Tool> {
    Arc::new(compile(json!({"type": "object", "properties": properties}), contract).unwrap())
}

fn derived(kind: &str, expression: &str) -> Value {
    json!({"type": format!("VALUE_TYPE_{kind}"), "expression": expression})
}

/// Rules that may read `principal.level`, `principal.team`, `resource.locked` and `resource.owner`.
fn policy(text: &str) -> Result<Policy> {
    let source = json!({
        "text": text,
        "principalAttributes": {"level": "VALUE_TYPE_LONG", "team": "VALUE_TYPE_STRING"},
        "resourceAttributes": {"locked": "VALUE_TYPE_BOOL", "owner": "VALUE_TYPE_STRING"},
    });
    Policy::compile(serde_json::from_value(source).unwrap())
}

#[track_caller]
fn published(text: &str, tool: &Arc<Tool>) -> Policy {
    let policy = policy(text).unwrap();
    policy.validate(std::slice::from_ref(tool)).unwrap();
    policy
}

/// Permits everything, and forbids under `condition`.
fn forbid_when(condition: &str) -> String {
    format!("{ALL}@id(\"guard\") forbid(principal, action, resource) when {{ {condition} }};")
}

fn principal(id: &str, roles: &[&str], attributes: &str) -> pb::Principal {
    let roles = roles.iter().map(|&role| role.into()).collect();
    pb::Principal { id: id.into(), roles, attributes: attributes.into(), ..Default::default() }
}

fn ana() -> pb::Principal {
    principal("ana", &["support"], r#"{"level":3}"#)
}

fn bot() -> pb::Principal {
    pb::Principal { kind: pb::PrincipalKind::Agent.into(), ..principal("bot", &["agents"], "") }
}

/// Judges a call that `bot` makes for `ana`.
fn judge(policy: &Policy, tool: &Tool, arguments: &str, facts: &[Seen<'_>]) -> pb::Judgement {
    let draft = tool.draft(arguments).unwrap();
    policy.judge(&Call {
        tool,
        requester: &ana(),
        executor: &bot(),
        purpose: "refunds",
        arguments: &draft.arguments,
        evaluated: &draft.evaluated,
        facts,
        now: NOW,
    })
}

fn allows(judgement: &pb::Judgement) -> bool {
    !judgement.permits.is_empty() && judgement.forbids.is_empty() && judgement.errors.is_empty()
}

/// What a forbid's condition comes to, or why it can't be evaluated.
#[track_caller]
fn guard(condition: &str, tool: &Arc<Tool>, arguments: &str, facts: &[Seen<'_>]) -> Result<bool, String> {
    let mut judgement = judge(&published(&forbid_when(condition), tool), tool, arguments, facts);
    judgement.errors.pop().map_or(Ok(judgement.forbids == ["guard"]), Err)
}
