//! Principals and delegations, one at a time.

use std::path::PathBuf;

use anyhow::Result;

use super::{
    Context, Exit, import,
    render::{Fields, words},
    values,
};
use crate::{
    model::Time,
    pb::{self, PrincipalKind, PrincipalStatus},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Add, show, suspend or remove a person, agent or service
    #[command(subcommand)]
    Principal(Principal),
    /// Let one principal act for another, or stop it
    #[command(subcommand)]
    Delegation(Delegation),
    /// Keep many principals and delegations in step
    #[command(subcommand)]
    Directory(Directory),
}

#[derive(Clone, Copy, Default, clap::ValueEnum, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    #[default]
    Person,
    Agent,
    Service,
}

impl From<Kind> for i32 {
    fn from(kind: Kind) -> Self {
        match kind {
            Kind::Person => PrincipalKind::Person.into(),
            Kind::Agent => PrincipalKind::Agent.into(),
            Kind::Service => PrincipalKind::Service.into(),
        }
    }
}

#[derive(clap::Subcommand)]
pub enum Principal {
    /// Add a principal, or replace its kind, roles and attributes with these
    Set {
        id: String,
        #[arg(long, value_enum, default_value_t)]
        kind: Kind,
        /// A role. One held for a single customer or resource is ROLE:SCOPE
        #[arg(long = "role", value_name = "ROLE")]
        roles: Vec<String>,
        /// A JSON object, for policy to read
        #[arg(long, value_name = "JSON")]
        attributes: Option<String>,
    },
    /// Show a principal
    Show { id: String },
    /// Stop a principal from acting and from being acted for
    Suspend { id: String },
    /// As `suspend`, for one who has left
    Remove { id: String },
    /// Make a principal active again. Its earlier tokens and approvals stay dead
    Reinstate { id: String },
}

/// What a delegation covers.
#[derive(clap::Args)]
pub struct Scope {
    /// A tool that it covers; * matches any text
    #[arg(long = "tool", value_name = "NAME", required = true)]
    tools: Vec<String>,
    /// A resource that it covers; * matches any text [default: all]
    #[arg(long = "resource", value_name = "NAME")]
    resources: Vec<String>,
    /// When it ends [default: never]
    #[arg(long, value_name = "TIME", value_parser = values::moment)]
    expires: Option<Time>,
}

impl From<Scope> for pb::Delegation {
    fn from(Scope { tools, resources, expires }: Scope) -> Self {
        Self { tools, resources, expires_at: expires, ..Default::default() }
    }
}

#[derive(clap::Subcommand)]
pub enum Delegation {
    /// Add a delegation, or replace the one of its id
    Set {
        grantor: String,
        grantee: String,
        /// [default: GRANTOR:GRANTEE]
        #[arg(long)]
        id: Option<String>,
        /// The delegation through which the grantor itself acts
        #[arg(long, value_name = "ID")]
        parent: Option<String>,
        #[command(flatten)]
        scope: Scope,
    },
    /// Revoke a delegation, and with it every link below
    Revoke { id: String },
    /// Put a revoked delegation back in force. Earlier approvals stay dead
    Reinstate { id: String },
}

#[derive(clap::Subcommand)]
pub enum Directory {
    /// Make the changes in a JSON Lines file, in chunks
    #[command(after_help = import::FORMAT)]
    Import {
        /// The file, or - for standard input
        file: PathBuf,
    },
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<Exit> {
        let mut admin = context.client("ADMIN")?.admin();
        let mut update = pb::UpdateDirectoryRequest::default();
        let status = |principal, status: PrincipalStatus| pb::StatusChange { principal, status: status.into() };
        match self {
            Self::Directory(Directory::Import { file }) => return import::run(context, &file).await,
            Self::Principal(Principal::Show { id }) => {
                let response = admin.get_principal(pb::GetPrincipalRequest { id }).await;
                return context.done(response, |it| it.principal.iter().map(describe).collect());
            }
            Self::Principal(Principal::Set { id, kind, roles, attributes }) => {
                let attributes = attributes.unwrap_or_default();
                update.principals.push(pb::Principal {
                    id,
                    kind: kind.into(),
                    roles,
                    attributes,
                    ..Default::default()
                });
            }
            Self::Principal(Principal::Suspend { id }) => update.statuses.push(status(id, PrincipalStatus::Suspended)),
            Self::Principal(Principal::Remove { id }) => update.statuses.push(status(id, PrincipalStatus::Removed)),
            Self::Principal(Principal::Reinstate { id }) => update.statuses.push(status(id, PrincipalStatus::Active)),
            Self::Delegation(Delegation::Set { grantor, grantee, id, parent, scope }) => {
                let (id, parent) = (id.unwrap_or_default(), parent.unwrap_or_default());
                update.delegations.push(pb::Delegation { id, grantor, grantee, parent, ..scope.into() });
            }
            Self::Delegation(Delegation::Revoke { id }) => update.revoke.push(id),
            Self::Delegation(Delegation::Reinstate { id }) => update.reinstate.push(id),
        }
        let said =
            |it: &pb::UpdateDirectoryResponse| if it.changed == 0 { "It was already so." } else { "Done." }.into();
        context.done(admin.update_directory(update).await, said)
    }
}

fn describe(principal: &pb::Principal) -> String {
    let kind = if principal.kind() == PrincipalKind::Unspecified { PrincipalKind::Person } else { principal.kind() };
    (Fields::default().with("principal", &principal.id).with("kind", words(kind)))
        .with("status", words(principal.status()))
        .each("role", &principal.roles)
        .with("attributes", &principal.attributes)
        .with("managed by", &principal.owner)
        .text()
}
