//! Checkpoints in the signed-note format, and the keys that sign and verify them.

use ed25519_dalek::{Signer as _, SigningKey};
use signed_note::{Note, NoteError, Signature, StandardVerifier, Verifier, VerifierList};

use super::tree::Hash;
use crate::model::{Error, Result};

/// A tree that a trusted key has signed.
#[derive(Clone, Debug, PartialEq)]
pub struct Checkpoint {
    pub origin: String,
    pub size: u64,
    pub root: Hash,
}

/// Public keys. Each is named for the origin of one tenant's log, and vouches for no other.
pub struct PublicKeys(VerifierList);

impl PublicKeys {
    pub fn new(keys: &[String]) -> Result<Self> {
        let mut keys: Vec<_> = keys.iter().map(|key| key.trim()).collect();
        keys.sort_unstable();
        keys.dedup();
        let parse = |key| match StandardVerifier::new(key) {
            Ok(verifier) => Ok(Box::new(verifier) as Box<dyn Verifier>),
            Err(error) => Err(Error::invalid("key", format!("{error}: expected finalgate/TENANT+ID+KEY"))),
        };
        Ok(Self(VerifierList::new(keys.into_iter().map(parse).collect::<Result<_>>()?)))
    }

    /// Checks the signatures of a note. How an editor or a shell has ended its lines makes no difference.
    pub fn open(&self, note: &str) -> Result<Checkpoint> {
        let refuse = |cause: &str| Error::invalid("checkpoint", cause);
        let text: String = note.trim().lines().flat_map(|line| [line.trim(), "\n"]).collect();
        let note = Note::from_bytes(text.as_bytes())
            .map_err(|_| refuse("is not a signed note: an origin, a size, a hash, an empty line and signatures"))?;
        let (signatures, _) = note.verify(&self.0).map_err(|error| match error {
            NoteError::UnverifiedNote => refuse("is signed by none of the trusted keys"),
            _ => refuse("has a signature that is not valid"),
        })?;
        let body = tlog_tiles::Checkpoint::from_reader(&mut note.text(), false)
            .map_err(|_| refuse("is a signed note of something else"))?;
        if !signatures.iter().any(|signature| signature.name() == body.origin()) {
            return Err(refuse("is of another log than the key that signed it"));
        }
        Ok(Checkpoint { origin: body.origin().to_owned(), size: body.size(), root: *body.hash() })
    }
}

/// The gate's signing keys, the active one first. All of them sign, so that whoever trusts an old key can follow the
/// log while a new one is brought in.
pub struct Signers(pub Vec<SigningKey>);

impl Signers {
    pub fn public_bytes(&self) -> Vec<Vec<u8>> {
        self.0.iter().map(|key| key.verifying_key().to_bytes().to_vec()).collect()
    }

    pub fn verifier_keys(&self, tenant: &str) -> Vec<String> {
        self.0.iter().map(|key| verifier_key(tenant, key)).collect()
    }

    pub fn sign(&self, tenant: &str, size: u64, root: Hash) -> Result<String> {
        let text = format!("{}\n{size}\n{root}\n", origin(tenant));
        let sign = |key: &SigningKey| {
            let id = StandardVerifier::new(&verifier_key(tenant, key)).ok()?.key_id();
            Signature::new(origin(tenant), id, key.sign(text.as_bytes()).to_vec()).ok()
        };
        (self.0.iter().map(sign).collect::<Option<Vec<_>>>())
            .and_then(|signatures| String::from_utf8(Note::new(text.as_bytes(), &signatures).ok()?.to_bytes()).ok())
            .ok_or_else(|| Error::internal("the checkpoint could not be signed"))
    }
}

fn verifier_key(tenant: &str, key: &SigningKey) -> String {
    signed_note::new_ed25519_verifier_key(&origin(tenant), &key.verifying_key())
}

/// The name of a log, and of its keys.
fn origin(tenant: &str) -> String {
    format!("finalgate/{tenant}")
}
