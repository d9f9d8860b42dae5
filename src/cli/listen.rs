//! The flags that say where a server listens, and whom it trusts.

use std::{net::SocketAddr, path::PathBuf};

use anyhow::{Context as _, Result, ensure};
use tokio::net::TcpListener;

use super::inbox::Pages;
use crate::{
    net::{Certificates, Listener, Tls},
    service::Site,
};

#[derive(clap::Args)]
pub struct Listen {
    /// The address to listen on, or unix:PATH. Port 0 picks a free one
    #[arg(long, value_name = "ADDR", env = "FINALGATE_LISTEN", default_value = "127.0.0.1:7420")]
    listen: String,
    /// Allow traffic with no TLS beyond loopback, since a proxy or a mesh encrypts it
    #[arg(long, env = "FINALGATE_BEHIND_TLS_PROXY")]
    pub behind_tls_proxy: bool,
    /// Serve /metrics, /readyz and /healthz on this address, with no TLS and no token
    #[arg(long, value_name = "ADDR", env = "FINALGATE_METRICS")]
    metrics: Option<String>,
    #[command(flatten)]
    pages: Pages,
}

#[derive(Default, clap::Args)]
pub struct TlsFiles {
    /// Speak TLS with this certificate chain, in PEM. The files are read again when they are renewed
    #[arg(long, value_name = "FILE", env = "FINALGATE_TLS_CERT", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key
    #[arg(long, value_name = "FILE", env = "FINALGATE_TLS_KEY", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Demand a client certificate from one of these authorities
    #[arg(long, value_name = "FILE", env = "FINALGATE_TLS_CLIENT_CA", requires = "tls_cert")]
    tls_client_ca: Option<PathBuf>,
    /// Also let in clients with no certificate, such as browsers
    #[arg(long, env = "FINALGATE_TLS_CLIENT_OPTIONAL", requires = "tls_client_ca")]
    tls_client_optional: bool,
}

pub struct Ports {
    pub main: Listener,
    pub monitor: Option<TcpListener>,
}

impl From<TcpListener> for Ports {
    fn from(listener: TcpListener) -> Self {
        Self { main: listener.into(), monitor: None }
    }
}

impl Listen {
    pub fn site(&self, ports: &Ports) -> Result<Site> {
        let url = ports.main.url()?;
        self.pages.site(match ports.main {
            Listener::Unix(..) => String::new(),
            Listener::Tcp(_) if self.behind_tls_proxy => url.replacen("http", "https", 1),
            _ => url,
        })
    }

    pub async fn bind(&self, files: TlsFiles) -> Result<Ports> {
        let TlsFiles { tls_cert, tls_key, tls_client_ca: client_ca, tls_client_optional: client_optional } = files;
        let files = tls_cert.zip(tls_key).map(|(chain, key)| Certificates { chain, key, client_ca, client_optional });
        let main = self.bind_main(files.map(Tls::new).transpose()?).await?;
        let monitor = match &self.metrics {
            Some(address) => {
                Some(TcpListener::bind(address).await.with_context(|| format!("can't listen on {address}"))?)
            }
            None => None,
        };
        Ok(Ports { main, monitor })
    }

    async fn bind_main(&self, tls: Option<Tls>) -> Result<Listener> {
        let failed = || format!("can't listen on {}", self.listen);
        if let Some(path) = self.listen.strip_prefix("unix:") {
            ensure!(tls.is_none(), "a Unix socket takes no TLS");
            return Listener::unix(path.strip_prefix("//").unwrap_or(path).as_ref()).with_context(failed);
        }
        let addresses: Vec<SocketAddr> = tokio::net::lookup_host(&self.listen).await.with_context(failed)?.collect();
        ensure!(
            tls.is_some() || self.behind_tls_proxy || addresses.iter().all(|address| address.ip().is_loopback()),
            "{} is not a loopback address, so tokens would cross the network in the clear. Give `serve` --tls-cert and \
             --tls-key, or put a TLS proxy in front and add --behind-tls-proxy",
            self.listen
        );
        let listener = TcpListener::bind(addresses.as_slice()).await.with_context(failed)?;
        Ok(match tls {
            Some(tls) => Listener::Tls(listener, Box::new(tls)),
            None => listener.into(),
        })
    }
}
