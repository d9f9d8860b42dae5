//! Canonical bytes and digests.
