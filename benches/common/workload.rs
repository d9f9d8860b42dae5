//! The tenant and the calls of the benchmarks.
//!
//! Each tool has two rules. Members of its team may call it, for at most [`LIMIT`], on a resource of their own region;
//! and nobody may call it on a locked resource.

use anyhow::Result;
use finalgate::pb;
use serde_json::{Value, json};

pub const TOOLS: usize = 50;
pub const PRINCIPALS: usize = 1000;
pub const RESOURCES: usize = 10_000;
pub const REGIONS: usize = 4;
pub const LIMIT: usize = 1000;
/// Visits every resource, and keeps each call in its principal's region.
pub const STRIDE: usize = 7917;

/// The size of a tenant. Each count is a multiple of `REGIONS`, or of `TOOLS` where it is larger.
#[derive(Clone, Copy)]
pub struct Shape {
    pub tools: usize,
    pub rules_per_tool: usize,
    pub principals: usize,
    pub resources: usize,
}

/// One more resource, which no timed call touches.
const LOCKED: usize = RESOURCES;

#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub principal: usize,
    pub tool: usize,
    pub resource: usize,
    pub amount: usize,
}

impl Call {
    /// A call that policy allows.
    pub fn nth(n: usize) -> Self {
        Shape::BASE.call(n)
    }

    /// A call that breaks each condition, to show that an engine really applies it.
    pub fn forbidden() -> [Self; 4] {
        let call = Self::nth(0);
        [
            Self { tool: 1, ..call },
            Self { amount: LIMIT + 1, ..call },
            Self { resource: 1, ..call },
            Self { resource: LOCKED, ..call },
        ]
    }

    pub fn arguments(&self) -> Value {
        let memo = "Refund for the damaged parcel, as agreed with the customer by email on Monday.";
        json!({"amount": self.amount, "memo": memo, "resource": resource(self.resource)})
    }
}

pub fn tool(n: usize) -> String {
    format!("tool_{n}")
}

pub fn user(n: usize) -> String {
    format!("user_{n}")
}

pub fn resource(n: usize) -> String {
    format!("record_{n}")
}

/// The role of a principal, or the one that a tool needs.
pub fn team(n: usize) -> String {
    format!("team_{}", n % TOOLS)
}

/// The region of a principal or a resource.
pub fn region(n: usize) -> String {
    format!("region_{}", n % REGIONS)
}

pub fn is_locked(resource: usize) -> bool {
    resource == LOCKED
}

impl Shape {
    pub const BASE: Self = Self { tools: TOOLS, rules_per_tool: 2, principals: PRINCIPALS, resources: RESOURCES };
    pub const SMALL: Self = Self { tools: REGIONS, rules_per_tool: 2, principals: REGIONS, resources: 5 * REGIONS };

    pub fn call(self, n: usize) -> Call {
        let (principal, tool, resource) = (n % self.principals, n % self.tools, n * STRIDE % self.resources);
        Call { principal, tool, resource, amount: 1 + n % LIMIT }
    }

    /// Past a tool's first two rules come forbids that are evaluated for each of its calls, and match none.
    pub fn policy(self) -> String {
        let rules = |n| {
            let (tool, team) = (tool(n), team(n));
            let forbid = |condition| {
                format!("forbid(principal, action == Action::\"{tool}\", resource) when {{ {condition} }};\n")
            };
            let more = (2..self.rules_per_tool).map(|rule| forbid(format!("context.args.amount == {}", LIMIT + rule)));
            format!(
                "permit(principal in Role::\"{team}\", action == Action::\"{tool}\", resource)
            when {{ context.args.amount <= {LIMIT} && resource.region == principal.region }};\n{}{}",
                forbid("resource.locked".to_owned()),
                String::from_iter(more)
            )
        };
        (0..self.tools).map(rules).collect()
    }

    pub fn facts(self) -> Vec<pb::Fact> {
        let fact = |n| pb::Fact {
            source: "records".into(),
            resource: resource(n),
            revision: "1".into(),
            attributes: json!({"locked": is_locked(n), "region": region(n)}).to_string(),
            ..Default::default()
        };
        (0..self.resources).chain([LOCKED]).map(fact).collect()
    }

    pub fn manifest(self) -> Result<pb::Manifest> {
        let schema = json!({
            "type": "object",
            "properties": {"amount": {"type": "integer"}, "memo": {"type": "string"}, "resource": {"type": "string"}},
            "required": ["amount", "resource"],
        });
        let contract = json!({
            "effect": "EFFECT_CLASS_WRITE",
            "ask": {"role": "approver"},
            "resource": "args.resource",
            "facts": {"record": {"source": "records", "pin": "PIN_KIND_REVISION"}},
            "longestCall": "3600s",
            "queueTimeout": "3600s",
        });
        let users = (0..self.principals).map(
            |n| json!({"id": user(n), "roles": [team(n)], "attributes": json!({"region": region(n)}).to_string()}),
        );
        let staff = [
            json!({"id": "agent", "kind": "PRINCIPAL_KIND_AGENT"}),
            json!({"id": "approver", "roles": ["approver"]}),
            json!({"id": "records", "kind": "PRINCIPAL_KIND_SERVICE"}),
        ];
        let delegation = |n| json!({"grantor": user(n), "grantee": "agent", "tools": ["*"]});
        Ok(serde_json::from_value(json!({
            "name": "benchmark",
            "principals": Value::from_iter(users.chain(staff)),
            "delegations": Value::from_iter((0..self.principals).map(delegation)),
            "tools": Value::from_iter((0..self.tools).map(|n| json!({"name": tool(n), "inputSchema": schema.to_string()}))),
            "groups": [{"name": "all", "tools": ["*"], "contract": contract}],
            "budgets": [
                {"name": "per_run", "measure": "MEASURE_CALLS", "limit": 1_000_000, "per": ["run"]},
                {"name": "shared", "measure": "MEASURE_CALLS", "limit": 1_000_000_000},
            ],
            "policy": self.policy(),
            "principalAttributes": {"region": "VALUE_TYPE_STRING"},
            "resourceAttributes": {"region": "VALUE_TYPE_STRING", "locked": "VALUE_TYPE_BOOL"},
        }))?)
    }
}
