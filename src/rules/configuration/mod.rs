//! What a manifest makes of a configuration.
