//! The pages, rendered on the server. Each performs the service's operations as the signed-in person, and has no
//! rule of its own.

mod arguments;
mod decisions;
mod guard;
mod intent;
mod operate;
mod questions;
mod show;
mod sign_in;
mod timeline;
mod viewer;

use std::sync::LazyLock;

use askama::Template;
use axum::{
    Router,
    extract::DefaultBodyLimit,
    http::{StatusCode, header},
    middleware,
    response::{Html, IntoResponse, Response},
    routing::{get, post},
};
use tokio_util::sync::CancellationToken;

use self::{show::Show, viewer::Viewer};
use crate::{
    canonical::Digest,
    http,
    model::{Error, limits},
    pb::ErrorReason,
    service::Service,
};

const STYLE: &str = include_str!("assets/inbox.css");
const SCRIPT: &str = include_str!("assets/inbox.js");
const ICON: &str = include_str!("assets/icon.svg");

/// In each asset's address, so that a browser can keep it for good.
static VERSION: LazyLock<String> =
    LazyLock::new(|| Digest::of([STYLE, SCRIPT, ICON].concat()).to_string().chars().take(12).collect());

#[derive(Clone)]
struct App {
    service: Service,
    shutdown: CancellationToken,
}

pub fn router(service: Service, shutdown: CancellationToken) -> Router {
    let asset = |kind: &'static str, text: &'static str| {
        get(async move || {
            ([(header::CONTENT_TYPE, kind), (header::CACHE_CONTROL, "max-age=31536000, immutable")], text)
        })
    };
    // A form sends up to three bytes for each of the arguments'.
    let whole_arguments = DefaultBodyLimit::max(4 * limits::PAYLOAD_BYTES);
    let app = App { service, shutdown };
    Router::new()
        .route("/", get(questions::list))
        .route("/changes", get(questions::changes))
        .route("/intents/{id}", get(intent::show))
        .route("/intents/{id}/answer", post(intent::answer))
        .route("/intents/{id}/edit", get(intent::editor).post(intent::edit).layer(whole_arguments))
        .route("/intents/{id}/revoke", post(intent::revoke))
        .route("/intents/{id}/settle", post(operate::settle))
        .route("/runs/{id}", get(timeline::show))
        .route("/unknown", get(operate::unknown))
        .route("/tools", get(operate::tools).post(operate::accept_tool))
        .route("/budgets", get(operate::budgets).post(operate::answer_increase))
        .route("/switches", get(operate::switches))
        .route("/switches/disable", post(operate::disable))
        .route("/switches/restore", post(operate::restore))
        .route("/decisions", get(decisions::list))
        .route("/decisions/{id}", get(decisions::show))
        .route("/sign-in", get(sign_in::form).post(sign_in::with_token))
        .route("/sign-in/link", get(sign_in::link))
        .route("/sign-in/provider", get(sign_in::to_provider))
        .route("/sign-in/callback", get(sign_in::from_provider))
        .route("/sign-out", post(sign_in::sign_out))
        .route("/assets/inbox.css", asset("text/css; charset=utf-8", STYLE))
        .route("/assets/inbox.js", asset("text/javascript; charset=utf-8", SCRIPT))
        .route("/assets/icon.svg", asset("image/svg+xml", ICON))
        .fallback(async || Failure(Error::new(ErrorReason::NotFound, "there is no such page")))
        .layer(middleware::from_fn_with_state(app.clone(), guard::protect))
        .with_state(app)
}

type Page = Result<Response, Failure>;

fn render(template: &impl Template) -> Page {
    let html = template.render().map_err(|error| Error::internal(format!("a page can't be rendered: {error}")))?;
    Ok(Html(html).into_response())
}

/// A page shown again with the error that its form met, under that error's status.
fn render_with(template: &impl Template, error: Option<&Error>) -> Page {
    Ok((error.map_or(StatusCode::OK, http::status), render(template)?).into_response())
}

#[derive(Template)]
#[template(path = "failure.html")]
struct Failure(Error);

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl Failure {
    fn heading(&self) -> &'static str {
        match http::status(&self.0) {
            StatusCode::NOT_FOUND => "Not found",
            StatusCode::FORBIDDEN => "Not allowed",
            StatusCode::UNAUTHORIZED => "Not signed in",
            _ if self.0.reason.is_transient() => "Try again in a moment",
            _ => "That didn't work",
        }
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        if self.0.reason == ErrorReason::Internal {
            tracing::error!(error = %self.0, "a page failed");
        }
        (http::status(&self.0), Html(self.render().unwrap_or_default())).into_response()
    }
}
