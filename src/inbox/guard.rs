//! What a browser is told of every page, and the refusal of requests that another site made it send.

use axum::{
    extract::{Request, State},
    http::{HeaderMap, HeaderValue},
    middleware::Next,
    response::{IntoResponse, Response},
};

use super::{App, Failure};
use crate::model::Error;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

const HEADERS: [(&str, &str); 6] = [
    ("content-security-policy", POLICY),
    ("cache-control", "no-store"),
    // With "no-referrer" a browser would also hide the origin of the pages' own forms.
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
];

/// No page can set these headers. A request with neither is refused, and so is one from a sibling domain or from
/// another port, which a SameSite cookie would let through.
fn is_from_here(headers: &HeaderMap, site: &str) -> bool {
    match (headers.get("sec-fetch-site"), headers.get("origin")) {
        (Some(from), _) => from == "same-origin",
        (None, Some(origin)) => !site.is_empty() && origin == site,
        (None, None) => false,
    }
}

pub(super) async fn protect(State(app): State<App>, request: Request, next: Next) -> Response {
    let mut response = if request.method().is_safe() || is_from_here(request.headers(), &app.service.site().url) {
        next.run(request).await
    } else {
        Failure(Error::not_entitled("the form was not sent from one of this gate's pages")).into_response()
    };
    for (name, value) in HEADERS {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}
