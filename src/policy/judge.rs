//! A compiled policy, and its judgement of a call.

use std::{collections::BTreeMap, fmt, sync::Arc};

use cedar_policy_core::{
    ast::{Context, EntityUIDEntry, Expr, ExprKind, Literal, PartialValue, SlotEnv, UnaryOp, Unknown, Value, Var},
    evaluator::EvaluationError,
};
use miette::Diagnostic;
use prost::Message;
use quick_cache::sync::Cache;
use smol_str::SmolStr;

use super::{
    Call, Tool,
    annotations::Kind,
    reads::{Read, Reads, Source, rewrite},
    rule::{self, Rule},
    scope_value,
    slice::Slice,
    view::{TYPES, View, uid},
    with_room_to_compile, with_room_to_evaluate,
};
use crate::{
    canonical::Digest,
    model::{Result, Span, Time, pb},
};

/// How many tool revisions a policy keeps its slices for.
const SLICES: usize = 4096;

pub struct Policy {
    /// The digest of the source.
    pub revision: String,
    pub source: pb::Policy,
    pub(super) rules: Vec<Arc<Rule>>,
    pub(super) reads: Reads,
    slices: Cache<String, Arc<Slice>>,
}

impl Policy {
    pub fn compile(source: pb::Policy) -> Result<Self> {
        let mut reads = Reads::new(&source)?;
        let rules = with_room_to_compile(|| rule::parse(&source.text, &mut reads))?.into_iter().map(Arc::new).collect();
        let revision = Digest::of(source.encode_to_vec()).to_string();
        Ok(Self { revision, source, rules, reads, slices: Cache::new(SLICES) })
    }

    /// Evaluates every rule that covers the tool, in the order written.
    ///
    /// Policy allows the call if some permit matched, and there are no forbids and no errors.
    pub fn judge(&self, call: &Call<'_>) -> pb::Judgement {
        with_room_to_evaluate(|| self.evaluate(call))
    }

    fn evaluate(&self, call: &Call<'_>) -> pb::Judgement {
        let slice = self.slice(call.tool);
        let view = View::new(call);
        let inputs = self.inputs(&slice).filter_map(|(key, read)| Some((key.clone(), view.read(read).ok()?)));
        let context = Context::Value(Arc::new(inputs.collect()));
        let resource = EntityUIDEntry::known(uid(&TYPES.resource, &call.evaluated.resource), None);

        let mut judgement = pb::Judgement::default();
        let Some(entities) = slice.entities(call) else {
            judgement
                .errors
                .push("policy: the requester and the executor are one principal with two sets of roles".into());
            return judgement;
        };
        let evaluator = slice.evaluator(call, resource, context, &entities);
        let slots = SlotEnv::new();
        for rule in &slice.rules {
            let matched = match evaluator.interpret(&rule.condition, &slots) {
                Ok(value) if value == Value::from(false) => continue,
                Ok(value) if value == Value::from(true) => note(rule, call, &mut judgement),
                Ok(_) => Err("its condition is not a boolean".into()),
                Err(error) => Err(self.cause(&error, &view)),
            };
            judgement.errors.extend(matched.err().map(|cause| format!("{}: {cause}", rule.name)));
        }
        judgement
    }

    /// A rule as it was written, by the name that a judgement gives it.
    pub fn rule_text(&self, name: &str) -> Option<&str> {
        self.rules.iter().find(|rule| rule.name == name)?.written.loc()?.snippet()
    }

    /// Whether the judgement of a call to this tool can change with the time alone.
    pub fn reads_time(&self, tool: &Tool) -> bool {
        self.slice(tool).reads_time
    }

    /// Whether an `@ask` rule covers the tool.
    pub fn may_ask(&self, tool: &Tool) -> bool {
        self.slice(tool).rules.iter().any(|rule| matches!(rule.kind, Kind::Ask { .. }))
    }

    /// The longest `@freshness` of any permit that covers the tool.
    pub fn freshness(&self, tool: &Tool) -> Option<Span> {
        let window = |rule: &Arc<Rule>| if let Kind::Permit { freshness } = rule.kind { freshness } else { None };
        self.slice(tool).rules.iter().filter_map(window).max()
    }

    /// False only if no arguments, facts or time could make this policy allow the tool.
    pub fn could_allow(&self, tool: &Tool, requester: &pb::Principal, executor: &pb::Principal, purpose: &str) -> bool {
        let evaluated = &pb::Evaluated::default();
        let call =
            Call { tool, requester, executor, purpose, arguments: "", evaluated, facts: &[], now: Time::default() };
        with_room_to_evaluate(|| self.evaluate_partly(&call))
    }

    fn evaluate_partly(&self, call: &Call<'_>) -> bool {
        let (slice, view) = (self.slice(call.tool), View::new(call));
        let Some(entities) = slice.entities(call) else { return false };
        let evaluator = slice.evaluator(call, EntityUIDEntry::unknown(), Context::empty(), &entities);

        let inputs: BTreeMap<_, _> = self.inputs(&slice).map(|(key, read)| (key.as_str(), read)).collect();
        let mut fill = |_, key: &[&str], _| {
            let read = key.first().and_then(|key| inputs.get(key)).ok_or("an input has no read")?;
            Ok(match read.source {
                // What is unreadable now is so for every call, and reading the empty context fails likewise.
                Source::Principal(..) | Source::Executor | Source::Purpose | Source::Destination => view
                    .read(read)
                    .map_or_else(|_| Expr::get_attr(Expr::var(Var::Context), SmolStr::default()), Expr::from),
                _ => Expr::unknown(Unknown::new_untyped("call")),
            })
        };
        let mut permitted = false;
        for rule in &slice.rules {
            let Ok(condition) = rewrite(&rule.condition, &mut fill) else { return true };
            let outcome = match evaluator.partial_interpret(&condition, &SlotEnv::new()) {
                Ok(PartialValue::Value(value)) => settled(&value.into()),
                Ok(PartialValue::Residual(residual)) => settled(&residual),
                Err(_) => return false,
            };
            match rule.kind {
                Kind::Permit { .. } => permitted |= outcome != Some(false),
                Kind::Forbid if outcome == Some(true) => return false,
                _ => {}
            }
        }
        permitted
    }

    fn slice(&self, tool: &Tool) -> Arc<Slice> {
        self.slices.get(&tool.revision).unwrap_or_else(|| {
            let slice = Arc::new(Slice::new(self, tool));
            self.slices.insert(tool.revision.clone(), slice.clone());
            slice
        })
    }

    fn inputs<'a>(&'a self, slice: &'a Slice) -> impl Iterator<Item = (&'a SmolStr, &'a Read)> {
        slice.inputs.iter().filter_map(|(number, key)| Some((key, self.reads.all.get(*number)?)))
    }

    /// Why a rule failed. Cedar's own messages quote values.
    fn cause(&self, error: &EvaluationError, view: &View<'_>) -> String {
        let unread = || {
            let read = self.reads.all.get(error.labels()?.next()?.offset())?;
            Some(format!("{} {}", read.path, view.read(read).err()?))
        };
        match error {
            EvaluationError::RecordAttrDoesNotExist(_) => unread().unwrap_or_else(|| "a field is absent".into()),
            EvaluationError::IntegerOverflow(_) => "its arithmetic overflowed".into(),
            EvaluationError::TypeError(_) => "a value has the wrong type for its operator".into(),
            EvaluationError::FailedExtensionFunctionExecution(_) => "a function refused its argument".into(),
            _ => "it could not be evaluated".into(),
        }
    }
}

impl fmt::Debug for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Policy({})", self.revision)
    }
}

/// Adds a rule that matched to the judgement.
fn note(rule: &Rule, call: &Call<'_>, judgement: &mut pb::Judgement) -> Result<(), String> {
    match &rule.kind {
        Kind::Permit { freshness } => {
            judgement.permits.push(rule.name.clone());
            judgement.freshness = judgement.freshness.max(*freshness);
        }
        Kind::Forbid => judgement.forbids.push(rule.name.clone()),
        Kind::Ask { requirement, scope } => {
            let mut requirement = requirement.clone();
            if let Some(scope) = scope {
                let value =
                    scope_value(call.evaluated, scope).ok_or_else(|| format!("its scope {scope} has no value"))?;
                requirement.role = format!("{}:{value}", requirement.role);
            }
            judgement.asks.push(rule.name.clone());
            if !judgement.requirements.contains(&requirement) {
                judgement.requirements.push(requirement);
            }
        }
    }
    Ok(())
}

/// What a partly evaluated condition comes to whenever it doesn't fail. Cedar leaves `unknown && false` open.
fn settled(residual: &Expr) -> Option<bool> {
    let either = |left, right, decisive| match (settled(left), settled(right)) {
        (Some(one), _) | (_, Some(one)) if one == decisive => Some(decisive),
        (one, other) => one.and(other),
    };
    match residual.expr_kind() {
        ExprKind::Lit(Literal::Bool(truth)) => Some(*truth),
        ExprKind::UnaryApp { op: UnaryOp::Not, arg } => settled(arg).map(|truth| !truth),
        ExprKind::And { left, right } => either(left, right, false),
        ExprKind::Or { left, right } => either(left, right, true),
        _ => None,
    }
}
