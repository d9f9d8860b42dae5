//! The pages, HTTP/JSON and notifications, over HTTP. `tests/browser` drives the pages in Chromium.

mod json;
mod operate;
mod pages;
mod questions;
mod sessions;
mod webhooks;

use finalgate::notify::outbound;
use reqwest::{RequestBuilder, header::HeaderMap};

use crate::gate::prelude::*;

pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: String,
}

impl Reply {
    pub async fn to(request: RequestBuilder) -> Self {
        let response = request.send().await.unwrap();
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        Self { status, headers, body: response.text().await.unwrap() }
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    /// The page's words, without its markup.
    pub fn text(&self) -> String {
        let pieces = self.body.split('<').filter_map(|piece| Some(piece.split_once('>')?.1));
        pieces.collect::<String>().split_whitespace().collect::<Vec<_>>().join(" ")
    }

    #[track_caller]
    pub fn says(&self, status: u16, words: &str) -> &Self {
        assert!(self.status == status && self.text().contains(words), "{} {}", self.status, self.text());
        self
    }
}

/// What a browser would send, with a session's cookie once it has one.
#[derive(Clone)]
pub struct Visitor {
    pub http: reqwest::Client,
    pub url: String,
    pub cookie: String,
}

impl Visitor {
    pub fn new(url: &str) -> Self {
        Self { http: outbound::client().unwrap(), url: url.to_owned(), cookie: String::new() }
    }

    pub async fn signed_in(url: &str, token: &str) -> Self {
        let visitor = Self::new(url);
        let reply = visitor.post("/sign-in", &[("token", token)]).await;
        assert_eq!(reply.status, 303, "{}", reply.text());
        Self { cookie: reply.header("set-cookie").split(';').next().unwrap().to_owned(), ..visitor }
    }

    pub async fn reviewer(world: &World) -> Self {
        Self::signed_in(&world.url, &world.tokens[2]).await
    }

    pub fn request(&self, path: &str) -> RequestBuilder {
        self.http.get(format!("{}{path}", self.url)).header("cookie", &self.cookie)
    }

    pub async fn get(&self, path: &str) -> Reply {
        Reply::to(self.request(path)).await
    }

    pub fn form(&self, path: &str, fields: &[(&str, &str)]) -> RequestBuilder {
        self.http.post(format!("{}{path}", self.url)).header("cookie", &self.cookie).form(fields)
    }

    pub async fn post(&self, path: &str, fields: &[(&str, &str)]) -> Reply {
        Reply::to(self.form(path, fields).header("sec-fetch-site", "same-origin")).await
    }

    pub async fn is_signed_in(&self) -> bool {
        !self.get("/").await.header("location").starts_with("/sign-in")
    }
}

pub async fn shop() -> Shop {
    Shop::open(World::new().await, json!({}), json!({})).await
}

pub fn page_of(intent: &pb::PrepareResponse) -> String {
    format!("/intents/{}", intent.intent_id)
}
