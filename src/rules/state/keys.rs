//! Every kind of row: its key, and the type that it holds.

use super::{Key, Text, Waiting};
use crate::pb::{self, SwitchScope};

macro_rules! keys {
    ($($(#[$doc:meta])* $kind:ident($($part:ident),*) -> $row:ty;)*) => {$(
        $(#[$doc])*
        pub fn $kind($($part: &str),*) -> Key<$row> {
            Key::new(stringify!($kind), &[$($part),*])
        }
    )*};
}

keys! {
    tenant() -> pb::TenantRow;
    configuration() -> pb::Configuration;
    tool(name) -> pb::ToolRow;
    /// Without its `pinned`.
    held(name) -> pb::HeldTool;
    /// Immutable.
    mapping(revision) -> pb::Mapping;
    /// Immutable.
    policy(revision) -> pb::Policy;
    token(id) -> pb::TokenRow;
    webhook(name) -> pb::WebhookRow;
    principal(id) -> pb::Principal;
    delegation(id) -> pb::Delegation;
    delegations(requester, worker) -> pb::DelegationsRow;
    fact(source, resource) -> pb::Fact;
    run(id) -> pb::Run;
    run_key(worker, key) -> pb::KeyRow;
    intent(id) -> pb::Intent;
    intent_key(run, key) -> pb::KeyRow;
    arguments(intent) -> Text;
    result(intent) -> Text;
    effect(key) -> pb::Effect;
    request(token, id) -> pb::RequestRow;
    denials(run, content) -> pb::DenialsRow;
    increase(id) -> pb::BudgetIncrease;
    timer(id) -> pb::TimerRow;
    retention() -> pb::TimerRow;
}

pub fn attempt(intent: &str, number: u32) -> Key<pb::Attempt> {
    Key::new("attempt", &[intent, &number.to_string()])
}

/// The place that one requirement of an open question has in an inbox.
pub fn waiting(intent: &str, requirement: usize) -> Key<Waiting> {
    Key::new("waiting", &[intent, &requirement.to_string()])
}

pub fn switch(scope: SwitchScope, name: &str) -> Key<pb::Switch> {
    let scope = match scope {
        SwitchScope::Tool => "tool",
        SwitchScope::Connection => "connection",
        SwitchScope::Tenant | SwitchScope::Unspecified => "tenant",
    };
    Key::new("switch", &[scope, name])
}

/// A counter holds no row, only an amount.
pub fn counter(parts: &[&str]) -> String {
    Key::<()>::new("counter", parts).into()
}
