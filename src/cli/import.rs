//! `directory import`: principals and delegations in bulk.

use std::{
    collections::{HashMap, HashSet},
    path::Path,
};

use anyhow::{Result, anyhow};
use indicatif::ProgressBar;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Context, Exit, context::read_text, directory::Kind};
use crate::{
    model::{Error, Time},
    pb::{self, PrincipalStatus},
};

pub const FORMAT: &str = r#"Each line is one change:
  {"principal": {"id": "ana", "kind": "person", "roles": ["manager"], "attributes": {"team": "eu"}}}
  {"delegation": {"grantor": "ana", "grantee": "bot", "tools": ["*"], "expires_at": "2030-01-31T00:00:00Z"}}
  {"suspend_principal": "ana"}       or remove_principal, or reinstate_principal
  {"revoke_delegation": "ana:bot"}   or reinstate_delegation"#;

/// A chunk holds the tenant's lock while it commits, so it is kept well under the gate's limit.
const CHUNK_CHANGES: usize = 1000;
const CHUNK_BYTES: usize = 1 << 20;

// Unknown fields are refused, since a misspelt `resources` or `expires_at` would widen a delegation.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
enum Change {
    Principal {
        id: String,
        #[serde(default)]
        kind: Kind,
        #[serde(default)]
        roles: Vec<String>,
        attributes: Option<Box<RawValue>>,
    },
    Delegation {
        id: Option<String>,
        grantor: String,
        grantee: String,
        parent: Option<String>,
        tools: Vec<String>,
        #[serde(default)]
        resources: Vec<String>,
        expires_at: Option<Time>,
    },
    SuspendPrincipal(String),
    RemovePrincipal(String),
    ReinstatePrincipal(String),
    RevokeDelegation(String),
    ReinstateDelegation(String),
}

impl Change {
    /// The kind and id of the record that it changes.
    fn subject(&self) -> (&'static str, String) {
        match self {
            Self::Principal { id, .. }
            | Self::SuspendPrincipal(id)
            | Self::RemovePrincipal(id)
            | Self::ReinstatePrincipal(id) => ("principal", id.clone()),
            Self::Delegation { id, grantor, grantee, .. } => {
                ("delegation", id.clone().filter(|id| !id.is_empty()).unwrap_or_else(|| format!("{grantor}:{grantee}")))
            }
            Self::RevokeDelegation(id) | Self::ReinstateDelegation(id) => ("delegation", id.clone()),
        }
    }

    /// Gives the name of the request's field that it went into.
    fn add_to(self, request: &mut pb::UpdateDirectoryRequest) -> &'static str {
        let mut set_status = |principal, status: PrincipalStatus| {
            request.statuses.push(pb::StatusChange { principal, status: status.into() });
            "statuses"
        };
        match self {
            Self::SuspendPrincipal(id) => set_status(id, PrincipalStatus::Suspended),
            Self::RemovePrincipal(id) => set_status(id, PrincipalStatus::Removed),
            Self::ReinstatePrincipal(id) => set_status(id, PrincipalStatus::Active),
            Self::Principal { id, kind, roles, attributes } => {
                let attributes = attributes.map(|json| json.get().to_owned()).unwrap_or_default();
                request.principals.push(pb::Principal {
                    id,
                    kind: kind.into(),
                    roles,
                    attributes,
                    ..Default::default()
                });
                "principals"
            }
            Self::Delegation { id, grantor, grantee, parent, tools, resources, expires_at } => {
                let (id, parent) = (id.unwrap_or_default(), parent.unwrap_or_default());
                let link = pb::Delegation { id, grantor, grantee, parent, tools, resources, ..Default::default() };
                request.delegations.push(pb::Delegation { expires_at, ..link });
                "delegations"
            }
            Self::RevokeDelegation(id) => {
                request.revoke.push(id);
                "revoke"
            }
            Self::ReinstateDelegation(id) => {
                request.reinstate.push(id);
                "reinstate"
            }
        }
    }
}

#[derive(Default)]
struct Chunk {
    request: pb::UpdateDirectoryRequest,
    first_line: usize,
    /// The line of each item, by the request's field.
    lines: HashMap<&'static str, Vec<usize>>,
}

impl Chunk {
    /// The line that a path such as `delegations[3].tools` is about, and the rest of the path.
    fn locate<'a>(&self, path: &'a str) -> Option<(usize, &'a str)> {
        let (field, rest) = path.split_once('[')?;
        let (index, rest) = rest.split_once(']')?;
        Some((*self.lines.get(field)?.get(index.parse::<usize>().ok()?)?, rest.trim_start_matches('.')))
    }
}

/// Reads the whole file before anything is sent, so that a line that doesn't parse changes nothing.
fn chunks(file: &Path) -> Result<Vec<Chunk>> {
    let mut chunks: Vec<Chunk> = Vec::new();
    let (mut subjects, mut bytes) = (HashSet::new(), 0);
    for (number, line) in (1..).zip(read_text(file)?.lines()).filter(|(_, line)| !line.trim().is_empty()) {
        let change: Change = serde_json::from_str(line).map_err(|error| {
            let cause = error.to_string();
            let cause = cause.rsplit_once(" at line ").map_or(cause.as_str(), |(cause, _)| cause);
            anyhow!("{}:{number}:{}: {cause}\nNothing was imported. {FORMAT}", file.display(), error.column())
        })?;
        // The gate makes a request's changes in the order of its fields. So a second change of one record starts a
        // new request, or a reinstatement could undo the revocation that follows it in the file.
        let subject = change.subject();
        let full = subjects.len() == CHUNK_CHANGES || bytes + line.len() > CHUNK_BYTES;
        if chunks.is_empty() || full || subjects.contains(&subject) {
            chunks.push(Chunk { first_line: number, ..Chunk::default() });
            subjects.clear();
            bytes = 0;
        }
        subjects.insert(subject);
        bytes += line.len();
        if let Some(chunk) = chunks.last_mut() {
            chunk.lines.entry(change.add_to(&mut chunk.request)).or_default().push(number);
        }
    }
    Ok(chunks)
}

pub async fn run(context: &Context, file: &Path) -> Result<Exit> {
    let mut admin = context.client("ADMIN")?.admin();
    let chunks = chunks(file)?;
    let size = |chunk: &Chunk| chunk.lines.values().map(|lines| lines.len() as u64).sum::<u64>();
    let total = chunks.iter().map(size).sum();
    let progress = ProgressBar::new(total);
    let mut changed = 0;
    for mut chunk in chunks {
        let response = admin.update_directory(std::mem::take(&mut chunk.request)).await.map_err(|status| {
            let mut error = Error::from(status);
            let mut place = file.display().to_string();
            if let Some((line, field)) = chunk.locate(&error.field) {
                (place, error.field) = (format!("{place}:{line}"), field.to_owned());
            }
            match progress.position() {
                0 => anyhow!("{place}: {error}"),
                _ => anyhow!("{place}: {error}\nThe lines before line {} were imported.", chunk.first_line),
            }
        })?;
        changed += response.into_inner().changed;
        progress.inc(size(&chunk));
    }
    progress.finish_and_clear();
    context
        .print(&pb::UpdateDirectoryResponse { changed }, |_| format!("{total} lines imported, {changed} changes."))?;
    Ok(Exit::Done)
}
