//! Pinning the server's tools, and choosing those that the agent sees.

use std::{
    collections::BTreeSet,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use rmcp::model::ErrorCode;
use serde::Deserialize;
use serde_json::json;

use super::{
    Proxy,
    calls::Params,
    wire::{Message, Object, Raw, parse, raw},
};
use crate::{
    model::Annotations,
    pb::{self, DeclaredState, ToolDefinition},
};

const MOST_TOOLS: usize = 2000;
const DECLARED_AT_ONCE: usize = 128;
const LIST_WITHIN: Duration = Duration::from_secs(60);

/// The gate's names of the tools whose definitions were the pinned ones when the server last listed them.
#[derive(Default)]
pub struct Pinned(Mutex<(u64, BTreeSet<String>)>);

impl Pinned {
    /// With how often they have been forgotten.
    fn names(&self) -> MutexGuard<'_, (u64, BTreeSet<String>)> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn forget(&self) -> u64 {
        let mut names = self.names();
        *names = (names.0 + 1, BTreeSet::new());
        names.0
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Listed {
    name: String,
    description: Option<String>,
    input_schema: Option<Raw>,
    annotations: Option<Annotations>,
}

impl Proxy {
    pub(super) async fn list_tools(&self, params: &Params) -> Message {
        let listed = async {
            let (mut result, tools) = self.survey(params).await?;
            let request = pb::ListAllowedToolsRequest { run_id: self.run_id().await?.to_owned() };
            let allowed =
                self.client.send(&request, |it| async move { self.client.gate().list_allowed_tools(it).await });
            let allowed: BTreeSet<_> = allowed.await?.tools.into_iter().map(|tool| tool.name).collect();
            let shown =
                tools.iter().filter(|(it, _)| it.state() == DeclaredState::Pinned && allowed.contains(&it.name));
            result.insert("tools".to_owned(), raw(&shown.map(|(_, tool)| tool).collect::<Vec<_>>()));
            // The list is now this run's, and changes with policy.
            result.entry("cacheScope".to_owned()).and_modify(|scope| *scope = raw(&"private"));
            result.entry("ttlMs".to_owned()).and_modify(|life| *life = raw(&0));
            anyhow::Ok(Message::result(&result))
        };
        let failure =
            |error| Message::error(ErrorCode::INTERNAL_ERROR, format!("finalgate can't list the tools: {error:#}"));
        listed.await.unwrap_or_else(failure)
    }

    /// Gives the gate's name for the tool, if the server's definition of it is the pinned one.
    pub(super) async fn pinned_tool(&self, name: &str, params: &Params) -> Result<String> {
        let name = format!("{}{name}", self.options.prefix);
        ensure!(name != ToolDefinition::resource_read(&self.options.connection).name, "the tool's name is reserved");
        if self.pinned.names().1.contains(&name) {
            return Ok(name);
        }
        let (_, tools) = self.survey(params).await?;
        usable(tools.iter().map(|(it, _)| it).find(|it| it.name == name).context("the server lists no such tool")?)
    }

    /// Gives the gate's name for reading a resource.
    pub(super) async fn pinned_read(&self) -> Result<String> {
        let read = ToolDefinition::resource_read(&self.options.connection);
        if self.pinned.names().1.contains(&read.name) {
            return Ok(read.name);
        }
        let answers = self.client.declare_tools(&self.options.connection, vec![read]).await?;
        let name = usable(answers.first().context("the gate said nothing of the tool")?)?;
        self.pinned.names().1.insert(name.clone());
        Ok(name)
    }

    /// Lists the server's tools and declares them. Gives the rest of the list's result, and each tool as written.
    async fn survey(&self, params: &Params) -> Result<(Object, Vec<(pb::DeclaredTool, Raw)>)> {
        let epoch = self.pinned.forget();
        let listed = tokio::time::timeout(LIST_WITHIN, self.every_page(params)).await;
        let (result, listed) = listed.ok().context("the server did not list its tools in time")??;

        let mut seen = BTreeSet::from([ToolDefinition::resource_read(&self.options.connection).name]);
        let (mut definitions, mut written) = (Vec::new(), Vec::new());
        for tool in listed {
            let it: Listed = parse(Some(&tool)).context("the server lists a malformed tool")?;
            let name = format!("{}{}", self.options.prefix, it.name);
            ensure!(seen.insert(name.clone()), "the server lists {name:?} twice, or the name is reserved");
            definitions.push(ToolDefinition::listed(name, it.description, it.input_schema.as_deref(), it.annotations));
            written.push(tool);
        }
        let mut answers = Vec::new();
        for some in definitions.chunks(DECLARED_AT_ONCE) {
            answers.extend(self.client.declare_tools(&self.options.connection, some.to_vec()).await?);
        }
        let mut pinned = self.pinned.names();
        for answer in &answers {
            match usable(answer) {
                // A list that a change has overtaken vouches for no later call.
                Ok(name) if pinned.0 == epoch => drop(pinned.1.insert(name)),
                Ok(_) => {}
                Err(why) => (self.options.warn)(&why.to_string()),
            }
        }
        Ok((result, answers.into_iter().zip(written).collect()))
    }

    async fn every_page(&self, params: &Params) -> Result<(Object, Vec<Raw>)> {
        // Where the protocol has no handshake, each request says in its `_meta` who is asking and in which version.
        let mut meta = params.meta.clone().unwrap_or_default();
        meta.remove("progressToken");
        let (mut request, mut tools) = (json!({"_meta": meta}), Vec::new());
        for _ in 0..MOST_TOOLS {
            let mut asked = self.server.ask("tools/list", &request).await.context("the server has gone")?;
            let reply = asked.reply().await.context("the server has gone")?;
            if let Some(error) = reply.error {
                bail!("the server answered {error}");
            }
            let mut result: Object = parse(reply.result.as_ref())?;
            tools.extend(parse::<Vec<Raw>>(result.get("tools")).context("the server's list is malformed")?);
            ensure!(tools.len() <= MOST_TOOLS, "the server lists more than {MOST_TOOLS} tools");
            match result.remove("nextCursor").filter(|cursor| !matches!(cursor.get(), "null" | "\"\"")) {
                Some(cursor) => request = json!({"_meta": meta, "cursor": cursor}),
                None => return Ok((result, tools)),
            }
        }
        bail!("the server's list has no end")
    }
}

fn usable(tool: &pb::DeclaredTool) -> Result<String> {
    ensure!(tool.state() == DeclaredState::Pinned, "the tool {:?} can't be used: {}", tool.name, tool.message);
    Ok(tool.name.clone())
}
