//! Bearer tokens. Only the digest of a secret is stored.

use super::{Command, caller::Credential, directory};
use crate::{
    canonical::Digest,
    model::{Error, Result, limits},
    pb::{
        CreateTokenResponse, ErrorReason, Grant, PrincipalStatus, RevokeTokenRequest, RevokeTokenResponse, Token,
        TokenRow, log_entry::Event,
    },
    rules::state::{Tx, keys},
};

pub struct CreateToken {
    pub token: Token,
    /// Random, and made outside the rules.
    pub secret: String,
}

impl CreateToken {
    fn check(&self, tx: &Tx) -> Result<()> {
        let token = &self.token;
        limits::name("principal", &token.principal)?;
        limits::at_most("grants", token.grants.len(), limits::LIST_ITEMS, "items")?;
        let known = |grant: &i32| Grant::try_from(*grant).is_ok_and(|grant| grant != Grant::Unspecified);
        if token.grants.is_empty() || !token.grants.iter().all(known) {
            return Err(Error::invalid("grants", "needs one or more known grants"));
        }
        for (field, names, grant) in
            [("connections", &token.connections, Grant::Adapter), ("sources", &token.sources, Grant::Source)]
        {
            limits::names(field, names)?;
            if names.is_empty() == token.has(grant) {
                return Err(Error::invalid(
                    field,
                    format!("must be given with {}, and only with it", grant.as_str_name()),
                ));
            }
        }
        if !token.workload.is_empty() {
            limits::line("workload", &token.workload, limits::VALUE_BYTES)?;
            Credential::of(token)
                .ok_or_else(|| Error::invalid("workload", "must be certificate:NAME or jwt:SUBJECT"))?;
        }
        if token.expires_at.is_some_and(|expiry| expiry <= tx.now()) {
            return Err(Error::invalid("expires_at", "has passed"));
        }
        Ok(())
    }

    pub(super) fn create(&self, tx: &mut Tx) -> Result<CreateTokenResponse> {
        self.check(tx)?;
        self.store(tx, TokenRow::default())
    }

    /// `row` says whether the token is temporary, and what it ends with.
    pub(super) fn store(&self, tx: &mut Tx, row: TokenRow) -> Result<CreateTokenResponse> {
        let principal = directory::principal(tx, &self.token.principal).map_err(|error| error.at("principal"))?;
        if principal.status() != PrincipalStatus::Active {
            return Err(Error::wrong_state("is suspended or removed").at("principal"));
        }
        let token = Token { id: tx.new_id(), revoked: false, created_at: Some(tx.now()), ..self.token.clone() };
        let key = keys::token(&token.id);
        let (secret, secret_digest) = match Credential::of(&token) {
            Some(credential) => (credential.word(), Vec::new()),
            None => (&*self.secret, Digest::of(&self.secret).as_bytes().to_vec()),
        };
        tx.insert(
            &key,
            TokenRow { token: Some(token.clone()), secret_digest, generation: principal.generation, ..row },
        );
        tx.log(Event::Token(token.clone()));
        Ok(CreateTokenResponse { secret: format!("fg.{}.{}.{secret}", tx.tenant, token.id), token: Some(token) })
    }
}

impl Command for CreateToken {
    type Output = CreateTokenResponse;

    fn run(&self, tx: &mut Tx, _: &Token) -> Result<CreateTokenResponse> {
        self.create(tx).map_err(|error| error.at("token"))
    }
}

impl Command for RevokeTokenRequest {
    type Output = RevokeTokenResponse;
    const AFFIRMS: bool = true;

    fn run(&self, tx: &mut Tx, _: &Token) -> Result<RevokeTokenResponse> {
        let key = keys::token(&self.id);
        // The id is not echoed: it may be a whole token, pasted by mistake.
        let row = tx.copy(&key).ok_or_else(|| Error::new(ErrorReason::NotFound, "there is no such token").at("id"))?;
        let token = Token { revoked: true, ..row.token.clone().unwrap_or_default() };
        tx.change(&key, TokenRow { token: Some(token.clone()), ..row }, Event::Token(token.clone()));
        Ok(RevokeTokenResponse { token: Some(token) })
    }
}
