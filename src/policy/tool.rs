//! A tool's mapping, compiled: it turns a model's arguments into the exact call.

use std::{cell::LazyCell, collections::BTreeMap, fmt};

use prost::Message;
use serde_json::{Map, Value};

use super::{
    expression::{self, Arguments, Expression},
    fields::Selector,
    line, misconfigured, money, object,
    schema::Schema,
    shape::Shape,
    with_room_to_compile, with_room_to_evaluate,
};
use crate::{
    canonical::{self, Digest, step},
    model::{Error, Result, limits, pb},
};

/// All the derived values of a call, as JSON. Each decision loads them.
const DERIVED_BYTES: usize = 64 << 10;

pub struct Tool {
    pub mapping: pb::Mapping,
    /// The digest of the mapping.
    pub revision: String,
    contract: pb::Contract,
    schema: Schema,
    pub(super) arguments: Shape,
    paths: Vec<Selector>,
    resource: Option<Expression>,
    effect_key: Option<Expression>,
    pub(super) derived: BTreeMap<String, (Expression, Shape)>,
    costs: BTreeMap<String, Expression>,
    pub(super) facts: BTreeMap<String, FactRule>,
}

pub(super) struct FactRule {
    /// Unset for a fact about the call's own resource.
    pub resource: Option<Expression>,
    expect: Option<Expression>,
    pub stale_attributes: Option<Value>,
}

/// A call's exact arguments, and what its contract makes of them.
#[derive(Debug, Clone, PartialEq)]
pub struct Draft {
    /// Canonical, with defaults filled in.
    pub arguments: String,
    /// If not, `arguments` are the caller's own.
    pub has_defaults: bool,
    pub evaluated: pb::Evaluated,
}

impl Tool {
    pub fn compile(mapping: pb::Mapping) -> Result<Self> {
        with_room_to_compile(|| Self::build(mapping))
            .map_err(|error| Error { reason: pb::ErrorReason::InvalidConfiguration, ..error })
    }

    fn build(mapping: pb::Mapping) -> Result<Self> {
        let contract = mapping.contract.clone().unwrap_or_default();
        let schema = Schema::compile(&mapping.input_schema, contract.allow_unknown_fields())
            .map_err(|error| misconfigured(error.to_string()).at("input_schema"))?;

        let mut arguments = Shape::of_arguments(&schema.root());
        let mut paths = Vec::new();
        for (index, field) in contract.paths.iter().enumerate() {
            let at = |error: Error| error.at(&format!("contract.paths[{index}]"));
            let selector = Selector::parse(field);
            if *selector.find(&mut arguments).map_err(at)? == Shape::Long {
                return Err(at(misconfigured("names a number, which can't be a path")));
            }
            paths.push(selector);
        }
        for (index, field) in contract.decimals.iter().enumerate() {
            let shape = Selector::parse(field).find(&mut arguments);
            *shape.map_err(|error| error.at(&format!("contract.decimals[{index}]")))? = Shape::Decimal;
        }

        let required = |field: &str, text: &str| Expression::compile(text, &schema).map_err(|error| error.at(field));
        let optional = |field: &str, text: &str| (!text.is_empty()).then(|| required(field, text)).transpose();
        let resource = optional("contract.resource", contract.resource())?;
        let effect_key = optional("contract.effect_key", contract.effect_key())?;
        let costs = each("contract.costs", &contract.costs, |cost| required("", cost))?;
        let derived = each("contract.derived", &contract.derived, |derived| {
            let shape = Shape::declared(derived.r#type).ok_or_else(|| misconfigured("is required").at("type"))?;
            Ok((required("expression", &derived.expression)?, shape))
        })?;
        if derived.contains_key("resource") {
            return Err(misconfigured("is what scopes call the call's own resource").at("contract.derived.resource"));
        }
        let facts = each("contract.facts", &contract.facts, |rule| {
            let stale = rule.stale_attributes.as_deref().map(|text| object(if text.is_empty() { "{}" } else { text }));
            Ok(FactRule {
                resource: optional("resource", &rule.resource)?,
                expect: optional("expect", &rule.expect)?,
                stale_attributes: stale.transpose().map_err(|error| error.at("stale_attributes"))?,
            })
        })?;

        let revision = Digest::of(mapping.encode_to_vec()).to_string();
        Ok(Self { mapping, revision, contract, schema, arguments, paths, resource, effect_key, derived, costs, facts })
    }

    pub fn contract(&self) -> &pb::Contract {
        &self.contract
    }

    /// Whether every call has a value for [`scope_value`](super::scope_value) under this name, unless it fails.
    pub fn has_scope(&self, name: &str) -> bool {
        name == "resource" || matches!(self.derived.get(name), Some((_, Shape::String | Shape::Long)))
    }

    /// Fails only for bad arguments. An expression that fails is noted in the draft, for the gate to deny.
    pub fn draft(&self, arguments: &str) -> Result<Draft> {
        with_room_to_evaluate(|| {
            let mut value = object(arguments)?;
            let has_defaults = self.schema.conform(&mut value)?;
            self.paths.iter().try_for_each(|selector| selector.check_paths(&value))?;
            let arguments = canonical::to_bounded_text(&value, limits::PAYLOAD_BYTES)?;
            let evaluated = self.evaluate(&value, arguments.len());
            Ok(Draft { arguments, has_defaults, evaluated })
        })
    }

    fn evaluate(&self, arguments: &Value, bytes: usize) -> pb::Evaluated {
        let arguments = LazyCell::new(|| Arguments::new(arguments, bytes));
        let mut out = pb::Evaluated::default();

        let mut text = |name: fmt::Arguments<'_>, expression: &Expression| {
            let text = expression.run(&arguments).and_then(|value| match value {
                cel::Value::String(text) => line(text.to_string()),
                number => Some(expression::whole(&number)?.to_string()),
            });
            if text.is_none() {
                out.failed.push(name.to_string());
            }
            text
        };
        out.resource = match &self.resource {
            Some(resource) => text(format_args!("resource"), resource).unwrap_or_default(),
            None => self.mapping.tool.clone(),
        };
        if let Some(effect_key) = &self.effect_key {
            out.effect_key = text(format_args!("effect_key"), effect_key).unwrap_or_default();
        }
        for (name, rule) in &self.facts {
            let resource = rule.resource.as_ref().and_then(|it| text(format_args!("facts.{name}.resource"), it));
            out.fact_resources.extend(resource.map(|resource| (name.clone(), resource)));
            let revision = rule.expect.as_ref().and_then(|it| text(format_args!("facts.{name}.expect"), it));
            out.fact_revisions.extend(revision.map(|revision| (name.clone(), revision)));
        }

        let (mut derived, mut room) = (Map::new(), DERIVED_BYTES);
        for (name, (expression, shape)) in &self.derived {
            let value = expression.run(&arguments).and_then(|value| to_json(&value, shape));
            match value.and_then(|value| Some((room.checked_sub(value.to_string().len())?, value))) {
                Some((left, value)) => {
                    room = left;
                    derived.insert(name.clone(), value);
                }
                None => out.failed.push(format!("derived.{name}")),
            }
        }
        if !derived.is_empty() {
            out.derived = canonical::to_text(&derived.into());
        }

        for (unit, expression) in &self.costs {
            match expression.run(&arguments).as_ref().and_then(expression::whole) {
                Some(cost @ 0..) => drop(out.costs.insert(unit.clone(), cost)),
                _ => out.invalid_costs.push(unit.clone()),
            }
        }
        out
    }
}

impl fmt::Debug for Tool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tool({:?}, {})", self.mapping.tool, self.revision)
    }
}

/// Compiles each entry of one of a contract's maps.
fn each<T, U>(
    field: &str,
    entries: &BTreeMap<String, T>,
    compile: impl Fn(&T) -> Result<U>,
) -> Result<BTreeMap<String, U>> {
    limits::at_most(field, entries.len(), limits::LIST_ITEMS, "entries")?;
    let compiled = entries.iter().map(|(name, entry)| {
        let entry = limits::name("", name).and_then(|()| compile(entry));
        Ok((name.clone(), entry.map_err(|error| error.at(&step(name)).at(field))?))
    });
    compiled.collect()
}

/// A derived value in its declared type, if canonical JSON keeps it exactly. A decimal is kept as a string.
fn to_json(value: &cel::Value, shape: &Shape) -> Option<Value> {
    match (shape, value) {
        (Shape::String, cel::Value::String(text)) => Some(text.as_str().into()),
        (Shape::Bool, cel::Value::Bool(truth)) => Some((*truth).into()),
        (Shape::Long, _) => expression::whole(value).filter(|number| number.unsigned_abs() <= 1 << 53).map(Into::into),
        (Shape::Decimal, _) => money::cedar_decimal(&expression::digits(value)?).map(Into::into),
        (Shape::Set(shape), cel::Value::List(items)) => items.iter().map(|item| to_json(item, shape)).collect(),
        _ => None,
    }
}
