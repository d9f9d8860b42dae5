//! Searching the decisions, with a chart of denials by reason, and reading one.

use askama::Template;
use axum::extract::{Path, Query};
use serde::Deserialize;

use super::{
    Page, Show, Viewer,
    arguments::{self, Arguments},
    render, show,
};
use crate::{
    model::{Error, Result, Span},
    pb::{self, EntryKind, Facet, Outcome, Reason},
    rules::verdict,
};

/// The value and the label of each choice of how far back to look.
const PERIODS: [(&str, &str); 5] =
    [("", "Last 24 hours"), ("1h", "Last hour"), ("7d", "Last 7 days"), ("30d", "Last 30 days"), ("all", "All time")];

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Search {
    tool: String,
    principal: String,
    resource: String,
    run: String,
    outcome: String,
    reason: String,
    period: String,
    /// The start of the period in seconds since the Unix epoch, which a cursor holds still.
    since: Option<i64>,
    cursor: String,
}

fn named<E: Into<i32>>(field: &str, name: &str, parse: fn(&str) -> Option<E>) -> Result<Vec<i32>> {
    if name.is_empty() {
        return Ok(Vec::new());
    }
    parse(name).map(|value| vec![value.into()]).ok_or_else(|| Error::invalid(field, "is not known"))
}

impl Search {
    fn filter(&self) -> Result<pb::Filter> {
        let since = match (self.since, self.period.as_str()) {
            (Some(seconds), _) => Some(seconds),
            (None, "all") => None,
            (None, period) => {
                let length = Span::parse(if period.is_empty() { "24h" } else { period });
                let length = length.ok_or_else(|| Error::invalid("period", format!("must be {}", Span::SPELLING)))?;
                Some((show::now().as_micros() - length.as_micros()) / 1_000_000)
            }
        };
        let given = |text: &str| Some(text.trim()).filter(|it| !it.is_empty()).map(String::from).into_iter().collect();
        Ok(pb::Filter {
            kinds: vec![EntryKind::Decision.into()],
            tools: given(&self.tool),
            principals: given(&self.principal),
            resources: given(&self.resource),
            runs: given(&self.run),
            outcomes: named("outcome", &self.outcome, Outcome::from_str_name)?,
            reasons: named("reason", &self.reason, Reason::from_str_name)?,
            since: since.map(crate::model::Time::seconds),
            ..Default::default()
        })
    }

    fn link(&self, reason: &str, since: &str, cursor: &str) -> String {
        let Self { tool, principal, resource, run, outcome, period, .. } = self;
        let kept = [("tool", tool), ("principal", principal), ("resource", resource), ("run", run)];
        let kept = kept.into_iter().chain([("outcome", outcome), ("period", period)]).map(|(name, it)| (name, &**it));
        let query: Vec<_> = kept.chain([("reason", reason), ("since", since), ("cursor", cursor)]).collect();
        show::link("/decisions", &query)
    }
}

fn selected(chosen: &str, option: &str) -> &'static str {
    if chosen == option { "selected" } else { "" }
}

struct Bar {
    label: String,
    link: String,
    denials: u64,
    /// Of the longest bar.
    percent: u64,
}

#[derive(Template)]
#[template(path = "decisions.html")]
struct Decisions {
    viewer: Viewer,
    search: Search,
    entries: Vec<pb::Entry>,
    older: Option<String>,
    bars: Vec<Bar>,
    /// The period was too long to count at once.
    partial: bool,
}

fn bars(search: &Search, mut counts: Vec<pb::Count>) -> Vec<Bar> {
    counts.sort_by_key(|count| std::cmp::Reverse(count.entries));
    let most = counts.first().map_or(1, |count| count.entries.max(1));
    let bar = |count: &pb::Count| {
        let name = count.values.first()?;
        let label = show::capitalized(&show::words(Reason::from_str_name(name)?));
        let percent = (count.entries * 100).div_ceil(most);
        Some(Bar { label, link: search.link(name, "", ""), denials: count.entries, percent })
    };
    counts.iter().filter_map(bar).collect()
}

pub(super) async fn list(viewer: Viewer, Query(search): Query<Search>) -> Page {
    let filter = search.filter()?;
    let since = filter.since.map(|since| (since.as_micros() / 1_000_000).to_string()).unwrap_or_default();
    let denials = Some(pb::Filter { outcomes: vec![Outcome::Deny.into()], reasons: Vec::new(), ..filter.clone() });
    let cursor = search.cursor.clone();
    let (page, counted) = tokio::try_join!(
        viewer.perform(pb::ListEntriesRequest { filter: Some(filter), limit: 0, cursor, newest_first: true }),
        viewer.perform(pb::CountEntriesRequest {
            filter: denials,
            by: vec![Facet::Reason.into()],
            cursor: String::new()
        }),
    )?;
    let older = (!page.cursor.is_empty()).then(|| search.link(&search.reason, &since, &page.cursor));
    let (bars, partial) = (bars(&search, counted.counts), !counted.cursor.is_empty());
    render(&Decisions { viewer, search, entries: page.entries, older, bars, partial })
}

#[derive(Template)]
#[template(path = "decision.html")]
struct Explained<'a> {
    viewer: Viewer,
    entry: &'a pb::Entry,
    decision: &'a pb::Decision,
    case: &'a pb::Case,
    reasons: Vec<pb::Obstacle>,
    rules: &'a [pb::RuleText],
    arguments: Option<Arguments>,
}

pub(super) async fn show(viewer: Viewer, Path(id): Path<String>) -> Page {
    let explained = viewer.perform(pb::ExplainRequest { id: id.clone() }).await?;
    let entry = &explained.entry.unwrap_or_default();
    let decision = entry.decision().ok_or_else(|| Error::not_found("decision", &id))?;
    let reasons = decision.findings.iter().map(verdict::obstacle).collect();
    let arguments = explained.arguments.as_deref().map(arguments::lay_out);
    render(&Explained { viewer, entry, decision, case: decision.case(), reasons, rules: &explained.rules, arguments })
}
