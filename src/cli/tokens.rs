//! Bearer tokens.

use anyhow::Result;

use super::{
    Context, Exit,
    context::all_pages,
    render::{self, Fields, words},
    values,
};
use crate::{
    model::Time,
    pb::{self, Grant},
};

const GRANTS: &[(&str, Grant)] = &[
    ("worker", Grant::Worker),
    ("adapter", Grant::Adapter),
    ("reviewer", Grant::Reviewer),
    ("source", Grant::Source),
    ("directory", Grant::Directory),
    ("auditor", Grant::Auditor),
    ("admin", Grant::Admin),
];

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a token for a principal. Its secret is shown only this once
    Create {
        principal: String,
        /// A power of the token. None includes another
        #[arg(long = "grant", value_name = "GRANT", required = true, value_delimiter = ',')]
        #[arg(value_parser = values::one_of(GRANTS))]
        grants: Vec<Grant>,
        /// A connection of the adapter grant; * matches any text
        #[arg(long = "connection", value_name = "NAME")]
        connections: Vec<String>,
        /// A source of the source grant; * matches any text
        #[arg(long = "source", value_name = "NAME")]
        sources: Vec<String>,
        /// When it ends [default: never]
        #[arg(long, value_name = "TIME", value_parser = values::moment)]
        expires: Option<Time>,
        /// In place of a secret, take a client certificate with this name, or a JWT with this subject
        #[arg(long, value_name = "certificate:NAME|jwt:SUBJECT", default_value = "", hide_default_value = true)]
        workload: String,
    },
    /// List the tokens that are not revoked
    List,
    /// Revoke a token for good
    Revoke {
        /// The token's id, not its secret
        id: String,
    },
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<Exit> {
        let mut admin = context.client("ADMIN")?.admin();
        match self {
            Self::Create { principal, grants, connections, sources, expires, workload } => {
                let grants = grants.into_iter().map(Into::into).collect();
                let token = pb::Token {
                    principal,
                    grants,
                    connections,
                    sources,
                    expires_at: expires,
                    workload,
                    ..Default::default()
                };
                context.done(admin.create_token(pb::CreateTokenRequest { token: Some(token) }).await, |it| {
                    (Fields::default().each("id", it.token.iter().map(|token| &token.id)))
                        .each("grants", it.token.iter().map(powers))
                        .with("secret", &it.secret)
                        .text()
                })
            }
            Self::List => {
                let tokens = all_pages(async |cursor| {
                    let page = admin.list_tokens(pb::ListTokensRequest { cursor }).await?.into_inner();
                    Ok((page.tokens, page.cursor))
                });
                context.print(&pb::ListTokensResponse { tokens: tokens.await?, cursor: String::new() }, |it| {
                    let row =
                        |it: &pb::Token| [it.id.clone(), it.principal.clone(), powers(it), render::time(it.expires_at)];
                    render::table(["ID", "PRINCIPAL", "GRANTS", "EXPIRES"], it.tokens.iter().map(row), "No tokens.")
                })?;
                Ok(Exit::Done)
            }
            Self::Revoke { id } => {
                context.done(admin.revoke_token(pb::RevokeTokenRequest { id }).await, |_| "Revoked.".to_owned())
            }
        }
    }
}

fn powers(token: &pb::Token) -> String {
    let power = |grant| match grant {
        Grant::Adapter => format!("adapter ({})", token.connections.join(" ")),
        Grant::Source => format!("source ({})", token.sources.join(" ")),
        grant => words(grant),
    };
    render::noted(token.grants().map(power).collect::<Vec<_>>().join(", "), &token.workload)
}
