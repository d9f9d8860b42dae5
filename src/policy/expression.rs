//! A contract's CEL expressions: checked when they are configured, bounded and deterministic when they run.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{
        Arc, LazyLock,
        atomic::{AtomicUsize, Ordering},
    },
};

use cel::{
    Context, DeclarationError, Env, ExecutionError, IdedExpr, Value,
    common::{
        ast::{CallExpr, EntryExpr, Expr, LiteralValue},
        types::{DYN_TYPE, INT_TYPE, LIST_TYPE},
        value::{CowVal, Val},
    },
};

use super::{misconfigured, money, one_line, schema::Schema};
use crate::model::{Error, Result, limits};

const NESTING: u16 = 24;
const ITERATIONS: usize = 100_000;
/// A loop that can reach all the arguments in each turn, and so copy or scan them, may cover this many bytes.
const LOOP_BYTES: usize = 64 << 20;
/// The most decimal places in `sum` and `units`.
const PLACES: usize = 18;
/// Wraps the range of each loop. No expression can spell this name.
const ORDERED: &str = "@ordered";

static ENV: LazyLock<Result<Arc<Env>, DeclarationError>> = LazyLock::new(|| {
    let mut env = Env::stdlib();
    env.add_extension(cel::extensions::strings)?;
    env.add_overload("sum", "sum(list)", vec![LIST_TYPE], |args| exactly("sum", &args, sum))?;
    env.add_overload("units", "units(dyn,int)", vec![DYN_TYPE, INT_TYPE], |args| exactly("units", &args, units))?;
    env.add_overload(ORDERED, ORDERED, vec![DYN_TYPE], ordered)?;
    Ok(Arc::new(env))
});

pub struct Expression {
    env: Arc<Env>,
    tree: IdedExpr,
    wide_loops: bool,
}

impl Expression {
    pub fn compile(text: &str, schema: &Schema) -> Result<Self> {
        limits::at_most("", text.len(), limits::NOTE_BYTES, "bytes")?;
        if text.trim().is_empty() {
            return Err(misconfigured("is empty; write a CEL expression such as `args.id`"));
        }
        let env = ENV.clone().map_err(|error| Error::internal(error.to_string()))?;
        let mut tree = env.parser().max_recursion_depth(NESTING).parse(text).map_err(|errors| {
            let cause = errors.errors.first().map(|it| format!("line {} column {}: {}", it.pos.0, it.pos.1, it.msg));
            misconfigured(one_line(&format!("is not valid CEL at {}", cause.unwrap_or_default())))
        })?;
        let mut review =
            Review { env: &env, bound: Vec::new(), read: BTreeSet::new(), tested: BTreeSet::new(), wide_loops: false };
        review.visit(&mut tree, 0)?;
        // A group's expression may test for a field that only some of its tools have.
        if let Some(field) = review.read.difference(&review.tested).find(|field| schema.excludes(field)) {
            return Err(misconfigured(format!("reads `args.{field}`, which is not a field of the tool's schema")));
        }
        let wide_loops = review.wide_loops;
        Ok(Self { env, tree, wide_loops })
    }

    /// The result, or nothing on any error. CEL's errors quote values, so they are dropped here.
    pub fn run(&self, arguments: &Arguments) -> Option<Value> {
        let most = if self.wide_loops { ITERATIONS.min(LOOP_BYTES / arguments.bytes.max(1)) } else { ITERATIONS };
        let turns = AtomicUsize::new(0);
        let spent = || turns.fetch_add(1, Ordering::Relaxed) >= most;
        let mut context = Context::with_env(self.env.clone());
        context.set_variable_resolver(arguments);
        context.set_interrupt(&spent);
        context.resolve(&self.tree).ok()
    }
}

/// A call's arguments as CEL sees them.
pub struct Arguments {
    value: Option<Box<dyn Val>>,
    bytes: usize,
}

impl Arguments {
    pub fn new(arguments: &serde_json::Value, bytes: usize) -> Self {
        Self { value: from_json(arguments).try_into().ok(), bytes }
    }
}

impl cel::context::VariableResolver for Arguments {
    fn resolve<'b>(&'b self, variable: &str) -> Option<CowVal<'b, 'b>> {
        self.value.as_deref().filter(|_| variable == "args").map(CowVal::Borrowed)
    }
}

fn from_json(value: &serde_json::Value) -> Value {
    use serde_json::Value as Json;
    match value {
        Json::Null => Value::Null,
        Json::Bool(truth) => Value::Bool(*truth),
        Json::Number(number) => number.as_i64().map_or(Value::Float(number.as_f64().unwrap_or(f64::NAN)), Value::Int),
        Json::String(text) => text.as_str().into(),
        Json::Array(items) => items.iter().map(from_json).collect::<Vec<_>>().into(),
        Json::Object(fields) => {
            fields.iter().map(|(key, value)| (key.clone(), from_json(value))).collect::<HashMap<_, _>>().into()
        }
    }
}

/// A number, or a string that may hold one, in decimal digits.
pub fn digits(value: &Value) -> Option<String> {
    match value {
        Value::Int(number) => Some(number.to_string()),
        Value::UInt(number) => Some(number.to_string()),
        // From 2^53 up a double stands for many whole numbers.
        Value::Float(number) if number.abs() < (1u64 << 53) as f64 => Some(number.to_string()),
        Value::String(text) => Some(text.to_string()),
        _ => None,
    }
}

pub fn whole(value: &Value) -> Option<i64> {
    match value {
        Value::Int(number) => Some(*number),
        Value::String(_) => None,
        _ => money::scaled(&digits(value)?, 0)?.try_into().ok(),
    }
}

fn sum(args: &[Value]) -> Option<Value> {
    let [Value::List(items)] = args else { return None };
    let total =
        items.iter().try_fold(0i128, |total, item| total.checked_add(money::scaled(&digits(item)?, PLACES)?))?;
    let text = money::unscaled(total, PLACES);
    if let Some(total) = money::scaled(&text, 0) {
        return total.try_into().ok().map(Value::Int);
    }
    let number: f64 = text.parse().ok()?;
    (money::scaled(&number.to_string(), PLACES) == Some(total)).then_some(Value::Float(number))
}

fn units(args: &[Value]) -> Option<Value> {
    let [amount, Value::Int(places)] = args else { return None };
    let places = usize::try_from(*places).ok().filter(|places| *places <= PLACES)?;
    money::scaled(&digits(amount)?, places)?.try_into().ok().map(Value::Int)
}

type Outcome<'b, 'v> = Result<CowVal<'b, 'v>, ExecutionError>;

fn exactly<'b, 'v>(name: &str, args: &[CowVal<'b, 'v>], function: fn(&[Value]) -> Option<Value>) -> Outcome<'b, 'v> {
    let args = args.iter().map(|arg| Value::try_from(arg.as_ref())).collect::<Result<Vec<_>, _>>()?;
    let result = function(&args).ok_or_else(|| ExecutionError::function_error(name, "has no exact result"))?;
    Ok(CowVal::Owned(Box::<dyn Val>::try_from(result)?))
}

/// A list as it is, or a map's keys in order.
fn ordered<'b, 'v>(mut args: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    if let Some(list) = args.pop_if(|range| range.get_type().name() == "list") {
        return Ok(list);
    }
    exactly(ORDERED, &args, |args| {
        let [Value::Map(map)] = args else { return None };
        Some(map.map.keys().collect::<BTreeSet<_>>().into_iter().map(Value::from).collect::<Vec<_>>().into())
    })
}

/// Finds the names that would fail on every call, and puts each loop's range in order.
struct Review<'a> {
    env: &'a Arc<Env>,
    /// The variables of the enclosing loops.
    bound: Vec<String>,
    read: BTreeSet<String>,
    tested: BTreeSet<String>,
    wide_loops: bool,
}

impl Review<'_> {
    fn visit(&mut self, node: &mut IdedExpr, depth: usize) -> Result<()> {
        limits::at_most("", depth, limits::DEPTH, "levels of nesting")?;
        let is_args = |node: &IdedExpr| matches!(&node.expr, Expr::Ident(name) if name == "args");
        if let Expr::Ident(name) = &node.expr {
            self.wide_loops |= is_args(node) && !self.bound.is_empty();
            // Types, as in `type(x) == string`, resolve with no variables.
            if is_args(node) || self.bound.contains(name) || Context::with_env(self.env.clone()).resolve(node).is_ok() {
                return Ok(());
            }
            return Err(misconfigured(format!("`{name}` is not defined; write `args.{name}`, or '{name}' for text")));
        }
        let children: Vec<&mut IdedExpr> = match &mut node.expr {
            Expr::Select(select) => {
                if is_args(&select.operand) {
                    if select.test { &mut self.tested } else { &mut self.read }.insert(select.field.clone());
                }
                vec![&mut select.operand]
            }
            Expr::Call(call) => {
                let name = &call.func_name;
                if name.starts_with(char::is_alphabetic) && self.env.function(name).is_none() {
                    return Err(misconfigured(format!("there is no function `{name}`")));
                }
                // With both operands from the caller, the result could be the square of the arguments' size.
                let repeated = match name.as_str() {
                    "replace" => call.args.get(1),
                    "join" => call.args.first(),
                    "format" => call.target.as_deref(),
                    _ => None,
                };
                if repeated.is_some_and(|text| !matches!(text.expr, Expr::Literal(_))) {
                    return Err(misconfigured(format!("the text that `{name}` inserts must be written in quotes")));
                }
                if let [IdedExpr { expr: Expr::Literal(LiteralValue::String(field)), .. }, within] = &*call.args
                    && name == "@in"
                    && is_args(within)
                {
                    self.tested.insert(field.inner().to_owned());
                }
                call.target.as_deref_mut().into_iter().chain(&mut call.args).collect()
            }
            Expr::List(list) => list.elements.iter_mut().collect(),
            Expr::Map(map) => (map.entries.iter_mut())
                .flat_map(|entry| match &mut entry.expr {
                    EntryExpr::MapEntry(entry) => vec![&mut entry.key, &mut entry.value],
                    EntryExpr::StructField(field) => vec![&mut field.value],
                })
                .collect(),
            Expr::Comprehension(fold) => {
                self.visit(&mut fold.iter_range, depth + 1)?;
                let args = vec![std::mem::take(&mut fold.iter_range)];
                fold.iter_range.expr = Expr::Call(CallExpr { func_name: ORDERED.into(), target: None, args });
                let outer = self.bound.len();
                self.wide_loops |= outer > 0;
                self.bound.extend([fold.iter_var.clone(), fold.accu_var.clone()]);
                self.visit(&mut fold.loop_step, depth + 1)?;
                self.bound.truncate(outer);
                Vec::new()
            }
            Expr::Struct(_) => return Err(misconfigured("builds a message, which a contract has no use for")),
            _ => Vec::new(),
        };
        children.into_iter().try_for_each(|child| self.visit(child, depth + 1))
    }
}
