//! What `mcp` and `exec` share: finding the gate, and naming the run.

use std::{
    collections::HashMap,
    io::{self, Write},
    path::PathBuf,
};

use anyhow::{Context as _, Result};

use super::{Context, printable, read_text, runs::Mandate};
use crate::{Client, client::Security};

#[derive(clap::Args)]
pub struct Worker {
    /// Take FINALGATE_URL and the worker's token from this file, such as the D/env of `finalgate dev --dir D`
    #[arg(long, value_name = "FILE")]
    pub env: Option<PathBuf>,
    /// Join this run, in place of starting one
    #[arg(long, conflicts_with_all = ["requester", "delegation", "purpose"])]
    pub run: Option<String>,
    #[command(flatten)]
    pub mandate: Mandate,
}

impl Worker {
    /// The lines `NAME=value` of the file.
    pub fn variables(&self) -> Result<HashMap<String, String>> {
        let text = self.env.as_deref().map(read_text).transpose()?.unwrap_or_default();
        let pairs = text.lines().filter_map(|line| line.trim().trim_start_matches("export ").split_once('='));
        Ok(pairs
            .map(|(name, value)| (name.trim().to_owned(), value.trim().trim_matches(['"', '\'']).to_owned()))
            .collect())
    }

    pub fn client(&self, context: &Context) -> Result<Client> {
        let Some(file) = &self.env else { return context.client("WORKER") };
        let variables = self.variables()?;
        let find = |name: &str| variables.get(name).with_context(|| format!("{} has no line {name}=…", file.display()));
        let token = find("FINALGATE_WORKER_TOKEN").or_else(|missing| find("FINALGATE_TOKEN").or(Err(missing)))?;
        let security = Security::from_variables(|name| variables.get(name).cloned());
        Ok(Client::secured(find("FINALGATE_URL")?, token, &security)?)
    }
}

/// Standard output belongs to the protocol, or to the command.
pub fn warn(text: &str) {
    text.lines().for_each(|line| drop(writeln!(io::stderr(), "finalgate: {}", printable(line))));
}
