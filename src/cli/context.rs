//! What every command shares: the connection, the output format and the exit codes.

use std::{
    env,
    io::{self, Write},
};

use anyhow::Context as _;
use serde::Serialize;

use crate::{Client, client::Security, pb};
pub use crate::{
    manifest::files::{open, read_text},
    model::text::printable,
};

/// Wrong usage is 2, which clap gives.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Done = 0,
    Failed = 1,
    Denied = 3,
    Pending = 4,
}

impl Exit {
    /// Anything but a plain allow or a plain pending is a denial.
    pub fn of(verdict: Option<&pb::Verdict>) -> Self {
        match verdict.map(pb::Verdict::outcome) {
            Some(pb::Outcome::Allow) => Self::Done,
            Some(pb::Outcome::Pending) => Self::Pending,
            _ => Self::Denied,
        }
    }
}

#[derive(clap::Args)]
pub struct Context {
    /// Print the response as proto JSON
    #[arg(long, global = true, display_order = 100)]
    pub json: bool,
}

impl Context {
    /// Connects with `FINALGATE_TOKEN` or, if that is unset, with the token that `dev` wrote for `role`.
    pub fn client(&self, role: &str) -> anyhow::Result<Client> {
        let url = env::var("FINALGATE_URL")
            .ok()
            .context("FINALGATE_URL is not set. For a gate run by `dev --dir D`: set -a; . D/env; set +a")?;
        let token = (["FINALGATE_TOKEN", &format!("FINALGATE_{role}_TOKEN")].into_iter().find_map(env::var_os))
            .context("FINALGATE_TOKEN is not set")?;
        let client = Client::secured(url.trim(), &token.to_string_lossy(), &Security::from_env())?;
        Ok(client.in_trace(&env::var("TRACEPARENT").unwrap_or_default()))
    }

    /// Prints `response` as proto JSON if that was asked for, and otherwise what `for_people` makes of it.
    pub fn print<T: Serialize>(&self, response: &T, for_people: impl FnOnce(&T) -> String) -> anyhow::Result<()> {
        if self.json {
            return print_json(&serde_json::to_string_pretty(response)?);
        }
        print_line(for_people(response).trim_end())
    }

    /// Prints the reply of an RPC that succeeds or fails, and decides nothing.
    pub fn done<T: Serialize>(
        &self,
        reply: tonic::Result<tonic::Response<T>>,
        for_people: impl FnOnce(&T) -> String,
    ) -> anyhow::Result<Exit> {
        self.print(reply?.get_ref(), for_people).map(|()| Exit::Done)
    }
}

/// Unlike `println!`, doesn't panic on a closed pipe.
pub fn print_line(text: &str) -> anyhow::Result<()> {
    Ok(writeln!(io::stdout(), "{text}")?)
}

/// JSON may leave unescaped some characters that a terminal obeys.
pub fn print_json(json: &str) -> anyhow::Result<()> {
    print_line(&json.lines().map(printable).collect::<Vec<_>>().join("\n"))
}

/// The items of every page of a list. `page` takes a cursor, and gives items and the next cursor.
pub async fn all_pages<T>(
    mut page: impl AsyncFnMut(String) -> anyhow::Result<(Vec<T>, String)>,
) -> anyhow::Result<Vec<T>> {
    let (mut all, mut cursor) = page(String::new()).await?;
    while !cursor.is_empty() {
        let (items, next) = page(cursor).await?;
        all.extend(items);
        cursor = next;
    }
    Ok(all)
}
