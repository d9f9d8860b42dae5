//! Parses a policy's text into rules.

use std::collections::{BTreeSet, HashSet};

use cedar_policy_core::{
    ast::{self, ActionConstraint, EntityUID, Expr, Var},
    parser::{self, Loc},
};
use miette::Diagnostic;

use super::{
    Tool,
    annotations::{self, Kind},
    one_line,
    reads::{Reads, rewrite},
};
use crate::model::{Error, Result, limits, pb::ErrorReason};

/// Cedar converts, checks and evaluates a rule by recursion.
const DEEPEST: usize = 48;

pub struct Rule {
    /// Its `@id`, or its position.
    pub name: String,
    pub kind: Kind,
    pub written: ast::Policy,
    /// All but its action's constraint, over numbered inputs.
    pub condition: Expr,
    pub reads: BTreeSet<usize>,
}

impl Rule {
    pub fn covers(&self, tool: &Tool) -> bool {
        let mapping = &tool.mapping;
        let is = |uid: &EntityUID, name: &String| id(uid) == name;
        match self.written.action_constraint() {
            ActionConstraint::Any => true,
            ActionConstraint::Eq(uid) => is(uid, &mapping.tool),
            ActionConstraint::In(uids) => {
                uids.iter().any(|uid| is(uid, &mapping.tool) || mapping.groups.iter().any(|group| is(uid, group)))
            }
        }
    }

    pub fn refuse(&self, message: &str) -> Error {
        invalid(format!("{}: {message}", self.name), self.written.loc())
    }
}

pub fn id(uid: &EntityUID) -> &str {
    uid.eid().as_ref()
}

pub fn parse(text: &str, reads: &mut Reads) -> Result<Vec<Rule>> {
    limits::at_most("policy", text.len(), limits::PAYLOAD_BYTES, "bytes")?;
    // Spaces of the same length keep every span true to the text.
    let text = text.strip_prefix('\u{feff}').map_or_else(|| text.to_owned(), |rest| format!("   {rest}"));
    let (_, set) =
        parser::parse_policyset_and_also_return_policy_text(&text, Some(DEEPEST)).map_err(|error| diagnosed(&error))?;
    if let Some(template) = set.templates().min_by_key(|template| template.loc().map(Loc::start)) {
        return Err(invalid(
            "templates are not supported; write a rule with no ?principal or ?resource",
            template.loc(),
        ));
    }
    let mut policies: Vec<_> = set.policies().collect();
    policies.sort_by_key(|policy| policy.loc().map(Loc::start));

    let mut names = HashSet::new();
    let rules = policies.into_iter().zip(1..).map(|(policy, position): (_, usize)| {
        let (id, kind) = annotations::read(policy)?;
        let name = id.unwrap_or_else(|| format!("rule {position}"));
        if !names.insert(name.clone()) {
            return Err(invalid(format!("two rules are named {name:?}"), policy.loc()));
        }
        let mut numbers = BTreeSet::new();
        let condition = rewrite(&condition(policy), &mut |root, steps, tests| {
            let number = reads.number(root, steps, tests)?;
            numbers.extend(number);
            Ok(number.map_or_else(|| Expr::val(true), input))
        })?;
        let written = policy.new_id(ast::PolicyID::from_string(&name));
        Ok(Rule { name, kind, written, condition, reads: numbers })
    });
    rules.collect()
}

/// What a rule requires of a call to a tool that it covers.
pub fn condition(policy: &ast::Policy) -> Expr {
    let scope = [policy.principal_constraint().as_expr(), policy.resource_constraint().as_expr()];
    let parts = scope.into_iter().chain(policy.non_scope_constraints().cloned());
    parts.filter(|part| *part != Expr::val(true)).reduce(Expr::and).unwrap_or_else(|| Expr::val(true))
}

/// Reads a numbered input. Its location is its number, which is how Cedar's error tells which one was missing.
fn input(number: usize) -> Expr {
    let location = Loc::new(number..number, std::sync::Arc::<str>::from(""));
    Expr::get_attr(Expr::var(Var::Context), number.to_string().into()).with_maybe_source_loc(Some(location))
}

pub fn invalid(message: impl Into<String>, location: Option<&Loc>) -> Error {
    let span = location.map(|location| location.start()..location.end());
    Error { span, ..Error::new(ErrorReason::InvalidPolicy, message).at("policy") }
}

/// One of Cedar's errors, with its advice and its place in the text.
pub fn diagnosed(diagnostic: &dyn Diagnostic) -> Error {
    let label = diagnostic.labels().and_then(|mut labels| labels.next());
    let notes =
        [label.as_ref().and_then(|it| it.label()).map(str::to_owned), diagnostic.help().map(|it| it.to_string())];
    let message =
        notes.into_iter().flatten().fold(diagnostic.to_string(), |message, note| format!("{message}; {note}"));
    Error { span: label.map(|it| it.offset()..it.offset() + it.len()), ..invalid(one_line(&message), None) }
}
