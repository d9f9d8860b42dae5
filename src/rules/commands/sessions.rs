//! Signing browsers in. A session is a short-lived token, so every rule about tokens holds for it, on every replica.
//! A sign-in link's code is one too, with no grants: all that it can do is become a session.

use super::{Command, directory::FOUNDING, tokens::CreateToken};
use crate::{
    model::{Error, Result, Span},
    pb::{
        CreateTokenResponse, EndSessionRequest, EndSessionResponse, ErrorReason, GetCallerRequest, GetCallerResponse,
        Grant, PrincipalKind, PrincipalStatus, Token, TokenRow, log_entry::Event,
    },
    rules::state::{Tx, keys},
};

const SESSION_LIFE: Span = Span::seconds(8 * 3600);
const LINK_LIFE: Span = Span::seconds(15 * 60);
/// What the pages can use. A session carries no other grant.
const GRANTS: [Grant; 3] = [Grant::Reviewer, Grant::Auditor, Grant::Admin];

/// Makes a temporary token for the holder of `parent`, whose id is empty if a provider vouched for them.
fn issue(tx: &mut Tx, parent: &Token, grants: &[Grant], life: Span, secret: &str) -> Result<CreateTokenResponse> {
    let end = tx.now() + life;
    let token = Token {
        principal: parent.principal.clone(),
        grants: grants.iter().map(|grant| (*grant).into()).collect(),
        expires_at: Some(parent.expires_at.map_or(end, |expiry| expiry.min(end))),
        ..Token::default()
    };
    let row = TokenRow { temporary: true, parent: parent.id.clone(), ..TokenRow::default() };
    CreateToken { token, secret: secret.to_owned() }.store(tx, row)
}

fn end(tx: &mut Tx, token: &Token) {
    tx.delete(&keys::token(&token.id));
    tx.log(Event::Token(Token { revoked: true, ..token.clone() }));
}

fn row(tx: &mut Tx, id: &str) -> TokenRow {
    tx.copy(&keys::token(id)).unwrap_or_default()
}

fn no_renewal() -> Error {
    Error::not_entitled("a session can't make another; sign in again")
}

/// Holds a random secret, as do the other ways in.
pub struct CreateLink(pub String);

impl Command for CreateLink {
    type Output = CreateTokenResponse;

    fn run(&self, tx: &mut Tx, token: &Token) -> Result<CreateTokenResponse> {
        if row(tx, &token.id).temporary {
            return Err(no_renewal());
        }
        issue(tx, token, &[], LINK_LIFE, &self.0)
    }
}

pub struct CreateSession(pub String);

impl Command for CreateSession {
    type Output = CreateTokenResponse;

    fn run(&self, tx: &mut Tx, token: &Token) -> Result<CreateTokenResponse> {
        let mut parent = row(tx, &token.id);
        if parent.temporary {
            if !token.grants.is_empty() {
                return Err(no_renewal());
            }
            parent = row(tx, &parent.parent);
            end(tx, token);
        }
        let grants: Vec<_> = GRANTS.into_iter().filter(|grant| parent.token().has(*grant)).collect();
        if grants.is_empty() {
            return Err(Error::new(ErrorReason::GrantMissing, "this needs the reviewer, auditor or admin grant"));
        }
        issue(tx, parent.token(), &grants, SESSION_LIFE, &self.0)
    }
}

/// A reviewer's session for the principal whose id an identity provider has vouched for.
///
/// The principals that a tenant starts with are left out: nobody chose their names with the provider in mind.
pub fn admit(tx: &mut Tx, id: &str, secret: &str) -> Result<CreateTokenResponse> {
    let person = tx.get(&keys::principal(id)).filter(|it| {
        it.kind() == PrincipalKind::Person && it.status() == PrincipalStatus::Active && it.owner != FOUNDING
    });
    person.ok_or_else(|| Error::not_entitled(format!("no active person in the directory has the id {id:?}")))?;
    id.clone_into(&mut tx.actor);
    issue(tx, &Token { principal: id.to_owned(), ..Token::default() }, &[Grant::Reviewer], SESSION_LIFE, secret)
}

impl Command for EndSessionRequest {
    type Output = EndSessionResponse;

    fn run(&self, tx: &mut Tx, token: &Token) -> Result<EndSessionResponse> {
        if !row(tx, &token.id).temporary {
            return Err(Error::wrong_state("the token is not a session; an admin revokes it with RevokeToken"));
        }
        end(tx, token);
        Ok(EndSessionResponse {})
    }
}

impl Command for GetCallerRequest {
    type Output = GetCallerResponse;

    fn run(&self, tx: &mut Tx, token: &Token) -> Result<GetCallerResponse> {
        let roles = tx.copy(&keys::principal(&token.principal)).unwrap_or_default().roles;
        Ok(GetCallerResponse { tenant: tx.tenant.to_owned(), token: Some(token.clone()), roles })
    }
}
