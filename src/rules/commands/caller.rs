//! Who a request says that it is from, and the check of that against the token's row.

use std::{hash::Hash, sync::Arc};

use crate::{
    canonical::Digest,
    model::{Error, Result, Time, text::words},
    pb::{ErrorReason, Grant, Token, TokenRow},
    rules::{life::authority, state::Tx},
};

/// A bearer token as presented: `fg.TENANT.ID.PROOF`. Nothing is known of it until a batch authenticates it.
#[derive(Clone)]
pub struct Caller {
    pub tenant: String,
    pub token_id: String,
    proof: Proof,
    /// The trace that the request belongs to, or empty.
    pub trace_id: String,
}

#[derive(Clone, Hash)]
pub enum Proof {
    Secret(Digest),
    /// The names in a credential that the gate has verified.
    Workload {
        credential: Credential,
        names: Arc<[String]>,
        expires_at: Option<Time>,
    },
}

/// What a workload shows in place of a secret.
#[derive(Clone, Copy, Hash)]
pub enum Credential {
    Certificate,
    Jwt,
}

impl Credential {
    /// It starts a token's `workload`, and stands where another token has its secret.
    pub fn word(self) -> &'static str {
        match self {
            Self::Certificate => "certificate",
            Self::Jwt => "jwt",
        }
    }

    /// The name that a credential of this kind must have to use the token.
    fn name_in(self, token: &Token) -> Option<&str> {
        token.workload.strip_prefix(self.word())?.strip_prefix(':').filter(|name| !name.is_empty())
    }

    pub(super) fn of(token: &Token) -> Option<Self> {
        [Self::Certificate, Self::Jwt].into_iter().find(|credential| credential.name_in(token).is_some())
    }
}

fn unauthenticated() -> Error {
    Error::new(ErrorReason::Unauthenticated, "the token is missing, unknown, expired or revoked")
}

impl Caller {
    /// For a token that has a secret.
    pub fn parse(token: &str) -> Result<Self> {
        Self::proved(token, |secret| Ok(Proof::Secret(Digest::of(secret))))
    }

    /// `prove` is given what follows the token's id.
    pub fn proved(token: &str, prove: impl FnOnce(&str) -> Result<Proof>) -> Result<Self> {
        let mut parts = token.strip_prefix("fg.").ok_or_else(unauthenticated)?.splitn(3, '.');
        let mut part = || parts.next().ok_or_else(unauthenticated);
        let (tenant, id, rest) = (part()?, part()?, part()?);
        super::tenants::check_name(tenant).map_err(|_| unauthenticated())?;
        Ok(Self { tenant: tenant.to_owned(), token_id: id.to_owned(), proof: prove(rest)?, trace_id: String::new() })
    }

    /// The same for two requests only if they would authenticate alike.
    pub fn identity(&self) -> impl Hash {
        (&self.tenant, &self.token_id, &self.proof)
    }

    fn holds(&self, tx: &mut Tx, row: &TokenRow) -> bool {
        match &self.proof {
            Proof::Secret(digest) => row.secret_digest == digest.as_bytes(),
            Proof::Workload { credential, names, expires_at } => {
                credential.name_in(row.token()).is_some_and(|bound| names.iter().any(|name| name == bound))
                    && expires_at.is_none_or(|expiry| tx.before(expiry))
            }
        }
    }

    /// Runs `then` with the caller's token, if that is valid now and has one of `grants`. No grants means any.
    pub fn act<T>(&self, tx: &mut Tx, grants: &[Grant], then: impl FnOnce(&mut Tx, &Token) -> Result<T>) -> Result<T> {
        let row = authority::valid_token(tx, &self.token_id).filter(|row| self.holds(tx, row));
        let row = row.ok_or_else(unauthenticated)?;
        if !grants.is_empty() && !grants.iter().any(|grant| row.token().has(*grant)) {
            let names: Vec<_> = grants.iter().map(words).collect();
            return Err(Error::new(ErrorReason::GrantMissing, format!("this needs the {} grant", names.join(" or "))));
        }
        tx.actor.clone_from(&row.token().principal);
        tx.trace_id.clone_from(&self.trace_id);
        then(tx, row.token())
    }
}
