//! A server's TLS, from files that may be replaced while it runs.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use rustls::{
    RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};
use tokio_rustls::TlsAcceptor;

use super::Peer;
use crate::client::read_credential;

/// The files are read again for a new connection, but no more often than this.
const RELOAD: Duration = Duration::from_secs(1);

/// PEM files.
pub struct Certificates {
    pub chain: PathBuf,
    pub key: PathBuf,
    /// The authorities of client certificates.
    pub client_ca: Option<PathBuf>,
    /// A client may come without one.
    pub client_optional: bool,
}

pub struct Tls {
    files: Certificates,
    acceptor: TlsAcceptor,
    read_at: Instant,
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(read_credential(path)?.as_bytes()).collect();
    let all = all.with_context(|| format!("{} is not PEM", path.display()))?;
    ensure!(!all.is_empty(), "{} has no certificate", path.display());
    Ok(all)
}

impl Certificates {
    fn acceptor(&self) -> Result<TlsAcceptor> {
        let provider = Arc::new(crate::tls::provider());
        let verifier = match &self.client_ca {
            None => WebPkiClientVerifier::no_client_auth(),
            Some(path) => {
                let mut roots = RootCertStore::empty();
                for root in certificates(path)? {
                    roots.add(root).with_context(|| format!("{} has a malformed certificate", path.display()))?;
                }
                let verifier = WebPkiClientVerifier::builder_with_provider(Arc::new(roots), Arc::clone(&provider));
                if self.client_optional { verifier.allow_unauthenticated() } else { verifier }.build()?
            }
        };
        // The parser's message could quote the key.
        let key = PrivateKeyDer::from_pem_slice(read_credential(&self.key)?.as_bytes()).ok();
        let key =
            key.with_context(|| format!("{} has no private key, or only an encrypted one", self.key.display()))?;
        let mut config = (ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?)
            .with_client_cert_verifier(verifier)
            .with_single_cert(certificates(&self.chain)?, key)
            .with_context(|| format!("{} is not the key of {}", self.key.display(), self.chain.display()))?;
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(Arc::new(config).into())
    }
}

impl Tls {
    pub fn new(files: Certificates) -> Result<Self> {
        Ok(Self { acceptor: files.acceptor()?, files, read_at: Instant::now() })
    }

    /// While the files are wrong, as they can be half way through a renewal, the last good ones stand.
    pub(super) fn acceptor(&mut self) -> TlsAcceptor {
        if self.read_at.elapsed() >= RELOAD {
            self.read_at = Instant::now();
            match self.files.acceptor() {
                Ok(acceptor) => self.acceptor = acceptor,
                Err(error) => tracing::warn!(error = format!("{error:#}"), "the TLS files were not reloaded"),
            }
        }
        self.acceptor.clone()
    }
}

/// `chain` has been verified.
pub(super) fn peer(chain: Option<&[CertificateDer<'_>]>) -> Peer {
    let names =
        |leaf: webpki::EndEntityCert| leaf.valid_uri_names().chain(leaf.valid_dns_names()).map(String::from).collect();
    Peer { certified: chain.and_then(|chain| chain.first()?.try_into().ok()).map(names) }
}
