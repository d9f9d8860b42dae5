//! The types under which policy sees JSON, and the exact conversion of values to them.

use std::{
    collections::{BTreeMap, BTreeSet},
    ptr,
    sync::LazyLock,
};

use cedar_policy_core::{
    ast::{self, Name, PartialValue},
    extensions::Extensions,
};
use serde_json::{Value, json};

use super::{
    money,
    schema::{Place, names},
};
use crate::model::pb::ValueType;

/// Past these, a schema's fields have no type. References can make a small schema describe a vast tree.
const DEEPEST: usize = 12;
const MOST_FIELDS: usize = 10_000;

#[derive(Debug, Clone, PartialEq)]
pub enum Shape {
    String,
    Long,
    Bool,
    Decimal,
    Set(Box<Shape>),
    Record(BTreeMap<String, Field>),
    /// Of several types, or of none that the schema gives. A rule can only test that it is there.
    Untyped,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Field {
    pub shape: Shape,
    pub required: bool,
}

/// Why a rule can't read something. It follows the thing's name, and quotes no value.
pub type Unreadable = &'static str;

pub const NULL: Unreadable = "is null, which Cedar can't hold; read a derived value that says what null means";
pub const UNTYPED: Unreadable = "has no single type in the tool's schema; read a derived value instead";

impl Shape {
    pub fn declared(kind: i32) -> Option<Self> {
        Some(match ValueType::try_from(kind).ok()? {
            ValueType::Unspecified => return None,
            ValueType::String => Self::String,
            ValueType::Long => Self::Long,
            ValueType::Bool => Self::Bool,
            ValueType::Decimal => Self::Decimal,
            ValueType::StringSet => Self::Set(Box::new(Self::String)),
            ValueType::LongSet => Self::Set(Box::new(Self::Long)),
        })
    }

    pub fn of_arguments(root: &Place<'_>) -> Self {
        Survey { enclosing: Vec::new(), fields: 0 }.record(root)
    }

    pub fn field(&self, name: &str) -> Option<&Self> {
        match self {
            Self::Record(fields) => fields.get(name).map(|field| &field.shape),
            _ => None,
        }
    }

    /// This type in Cedar's JSON schema format.
    pub fn to_cedar(&self) -> Value {
        match self {
            Self::String => json!({"type": "String"}),
            Self::Long => json!({"type": "Long"}),
            Self::Bool => json!({"type": "Boolean"}),
            Self::Decimal => json!({"type": "Extension", "name": "decimal"}),
            Self::Untyped => json!({"type": "Entity", "name": "Untyped"}),
            Self::Set(item) => json!({"type": "Set", "element": item.to_cedar()}),
            Self::Record(fields) => cedar_record(fields.iter().map(|(name, field)| {
                let mut kind = field.shape.to_cedar();
                if let Some(kind) = kind.as_object_mut() {
                    kind.insert("required".into(), field.required.into());
                }
                (name.as_str(), kind)
            })),
        }
    }

    /// Builds the value directly: Cedar's own JSON loader would obey an `__entity` key in the data.
    pub fn convert(&self, value: &Value) -> Result<ast::Value, Unreadable> {
        match (self, value) {
            (_, Value::Null) => Err(NULL),
            (Self::Untyped, _) => Err(UNTYPED),
            (Self::String, Value::String(text)) => Ok(text.as_str().into()),
            (Self::Bool, Value::Bool(truth)) => Ok((*truth).into()),
            (Self::Long, Value::Number(number)) => number.as_i64().map(Into::into).ok_or(
                "is not a whole number of 64 bits; declare it a decimal (for an argument, in the contract's `decimals`)",
            ),
            (Self::Decimal, Value::Number(number)) => decimal(&number.to_string()),
            (Self::Decimal, Value::String(text)) => decimal(text),
            (Self::Set(shape), Value::Array(items)) => {
                let items = items.iter().map(|item| shape.convert(item));
                Ok(ast::Value::set(items.collect::<Result<Vec<_>, _>>()?, None))
            }
            (Self::Record(_), Value::Object(fields)) => {
                let fields = fields
                    .iter()
                    .map(|(name, value)| Ok((name.as_str(), self.field(name).ok_or(UNTYPED)?.convert(value)?)));
                Ok(ast::Value::record(fields.collect::<Result<Vec<_>, Unreadable>>()?, None))
            }
            _ => Err("is not of its declared type"),
        }
    }
}

pub fn cedar_record<'a>(fields: impl IntoIterator<Item = (&'a str, Value)>) -> Value {
    json!({"type": "Record", "attributes": Value::from_iter(fields)})
}

fn decimal(text: &str) -> Result<ast::Value, Unreadable> {
    static DECIMAL: LazyLock<Option<Name>> = LazyLock::new(|| "decimal".parse().ok());
    money::cedar_decimal(text)
        .and_then(|text| construct(DECIMAL.as_ref()?, &text))
        .ok_or("is not a decimal of at most four places within Cedar's range; derive whole units with `units`")
}

/// Calls one of Cedar's constructors, such as `decimal`.
pub fn construct(function: &Name, text: &str) -> Option<ast::Value> {
    match Extensions::all_available().func(function).ok()?.call(&[text.into()]).ok()? {
        PartialValue::Value(value) => Some(value),
        PartialValue::Residual(_) => None,
    }
}

/// A walk through a schema that may refer to itself.
struct Survey {
    enclosing: Vec<Vec<*const Value>>,
    fields: usize,
}

impl Survey {
    fn shape(&mut self, place: &Place<'_>) -> Shape {
        let identity: Vec<_> = place.facets.iter().map(|facet| ptr::from_ref(facet.schema)).collect();
        let spent = self.fields > MOST_FIELDS || self.enclosing.len() >= DEEPEST || self.enclosing.contains(&identity);
        self.enclosing.push(identity);
        let shape = match sole_type(place) {
            Some("string") => Shape::String,
            Some("number") => Shape::Long,
            Some("boolean") => Shape::Bool,
            Some("array") if !spent => Shape::Set(Box::new(self.shape(&place.item(None)))),
            Some("object") if !spent => self.record(place),
            _ => Shape::Untyped,
        };
        self.enclosing.pop();
        shape
    }

    fn record(&mut self, place: &Place<'_>) -> Shape {
        let required: BTreeSet<_> = place.certain("required").flat_map(names).collect();
        let listed: BTreeSet<_> = place.listed().collect();
        self.fields += listed.len();
        let fields = listed.into_iter().map(|name| {
            let place = place.field(name);
            let required = required.contains(name) || place.default().is_some();
            (name.to_owned(), Field { shape: self.shape(&place), required })
        });
        Shape::Record(fields.collect())
    }
}

/// The one JSON type, apart from null, that the schema gives a place. Values are checked against it as they are read.
fn sole_type<'a>(place: &Place<'a>) -> Option<&'a str> {
    let mut types = BTreeSet::new();
    for schema in place.facets.iter().map(|facet| facet.schema) {
        if let Some(kind) = schema.get("type") {
            types.extend(names(kind).map(|name| if name == "integer" { "number" } else { name }));
            continue;
        }
        let choices = schema.get("enum").and_then(Value::as_array).into_iter().flatten();
        types.extend(choices.chain(schema.get("const")).map(|choice| match choice {
            Value::Null => "null",
            Value::Bool(_) => "boolean",
            Value::Number(_) => "number",
            Value::String(_) => "string",
            Value::Array(_) => "array",
            Value::Object(_) => "object",
        }));
        types.extend(schema.get("properties").map(|_| "object"));
    }
    types.remove("null");
    types.pop_first().filter(|_| types.is_empty())
}
