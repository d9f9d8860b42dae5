//! Who stands behind a run, and what a token's holder may do with a call.

use std::sync::Arc;

use super::Call;
use crate::{
    model::{Error, Result, any_matches, limits},
    pb::{Delegation, ErrorReason, Grant, Principal, PrincipalStatus, Run, Token, TokenRow},
    rules::{
        checks::{consent::Panel, identity},
        state::{Tx, keys},
    },
};

/// A run's chain of delegation, and the people in it.
pub struct Authority {
    /// From the active delegation up.
    pub chain: Vec<Delegation>,
    pub principals: Vec<Principal>,
}

impl Authority {
    pub fn of(tx: &mut Tx, run: &Run) -> Self {
        let chain = chain(tx, &run.delegation);
        let mut authority = Self { chain: Vec::new(), principals: Vec::with_capacity(4) };
        for id in [&run.requester].into_iter().chain(chain.iter().map(|link| &link.grantee)) {
            authority.include(tx, id);
        }
        Self { chain, ..authority }
    }

    pub fn include(&mut self, tx: &mut Tx, id: &str) {
        if self.principals.iter().all(|principal| principal.id != id) {
            self.principals.extend(tx.copy(&keys::principal(id)));
        }
    }

    /// Refuses a run that would have no authority for any call.
    pub fn require_whole(&self, tx: &mut Tx, run: &Run) -> Result<()> {
        let faults = identity::faults(run, &self.chain, &self.principals, |time| tx.before(time));
        faults.first().map_or(Ok(()), |reason| Err(Error::not_entitled(reason.obstacle("").message)))
    }
}

/// The links from `id` up, as far as they exist and the limit allows.
pub fn chain(tx: &mut Tx, id: &str) -> Vec<Delegation> {
    let first = tx.copy(&keys::delegation(id));
    let parent = |link: &Delegation| (!link.parent.is_empty()).then(|| tx.copy(&keys::delegation(&link.parent)))?;
    std::iter::successors(first, parent).take(limits::CHAIN_LINKS).collect()
}

/// The token's row, if it can be used now: it, its principal and any parent have stayed in force since it was made.
pub fn valid_token(tx: &mut Tx, id: &str) -> Option<Arc<TokenRow>> {
    let row = tx.get(&keys::token(id))?;
    let token = row.token.as_ref()?;
    let principal = tx.get(&keys::principal(&token.principal))?;
    let active = principal.status() == PrincipalStatus::Active && principal.generation == row.generation;
    let stands = active && !token.revoked && token.expires_at.is_none_or(|expiry| tx.before(expiry));
    (stands && (row.parent.is_empty() || valid_token(tx, &row.parent).is_some())).then_some(row)
}

impl Token {
    pub fn has(&self, grant: Grant) -> bool {
        self.grants.contains(&grant.into())
    }

    pub fn adapts(&self, connection: &str) -> bool {
        self.has(Grant::Adapter) && any_matches(&self.connections, connection)
    }

    pub fn works_on(&self, run: &Run) -> bool {
        self.has(Grant::Worker) && self.principal == run.worker
    }
}

pub fn require_adapter(token: &Token, connection: &str) -> Result<()> {
    if !token.adapts(connection) {
        let message = format!("the token has no adapter grant for the connection {connection:?}");
        return Err(Error::new(ErrorReason::GrantMissing, message));
    }
    Ok(())
}

pub fn load_run(tx: &mut Tx, id: &str) -> Result<Arc<Run>> {
    limits::name("run_id", id)?;
    tx.get(&keys::run(id)).ok_or_else(|| Error::not_found("run", id))
}

/// The run, if the caller is its worker.
pub fn own_run(tx: &mut Tx, token: &Token, id: &str) -> Result<Arc<Run>> {
    let run = load_run(tx, id)?;
    if token.works_on(&run) { Ok(run) } else { Err(Error::not_entitled("the run belongs to another worker")) }
}

/// How the holder of a token stands to a call as a reviewer.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    None,
    /// The call is made for them, but its question is for others.
    Requester,
    /// Their answer counts.
    Reviewer,
}

pub fn standing(tx: &mut Tx, token: &Token, call: &Call) -> Result<Standing> {
    let run = call.run(tx)?;
    let chain = chain(tx, &run.delegation);
    let panel = Panel { intent: &call.intent, run: &run, chain: &chain, principals: &[] };
    let mut needs = call.intent.question.iter().flat_map(|question| &question.requirements);
    Ok(match tx.get(&keys::principal(&token.principal)) {
        Some(reviewer) if token.has(Grant::Reviewer) && !panel.acts(&reviewer.id) => {
            if needs.any(|need| panel.counts(&reviewer, need)) {
                Standing::Reviewer
            } else if reviewer.id == run.requester {
                Standing::Requester
            } else {
                Standing::None
            }
        }
        _ => Standing::None,
    })
}

/// Refuses all but an admin, the requester and the call's reviewers.
pub fn require_overseer(tx: &mut Tx, token: &Token, call: &Call) -> Result<()> {
    if token.has(Grant::Admin) || standing(tx, token, call)? >= Standing::Requester {
        return Ok(());
    }
    Err(Error::not_entitled("only an admin, the requester or one of the call's reviewers may do this"))
}
