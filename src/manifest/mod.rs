//! The TOML manifest.
