//! Finds what rules read, and replaces each read with a numbered input.
//!
//! `context.args.amount` and `resource has owner` both become inputs, so a decision builds only the values that its
//! rules name. An input whose value is unknown is left out, and a rule that reaches it fails. Cedar's own unknowns
//! would not do: `has` is true of one, which skips `forbid … unless { resource has owner }` when the fact is missing.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use cedar_policy_core::ast::{BinaryOp, Expr, ExprKind, Var};

use super::{rule::invalid, shape::Shape};
use crate::{
    canonical::step,
    model::{Error, Result, limits, pb},
};

#[derive(Clone, Copy, PartialEq)]
pub enum Who {
    Requester,
    Executor,
}

/// A field of a principal or a fact.
#[derive(Clone)]
pub enum Attribute {
    Id,
    Kind,
    Roles,
    Resource,
    Revision,
    Fresh,
    Declared(String, Shape),
}

#[derive(Clone)]
pub enum Source {
    Argument(Vec<String>),
    Derived(String),
    /// With no attribute, it can only be tested for.
    Fact(String, Option<Attribute>),
    Principal(Who, Attribute),
    Resource(Attribute),
    Executor,
    Purpose,
    Destination,
    Now,
}

pub struct Read {
    pub source: Source,
    /// It is a `has`, and its value is whether the source is there.
    pub tests: bool,
    /// As a rule writes it, such as `context.args.amount`.
    pub path: String,
}

/// The reads of a whole policy, and the attributes that it declares.
pub struct Reads {
    pub all: Vec<Read>,
    numbers: HashMap<(String, bool), usize>,
    pub principal_attributes: BTreeMap<String, Shape>,
    pub resource_attributes: BTreeMap<String, Shape>,
}

impl Reads {
    pub fn new(policy: &pb::Policy) -> Result<Self> {
        Ok(Self {
            all: Vec::new(),
            numbers: HashMap::new(),
            principal_attributes: declared(&policy.principal_attributes, &["id", "kind", "roles"])
                .map_err(|error| error.at("principal_attributes"))?,
            resource_attributes: declared(&policy.resource_attributes, &["id", "resource", "revision", "fresh"])
                .map_err(|error| error.at("resource_attributes"))?,
        })
    }

    /// The number of a read, or none for a test of what is always there.
    pub fn number(&mut self, root: Var, steps: &[&str], tests: bool) -> Result<Option<usize>, String> {
        let Some(source) = self.source(root, steps, tests)? else { return Ok(None) };
        let below = steps.iter().rev().fold(Error::internal(""), |path, key| path.at(&step(key)));
        let path = below.at(&root.to_string()).field;
        let number = *self.numbers.entry((format!("{root}{steps:?}"), tests)).or_insert(self.all.len());
        if number == self.all.len() {
            self.all.push(Read { source, tests, path });
        }
        Ok(Some(number))
    }

    fn source(&self, root: Var, steps: &[&str], tests: bool) -> Result<Option<Source>, String> {
        let find = |declared: &BTreeMap<String, Shape>, table: &str, name: &str| match declared.get(name) {
            Some(shape) => Ok(Attribute::Declared(name.to_owned(), shape.clone())),
            None => Err(format!("the attribute {name:?} is not declared in {table}")),
        };
        let of_principal = |name| match name {
            "id" => Ok(Attribute::Id),
            "kind" => Ok(Attribute::Kind),
            "roles" => Ok(Attribute::Roles),
            _ => find(&self.principal_attributes, "principal_attributes", name),
        };
        let of_fact = |name| match name {
            "revision" => Ok(Attribute::Revision),
            _ => find(&self.resource_attributes, "resource_attributes", name),
        };
        Ok(Some(match (root, steps) {
            (Var::Principal, [name]) => Source::Principal(Who::Requester, of_principal(*name)?),
            (Var::Resource, ["id"]) => Source::Resource(Attribute::Id),
            (Var::Resource, [name]) => Source::Resource(of_fact(*name)?),
            (Var::Context, ["args", steps @ ..]) => Source::Argument(steps.iter().map(|&it| it.to_owned()).collect()),
            (Var::Context, ["derived" | "facts"]) if tests => return Ok(None),
            (Var::Context, ["derived", name]) => Source::Derived((*name).to_owned()),
            (Var::Context, ["facts", name]) if tests => Source::Fact((*name).to_owned(), None),
            (Var::Context, ["facts", name, attribute]) => {
                let attribute = match *attribute {
                    "resource" => Attribute::Resource,
                    "fresh" => Attribute::Fresh,
                    other => of_fact(other)?,
                };
                Source::Fact((*name).to_owned(), Some(attribute))
            }
            (Var::Context, ["executor"]) => Source::Executor,
            (Var::Context, ["executor", name]) => Source::Principal(Who::Executor, of_principal(*name)?),
            (Var::Context, ["purpose"]) => Source::Purpose,
            (Var::Context, ["destination"]) => Source::Destination,
            (Var::Context, ["now"]) => Source::Now,
            (Var::Context, [] | ["derived" | "facts"] | ["facts", _]) => {
                return Err("this can't be read as a whole; read one of its fields".into());
            }
            (Var::Context, [name, ..])
                if !["derived", "facts", "executor", "purpose", "destination", "now"].contains(name) =>
            {
                return Err(format!(
                    "the context has no {name:?}; it has args, derived, facts, executor, purpose, destination and now"
                ));
            }
            _ => return Err("this reads a field of something that has none".into()),
        }))
    }
}

fn declared(kinds: &BTreeMap<String, i32>, taken: &[&str]) -> Result<BTreeMap<String, Shape>> {
    let shapes = kinds.iter().map(|(name, kind)| {
        let refuse = |message| Error::new(pb::ErrorReason::InvalidPolicy, message).at(&step(name));
        limits::name(&step(name), name)?;
        if taken.contains(&name.as_str()) {
            return Err(refuse("is built in, and can't be declared"));
        }
        Ok((name.clone(), Shape::declared(*kind).ok_or_else(|| refuse("needs a type"))?))
    });
    shapes.collect()
}

/// `expr` as a variable and the fields below it, if that is all it is.
fn path(expr: &Expr) -> Option<(Var, Vec<&str>)> {
    match expr.expr_kind() {
        ExprKind::Var(root) => Some((*root, Vec::new())),
        ExprKind::GetAttr { expr, attr } => path(expr).map(|(root, mut steps)| {
            steps.push(attr.as_str());
            (root, steps)
        }),
        _ => None,
    }
}

/// Gives what stands in for a read: of a variable, the fields below it, and whether it is a `has`.
pub type Replace<'a> = dyn FnMut(Var, &[&str], bool) -> Result<Expr, String> + 'a;

/// `expr` with each read replaced. It refuses reads of anything else, which the gate has no data for.
pub fn rewrite(expr: &Expr, replace: &mut Replace<'_>) -> Result<Expr> {
    let refuse = |message: String| invalid(message, expr.source_loc());
    let rooted =
        |expr| path(expr).ok_or_else(|| refuse("only principal, resource and context can be looked into".into()));
    let mut inner = |expr: &Expr| rewrite(expr, replace);
    Ok(match expr.expr_kind() {
        ExprKind::Var(Var::Context) | ExprKind::GetAttr { .. } => {
            let (root, steps) = rooted(expr)?;
            replace(root, &steps, false).map_err(refuse)?
        }
        ExprKind::HasAttr { expr, attr } => {
            let (root, mut steps) = rooted(expr)?;
            steps.push(attr);
            replace(root, &steps, true).map_err(refuse)?
        }
        ExprKind::ExtHasAttr { expr, attrs } => {
            let (root, mut steps) = rooted(expr)?;
            steps.extend(attrs.iter().map(|attr| attr.as_str()));
            replace(root, &steps, true).map_err(refuse)?
        }
        ExprKind::BinaryApp { op: BinaryOp::GetTag | BinaryOp::HasTag, .. } => {
            return Err(refuse("entities have no tags; declare an attribute".into()));
        }
        ExprKind::BinaryApp { op, arg1, arg2 } => {
            if *op == BinaryOp::In {
                rooted(arg1)?;
            }
            Expr::binary_app(*op, inner(arg1)?, inner(arg2)?)
        }
        ExprKind::If { test_expr, then_expr, else_expr } => {
            Expr::ite(inner(test_expr)?, inner(then_expr)?, inner(else_expr)?)
        }
        ExprKind::And { left, right } => Expr::and(inner(left)?, inner(right)?),
        ExprKind::Or { left, right } => Expr::or(inner(left)?, inner(right)?),
        ExprKind::UnaryApp { op, arg } => Expr::unary_app(*op, inner(arg)?),
        ExprKind::Like { expr, pattern } => Expr::like(inner(expr)?, pattern.clone()),
        ExprKind::Is { expr, entity_type } => Expr::is_entity_type(inner(expr)?, entity_type.clone()),
        ExprKind::ExtensionFunctionApp { fn_name, args } => {
            Expr::call_extension_fn(fn_name.clone(), args.iter().map(inner).collect::<Result<_>>()?)
        }
        ExprKind::Set(items) => Expr::set(items.iter().map(inner).collect::<Result<Vec<_>>>()?),
        ExprKind::Record(fields) => {
            let fields = fields.iter().map(|(key, value)| Ok((key.clone(), inner(value)?)));
            Expr::record_arc(Arc::new(fields.collect::<Result<_>>()?))
        }
        ExprKind::Lit(_) | ExprKind::Var(_) | ExprKind::Slot(_) | ExprKind::Unknown(_) => {
            expr.clone().with_maybe_source_loc(None)
        }
    })
}
