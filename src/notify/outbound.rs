//! The gate's own requests: to webhooks, and to an identity provider.

use std::{net::IpAddr, time::Duration};

use reqwest::{Client, Url, redirect::Policy};

use crate::model::{Error, Result, limits};

pub const TIMEOUT: Duration = Duration::from_secs(10);

/// A client that goes only where it is sent.
pub fn client() -> Result<Client> {
    crate::tls::install_provider();
    let builder = Client::builder().redirect(Policy::none()).timeout(TIMEOUT);
    let built = builder.user_agent(concat!("finalgate/", env!("CARGO_PKG_VERSION"))).build();
    built.map_err(|error| Error::internal(format!("can't make an HTTP client: {error}")))
}

/// An address to which a secret may be sent. It may be a secret itself, so no error quotes it.
pub fn address(field: &str, text: &str) -> Result<Url> {
    limits::line(field, text.trim(), limits::NOTE_BYTES)?;
    let url = Url::parse(text).map_err(|error| Error::invalid(field, format!("is not a URL: {error}")))?;
    let host = url.host_str().unwrap_or_default();
    let loopback =
        host == "localhost" || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    if url.scheme() == "https" || (url.scheme() == "http" && loopback) {
        return Ok(url);
    }
    Err(Error::invalid(field, "must start with https://, or with http:// for a loopback address"))
}

/// Why a request failed, in words that hold nothing of its address or its reply.
pub fn cause(error: &reqwest::Error) -> &'static str {
    if error.is_timeout() {
        "no answer came in time"
    } else if error.is_connect() {
        "no connection could be made; check the host's name, port and certificate"
    } else {
        "the connection broke"
    }
}
