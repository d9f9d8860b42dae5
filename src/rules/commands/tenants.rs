//! Creating a tenant. It takes access to the database, since there is no token yet.

use prost::Message;

use super::{
    directory::{FOUNDING, Writer},
    tokens::CreateToken,
};
use crate::{
    canonical::Digest,
    model::{Error, Result},
    pb::{Configuration, Delegation, ErrorReason, Grant, Principal, PrincipalKind, Settings, TenantRow, Token},
    rules::state::{Tx, keys},
};

/// What a tenant starts with.
pub struct Founding {
    pub name: String,
    /// Each holder gets a token.
    holders: Vec<(&'static str, PrincipalKind, Vec<Grant>)>,
    /// A default requester, and the worker to whom they have delegated everything. Every connection is then open.
    delegation: Option<(&'static str, &'static str)>,
}

pub(super) fn check_name(name: &str) -> Result<()> {
    let plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || matches!(byte, b'-' | b'_');
    if !(1..=63).contains(&name.len()) || !name.bytes().all(plain) {
        return Err(Error::invalid("name", "must be 1 to 63 lower-case letters, digits, hyphens and underscores"));
    }
    Ok(())
}

impl Founding {
    /// One principal, `admin`.
    pub fn admin(name: &str) -> Self {
        let holders = vec![("admin", PrincipalKind::Person, vec![Grant::Admin])];
        Self { name: name.to_owned(), holders, delegation: None }
    }

    /// `admin`, `worker`, `reviewer` and `auditor`, who between them have every grant.
    pub fn dev(name: &str) -> Self {
        let holders = vec![
            ("admin", PrincipalKind::Person, vec![Grant::Admin, Grant::Directory, Grant::Source]),
            ("worker", PrincipalKind::Agent, vec![Grant::Worker, Grant::Adapter]),
            ("reviewer", PrincipalKind::Person, vec![Grant::Reviewer]),
            ("auditor", PrincipalKind::Person, vec![Grant::Auditor]),
        ];
        Self { name: name.to_owned(), holders, delegation: Some(("reviewer", "worker")) }
    }

    pub fn check(&self) -> Result<()> {
        check_name(&self.name)
    }

    /// Gives the holders' tokens. `seed` is random, and their secrets are derived from it.
    pub fn run(&self, tx: &mut Tx, seed: &str) -> Result<Vec<String>> {
        if tx.get(&keys::tenant()).is_some() {
            return Err(Error::new(ErrorReason::KeyReused, format!("the tenant {:?} exists", self.name)));
        }
        let settings = self.delegation.map(|(requester, _)| Settings {
            default_requester: Some(requester.to_owned()),
            open_connections: vec!["*".to_owned()],
            ..Settings::default()
        });
        let configuration = Configuration { settings: settings.clone(), ..Configuration::default() };
        let configuration_digest = Digest::of(configuration.encode_to_vec()).to_string();
        tx.put(&keys::tenant(), TenantRow { settings, configuration_digest, ..TenantRow::default() });
        tx.put(&keys::configuration(), configuration);

        let writer = Writer { owner: FOUNDING, admin: true };
        let all = || vec!["*".to_owned()];
        let mut secrets = Vec::new();
        for (id, kind, grants) in &self.holders {
            writer
                .put_principal(tx, &Principal { id: (*id).to_owned(), kind: (*kind).into(), ..Principal::default() })?;
            let token = Token {
                principal: (*id).to_owned(),
                grants: grants.iter().map(|grant| (*grant).into()).collect(),
                connections: if grants.contains(&Grant::Adapter) { all() } else { Vec::new() },
                sources: if grants.contains(&Grant::Source) { all() } else { Vec::new() },
                ..Token::default()
            };
            let secret = Digest::of(format!("{seed}/{id}")).to_string();
            secrets.push(CreateToken { token, secret }.create(tx)?.secret);
        }
        if let Some((grantor, grantee)) = self.delegation {
            let (grantor, grantee) = (grantor.to_owned(), grantee.to_owned());
            writer.put_delegation(tx, &Delegation { grantor, grantee, tools: all(), ..Delegation::default() })?;
        }
        Ok(secrets)
    }
}
