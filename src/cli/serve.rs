//! Running a gate or a relay.

use std::env;

use anyhow::{Context as _, Result, bail};
use axum::Router;
use serde_json::json;
use tokio::{
    signal::unix::{SignalKind, signal},
    task::JoinHandle,
};
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::Level;

use super::{
    Context, Exit, database,
    listen::{Listen, Ports, TlsFiles},
    telemetry::{Format, Telemetry},
};
use crate::{
    client::Security,
    grpc,
    http::monitor,
    net::Listener,
    notify::outbound,
    relay::Relay,
    rules::Keys,
    service::{Service, workloads::Issuer},
};

#[derive(clap::Args)]
pub struct Serve {
    #[command(flatten)]
    listen: Listen,
    #[command(flatten)]
    tls: TlsFiles,
    /// Be a relay to the gate at this URL, with no keys and no database
    #[arg(long, value_name = "URL", env = "FINALGATE_UPSTREAM")]
    #[arg(conflicts_with_all = ["jwt_issuer", "oidc_issuer", "tls_client_ca"])]
    upstream: Option<String>,
    /// Accept workloads' JWTs whose `iss` is this
    #[arg(long, value_name = "ISS", env = "FINALGATE_JWT_ISSUER", requires = "jwt_keys")]
    jwt_issuer: Option<String>,
    /// The issuer's JSON Web Key Set: a file, or a URL
    #[arg(long, value_name = "FILE|URL", env = "FINALGATE_JWT_KEYS", requires = "jwt_issuer")]
    jwt_keys: Option<String>,
    /// The `aud` that those JWTs must have
    #[arg(long, value_name = "AUD", env = "FINALGATE_JWT_AUDIENCE", default_value = "finalgate")]
    jwt_audience: String,
    /// The form of the log on standard error
    #[arg(long, value_name = "FORMAT", env = "FINALGATE_LOG_FORMAT", default_value = "json")]
    log_format: Format,
}

impl Serve {
    pub async fn run(self, context: &Context) -> Result<Exit> {
        let _telemetry = Telemetry::start(Level::INFO, self.log_format)?;
        let server = match self.upstream.clone() {
            Some(upstream) => self.relay(upstream.trim()).await?,
            None => self.gate().await?,
        };
        let stop = stop_signal()?;
        tracing::info!(url = server.url, metrics = server.monitor, version = env!("CARGO_PKG_VERSION"), "listening");
        // A server doesn't stop because nobody reads its output.
        let addresses = json!({ "url": server.url, "metrics": server.monitor });
        let _ = context.print(&addresses, |_| format!("listening on {}", server.url));
        server
            .serve_until(async {
                stop.await;
                Ok(Exit::Done)
            })
            .await
    }

    async fn gate(self) -> Result<Server> {
        let Ok(keys) = env::var("FINALGATE_KEYS") else {
            bail!("FINALGATE_KEYS is not set. Make a key with `finalgate keys generate`, and give it to every replica")
        };
        let keys = Keys::parse(&keys).context("FINALGATE_KEYS is wrong")?;
        let ports = self.listen.bind(self.tls).await?;
        let site = self.listen.site(&ports)?;
        let mut service = Service::new(database::store().await?, keys).with_site(site);
        if let Some(url) = env::var("FINALGATE_AUDIT_DATABASE_URL").ok().filter(|url| !url.is_empty()) {
            service = service.with_audit_database(&url).context("FINALGATE_AUDIT_DATABASE_URL")?;
        }
        if let Some((issuer, keys)) = self.jwt_issuer.zip(self.jwt_keys) {
            service = service.with_issuer(Issuer::new(issuer, self.jwt_audience, keys).await?);
        }
        Server::gate(service, ports)
    }

    async fn relay(self, upstream: &str) -> Result<Server> {
        if upstream.starts_with("http:") && !self.listen.behind_tls_proxy {
            outbound::address("--upstream", upstream)?;
        }
        let relay = Relay::new(Security::from_env().channel(upstream).context("--upstream")?);
        let probed = relay.clone();
        let probes = |shutdown| monitor::probes(move || probed.clone().is_ready(), shutdown);
        Server::start(self.listen.bind(self.tls).await?, probes, |listener, shutdown| relay.serve(listener, shutdown))
    }
}

/// A gate or a relay that is taking calls. Dropping it tells it to stop.
pub struct Server {
    pub url: String,
    monitor: Option<String>,
    task: JoinHandle<crate::model::Result<()>>,
    stop: DropGuard,
}

impl Server {
    pub fn gate(service: Service, ports: Ports) -> Result<Self> {
        let monitored = service.clone();
        let serve = move |listener, shutdown: CancellationToken| async move {
            let serving = async {
                let _stops_the_background = shutdown.drop_guard_ref();
                grpc::serve(service.clone(), listener, shutdown.clone()).await
            };
            tokio::join!(serving, service.run_background(shutdown.clone())).0
        };
        Self::start(ports, |shutdown| monitor::of_gate(monitored, shutdown), serve)
    }

    fn start<F: Future<Output = crate::model::Result<()>> + Send + 'static>(
        ports: Ports,
        monitor: impl FnOnce(CancellationToken) -> Router,
        serve: impl FnOnce(Listener, CancellationToken) -> F,
    ) -> Result<Self> {
        let (url, stop) = (ports.main.url()?, CancellationToken::new());
        let address = ports.monitor.as_ref().map(|listener| listener.local_addr()).transpose()?;
        if let Some(listener) = ports.monitor {
            // It answers for as long as the process lives, so that a probe sees the drain.
            tokio::spawn(axum::serve(listener, monitor(stop.clone())).into_future());
        }
        let task = tokio::spawn(serve(ports.main, stop.clone()));
        Ok(Self { url, monitor: address.map(|address| format!("http://{address}")), task, stop: stop.drop_guard() })
    }

    /// Serves until `end` is ready, and then finishes the calls under way.
    pub async fn serve_until<T>(mut self, end: impl Future<Output = Result<T>>) -> Result<T> {
        let outcome = tokio::select! {
            outcome = end => outcome,
            stopped = &mut self.task => {
                stopped??;
                bail!("the server stopped by itself")
            }
        };
        drop(self.stop);
        self.task.await??;
        outcome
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
