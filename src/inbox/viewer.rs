//! The signed-in person, and the cookies that say who that is.

use axum::{
    extract::FromRequestParts,
    http::{HeaderMap, HeaderName, header, request::Parts},
    response::{IntoResponse, Redirect, Response},
};
use cookie::{Cookie, SameSite, time::Duration};

use super::{App, Failure, show};
use crate::{
    model::Result,
    pb::{self, ErrorReason, Grant},
    service::{Caller, Operation, Service},
};

pub(super) const SESSION: &str = "finalgate-session";

/// The path and title of each page of the menu, and the grants that have a use for it.
const MENU: [(&str, &str, &[Grant]); 6] = [
    ("/", "Inbox", &[Grant::Reviewer]),
    ("/decisions", "Decisions", &[Grant::Auditor]),
    ("/unknown", "Unknown outcomes", &[Grant::Admin, Grant::Auditor]),
    ("/tools", "Changed tools", &[Grant::Admin, Grant::Auditor]),
    ("/budgets", "Budgets", &[Grant::Admin, Grant::Auditor]),
    ("/switches", "Kill switches", &[Grant::Admin, Grant::Auditor]),
];

impl App {
    fn is_secure(&self) -> bool {
        self.service.site().url.starts_with("https:")
    }

    /// With the prefix, a browser takes the cookie from no other host of the domain.
    fn cookie_name(&self, name: &str) -> String {
        format!("{}{name}", if self.is_secure() { "__Host-" } else { "" })
    }

    pub(super) fn cookie(&self, headers: &HeaderMap, name: &str) -> String {
        let lines = headers.get_all(header::COOKIE).iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
        let (mut cookies, name) = (lines.flat_map(Cookie::split_parse_encoded).flatten(), self.cookie_name(name));
        cookies.find(|cookie| cookie.name() == name).map(|cookie| cookie.value().to_owned()).unwrap_or_default()
    }

    /// Lax, so that a link in a notification opens signed in. An empty value removes the cookie.
    pub(super) fn set_cookie(&self, name: &str, value: &str) -> (HeaderName, String) {
        let cookie = Cookie::build((self.cookie_name(name), value)).path("/").http_only(true).same_site(SameSite::Lax);
        let mut cookie = cookie.secure(self.is_secure()).build();
        cookie.set_max_age(value.is_empty().then_some(Duration::ZERO));
        (header::SET_COOKIE, cookie.encoded().to_string())
    }
}

pub(super) struct Viewer {
    service: Service,
    pub caller: Caller,
    pub token: pb::Token,
    /// Of the page that is being viewed.
    pub path: String,
}

impl Viewer {
    async fn of(app: &App, parts: &Parts) -> Result<Self> {
        let caller = Caller::parse(&app.cookie(&parts.headers, SESSION))?;
        let token = pb::GetCallerRequest {}.perform(&app.service, &caller).await?.token.unwrap_or_default();
        Ok(Self { service: app.service.clone(), caller, token, path: parts.uri.path().to_owned() })
    }

    pub async fn perform<R: Operation>(&self, request: R) -> Result<R::Response> {
        request.perform(&self.service, &self.caller).await
    }

    pub fn menu(&self) -> Vec<(&'static str, &'static str)> {
        let useful = MENU.iter().filter(|(.., grants)| grants.iter().any(|grant| self.token.has(*grant)));
        useful.map(|(path, title, _)| (*path, *title)).collect()
    }

    pub fn is_at(&self, path: &str) -> bool {
        self.path == path
    }

    pub fn is_admin(&self) -> bool {
        self.token.has(Grant::Admin)
    }

    pub fn is_auditor(&self) -> bool {
        self.token.has(Grant::Auditor)
    }
}

impl FromRequestParts<App> for Viewer {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self, Response> {
        Self::of(app, parts).await.map_err(|error| {
            if error.reason != ErrorReason::Unauthenticated || !parts.method.is_safe() {
                return Failure(error).into_response();
            }
            let here = parts.uri.path_and_query().map_or("/", |it| it.as_str());
            Redirect::to(&show::link("/sign-in", &[("next", here)])).into_response()
        })
    }
}
