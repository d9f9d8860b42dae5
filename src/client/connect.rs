//! Reaching a gate, and telling it who calls.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use tonic::{
    Request, Status,
    metadata::AsciiMetadataValue,
    service::Interceptor,
    transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity},
};

use crate::model::{Error, Result};

/// A connection with a call in flight is pinged this often, and dropped if the answer takes as long again.
const KEEP_ALIVE: Duration = Duration::from_secs(10);
const JWT_KEPT_FOR: Duration = Duration::from_secs(1);

/// The files with which a client checks the gate, and proves who it is.
#[derive(Clone, Debug, Default)]
pub struct Security {
    /// The authority of the gate's certificate, in PEM. Without it, the system's are trusted.
    pub ca_file: Option<PathBuf>,
    /// A client certificate and its key, in PEM.
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    /// A workload's JWT, for a token that is bound to one. It is read again as it is renewed.
    pub jwt_file: Option<PathBuf>,
}

/// A PEM file or a JWT.
pub fn read_credential(path: &Path) -> Result<String> {
    let unreadable = |error| Error::invalid("", format!("can't read {}: {error}", path.display()));
    Ok(fs::read_to_string(path).map_err(unreadable)?.trim_start_matches('\u{feff}').to_owned())
}

impl Security {
    /// From `FINALGATE_CA_FILE`, `FINALGATE_CERT_FILE`, `FINALGATE_KEY_FILE` and `FINALGATE_JWT_FILE`.
    pub fn from_variables(variable: impl Fn(&str) -> Option<String>) -> Self {
        let file = |name| variable(name).filter(|path| !path.is_empty()).map(PathBuf::from);
        Self {
            ca_file: file("FINALGATE_CA_FILE"),
            cert_file: file("FINALGATE_CERT_FILE"),
            key_file: file("FINALGATE_KEY_FILE"),
            jwt_file: file("FINALGATE_JWT_FILE"),
        }
    }

    pub fn from_env() -> Self {
        Self::from_variables(|name| std::env::var(name).ok())
    }

    fn tls(&self) -> Result<ClientTlsConfig> {
        let config = match &self.ca_file {
            Some(path) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(read_credential(path)?)),
            None => ClientTlsConfig::new().with_native_roots(),
        };
        match (&self.cert_file, &self.key_file) {
            (Some(cert), Some(key)) => {
                Ok(config.identity(Identity::from_pem(read_credential(cert)?, read_credential(key)?)))
            }
            (None, None) => Ok(config),
            _ => Err(Error::invalid("", "a client certificate and its key must be given together")),
        }
    }

    /// A channel to `http://HOST:PORT`, `https://HOST:PORT` or `unix:PATH`. It connects at the first call, and again
    /// whenever the connection is lost.
    pub fn channel(&self, url: &str) -> Result<Channel> {
        let malformed =
            || Error::invalid("url", format!("{url:?} is not http://HOST:PORT, https://HOST:PORT or unix:PATH"));
        let endpoint = Endpoint::from_shared(url.to_owned()).map_err(|_| malformed())?;
        let endpoint = match url.split_once(':') {
            Some(("https", _)) => (endpoint.tls_config(self.tls()?))
                .map_err(|error| Error::invalid("", format!("TLS can't be set up: {}", super::retry::root(&error))))?,
            Some(("http", _)) if self.ca_file.is_some() || self.cert_file.is_some() => {
                return Err(Error::invalid("url", "must start with https://, since a certificate was given"));
            }
            Some(("http" | "unix", _)) => endpoint,
            _ => return Err(malformed()),
        };
        let endpoint = endpoint.http2_keep_alive_interval(KEEP_ALIVE).keep_alive_timeout(KEEP_ALIVE);
        Ok(endpoint.connect_timeout(Duration::from_secs(5)).connect_lazy())
    }
}

/// Adds the `authorization` header, and any `traceparent`.
#[derive(Clone, Debug)]
pub struct Bearer {
    token: AsciiMetadataValue,
    jwt: Option<Arc<Jwt>>,
    pub(super) traceparent: Option<AsciiMetadataValue>,
}

#[derive(Debug)]
struct Jwt {
    file: PathBuf,
    header: Mutex<Option<(Instant, AsciiMetadataValue)>>,
}

fn secret(text: &str) -> Result<AsciiMetadataValue> {
    let mut header: AsciiMetadataValue =
        text.parse().map_err(|_| Error::invalid("token", "has a character that no token has"))?;
    header.set_sensitive(true);
    Ok(header)
}

impl Bearer {
    pub(super) fn new(token: &str, jwt_file: Option<&Path>) -> Result<Self> {
        let token = token.trim();
        let file = jwt_file.filter(|_| token.ends_with(".jwt"));
        let jwt = file.map(|file| Arc::new(Jwt { file: file.to_owned(), header: Mutex::default() }));
        Ok(Self { token: secret(&format!("Bearer {token}"))?, jwt, traceparent: None })
    }

    fn authorization(&self) -> Result<AsciiMetadataValue> {
        let Some(jwt) = &self.jwt else { return Ok(self.token.clone()) };
        let mut kept = jwt.header.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, header)) = kept.as_ref().filter(|(read_at, _)| read_at.elapsed() < JWT_KEPT_FOR) {
            return Ok(header.clone());
        }
        let header =
            secret(&format!("{}.{}", self.token.to_str().unwrap_or_default(), read_credential(&jwt.file)?.trim()))?;
        Ok(kept.insert((Instant::now(), header)).1.clone())
    }
}

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        request.metadata_mut().insert("authorization", self.authorization()?);
        if let Some(traceparent) = &self.traceparent {
            request.metadata_mut().insert("traceparent", traceparent.clone());
        }
        Ok(request)
    }
}
