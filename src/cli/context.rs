//! What every command shares: the connection, the output format and the exit codes.

use std::{env, io::Write};

use anyhow::Context as _;
use serde::Serialize;

use crate::Client;

/// Wrong usage is 2, which clap gives.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Done = 0,
    Failed = 1,
    Denied = 3,
    Pending = 4,
}

#[derive(clap::Args)]
pub struct Context {
    /// Print the response as proto JSON
    #[arg(long, global = true)]
    pub json: bool,
}

impl Context {
    /// Connects with `FINALGATE_TOKEN` or, if that is unset, with the token that `dev` wrote for `role`.
    pub fn client(&self, role: &str) -> anyhow::Result<Client> {
        let url = env::var("FINALGATE_URL").context("FINALGATE_URL is not set")?;
        let token = env::var("FINALGATE_TOKEN")
            .or_else(|_| env::var(format!("FINALGATE_{role}_TOKEN")))
            .context("FINALGATE_TOKEN is not set")?;
        Ok(Client::new(&url, &token)?)
    }

    /// Prints `response` as proto JSON if that was asked for, and otherwise what `for_people` makes of it.
    pub fn print<T: Serialize>(&self, response: &T, for_people: impl FnOnce(&T) -> String) -> anyhow::Result<()> {
        let text = if self.json { serde_json::to_string_pretty(response)? } else { for_people(response) };
        Ok(writeln!(std::io::stdout(), "{}", text.trim_end())?)
    }
}
