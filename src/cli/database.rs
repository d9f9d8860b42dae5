//! The commands that go with a gate's database and keys.

use std::env;

use anyhow::{Context as _, Result};
use serde_json::json;

use super::{
    Context, Exit,
    render::{self, Fields},
    telemetry::{Format, Telemetry},
};
use crate::{
    pb,
    rules::Keys,
    service::{self, Founding, Service},
    store::{Store, server},
};

const UNUSABLE: &str = "can't use the database of DATABASE_URL";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create or update the schema in DATABASE_URL. Any number may run at once
    Migrate {
        /// Give this existing role what `serve` needs, and no more
        #[arg(long, value_name = "ROLE")]
        grant: Vec<String>,
    },
    /// Add a tenant to DATABASE_URL
    #[command(subcommand)]
    Tenant(Tenant),
    /// Make a restored database safe: end all consent, doubt all waiting calls, and throw every tenant's kill switch
    Recover {
        /// Do it. No gate should have used the database since it was restored
        #[arg(long, required = true)]
        yes: bool,
    },
    /// Make a key for FINALGATE_KEYS, or show the keys of signed permits
    #[command(subcommand)]
    Keys(Key),
}

#[derive(clap::Subcommand)]
pub enum Tenant {
    /// Create a tenant, and print its first admin token
    Create { name: String },
}

#[derive(clap::Subcommand)]
pub enum Key {
    /// Print a new secret for FINALGATE_KEYS
    Generate,
    /// Print the JSON Web Key Set with which a provider checks permits
    Public,
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<Exit> {
        let _telemetry = Telemetry::start(tracing::Level::WARN, Format::Text)?;
        match self {
            Self::Migrate { grant } => {
                let version = server::migrate(&url()?, &grant).await.context(UNUSABLE)?;
                context.print(&json!({ "schema": version }), |_| format!("The schema is at version {version}."))?;
            }
            Self::Tenant(Tenant::Create { name }) => {
                let tokens = keyless().await?.create_tenant(Founding::admin(&name)).await?;
                let secret = tokens.first().context("the tenant has no token")?;
                context.print(&json!({ "tenant": name, "secret": secret }), |_| {
                    Fields::default().with("tenant", &name).with("admin token", secret).text()
                })?;
            }
            Self::Recover { yes: _ } => {
                let tenants = keyless().await?.recover().await?;
                let listed = tenants.iter().map(|(name, rows)| json!({ "tenant": name, "unknown": rows }));
                context.print(&json!({ "tenants": Vec::from_iter(listed) }), |_| {
                    let rows = tenants.iter().map(|(name, rows)| [name.clone(), rows.to_string()]);
                    render::table(["TENANT", "WAITING CALLS NOW UNKNOWN"], rows, "No tenants.")
                        + "\nEvery tenant is disabled. Its admin should make again any revocation that was lost, \
                           settle the unknown attempts, and then run `finalgate restore tenant`."
                })?;
            }
            Self::Keys(Key::Generate) => {
                let key = service::generate_key();
                context.print(&json!({ "key": key }), |_| key.clone())?;
            }
            Self::Keys(Key::Public) => {
                let response = context.client("WORKER")?.gate().get_permit_keys(pb::GetPermitKeysRequest {}).await;
                context.done(response, |it| it.jwks.clone())?;
            }
        }
        Ok(Exit::Done)
    }
}

fn url() -> Result<String> {
    (env::var("DATABASE_URL").ok())
        .context("DATABASE_URL is not set. To try the gate with no database of your own, use `finalgate dev --dir D`")
}

pub async fn store() -> Result<Store> {
    Store::connect(&url()?).await.context(UNUSABLE)
}

/// For work that makes and checks nothing with the gate's keys.
async fn keyless() -> Result<Service> {
    Ok(Service::new(store().await?, Keys::parse(&service::generate_key())?))
}
