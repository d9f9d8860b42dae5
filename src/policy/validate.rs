//! Checks a policy against the tools that it will judge.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use cedar_policy::{PolicySet, Schema, ValidationMode, Validator};
use cedar_policy_core::ast::ActionConstraint;
use serde_json::{Value, json};

use super::{
    Policy, Tool,
    annotations::Kind,
    misconfigured, one_line,
    reads::{Attribute, Source},
    rule::{self, Rule, diagnosed},
    shape::{Shape, cedar_record},
    with_room_to_compile,
};
use crate::model::{Error, Result};

/// A schema for one tool takes as long to make as a rule takes to check against this many that it doesn't cover.
const CHECKS_PER_SCHEMA: usize = 64;

impl Policy {
    /// Validates each rule strictly against every tool that it covers. Returns warnings.
    pub fn validate(&self, tools: &[Arc<Tool>]) -> Result<Vec<String>> {
        with_room_to_compile(|| self.check(tools))
    }

    fn check(&self, tools: &[Arc<Tool>]) -> Result<Vec<String>> {
        let groups: BTreeSet<_> = tools.iter().flat_map(|tool| &tool.mapping.groups).map(String::as_str).collect();
        if let Some(name) = tools.iter().map(|tool| &tool.mapping.tool).find(|name| groups.contains(name.as_str())) {
            return Err(misconfigured(format!("{name:?} names both a tool and a group")).at("groups"));
        }
        let mut warnings = Vec::new();
        let everything = self.validator(tools, |_| true)?;
        for rule in &self.rules {
            if let ActionConstraint::Eq(uid) = rule.written.action_constraint()
                && groups.contains(rule::id(uid))
            {
                return Err(rule.refuse(&format!("{uid} is a group, which no tool equals; write `action in`")));
            }
            let covered: Vec<_> = tools.iter().filter(|tool| rule.covers(tool)).cloned().collect();
            if covered.len() * CHECKS_PER_SCHEMA > tools.len() || !self.is_clean_among(rule, &covered) {
                let blamed = |error| self.blame(rule, tools, &covered).unwrap_or(error);
                warnings.extend(typecheck(&everything, rule).map_err(blamed)?);
            }
            covered.iter().try_for_each(|tool| check_annotations(rule, tool))?;
            warnings.extend(self.reads_no_fact(rule, &covered));
        }
        Ok(warnings)
    }

    /// Cedar checks a rule against every action in the schema. One that is clean among only the tools that it covers is
    /// clean among all, since its scope rules out the others.
    fn is_clean_among(&self, rule: &Rule, covered: &[Arc<Tool>]) -> bool {
        let checked = self.validator(covered, |_| true).and_then(|validator| typecheck(&validator, rule));
        checked.is_ok_and(|warnings| warnings.is_empty())
    }

    /// The error again, naming the first tool that causes it. Cedar's message doesn't say which does.
    fn blame(&self, rule: &Rule, tools: &[Arc<Tool>], covered: &[Arc<Tool>]) -> Option<Error> {
        let with = |applies: &dyn Fn(&Tool) -> bool| typecheck(&self.validator(tools, applies).ok()?, rule).err();
        with(&|_| false).or_else(|| {
            covered.iter().find_map(|tool| {
                let error = with(&|other| other.revision == tool.revision)?;
                Some(Error { message: format!("{} (with the tool {:?})", error.message, tool.mapping.tool), ..error })
            })
        })
    }

    /// All resources have one Cedar type, so validation can't see that a tool's has no fact.
    fn reads_no_fact(&self, rule: &Rule, covered: &[Arc<Tool>]) -> Option<String> {
        let reads = || rule.reads.iter().filter_map(|number| self.reads.all.get(*number));
        let read = reads().find(|read| {
            matches!(read.source, Source::Resource(Attribute::Revision | Attribute::Declared(..)))
                && !reads().any(|other| other.tests && other.path == read.path)
        })?;
        let tool = covered.iter().find(|tool| tool.facts.values().all(|fact| fact.resource.is_some()))?;
        Some(format!(
            "{} reads {}, but the contract of {:?} has no fact about its resource, so reading it denies the call",
            rule.name, read.path, tool.mapping.tool
        ))
    }

    /// A validator that knows every tool's name, and checks types for those that `applies` picks.
    fn validator(&self, tools: &[Arc<Tool>], applies: impl Fn(&Tool) -> bool) -> Result<Validator> {
        let text = || Shape::String.to_cedar();
        let record = |built_in: Vec<(&str, Value)>, declared: &BTreeMap<String, Shape>| {
            let declared = declared.iter().map(|(name, shape)| (name.as_str(), shape.to_cedar()));
            cedar_record(built_in.into_iter().chain(declared))
        };
        let roles = json!({"type": "Set", "element": text()});
        let principal =
            record(vec![("id", text()), ("kind", text()), ("roles", roles)], &self.reads.principal_attributes);
        let resource = record(vec![("id", text()), ("revision", text())], &self.reads.resource_attributes);
        let fact = vec![("resource", text()), ("revision", text()), ("fresh", Shape::Bool.to_cedar())];

        let mut actions = BTreeMap::new();
        for tool in tools {
            actions.extend(tool.mapping.groups.iter().map(|group| (group, json!({}))));
            let groups: Vec<_> = tool.mapping.groups.iter().map(|group| json!({"id": group})).collect();
            let applies_to = applies(tool).then(
                || json!({"principalTypes": ["Principal"], "resourceTypes": ["Resource"], "context": context(tool)}),
            );
            actions.insert(&tool.mapping.tool, json!({"memberOf": groups, "appliesTo": applies_to}));
        }
        let schema = json!({"": {
            "commonTypes": {"Fact": record(fact, &self.reads.resource_attributes)},
            "entityTypes": {
                "Principal": {"memberOfTypes": ["Role"], "shape": principal},
                "Resource": {"shape": resource},
                "Role": {},
                "Untyped": {},
            },
            "actions": actions,
        }});
        let schema = Schema::from_json_value(schema)
            .map_err(|error| misconfigured(one_line(&format!("make no valid Cedar schema: {error}"))).at("tools"))?;
        Ok(Validator::new(schema))
    }
}

fn context(tool: &Tool) -> Value {
    cedar_record([
        ("args", tool.arguments.to_cedar()),
        ("derived", cedar_record(tool.derived.iter().map(|(name, (_, shape))| (name.as_str(), shape.to_cedar())))),
        ("facts", cedar_record(tool.facts.keys().map(|name| (name.as_str(), json!({"type": "Fact"}))))),
        ("executor", json!({"type": "Entity", "name": "Principal"})),
        ("purpose", Shape::String.to_cedar()),
        ("destination", Shape::String.to_cedar()),
        ("now", json!({"type": "Extension", "name": "datetime"})),
    ])
}

/// Cedar's warnings about a rule, or the first of its errors in the text.
fn typecheck(validator: &Validator, rule: &Rule) -> Result<BTreeSet<String>> {
    let set = PolicySet::from_policies([rule.written.clone().into()]).map_err(|error| diagnosed(&error))?;
    let result = validator.validate(&set, ValidationMode::Strict);
    let errors = result.validation_errors().map(|error| diagnosed(error));
    match errors.min_by_key(|error| (error.span.as_ref().map(|span| span.start), error.message.clone())) {
        Some(mut error) => {
            if error.message.contains("Untyped") {
                error.message += "; the schema gives this argument no single type, so read a derived value instead";
            }
            Err(error)
        }
        None => Ok(result.validation_warnings().map(|warning| one_line(&warning.to_string())).collect()),
    }
}

fn check_annotations(rule: &Rule, tool: &Tool) -> Result<()> {
    let name = &tool.mapping.tool;
    match &rule.kind {
        Kind::Ask { scope: Some(scope), .. } if !tool.has_scope(scope) => Err(rule.refuse(&format!(
            "@scope({scope:?}) covers the tool {name:?}, whose contract derives no string or whole number of that name"
        ))),
        Kind::Permit { freshness: Some(_) } if !tool.contract().is_read() => {
            Err(rule.refuse(&format!("@freshness covers the tool {name:?}, which has side effects")))
        }
        _ => Ok(()),
    }
}
