//! A tool's JSON Schema: fills in defaults, refuses fields that it doesn't list, and validates.

use std::{cell::OnceCell, collections::HashSet, ptr};

use jsonschema::{ValidationError, Validator, error::ValidationErrorKind, paths::LocationSegment};
use serde_json::{Map, Value};

use super::{misconfigured, object, one_line};
use crate::{
    canonical::step,
    model::{Error, Result, limits, pb::ErrorReason},
};

pub struct Schema {
    root: Value,
    validator: Validator,
    allows_unknown: bool,
}

impl Schema {
    pub fn compile(text: &str, allows_unknown: bool) -> Result<Self> {
        let root = object(if text.is_empty() { "{}" } else { text })?;
        check_references(&root, &root)?;
        if root.get("type").is_some_and(|kind| !names(kind).any(|name| name == "object")) {
            return Err(misconfigured("must describe an object, since arguments are one"));
        }
        let validator = jsonschema::options().offline().build(&root).map_err(|error| {
            misconfigured(one_line(&format!("is not a valid JSON Schema at #{}: {error}", error.instance_path())))
        })?;
        Ok(Self { root, validator, allows_unknown })
    }

    pub fn root(&self) -> Place<'_> {
        Place::of(&self.root, [(&self.root, true)])
    }

    /// Whether the arguments can never have this field.
    pub fn excludes(&self, field: &str) -> bool {
        let root = self.root();
        !self.allows_unknown && root.is_closed() && !root.lists(field)
    }

    /// Fills in the defaults of `arguments`, then checks them. True if there were any to fill in.
    pub fn conform(&self, arguments: &mut Value) -> Result<bool> {
        let mut added = 0;
        self.complete(arguments, &self.root(), 1, &mut added)?;
        self.validator.validate(arguments).map_err(|error| violation(&error))?;
        Ok(added > 0)
    }

    fn complete(&self, value: &mut Value, place: &Place<'_>, depth: usize, added: &mut usize) -> Result<()> {
        limits::at_most("", depth, limits::DEPTH, "levels with its defaults")?;
        let nests = |value: &Value| value.is_object() || value.is_array();
        match value {
            Value::Object(fields) => {
                fill(fields, place, added)?;
                let closed = !self.allows_unknown && place.is_closed();
                for (key, value) in fields {
                    if closed && !place.lists(key) {
                        let message = "is not a field of the tool's schema";
                        return Err(Error::new(ErrorReason::SchemaViolation, message).at(&step(key)));
                    }
                    if nests(value) {
                        let done = self.complete(value, &place.field(key), depth + 1, added);
                        done.map_err(|error| error.at(&step(key)))?;
                    }
                }
            }
            Value::Array(items) => {
                let (rest, tuple) = (place.item(None), place.tuple_length());
                for (index, item) in items.iter_mut().enumerate().filter(|(_, item)| nests(item)) {
                    let own = (index < tuple).then(|| place.item(Some(index)));
                    let done = self.complete(item, own.as_ref().unwrap_or(&rest), depth + 1, added);
                    done.map_err(|error| error.at(&format!("[{index}]")))?;
                }
            }
            _ => {}
        }
        Ok(())
    }
}

fn fill(fields: &mut Map<String, Value>, place: &Place<'_>, added: &mut usize) -> Result<()> {
    let find = || place.listed().filter_map(|name| Some((name, place.field(name).default()?))).collect();
    for &(name, default) in place.defaults.get_or_init(find) {
        if !fields.contains_key(name) {
            *added += name.len() + default.to_string().len();
            limits::at_most("", *added, limits::PAYLOAD_BYTES, "bytes of defaults")?;
            fields.insert(name.to_owned(), default.clone());
        }
    }
    Ok(())
}

fn violation(error: &ValidationError<'_>) -> Error {
    let refusal = |message: &str| Error::new(ErrorReason::SchemaViolation, one_line(message));
    let refusal = match error.kind() {
        ValidationErrorKind::Required { property } => {
            refusal("is required").at(&step(property.as_str().unwrap_or_default()))
        }
        _ => refusal(&error.masked_with("the value").to_string()),
    };
    let path: Vec<_> = error.instance_path().segments().collect();
    path.iter().rev().fold(refusal, |refusal, segment| match segment {
        LocationSegment::Property(key) => refusal.at(&step(key)),
        LocationSegment::Index(index) => refusal.at(&format!("[{index}]")),
    })
}

fn resolve<'a>(root: &'a Value, reference: &str) -> Option<&'a Value> {
    root.pointer(reference.strip_prefix('#')?)
}

/// A reference that [`Place`] couldn't follow would hide the fields behind it.
fn check_references(root: &Value, value: &Value) -> Result<()> {
    match value {
        Value::Array(items) => items.iter().try_for_each(|item| check_references(root, item)),
        Value::Object(fields) => fields.iter().try_for_each(|(key, value)| match (key.as_str(), value) {
            ("$ref" | "$dynamicRef", Value::String(target)) if key != "$ref" || resolve(root, target).is_none() => {
                Err(misconfigured(format!(
                    "has a {key} to {target:?}; only a $ref within the schema, such as \"#/$defs/item\", is followed"
                )))
            }
            _ => check_references(root, value),
        }),
        _ => Ok(()),
    }
}

/// The strings of a keyword that holds one or a list.
pub fn names(value: &Value) -> impl Iterator<Item = &str> {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter().filter_map(Value::as_str)
}

/// One subschema that describes a place in the arguments.
#[derive(Clone, Copy)]
pub struct Facet<'a> {
    pub schema: &'a Value,
    /// It applies to every value there but null, and is not one of several alternatives.
    pub certain: bool,
}

impl Facet<'_> {
    /// Whether it hands on to other subschemas.
    pub fn delegates(&self) -> bool {
        ["$ref", "allOf", "anyOf", "oneOf"].iter().any(|keyword| self.schema.get(keyword).is_some())
    }

    fn lists_fields(&self) -> bool {
        self.schema.get("properties").and_then(Value::as_object).is_some_and(|fields| !fields.is_empty())
    }
}

/// All that the schema says of one place in the arguments, with references and combinators followed.
pub struct Place<'a> {
    root: &'a Value,
    pub facets: Vec<Facet<'a>>,
    /// Of its fields. The items of a list share one place, and so find these once.
    defaults: OnceCell<Vec<(&'a str, &'a Value)>>,
}

impl<'a> Place<'a> {
    fn of(root: &'a Value, schemas: impl IntoIterator<Item = (&'a Value, bool)>) -> Self {
        let mut facets: Vec<_> = schemas.into_iter().map(|(schema, certain)| Facet { schema, certain }).collect();
        let mut followed = HashSet::new();
        let mut next = 0;
        while let Some(&Facet { schema, certain }) = facets.get(next) {
            next += 1;
            let mut add = |schema: &'a Value, certain| {
                if followed.insert((ptr::from_ref(schema), certain)) {
                    facets.push(Facet { schema, certain });
                }
            };
            for (keyword, value) in schema.as_object().into_iter().flatten() {
                match (keyword.as_str(), value) {
                    ("$ref", Value::String(target)) => {
                        resolve(root, target).into_iter().for_each(|it| add(it, certain))
                    }
                    ("allOf", Value::Array(parts)) => parts.iter().for_each(|part| add(part, certain)),
                    ("anyOf" | "oneOf", Value::Array(choices)) => {
                        let real = || choices.iter().filter(|it| it.get("type").is_none_or(|kind| kind != "null"));
                        let alone = real().count() == 1;
                        real().for_each(|choice| add(choice, certain && alone));
                    }
                    ("then" | "else", _) => add(value, false),
                    ("dependentSchemas" | "dependencies", Value::Object(cases)) => {
                        cases.values().for_each(|case| add(case, false));
                    }
                    _ => {}
                }
            }
        }
        Self { root, facets, defaults: OnceCell::new() }
    }

    fn below(&self, find: impl Fn(&'a Value) -> Option<&'a Value>) -> Self {
        Self::of(self.root, self.facets.iter().filter_map(|facet| Some((find(facet.schema)?, facet.certain))))
    }

    pub fn field(&self, name: &str) -> Self {
        self.below(|schema| {
            let others = || schema.get("additionalProperties").filter(|_| schema.get("patternProperties").is_none());
            schema.get("properties").and_then(|fields| fields.get(name)).or_else(others).filter(|it| **it != false)
        })
    }

    /// The item at `index`, or with no index those that follow a tuple's.
    pub fn item(&self, index: Option<usize>) -> Self {
        self.below(|schema| {
            let (tuple, rest) = match schema.get("items") {
                Some(tuple @ Value::Array(_)) => (Some(tuple), schema.get("additionalItems")),
                rest => (schema.get("prefixItems"), rest),
            };
            tuple.zip(index).and_then(|(tuple, index)| tuple.get(index)).or(rest)
        })
    }

    fn tuple_length(&self) -> usize {
        let tuples = self.keyword("prefixItems").chain(self.keyword("items")).filter_map(Value::as_array);
        tuples.map(Vec::len).max().unwrap_or(0)
    }

    fn keyword(&self, keyword: &'static str) -> impl Iterator<Item = &'a Value> {
        self.facets.iter().filter_map(move |facet| facet.schema.get(keyword))
    }

    pub fn certain(&self, keyword: &'static str) -> impl Iterator<Item = &'a Value> {
        self.facets.iter().filter(|facet| facet.certain).filter_map(move |facet| facet.schema.get(keyword))
    }

    pub fn listed(&self) -> impl Iterator<Item = &'a str> {
        self.keyword("properties").filter_map(Value::as_object).flat_map(Map::keys).map(String::as_str)
    }

    fn lists(&self, name: &str) -> bool {
        self.keyword("properties").any(|fields| fields.get(name).is_some())
    }

    /// Generators write `"default": null` for "may be left out", even where null is not valid.
    pub fn default(&self) -> Option<&'a Value> {
        self.certain("default").next().filter(|default| !default.is_null())
    }

    fn is_closed(&self) -> bool {
        let opts_in = ["additionalProperties", "unevaluatedProperties", "patternProperties"]
            .into_iter()
            .any(|keyword| self.keyword(keyword).any(|value| *value != false));
        let takes_any_object = |facet: &Facet<'_>| {
            let is_object = facet.schema.get("type").is_some_and(|kind| names(kind).any(|name| name == "object"));
            !facet.certain && is_object && !facet.lists_fields() && !facet.delegates()
        };
        let lists = self.facets.iter().any(|facet| facet.certain && facet.lists_fields())
            || self.facets.iter().any(Facet::lists_fields) && !self.facets.iter().any(takes_any_object);
        lists && !opts_in
    }
}
