//! Changed tool definitions that wait for an admin.

use anyhow::Result;
use similar::TextDiff;

use super::{
    Context, Exit,
    context::all_pages,
    printable,
    render::{self, Fields},
};
use crate::pb;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the changed definitions that workers have declared, each as a difference from the pinned one
    Held,
    /// Put a held definition in force. The tool keeps its contract
    Accept(Seen),
    /// Drop a held definition, and keep the pinned one
    Discard(Seen),
}

#[derive(clap::Args)]
pub struct Seen {
    name: String,
    /// The digest that `tools held` showed
    #[arg(long)]
    digest: String,
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<Exit> {
        let mut admin = context.client("ADMIN")?.admin();
        let discard = matches!(self, Self::Discard(_));
        if let Self::Accept(Seen { name, digest }) | Self::Discard(Seen { name, digest }) = self {
            return context.done(admin.accept_tool(pb::AcceptToolRequest { name, digest, discard }).await, |it| {
                let changes = it.changes.iter().map(|change| format!("{}: {}", change.name, change.detail));
                Fields::default().each("tool", changes).each("warning", &it.warnings).text()
            });
        }
        let tools = all_pages(async |cursor| {
            let page = admin.list_held_tools(pb::ListHeldToolsRequest { cursor }).await?.into_inner();
            Ok((page.tools, page.cursor))
        });
        context.print(&pb::ListHeldToolsResponse { tools: tools.await?, cursor: String::new() }, |it| {
            let shown: Vec<_> = it.tools.iter().map(describe).collect();
            if shown.is_empty() { "No changed definition is waiting.".to_owned() } else { shown.join("\n") }
        })?;
        Ok(Exit::Done)
    }
}

fn describe(held: &pb::HeldTool) -> String {
    let (Some(pinned), Some(proposed)) = (&held.pinned, &held.proposed) else { return String::new() };
    let trusted = pinned.trust_hints && pinned.hints != proposed.hints;
    let heading = (Fields::default().with("tool", &pinned.name).with("digest", &held.digest))
        .with("declared", format!("by {} at {}", held.declared_by, render::time(held.declared_at)))
        .each("warning", trusted.then_some("its hints are trusted, so accepting can change whether it asks"));
    let (old, new) = (lines(pinned), lines(proposed));
    heading.text() + &TextDiff::from_lines(&old, &new).unified_diff().header("pinned", "declared").to_string()
}

fn lines(tool: &pb::ToolDefinition) -> String {
    let schema: serde_json::Value = serde_json::from_str(&tool.input_schema).unwrap_or_default();
    let part = |label: &str, text: &str| -> String {
        text.split('\n').map(|line| format!("{label:<12} {}\n", printable(line))).collect()
    };
    part("description", &tool.description)
        + &part("hints", &tool.hints.join(", "))
        + &part("schema", &format!("{schema:#}"))
}
