//! Commands that configure a gate, and test a configuration.

mod scenarios;

use std::{path::PathBuf, time::Duration};

use prost::Message;
use similar::TextDiff;

use super::{Context, Exit, printable, render};
use crate::{
    manifest::{Manifest, Mistake},
    model::{Error, limits},
    pb::{self, ChangeAction},
    rules::configuration,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Apply a TOML manifest of principals, delegations, tools, budgets and policy: all of it or none
    Apply {
        file: PathBuf,
        #[command(flatten)]
        mode: Mode,
        /// Also undo the suspension, removal or revocation of what the manifest lists
        #[arg(long)]
        reinstate: bool,
        /// Apply only if the scenarios under PATH pass
        #[arg(long, value_name = "PATH")]
        test: Option<PathBuf>,
    },
    /// Import and list tools, and accept changed ones
    #[command(subcommand)]
    Tools(Tools),
    /// Publish and compare policies
    #[command(subcommand)]
    Policy(Policy),
    /// Run a scenario file, or every *.test.toml under a directory; needs no server
    Test {
        path: PathBuf,
        /// Also write the results as JUnit XML
        #[arg(long, value_name = "FILE")]
        junit: Option<PathBuf>,
    },
}

#[derive(clap::Subcommand)]
pub enum Tools {
    /// Register the tools of an MCP tools/list result or an OpenAI function list
    Import {
        file: PathBuf,
        /// The connection that executes these tools
        #[arg(long)]
        connection: Option<String>,
        /// Believe the list's hints, so that a tool that calls itself read-only asks for no consent
        #[arg(long)]
        trust_hints: bool,
        #[command(flatten)]
        mode: Mode,
    },
    /// Show each tool, and how it is gated
    List,
    #[command(flatten)]
    Held(super::held::Command),
}

#[derive(clap::Subcommand)]
pub enum Policy {
    /// Validate a Cedar file against the tools, and put it in force
    Publish {
        file: PathBuf,
        #[command(flatten)]
        mode: Mode,
    },
    /// Show which recorded calls a Cedar file would answer otherwise, without publishing it
    Diff(Box<super::audit::Diff>),
}

#[derive(clap::Args)]
pub struct Mode {
    /// Check it and show the difference, but change nothing
    #[arg(long)]
    dry_run: bool,
}

impl Command {
    pub async fn run(self, context: &Context) -> anyhow::Result<Exit> {
        // A mistake's excerpt has several lines, and is already safe to print.
        self.attempt(context).await.or_else(|error| {
            eprintln!("error: {}", error.downcast::<Mistake>()?);
            Ok(Exit::Failed)
        })
    }

    async fn attempt(self, context: &Context) -> anyhow::Result<Exit> {
        match self {
            Self::Apply { file, mode, reinstate, test } => {
                let manifest = Manifest::read(&file)?;
                if let Some(path) = test {
                    scenarios::pass_first(&file, &path).await?;
                }
                apply(context, &manifest, mode, reinstate).await
            }
            Self::Tools(Tools::Import { file, connection, trust_hints, mode }) => {
                let manifest = Manifest::of_tools(&file, &connection.unwrap_or_default(), trust_hints)?;
                apply(context, &manifest, mode, false).await
            }
            Self::Tools(Tools::Held(command)) => command.run(context).await,
            Self::Tools(Tools::List) => list_tools(context).await,
            Self::Policy(Policy::Diff(diff)) => diff.run(context).await,
            Self::Policy(Policy::Publish { file, mode }) => {
                apply(context, &Manifest::of_policy(&file)?, mode, false).await
            }
            Self::Test { path, junit } => scenarios::test(context, &path, junit.as_deref()).await,
        }
    }
}

async fn apply(
    context: &Context,
    manifest: &Manifest,
    Mode { dry_run }: Mode,
    reinstate: bool,
) -> anyhow::Result<Exit> {
    let request = pb::ApplyRequest { manifest: Some(manifest.message.clone()), dry_run, reinstate };
    limits::at_most("", request.encoded_len(), limits::MESSAGE_BYTES, "bytes").map_err(|it| manifest.explain(&it))?;
    let mut admin = context.client("ADMIN")?.admin();
    let response = admin.apply(request).await.map_err(|status| {
        let error = Error::from(status.clone());
        let in_the_file = error.reason.code() == tonic::Code::InvalidArgument || !error.field.is_empty();
        if in_the_file { anyhow::Error::from(manifest.explain(&error)) } else { status.into() }
    })?;
    let mut lines: Vec<_> = response.get_ref().changes.iter().map(change).collect();
    if let Some(new) = manifest.message.policy.as_ref().filter(|_| dry_run) {
        let in_force = admin.get_configuration(pb::GetConfigurationRequest {}).await?.into_inner().configuration;
        let old = in_force.and_then(|it| it.policy).unwrap_or_default().text;
        let difference = TextDiff::configure().timeout(Duration::from_secs(1)).diff_lines(&old, new);
        let text = difference.unified_diff().missing_newline_hint(false).header("in force", "new").to_string();
        lines.extend(text.lines().map(printable));
    }
    context.print(response.get_ref(), |response| {
        let count = response.changes.iter().filter(|it| it.action() != ChangeAction::Keep).count();
        let changes = format!("{count} change{}", if count == 1 { "" } else { "s" });
        lines.push(match (count, dry_run) {
            (0, _) => "Nothing to change.".to_owned(),
            (_, true) => format!("Would make {changes}. Nothing was applied."),
            (_, false) => format!("Applied {changes}."),
        });
        lines.join("\n")
    })?;
    for warning in response.get_ref().warnings.iter().filter(|_| !context.json) {
        eprintln!("warning: {}", printable(warning));
    }
    Ok(Exit::Done)
}

fn change(change: &pb::Change) -> String {
    let sign = match change.action() {
        ChangeAction::Add => '+',
        ChangeAction::Remove => '-',
        ChangeAction::Keep => '!',
        ChangeAction::Update | ChangeAction::Unspecified => '~',
    };
    let item = format!("{sign} {} {}", change.kind, change.name);
    printable(format!("{}: {}", item.trim_end(), change.detail).trim_end_matches(": "))
}

async fn list_tools(context: &Context) -> anyhow::Result<Exit> {
    let response = context.client("ADMIN")?.admin().get_configuration(pb::GetConfigurationRequest {}).await;
    context.done(response, |response| {
        let all = response.configuration.clone().unwrap_or_default();
        let rows = all.tools.iter().map(|tool| {
            let mapping = configuration::resolved(tool, &all);
            let contract = mapping.contract.unwrap_or_default();
            let covers = |switch: &pb::Switch| match switch.scope() {
                pb::SwitchScope::Tool => switch.name == tool.name,
                pb::SwitchScope::Connection => switch.name == contract.connection_name(),
                pb::SwitchScope::Tenant | pb::SwitchScope::Unspecified => true,
            };
            let disabled = response.switches.iter().any(|switch| switch.disabled && covers(switch));
            [
                format!("{}{}", tool.name, if disabled { " (disabled)" } else { "" }),
                if contract.is_read() { "read" } else { "write" }.to_owned(),
                if contract.asks() { "always" } else { "by policy" }.to_owned(),
                contract.connection_name().to_owned(),
                mapping.groups.join(", "),
                all.revisions.get(&tool.name).map(|it| it.chars().take(12).collect()).unwrap_or_default(),
                all.owners.get(&format!("tool/{}", tool.name)).cloned().unwrap_or_default(),
            ]
        });
        render::table(["TOOL", "EFFECT", "ASKS", "CONNECTION", "GROUPS", "REVISION", "MANIFEST"], rows, "No tools.")
    })
}
