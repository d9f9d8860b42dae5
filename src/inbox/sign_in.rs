//! Signing in by a token, a one-time link or an identity provider, and out again.

use askama::Template;
use axum::{
    Form,
    extract::{Query, State},
    http::HeaderMap,
    response::{AppendHeaders, IntoResponse, Redirect},
};
use serde::Deserialize;

use super::{App, Page, Show, render, render_with, viewer::SESSION};
use crate::{
    model::{Error, Result},
    pb::{self, ErrorReason},
    service::{Caller, Operation},
};

/// Holds the seed of a sign-in that is under way at the provider, and the page to go on to.
const BEGUN: &str = "finalgate-sign-in";

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Fields {
    next: String,
    token: String,
    code: String,
    state: String,
    error: String,
}

/// A page of this gate. Browsers take `//host` and `/\host` for another site, and skip tabs and line breaks.
fn local(path: &str) -> &str {
    let plain = path.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\');
    if plain && path.starts_with('/') && !path.starts_with("//") { path } else { "/" }
}

#[derive(Template)]
#[template(path = "sign_in.html")]
struct SignIn<'a> {
    next: &'a str,
    has_provider: bool,
    error: Option<&'a Error>,
}

#[derive(Template)]
#[template(path = "link.html")]
struct Link {
    code: String,
    tenant: String,
    principal: String,
}

impl App {
    fn sign_in_page(&self, next: &str, error: Option<&Error>) -> Page {
        render_with(&SignIn { next: local(next), has_provider: self.service.site().provider.is_some(), error }, error)
    }

    fn enter(&self, session: Result<String>, next: &str) -> Page {
        match session {
            Ok(secret) => {
                let cookies = AppendHeaders([self.set_cookie(SESSION, &secret), self.set_cookie(BEGUN, "")]);
                Ok((cookies, Redirect::to(local(next))).into_response())
            }
            Err(error) => self.sign_in_page(next, Some(&error)),
        }
    }

    async fn perform<R: Operation>(&self, token: &str, request: R) -> Result<R::Response> {
        request.perform(&self.service, &Caller::parse(token.trim())?).await
    }
}

pub(super) async fn form(State(app): State<App>, Query(fields): Query<Fields>) -> Page {
    app.sign_in_page(&fields.next, None)
}

/// The browser keeps a session, never the token itself.
pub(super) async fn with_token(State(app): State<App>, Form(fields): Form<Fields>) -> Page {
    let session = app.perform(&fields.token, pb::CreateSessionRequest {}).await;
    app.enter(session.map(|session| session.secret), &fields.next)
}

/// Only offers a button, since mail scanners and chat previews fetch links.
pub(super) async fn link(State(app): State<App>, Query(Fields { code, .. }): Query<Fields>) -> Page {
    match app.perform(&code, pb::GetCallerRequest {}).await {
        Ok(who) => render(&Link { code, tenant: who.tenant, principal: who.token.unwrap_or_default().principal }),
        Err(error) if error.reason == ErrorReason::Unauthenticated => {
            let message = "the link has been used or has expired; `finalgate sign-in` makes another";
            app.sign_in_page("/", Some(&Error::new(error.reason, message)))
        }
        Err(error) => Err(error.into()),
    }
}

pub(super) async fn to_provider(State(app): State<App>, Query(Fields { next, .. }): Query<Fields>) -> Page {
    match app.service.begin_sign_in().await {
        Ok((url, seed)) => {
            let begun = app.set_cookie(BEGUN, &format!("{seed}:{}", local(&next)));
            Ok(([begun], Redirect::to(&url)).into_response())
        }
        Err(error) => app.sign_in_page(&next, Some(&error)),
    }
}

pub(super) async fn from_provider(State(app): State<App>, headers: HeaderMap, Query(fields): Query<Fields>) -> Page {
    let begun = app.cookie(&headers, BEGUN);
    let (seed, next) = begun.split_once(':').unwrap_or_default();
    if !fields.error.is_empty() {
        return app.sign_in_page(next, Some(&Error::not_entitled("the identity provider did not sign you in")));
    }
    app.enter(app.service.finish_sign_in(seed, &fields.state, &fields.code).await, next)
}

pub(super) async fn sign_out(State(app): State<App>, headers: HeaderMap) -> Page {
    match app.perform(&app.cookie(&headers, SESSION), pb::EndSessionRequest {}).await {
        Err(error) if error.reason.is_transient() => Err(error.into()),
        _ => Ok(([app.set_cookie(SESSION, "")], Redirect::to("/sign-in")).into_response()),
    }
}
