//! The operators' pages: unknown outcomes, changed tools, budgets and kill switches.

use askama::Template;
use axum::{
    Form,
    extract::{Path, Query},
    response::{IntoResponse, Redirect},
};
use serde::Deserialize;

use super::{
    Page, Show, Viewer, arguments, render,
    show::{self, Markup},
};
use crate::{
    model::Error,
    pb::{self, AttemptState, Choice, SwitchScope},
};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Cursor {
    pub cursor: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Fields {
    id: String,
    attempt: u32,
    state: AttemptState,
    choice: Choice,
    /// A kill switch's scope and name, as `SCOPE:NAME`.
    target: String,
    digest: String,
    note: String,
}

fn back(path: &str) -> Page {
    Ok(Redirect::to(path).into_response())
}

#[derive(Template)]
#[template(path = "unknown.html")]
struct Unknown {
    viewer: Viewer,
    page: pb::ListUnknownAttemptsResponse,
}

pub(super) async fn unknown(viewer: Viewer, Query(Cursor { cursor }): Query<Cursor>) -> Page {
    render(&Unknown { page: viewer.perform(pb::ListUnknownAttemptsRequest { cursor }).await?, viewer })
}

pub(super) async fn settle(viewer: Viewer, Path(intent_id): Path<String>, Form(fields): Form<Fields>) -> Page {
    let next = if viewer.is_admin() { "/unknown".to_owned() } else { format!("/intents/{intent_id}") };
    let (attempt, state, note) = (fields.attempt, fields.state.into(), fields.note);
    viewer.perform(pb::ReconcileRequest { intent_id, attempt, state, note, ..Default::default() }).await?;
    back(&next)
}

#[derive(Template)]
#[template(path = "tools.html")]
struct Tools {
    viewer: Viewer,
    page: pb::ListHeldToolsResponse,
}

/// Each part of a held definition that differs from the one in force.
fn differences(held: &pb::HeldTool) -> Vec<(&'static str, Markup)> {
    let parts = |tool: &pb::ToolDefinition| {
        let schema = arguments::indented(&tool.input_schema);
        [("Description", tool.description.clone()), ("Schema", schema), ("Hints", tool.hints.join("\n"))]
    };
    let pairs = parts(held.pinned()).into_iter().zip(parts(held.proposed())).filter(|(old, new)| old != new);
    pairs.map(|((name, old), (_, new))| (name, arguments::compare(&(old + "\n"), &(new + "\n")))).collect()
}

pub(super) async fn tools(viewer: Viewer, Query(Cursor { cursor }): Query<Cursor>) -> Page {
    render(&Tools { page: viewer.perform(pb::ListHeldToolsRequest { cursor }).await?, viewer })
}

pub(super) async fn accept_tool(viewer: Viewer, Form(Fields { id, digest, choice, .. }): Form<Fields>) -> Page {
    if choice == Choice::Unspecified {
        return Err(Error::invalid("choice", "is required").into());
    }
    viewer.perform(pb::AcceptToolRequest { name: id, digest, discard: choice == Choice::Decline }).await?;
    back("/tools")
}

#[derive(Template)]
#[template(path = "budgets.html")]
struct Budgets {
    viewer: Viewer,
    budgets: Vec<pb::BudgetUse>,
    page: pb::ListBudgetIncreasesResponse,
}

/// Such as "500 cents per customer, each day".
fn terms(budget: &pb::Budget) -> String {
    let unit = match budget.measure() {
        pb::Measure::Cost => budget.unit.clone(),
        pb::Measure::Time => "ms".to_owned(),
        pb::Measure::Output => "bytes of output".to_owned(),
        pb::Measure::Concurrency => "calls at once".to_owned(),
        measure => show::words(measure),
    };
    let per = if budget.per.is_empty() { String::new() } else { format!(" per {}", budget.per.join(" and ")) };
    let window = match (budget.window, budget.calendar()) {
        (Some(window), _) => format!(", every {}", humantime::format_duration(window.into())),
        (None, pb::Calendar::Unspecified) => String::new(),
        (None, calendar) => format!(", each {}", show::words(calendar)),
    };
    let tools = if budget.tools.is_empty() { String::new() } else { format!(", for {}", budget.tools.join(", ")) };
    format!("{} {unit}{per}{window}{tools}", budget.limit)
}

pub(super) async fn budgets(viewer: Viewer, Query(Cursor { cursor }): Query<Cursor>) -> Page {
    let budgets = viewer.perform(pb::ListBudgetsRequest {}).await?.budgets;
    let mut page = pb::ListBudgetIncreasesResponse::default();
    if viewer.is_admin() {
        page = viewer.perform(pb::ListBudgetIncreasesRequest { cursor }).await?;
    }
    render(&Budgets { viewer, budgets, page })
}

pub(super) async fn answer_increase(viewer: Viewer, Form(Fields { id, choice, .. }): Form<Fields>) -> Page {
    viewer.perform(pb::AnswerBudgetIncreaseRequest { id, choice: choice.into() }).await?;
    back("/budgets")
}

#[derive(Template)]
#[template(path = "switches.html")]
struct Switches {
    viewer: Viewer,
    switches: Vec<pb::Switch>,
    configuration: pb::Configuration,
    digest: String,
}

impl Switches {
    /// Every connection that the configuration names. One that no tool ends up on is refused when it is chosen.
    fn connections(&self) -> std::collections::BTreeSet<&str> {
        let pb::Configuration { tools, contracts, groups, .. } = &self.configuration;
        let contracts = contracts.values().chain(groups.iter().flat_map(|group| &group.contract));
        let named = contracts.filter_map(|contract| contract.connection.as_deref());
        let of_tools = tools.iter().map(|tool| if tool.connection.is_empty() { "default" } else { &tool.connection });
        of_tools.chain(named).collect()
    }

    /// What is to be reviewed before a switch is lifted.
    fn in_force(&self) -> Markup {
        arguments::lay_out(&serde_json::to_string(&self.configuration).unwrap_or_default()).html
    }
}

pub(super) async fn switches(viewer: Viewer) -> Page {
    let pb::GetConfigurationResponse { configuration, digest, switches, .. } =
        viewer.perform(pb::GetConfigurationRequest {}).await?;
    render(&Switches { viewer, switches, configuration: configuration.unwrap_or_default(), digest })
}

impl Fields {
    fn switch(&self) -> (i32, String) {
        let (scope, name) = self.target.split_once(':').unwrap_or_default();
        (SwitchScope::from_str_name(scope).unwrap_or_default().into(), name.to_owned())
    }
}

pub(super) async fn disable(viewer: Viewer, Form(fields): Form<Fields>) -> Page {
    let (scope, name) = fields.switch();
    viewer.perform(pb::DisableRequest { scope, name, note: fields.note }).await?;
    back("/switches")
}

pub(super) async fn restore(viewer: Viewer, Form(fields): Form<Fields>) -> Page {
    let (scope, name) = fields.switch();
    viewer.perform(pb::RestoreRequest { scope, name, configuration_digest: fields.digest }).await?;
    back("/switches")
}
