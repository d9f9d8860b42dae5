//! The cryptography behind every TLS connection that isn't the Rust client's.

use rustls::crypto::CryptoProvider;

#[expect(deprecated, reason = "ring is the provider that the other dependencies use")]
pub fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// Call this before building an HTTP client.
pub fn install_provider() {
    // This fails only if a provider is installed already.
    let _ = provider().install_default();
}
