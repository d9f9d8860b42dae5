//! The inbox, and the stream that keeps open pages up to date.

use askama::Template;
use axum::{
    extract::{Query, State},
    response::{IntoResponse, Redirect, Sse, sse::Event},
};
use futures_util::StreamExt;
use serde::Deserialize;

use super::{App, Page, Show, Viewer, arguments, render, show};
use crate::{
    pb::{self, Grant},
    service::Subject,
};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Filters {
    tool: String,
    principal: String,
    resource: String,
    cursor: String,
    /// The intent that the reviewer has just answered.
    answered: String,
}

#[derive(Template)]
#[template(path = "inbox.html")]
struct Inbox {
    viewer: Viewer,
    filters: Filters,
    page: pb::ListQuestionsResponse,
    answered: Option<pb::IntentView>,
}

impl Inbox {
    fn is_filtered(&self) -> bool {
        [&self.filters.tool, &self.filters.principal, &self.filters.resource].iter().any(|text| !text.is_empty())
    }

    fn later(&self) -> String {
        let Filters { tool, principal, resource, .. } = &self.filters;
        let cursor = &self.page.cursor;
        show::link("/", &[("tool", tool), ("principal", principal), ("resource", resource), ("cursor", cursor)])
    }
}

pub(super) async fn list(viewer: Viewer, Query(filters): Query<Filters>) -> Page {
    if let Some((path, _)) = viewer.menu().first().filter(|_| !viewer.token.has(Grant::Reviewer)) {
        return Ok(Redirect::to(path).into_response());
    }
    let [tool, principal, resource] = [&filters.tool, &filters.principal, &filters.resource].map(|it| it.trim().into());
    let request = pb::ListQuestionsRequest { limit: 0, cursor: filters.cursor.clone(), tool, principal, resource };
    let page = viewer.perform(request).await?;
    let mut answered = None;
    if !filters.answered.is_empty() {
        let review = viewer.perform(pb::GetReviewRequest { intent_id: filters.answered.clone() }).await;
        answered = review.ok().and_then(|review| review.intent);
    }
    render(&Inbox { viewer, filters, page, answered })
}

#[derive(Deserialize)]
pub(super) struct Watched {
    intent: Option<String>,
    run: Option<String>,
}

/// Each event tells a page to fetch itself again.
pub(super) async fn changes(State(app): State<App>, viewer: Viewer, Query(watched): Query<Watched>) -> Page {
    let subject = watched.intent.map(Subject::Intent).or(watched.run.map(Subject::Run)).unwrap_or(Subject::Inbox);
    let signs = app.service.changes(viewer.caller, subject).await?.take_until(app.shutdown.cancelled_owned());
    let events = signs.map(|sign| sign.map(|()| Event::default().data("changed")));
    Ok(([("x-accel-buffering", "no")], Sse::new(events)).into_response())
}
