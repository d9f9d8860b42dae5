//! Running a gate, and the commands that go with its database and keys.

use std::{env, net::SocketAddr};

use anyhow::{Context as _, Result, bail};
use serde_json::json;
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
    task::JoinHandle,
};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{Context, Exit, inbox::Pages, render::Fields, telemetry::Telemetry};
use crate::{
    grpc, pb,
    rules::Keys,
    service::{self, Founding, Service, Site},
    store::Store,
};

pub const LOG_FILTER: &str = "warn,finalgate=info";

#[derive(clap::Args)]
pub struct Listen {
    /// The address to listen on. Port 0 picks a free one
    #[arg(long, value_name = "ADDR", env = "FINALGATE_LISTEN", default_value = "127.0.0.1:7420")]
    listen: String,
    /// Allow an address other than loopback, since a proxy in front encrypts the traffic
    #[arg(long)]
    behind_tls_proxy: bool,
    #[command(flatten)]
    pages: Pages,
}

impl Listen {
    pub fn site(&self, listener: &TcpListener) -> Result<Site> {
        let scheme = if self.behind_tls_proxy { "https" } else { "http" };
        self.pages.site(format!("{scheme}://{}", listener.local_addr()?))
    }

    pub async fn bind(&self) -> Result<TcpListener> {
        let failed = || format!("can't listen on {}", self.listen);
        let addresses: Vec<SocketAddr> = tokio::net::lookup_host(&self.listen).await.with_context(failed)?.collect();
        if !self.behind_tls_proxy && !addresses.iter().all(|address| address.ip().is_loopback()) {
            bail!(
                "{} is not a loopback address, and the gate has no TLS: tokens would cross the network in the clear. \
                 Put a TLS proxy in front of it, and add --behind-tls-proxy",
                self.listen
            );
        }
        TcpListener::bind(addresses.as_slice()).await.with_context(failed)
    }
}

/// A gate that is taking calls. Dropping it tells it to stop.
pub struct Gate {
    pub url: String,
    server: JoinHandle<Result<()>>,
    stop: DropGuard,
}

impl Gate {
    pub fn start(service: Service, listener: TcpListener) -> Result<Self> {
        let url = format!("http://{}", listener.local_addr()?);
        let stop = CancellationToken::new();
        let shutdown = stop.clone();
        let server = tokio::spawn(async move {
            let serving = async {
                let _stops_the_background = shutdown.drop_guard_ref();
                grpc::serve(service.clone(), listener, shutdown.clone()).await
            };
            Ok(tokio::join!(serving, service.run_background(shutdown.clone())).0?)
        });
        Ok(Self { url, server, stop: stop.drop_guard() })
    }

    /// Serves until `end` is ready, and then finishes the calls under way.
    pub async fn serve_until<T>(mut self, end: impl Future<Output = Result<T>>) -> Result<T> {
        let outcome = tokio::select! {
            outcome = end => outcome,
            stopped = &mut self.server => return stopped?.and_then(|()| bail!("the gate stopped by itself")),
        };
        drop(self.stop);
        self.server.await?.and(outcome)
    }
}

/// Waits for SIGTERM or SIGINT. Neither ends the process once this has been called.
pub fn stop_signal() -> Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run the gate on DATABASE_URL, with the keys in FINALGATE_KEYS
    Serve(Listen),
    /// Add a tenant to DATABASE_URL
    #[command(subcommand)]
    Tenant(Tenant),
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
        match self {
            Self::Serve(listen) => {
                let _telemetry = Telemetry::start(LOG_FILTER)?;
                let (keys, listener) = (keys()?, listen.bind().await?);
                let site = listen.site(&listener)?;
                let mut service = Service::new(store().await?, keys).with_site(site);
                if let Some(url) = env::var("FINALGATE_AUDIT_DATABASE_URL").ok().filter(|url| !url.is_empty()) {
                    service = service.with_audit_database(&url).context("FINALGATE_AUDIT_DATABASE_URL")?;
                }
                let gate = Gate::start(service, listener)?;
                let stop = stop_signal()?;
                // A server doesn't stop because nobody reads its output.
                let _ = context.print(&json!({ "url": gate.url }), |_| format!("listening on {}", gate.url));
                gate.serve_until(async {
                    stop.await;
                    Ok(())
                })
                .await?;
            }
            Self::Tenant(Tenant::Create { name }) => {
                let _telemetry = Telemetry::start("warn")?;
                let keys = keys()?;
                let tokens = Service::new(store().await?, keys).create_tenant(Founding::admin(&name)).await?;
                let secret = tokens.first().context("the tenant has no token")?;
                context.print(&json!({ "tenant": name, "secret": secret }), |_| {
                    Fields::default().with("tenant", &name).with("admin token", secret).text()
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

fn keys() -> Result<Keys> {
    let Ok(text) = env::var("FINALGATE_KEYS") else {
        bail!("FINALGATE_KEYS is not set. Make a key with `finalgate keys generate`, and give it to every replica")
    };
    Keys::parse(&text).context("FINALGATE_KEYS is wrong")
}

async fn store() -> Result<Store> {
    let Ok(url) = env::var("DATABASE_URL") else {
        bail!("DATABASE_URL is not set. To try the gate with no database of your own, use `finalgate dev --dir D`")
    };
    Store::connect(&url).await.context("can't use the database of DATABASE_URL")
}
