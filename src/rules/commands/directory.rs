//! Writing principals and delegations, for a directory, a manifest or a worker.

use super::Command;
use crate::{
    model::{Error, Result, limits},
    pb::{
        ChangeAction, DelegateRequest, DelegateResponse, Delegation, ErrorReason, GetPrincipalRequest,
        GetPrincipalResponse, Grant, Principal, PrincipalKind, PrincipalStatus, Token, UpdateDirectoryRequest,
        UpdateDirectoryResponse, log_entry::Event,
    },
    policy::attributes,
    rules::{
        configuration::delegation_id,
        life::authority,
        state::{Tx, Wants, keys},
    },
};

/// The owner of what a tenant was created with. Any admin's writer may change that, and none takes it over.
pub(super) const FOUNDING: &str = "";
const DIRECTORY: &str = "directory";
const WORKER: &str = "worker";

/// Who is writing. Each writer changes only what it made.
pub(super) struct Writer<'a> {
    pub owner: &'a str,
    pub admin: bool,
}

impl Writer<'_> {
    /// The owner that a record has after this writer's write.
    fn claim(&self, id: &str, owner: Option<&String>) -> Result<String> {
        match owner {
            None => Ok(self.owner.to_owned()),
            Some(owner) if owner == self.owner || (owner == FOUNDING && self.admin) => Ok(owner.clone()),
            Some(owner) => {
                let owner = if owner == FOUNDING { "the tenant's admins" } else { owner };
                Err(Error::not_entitled(format!("{id:?} belongs to {owner}")).at("id"))
            }
        }
    }

    /// `None` if nothing changed.
    pub fn put_principal(&self, tx: &mut Tx, given: &Principal) -> Result<Option<ChangeAction>> {
        limits::name("id", &given.id)?;
        limits::names("roles", &given.roles)?;
        let kind = PrincipalKind::try_from(given.kind).map_err(|_| Error::invalid("kind", "is not a known kind"))?;
        let old = tx.get(&keys::principal(&given.id));
        let mut new = Principal {
            kind: kind.max(PrincipalKind::Person).into(),
            attributes: attributes(&given.attributes).map_err(|error| error.at("attributes"))?,
            status: old.as_ref().map_or(PrincipalStatus::Active.into(), |old| old.status),
            generation: old.as_ref().map_or(0, |old| old.generation),
            owner: self.claim(&given.id, old.as_ref().map(|old| &old.owner))?,
            ..given.clone()
        };
        new.roles.sort_unstable();
        new.roles.dedup();
        if given.status != 0 {
            change_status(tx, &mut new, given.status)?;
        }
        let action = if old.is_some() { ChangeAction::Update } else { ChangeAction::Add };
        Ok(save_principal(tx, new).then_some(action))
    }

    /// `None` if nothing changed. Call [`check_link`] once all the links of a request are written.
    pub fn put_delegation(&self, tx: &mut Tx, given: &Delegation) -> Result<Option<ChangeAction>> {
        let id = delegation_id(given);
        limits::name("grantor", &given.grantor)?;
        limits::name("grantee", &given.grantee)?;
        limits::line("id", &id, limits::VALUE_BYTES)?;
        limits::names("tools", &given.tools)?;
        limits::names("resources", &given.resources)?;
        if given.tools.is_empty() {
            return Err(Error::invalid("tools", "needs at least one name, or \"*\" for all"));
        }
        if given.grantor == given.grantee {
            return Err(Error::invalid("grantee", "is the grantor"));
        }

        let old = tx.get(&keys::delegation(&id));
        let owner = self.claim(&id, old.as_ref().map(|old| &old.owner))?;
        let ends = |link: &Delegation| (link.grantor.clone(), link.grantee.clone(), link.parent.clone());
        if old.as_deref().is_some_and(|old| ends(old) != ends(given)) {
            let message = format!("{id:?} has another grantor, grantee or parent, which never change");
            return Err(Error::new(ErrorReason::KeyReused, message).at("id"));
        }
        if old.is_none() && given.parent.is_empty() {
            let key = keys::delegations(&given.grantor, &given.grantee);
            let mut index = tx.copy(&key).unwrap_or_default();
            index.ids.push(id.clone());
            tx.put(&key, index);
        }
        let (revoked, generation) = old.as_ref().map_or((false, 0), |old| (old.revoked, old.generation));
        let action = if old.is_some() { ChangeAction::Update } else { ChangeAction::Add };
        Ok(save_delegation(tx, Delegation { id, revoked, generation, owner, ..given.clone() }).then_some(action))
    }
}

/// Refuses a link that doesn't join two principals, or doesn't hang from its parent.
pub(super) fn check_link(tx: &mut Tx, link: &Delegation) -> Result<()> {
    let (grantor, grantee) = (tx.get(&keys::principal(&link.grantor)), tx.get(&keys::principal(&link.grantee)));
    grantor.ok_or_else(|| Error::not_found("principal", &link.grantor).at("grantor"))?;
    grantee.ok_or_else(|| Error::not_found("principal", &link.grantee).at("grantee"))?;
    if link.parent.is_empty() {
        return Ok(());
    }
    let above = authority::chain(tx, &link.parent);
    let parent = above.first().ok_or_else(|| Error::not_found("delegation", &link.parent).at("parent"))?;
    if parent.grantee != link.grantor {
        return Err(Error::not_entitled(format!("was not given to {:?}", link.grantor)).at("parent"));
    }
    limits::at_most("parent", above.len() + 1, limits::CHAIN_LINKS, "links in its chain")
}

/// Runs `each` on every item, so that one more load fetches what they all lack, and gives the first error.
pub(super) fn for_all<T, R>(field: &str, items: &[T], each: impl FnMut(&T) -> Result<R>) -> Result<Vec<R>> {
    let results: Vec<Result<R>> = items.iter().map(each).collect();
    let placed = |(index, result): (usize, Result<R>)| result.map_err(|error| error.at(&format!("{field}[{index}]")));
    results.into_iter().enumerate().map(placed).collect()
}

fn change_status(tx: &Tx, principal: &mut Principal, status: i32) -> Result<()> {
    let status = PrincipalStatus::try_from(status).ok().filter(|status| *status != PrincipalStatus::Unspecified);
    let status = status.ok_or_else(|| Error::invalid("status", "must be ACTIVE, SUSPENDED or REMOVED"))?;
    if status != PrincipalStatus::Active && principal.id == tx.actor {
        return Err(Error::not_entitled(format!("would lock out the caller, {:?}", principal.id)));
    }
    principal.generation +=
        u32::from(principal.status() == PrincipalStatus::Active && status != PrincipalStatus::Active);
    principal.set_status(status);
    Ok(())
}

pub(super) fn principal(tx: &mut Tx, id: &str) -> Result<Principal> {
    tx.copy(&keys::principal(id)).ok_or_else(|| Error::not_found("principal", id))
}

/// True if that changed anything.
pub(super) fn set_status(tx: &mut Tx, mut principal: Principal, status: i32) -> Result<bool> {
    change_status(tx, &mut principal, status)?;
    Ok(save_principal(tx, principal))
}

/// True if that changed anything.
pub(super) fn set_revoked(tx: &mut Tx, id: &str, revoked: bool) -> Result<bool> {
    let link = tx.copy(&keys::delegation(id)).ok_or_else(|| Error::not_found("delegation", id))?;
    let generation = link.generation + u32::from(revoked && !link.revoked);
    Ok(save_delegation(tx, Delegation { revoked, generation, ..link }))
}

fn save_principal(tx: &mut Tx, principal: Principal) -> bool {
    let (key, event) = (keys::principal(&principal.id), Event::Principal(principal.clone()));
    tx.change(&key, principal, event)
}

fn save_delegation(tx: &mut Tx, link: Delegation) -> bool {
    let (key, event) = (keys::delegation(&link.id), Event::Delegation(link.clone()));
    tx.change(&key, link, event)
}

impl Command for UpdateDirectoryRequest {
    type Output = UpdateDirectoryResponse;
    const AFFIRMS: bool = true;

    fn run(&self, tx: &mut Tx, token: &Token) -> Result<UpdateDirectoryResponse> {
        let written = self.principals.len() + self.delegations.len();
        let all = written + self.statuses.len() + self.revoke.len() + self.reinstate.len();
        limits::at_most("", all, limits::DIRECTORY_CHANGES, "changes")?;
        if written > 0 && !token.has(Grant::Directory) {
            return Err(Error::new(
                ErrorReason::GrantMissing,
                "writing principals and delegations needs the directory grant",
            ));
        }
        let writer = Writer { owner: DIRECTORY, admin: token.has(Grant::Admin) };
        // A directory may cut anyone off but the founders; only the owner or an admin may let them back in.
        let may_restore =
            |id: &str, owner: &String| if writer.admin { Ok(()) } else { writer.claim(id, Some(owner)).map(drop) };

        let parts = [
            for_all("principals", &self.principals, |given| Ok(writer.put_principal(tx, given)?.is_some())),
            for_all("delegations", &self.delegations, |given| Ok(writer.put_delegation(tx, given)?.is_some())),
            for_all("delegations", &self.delegations, |given| check_link(tx, given).map(|()| false)),
            for_all("statuses", &self.statuses, |change| {
                let principal = principal(tx, &change.principal)?;
                if change.status() == PrincipalStatus::Active || principal.owner == FOUNDING {
                    may_restore(&principal.id, &principal.owner)?;
                }
                set_status(tx, principal, change.status)
            }),
            for_all("revoke", &self.revoke, |id| set_revoked(tx, id, true)),
            for_all("reinstate", &self.reinstate, |id| {
                tx.get(&keys::delegation(id)).map_or(Ok(()), |link| may_restore(id, &link.owner))?;
                set_revoked(tx, id, false)
            }),
        ];
        let changes = parts.into_iter().collect::<Result<Vec<_>>>()?;
        Ok(UpdateDirectoryResponse { changed: changes.into_iter().flatten().map(u32::from).sum() })
    }
}

impl Command for GetPrincipalRequest {
    type Output = GetPrincipalResponse;

    fn wants(&self, _: &str, wants: &mut Wants) {
        wants.row(keys::principal(&self.id));
    }

    fn run(&self, tx: &mut Tx, _: &Token) -> Result<GetPrincipalResponse> {
        Ok(GetPrincipalResponse { principal: Some(principal(tx, &self.id)?) })
    }
}

impl Command for DelegateRequest {
    type Output = DelegateResponse;

    fn run(&self, tx: &mut Tx, token: &Token) -> Result<DelegateResponse> {
        let mut link = self.delegation.clone().ok_or_else(|| Error::invalid("delegation", "is required"))?;
        let mut write = || {
            limits::line("parent", &link.parent, limits::VALUE_BYTES)?;
            if !link.grantor.is_empty() && link.grantor != token.principal {
                return Err(Error::not_entitled("is not the caller").at("grantor"));
            }
            link.grantor.clone_from(&token.principal);
            if link.id.is_empty() {
                link.id = format!("{}:{}", link.parent, link.grantee);
            }
            check_link(tx, &link)?;
            Writer { owner: WORKER, admin: false }.put_delegation(tx, &link)
        };
        write().map_err(|error| error.at("delegation"))?;
        Ok(DelegateResponse { delegation: tx.copy(&keys::delegation(&link.id)) })
    }
}
