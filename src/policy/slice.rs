//! The part of a policy that concerns one tool.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use cedar_policy_core::{
    ast::{BinaryOp, Context, Entity, EntityUID, EntityUIDEntry, Expr, ExprKind, Literal, Request, Var},
    entities::{Entities, NoEntitiesSchema, TCComputation},
    evaluator::Evaluator,
    extensions::Extensions,
};
use smol_str::SmolStr;

use super::{
    Call, Policy, Tool,
    reads::Source,
    rule::{self, Rule},
    view::{TYPES, uid},
};

/// The rules that cover one tool, and what they need of a call.
pub struct Slice {
    pub rules: Vec<Arc<Rule>>,
    /// The number of each read, and its key in the context.
    pub inputs: Vec<(usize, SmolStr)>,
    action: EntityUIDEntry,
    /// The action with its groups, if a condition asks about them.
    groups: Option<Entity>,
    /// The roles that the rules name.
    roles: HashMap<String, EntityUID>,
    reads_executor: bool,
    pub reads_time: bool,
}

fn entity(uid: EntityUID, parents: HashSet<EntityUID>) -> Entity {
    Entity::new_with_attr_partial_value(uid, [], HashSet::new(), parents, [])
}

impl Slice {
    pub fn new(policy: &Policy, tool: &Tool) -> Self {
        let rules: Vec<_> = policy.rules.iter().filter(|rule| rule.covers(tool)).cloned().collect();
        let numbers: BTreeSet<_> = rules.iter().flat_map(|rule| &rule.reads).copied().collect();
        let sources = || numbers.iter().filter_map(|number| policy.reads.all.get(*number)).map(|read| &read.source);
        let action = uid(&TYPES.action, &tool.mapping.tool);
        let (mut roles, mut groups) = (HashMap::new(), None);
        for part in rules.iter().flat_map(|rule| rule.condition.subexpressions()) {
            match part.expr_kind() {
                ExprKind::Lit(Literal::EntityUID(role)) if *role.entity_type() == TYPES.role => {
                    roles.insert(rule::id(role).to_owned(), uid(&TYPES.role, rule::id(role)));
                }
                ExprKind::BinaryApp { op: BinaryOp::In, arg1, .. } if **arg1 == Expr::var(Var::Action) => {
                    let parents = tool.mapping.groups.iter().map(|group| uid(&TYPES.action, group));
                    groups = Some(entity(action.clone(), parents.collect()));
                }
                _ => {}
            }
        }
        Self {
            inputs: numbers.iter().map(|number| (*number, number.to_string().into())).collect(),
            action: EntityUIDEntry::known(action, None),
            groups,
            roles,
            reads_executor: sources().any(|source| matches!(source, Source::Executor)),
            reads_time: sources().any(|source| matches!(source, Source::Now)),
            rules,
        }
    }

    /// The hierarchy that `in` needs. Attributes are inputs, so an entity with no parents is left out.
    pub fn entities(&self, call: &Call<'_>) -> Option<Entities> {
        let principals = [Some(call.requester), self.reads_executor.then_some(call.executor)];
        let members = principals.into_iter().flatten().filter_map(|principal| {
            let roles: HashSet<_> = principal.roles.iter().filter_map(|role| self.roles.get(role)).cloned().collect();
            (!roles.is_empty()).then(|| entity(uid(&TYPES.principal, &principal.id), roles))
        });
        let (all, no_schema) = (members.chain(self.groups.clone()), None::<&NoEntitiesSchema>);
        Entities::from_entities(all, no_schema, TCComputation::AssumeAlreadyComputed, Extensions::none()).ok()
    }

    pub fn evaluator<'e>(
        &self,
        call: &Call<'_>,
        resource: EntityUIDEntry,
        context: Context,
        entities: &'e Entities,
    ) -> Evaluator<'e> {
        let principal = EntityUIDEntry::known(uid(&TYPES.principal, &call.requester.id), None);
        let request = Request::new_unchecked(principal, self.action.clone(), resource, Some(context));
        Evaluator::new(request, entities, Extensions::all_available())
    }
}
