//! What policy sees of one call.

use std::{cell::OnceCell, sync::LazyLock};

use cedar_policy_core::ast::{self, Eid, EntityType, EntityUID, Name};
use serde_json::Value;

use super::{
    Tool,
    reads::{Attribute, Read, Source, Who},
    shape::{self, NULL, Shape, UNTYPED, Unreadable},
};
use crate::model::{Time, pb};

/// One call, and the state of the world that policy may read.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub tool: &'a Tool,
    pub requester: &'a pb::Principal,
    /// The run's worker.
    pub executor: &'a pb::Principal,
    pub purpose: &'a str,
    /// As drafted.
    pub arguments: &'a str,
    pub evaluated: &'a pb::Evaluated,
    /// One for each of the contract's fact rules.
    pub facts: &'a [Seen<'a>],
    pub now: Time,
}

/// What the gate holds for one of a contract's fact rules.
#[derive(Clone, Copy)]
pub struct Seen<'a> {
    pub name: &'a str,
    pub fact: Option<&'a pb::Fact>,
    pub fresh: bool,
}

pub struct Types {
    pub principal: EntityType,
    pub role: EntityType,
    pub action: EntityType,
    pub resource: EntityType,
    datetime: Name,
}

#[expect(clippy::expect_used, reason = "these are valid names")]
pub static TYPES: LazyLock<Types> = LazyLock::new(|| {
    let name = |name: &str| name.parse::<Name>().expect("a Cedar name");
    Types {
        principal: name("Principal").into(),
        role: name("Role").into(),
        action: name("Action").into(),
        resource: name("Resource").into(),
        datetime: name("datetime"),
    }
});

pub fn uid(kind: &EntityType, id: &str) -> EntityUID {
    EntityUID::from_components(kind.clone(), Eid::new(id), None)
}

/// What is known to be there.
#[derive(PartialEq)]
enum Found<'a> {
    Json(&'a Value, &'a Shape),
    Built(ast::Value),
}

/// Something, nothing, or why it isn't known which.
type Lookup<'a> = Result<Option<Found<'a>>, Unreadable>;

fn built<'a>(value: impl Into<ast::Value>) -> Lookup<'a> {
    Ok(Some(Found::Built(value.into())))
}

/// A JSON object, parsed when a rule first reads it.
#[derive(Default)]
struct Document(OnceCell<Option<Value>>);

impl Document {
    fn of(&self, text: &str) -> Result<&Value, Unreadable> {
        let parse = || super::object(if text.is_empty() { "{}" } else { text }).ok();
        self.0.get_or_init(parse).as_ref().ok_or("is in malformed JSON")
    }
}

fn member<'a>(object: &'a Value, name: &str, shape: &'a Shape) -> Lookup<'a> {
    Ok(object.get(name).map(|value| Found::Json(value, shape)))
}

pub struct View<'a> {
    call: &'a Call<'a>,
    arguments: Document,
    derived: Document,
    requester: Document,
    executor: Document,
    facts: Vec<Document>,
}

impl<'a> View<'a> {
    pub fn new(call: &'a Call<'a>) -> Self {
        let [arguments, derived, requester, executor] = Default::default();
        let facts = call.facts.iter().map(|_| Document::default()).collect();
        Self { call, arguments, derived, requester, executor, facts }
    }

    pub fn read(&self, read: &Read) -> Result<ast::Value, Unreadable> {
        match self.find(&read.source)? {
            // Null may mean "not given" or "clear it", and either answer to `has` could skip a forbid.
            Some(Found::Json(Value::Null, _)) => Err(NULL),
            found if read.tests => Ok(found.is_some().into()),
            Some(Found::Json(value, shape)) => shape.convert(value),
            Some(Found::Built(value)) => Ok(value),
            None => Err("is absent"),
        }
    }

    fn find<'s>(&'s self, source: &'s Source) -> Lookup<'s> {
        let Call { tool, evaluated, .. } = self.call;
        match source {
            Source::Argument(steps) => self.argument(steps),
            Source::Derived(name) => {
                let Some((_, shape)) = tool.derived.get(name) else { return Ok(None) };
                member(self.derived.of(&evaluated.derived)?, name, shape)?.ok_or("could not be computed").map(Some)
            }
            Source::Principal(who, attribute) => self.principal(*who, attribute),
            Source::Resource(Attribute::Id) if evaluated.resource.is_empty() => Err("could not be computed"),
            Source::Resource(Attribute::Id) => built(evaluated.resource.as_str()),
            Source::Resource(attribute) => self.resource(attribute),
            Source::Fact(name, attribute) => self.fact(name, attribute.as_ref().unwrap_or(&Attribute::Fresh)),
            Source::Executor => built(uid(&TYPES.principal, &self.call.executor.id)),
            Source::Purpose => built(self.call.purpose),
            Source::Destination => built(tool.contract().destination()),
            Source::Now => {
                let now = jiff::Timestamp::from_second(self.call.now.as_micros() / 1_000_000).ok();
                built(now.and_then(|now| shape::construct(&TYPES.datetime, &now.to_string())).ok_or("is out of range")?)
            }
        }
    }

    fn argument(&self, steps: &[String]) -> Lookup<'_> {
        let (mut value, mut shape) = (self.arguments.of(self.call.arguments)?, &self.call.tool.arguments);
        for step in steps {
            let fields = value.as_object().ok_or(if value.is_null() { NULL } else { UNTYPED })?;
            let Some(field) = fields.get(step) else { return Ok(None) };
            (value, shape) = (field, shape.field(step).unwrap_or(&Shape::Untyped));
        }
        Ok(Some(Found::Json(value, shape)))
    }

    fn principal<'s>(&'s self, who: Who, attribute: &'s Attribute) -> Lookup<'s> {
        let (principal, attributes) = match who {
            Who::Requester => (self.call.requester, &self.requester),
            Who::Executor => (self.call.executor, &self.executor),
        };
        match attribute {
            Attribute::Id => built(principal.id.as_str()),
            Attribute::Kind => built(match principal.kind() {
                pb::PrincipalKind::Unspecified | pb::PrincipalKind::Person => "person",
                pb::PrincipalKind::Agent => "agent",
                pb::PrincipalKind::Service => "service",
            }),
            Attribute::Roles => built(ast::Value::set(principal.roles.iter().map(|role| role.as_str().into()), None)),
            Attribute::Declared(name, shape) => member(attributes.of(&principal.attributes)?, name, shape),
            _ => Ok(None),
        }
    }

    /// An attribute of the call's own resource, from whichever of its facts has it.
    fn resource<'s>(&'s self, attribute: &'s Attribute) -> Lookup<'s> {
        let mut known = Ok(None);
        for (name, _) in self.call.tool.facts.iter().filter(|(_, rule)| rule.resource.is_none()) {
            known = match (known, self.fact(name, attribute)) {
                (Ok(Some(one)), Ok(Some(other))) if one != other => {
                    return Err("differs between the resource's facts; read context.facts.NAME instead");
                }
                (Ok(Some(found)), _) | (_, Ok(Some(found))) => Ok(Some(found)),
                (Err(why), _) | (_, Err(why)) => Err(why),
                (Ok(None), Ok(None)) => Ok(None),
            };
        }
        known
    }

    fn fact<'s>(&'s self, name: &str, attribute: &'s Attribute) -> Lookup<'s> {
        const MISSING: Unreadable = "is unknown, because its fact is missing";
        const STALE: Unreadable = "is unknown, because its fact is stale";
        let Some(rule) = self.call.tool.facts.get(name) else { return Ok(None) };
        let (seen, attributes) = self.call.facts.iter().zip(&self.facts).find(|it| it.0.name == name).ok_or(MISSING)?;
        let fact = seen.fact.ok_or(MISSING)?;
        if !seen.fresh {
            let reduced = rule.stale_attributes.as_ref().ok_or(STALE)?;
            return match attribute {
                Attribute::Fresh => built(false),
                Attribute::Declared(name, shape) => member(reduced, name, shape)?.ok_or(STALE).map(Some),
                _ => Err(STALE),
            };
        }
        match attribute {
            Attribute::Resource => built(fact.resource.as_str()),
            Attribute::Revision => built(fact.revision.as_str()),
            Attribute::Fresh => built(true),
            Attribute::Declared(name, shape) => member(attributes.of(&fact.attributes)?, name, shape),
            _ => Ok(None),
        }
    }
}
