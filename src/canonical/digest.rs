//! SHA-256 digests, and the one that names an intent.

use std::fmt;

use serde::Serialize;
use sha2::{Digest as _, Sha256};

use crate::model::pb;

/// A SHA-256 digest. It is written as 64 lowercase hex digits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest([u8; 32]);

impl Digest {
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        Self(Sha256::digest(bytes).into())
    }

    pub fn as_bytes(&self) -> &[u8; 32] {
        &self.0
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut digits = [0; 64];
        hex::encode_to_slice(self.0, &mut digits).map_err(|_| fmt::Error)?;
        f.pad(str::from_utf8(&digits).map_err(|_| fmt::Error)?)
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

// serde_json escapes strings as RFC 8785 does, so with fields declared in sorted order it writes the canonical form
// and nothing has to be sorted.
#[derive(Serialize)]
struct Consequence<'a> {
    arguments_digest: &'a str,
    artifacts: Vec<Artifact<'a>>,
    configuration_digest: &'a str,
    intent_id: &'a str,
    mapping_revision: &'a str,
    pins: Vec<Pin<'a>>,
    run_id: &'a str,
    tenant: &'a str,
    tool: &'a str,
    version: u8,
}

#[derive(Serialize)]
struct Artifact<'a> {
    address: &'a str,
    digest: &'a str,
}

#[derive(Serialize)]
struct Pin<'a> {
    attributes_digest: &'a str,
    kind: i32,
    name: &'a str,
    resource: &'a str,
    revision: &'a str,
}

/// An intent's digest: SHA-256 over the canonical JSON of its consequence, as `docs/policies.md` gives it.
pub fn consequence_digest(consequence: &pb::Consequence) -> Digest {
    // The patterns name every field, so that one added to the proto can't be left out of the digest.
    let pb::Consequence {
        tenant,
        run_id,
        intent_id,
        tool,
        mapping_revision,
        arguments_digest,
        configuration_digest,
        artifacts,
        pins,
    } = consequence;
    let artifacts = artifacts.iter().map(|pb::Artifact { address, digest }| Artifact { address, digest }).collect();
    let pins = pins.iter().map(|pb::Pin { name, kind, resource, revision, attributes_digest }| Pin {
        attributes_digest,
        kind: *kind,
        name,
        resource,
        revision,
    });
    let form = Consequence {
        arguments_digest,
        artifacts,
        configuration_digest,
        intent_id,
        mapping_revision,
        pins: pins.collect(),
        run_id,
        tenant,
        tool,
        version: 1,
    };
    let mut text = Vec::with_capacity(768);
    #[expect(clippy::expect_used, reason = "a digest of less than the whole must never be used")]
    serde_json::to_writer(&mut text, &form).expect("strings and integers can be written to memory");
    Digest::of(text)
}
