//! Reading a TOML table as a proto message, by the message's descriptor. A field added to a proto is a key at once.

use std::sync::LazyLock;

use prost_reflect::{DescriptorPool, EnumDescriptor, FieldDescriptor, Kind, MessageDescriptor};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value as Json, json};

use super::{Mistake, Node, node::Value, unknown};
use crate::{
    model::{Span, Time},
    pb,
};

static POOL: LazyLock<DescriptorPool> = LazyLock::new(|| DescriptorPool::decode(pb::DESCRIPTORS).unwrap_or_default());

/// The string fields that hold JSON.
const JSON_FIELDS: [&str; 3] = ["attributes", "stale_attributes", "arguments"];

/// How the keys of a table differ from the fields of its message.
#[derive(Clone, Copy, Default)]
pub struct Keys<'a> {
    /// Keys that the caller reads itself.
    pub own: &'a [&'a str],
    /// Fields that may not be written.
    pub hidden: &'a [&'a str],
}

#[derive(Clone, Copy, Default)]
pub struct Reader {
    /// If set, a time can be written as a distance from this, such as "+10m".
    pub now: Option<Time>,
}

impl Reader {
    /// `T` is a message of [`pb`].
    pub fn message<T: DeserializeOwned>(self, node: &Node, keys: Keys) -> Result<T, Mistake> {
        let descriptor = POOL.get_message_by_name(&proto_name::<T>()).ok_or_else(|| undescribed(node))?;
        serde_json::from_value(self.table(node, &descriptor, keys)?)
            .map_err(|error| node.spot.mistake(error.to_string()))
    }

    fn table(self, node: &Node, message: &MessageDescriptor, keys: Keys) -> Result<Json, Mistake> {
        let fields: Vec<_> = (message.fields())
            .filter(|field| !keys.hidden.contains(&field.name()) && !keys.own.contains(&field.name()))
            .collect();
        node.only(&keys.own.iter().copied().chain(fields.iter().map(FieldDescriptor::name)).collect::<Vec<_>>())?;
        let mut object = Map::new();
        for field in &fields {
            if let Some(node) = node.get(field.name()) {
                object.insert(field.name().to_owned(), self.field(node, field)?);
            }
        }
        Ok(object.into())
    }

    fn field(self, node: &Node, field: &FieldDescriptor) -> Result<Json, Mistake> {
        match field.kind() {
            Kind::Message(entry) if field.is_map() => {
                let kind = entry.map_entry_value_field().kind();
                node.entries()?.iter().map(|it| Ok((it.key.as_str(), self.value(&it.node, &kind)?))).collect()
            }
            kind if field.is_list() => node.items()?.iter().map(|item| self.value(item, &kind)).collect(),
            Kind::String if JSON_FIELDS.contains(&field.name()) => Ok(node.json_text()?.into()),
            kind => self.value(node, &kind),
        }
    }

    fn value(self, node: &Node, kind: &Kind) -> Result<Json, Mistake> {
        Ok(match kind {
            Kind::Bool => node.flag()?.into(),
            Kind::Uint32 => node.whole::<u32>()?.into(),
            Kind::Uint64 => node.whole::<u64>()?.into(),
            Kind::Int64 => node.whole::<i64>()?.into(),
            Kind::Enum(values) => number(node, values)?.into(),
            Kind::Message(message) => match message.full_name() {
                "google.protobuf.Duration" => json!(span(node)?),
                "google.protobuf.Timestamp" => json!(self.time(node)?),
                _ => self.table(node, message, Keys::default())?,
            },
            _ => node.text()?.into(),
        })
    }

    pub fn time(self, node: &Node) -> Result<Time, Mistake> {
        const WANTED: &str = "a time with its offset from UTC, such as 2030-01-31T09:00:00Z";
        let (Value::Text(text) | Value::Datetime(text)) = &node.value else { return Err(node.expected(WANTED)) };
        match self.now {
            Some(now) if text == "now" => Ok(now),
            Some(now) if text.starts_with(['+', '-']) => Ok(now + span(node)?),
            _ => (text.parse::<jiff::Timestamp>().ok())
                .map(|time| Time::micros(time.as_microsecond()))
                .ok_or_else(|| node.spot.mistake(format!("expected {WANTED}"))),
        }
    }
}

/// The keys of `T`, a message of [`pb`].
pub fn keys_of<T>() -> Vec<String> {
    let message = POOL.get_message_by_name(&proto_name::<T>());
    message.iter().flat_map(MessageDescriptor::fields).map(|field| field.name().to_owned()).collect()
}

pub fn span(node: &Node) -> Result<Span, Mistake> {
    let text = node.text().map_err(|_| node.expected(Span::SPELLING))?;
    Span::parse(text).ok_or_else(|| node.spot.mistake(format!("expected {}", Span::SPELLING)))
}

/// The number of a value of `E`, an enum of [`pb`], from its [`word`].
pub fn choice<E>(node: &Node) -> Result<i32, Mistake> {
    number(node, &POOL.get_enum_by_name(&proto_name::<E>()).ok_or_else(|| undescribed(node))?)
}

/// How files spell a value of `E`: in lower case, less the enum's prefix.
pub fn word<E>(number: i32) -> String {
    let values = POOL.get_enum_by_name(&proto_name::<E>());
    let word = values.and_then(|values| words(&values).into_iter().find(|(_, it)| *it == number));
    word.map_or_else(|| "nothing".to_owned(), |(word, _)| word)
}

fn number(node: &Node, values: &EnumDescriptor) -> Result<i32, Mistake> {
    let (text, words) = (node.text()?, words(values));
    words.iter().find(|(word, _)| word.eq_ignore_ascii_case(text)).map(|(_, number)| *number).ok_or_else(|| {
        node.spot.mistake(unknown("value", text, &words.iter().map(|(word, _)| word.as_str()).collect::<Vec<_>>()))
    })
}

fn words(values: &EnumDescriptor) -> Vec<(String, i32)> {
    let unspecified = values.default_value();
    let prefix = unspecified.name().trim_end_matches("UNSPECIFIED");
    let specified = values.values().filter(|value| value.number() != 0);
    specified.map(|it| (it.name().strip_prefix(prefix).unwrap_or(it.name()).to_lowercase(), it.number())).collect()
}

/// Generated types have the names of their protos.
fn proto_name<T>() -> String {
    format!("finalgate.v1.{}", std::any::type_name::<T>().rsplit("::").next().unwrap_or_default())
}

fn undescribed(node: &Node) -> Mistake {
    node.spot.mistake("this build has no descriptor for the value")
}
