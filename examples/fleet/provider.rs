//! A local HTTP store of documents, with ETags and idempotency keys.

use std::{
    collections::HashMap,
    io,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use axum::{
    Router,
    body::Body,
    extract::{Path, State},
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
    routing::put,
};
use tokio::net::TcpListener;

pub const API_KEY: &str = "the provider's key";

#[derive(Default)]
pub struct Store {
    /// Every text that each document has had. Its ETag is their number.
    pub documents: HashMap<String, Vec<String>>,
    /// The reply to each idempotency key.
    pub replies: HashMap<String, String>,
    /// Perform the next write, and then break the connection.
    pub lose_next_reply: bool,
    pub requests: usize,
}

#[derive(Clone)]
pub struct Provider {
    pub url: String,
    store: Arc<Mutex<Store>>,
}

impl Provider {
    pub async fn start() -> io::Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let provider = Self { url: format!("http://{}", listener.local_addr()?), store: Arc::default() };
        let routes = Router::new().route("/documents/{name}", put(write)).with_state(provider.clone());
        tokio::spawn(axum::serve(listener, routes).into_future());
        Ok(provider)
    }

    pub fn store(&self) -> MutexGuard<'_, Store> {
        self.store.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

async fn write(
    State(provider): State<Provider>,
    Path(name): Path<String>,
    headers: HeaderMap,
    text: String,
) -> Response {
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
    let Store { documents, replies, lose_next_reply, requests } = &mut *provider.store();
    *requests += 1;
    if header("x-api-key") != Some(API_KEY) {
        return StatusCode::UNAUTHORIZED.into_response();
    }
    if let Some(reply) = header("idempotency-key").and_then(|key| replies.get(key)) {
        return reply.clone().into_response();
    }
    let versions = documents.entry(name).or_default();
    if header("if-match").is_some_and(|etag| etag != format!("\"{}\"", versions.len())) {
        return StatusCode::PRECONDITION_FAILED.into_response();
    }
    versions.push(text);
    let reply = format!("version {}", versions.len());
    replies.extend(header("idempotency-key").map(|key| (key.to_owned(), reply.clone())));
    if std::mem::take(lose_next_reply) {
        return Body::from_stream(tokio_stream::once(Err::<String, _>(io::Error::other("lost")))).into_response();
    }
    ([("etag", format!("\"{}\"", versions.len()))], reply).into_response()
}
