//! Kill switches, and the configuration that is reviewed before one is lifted.

use super::Command;
use crate::{
    model::{Error, Result, limits},
    pb::{
        DisableRequest, DisableResponse, ErrorReason, GetConfigurationRequest, GetConfigurationResponse,
        RestoreRequest, RestoreResponse, Switch, SwitchScope, Token, log_entry::Event,
    },
    rules::state::{Key, Scan, Tx, Wants, keys, queues},
};

pub(super) fn change(tx: &mut Tx, scope: SwitchScope, name: &str, change: impl FnOnce(&mut Switch)) -> Switch {
    let key = keys::switch(scope, name);
    let old = tx.copy(&key).unwrap_or(Switch { scope: scope.into(), name: name.to_owned(), ..Switch::default() });
    let mut switch = old.clone();
    change(&mut switch);
    if switch != old {
        tx.change(&key, switch.clone(), Event::Switch(switch.clone()));
    }
    switch
}

fn check_target(scope: SwitchScope, name: &str) -> Result<()> {
    match scope {
        SwitchScope::Unspecified => Err(Error::invalid("scope", "must be TENANT, CONNECTION or TOOL")),
        SwitchScope::Tenant if name.is_empty() => Ok(()),
        SwitchScope::Tenant => Err(Error::invalid("name", "must be empty for the tenant")),
        SwitchScope::Connection | SwitchScope::Tool => limits::name("name", name),
    }
}

/// A misspelt name must not pass for a switch thrown.
fn require_target(tx: &mut Tx, scope: SwitchScope, name: &str) -> Result<()> {
    match scope {
        SwitchScope::Tool => {
            tx.get(&keys::tool(name)).map(drop).ok_or_else(|| Error::not_found("tool", name).at("name"))
        }
        SwitchScope::Connection => {
            let configuration = tx.get(&keys::configuration()).unwrap_or_default();
            let tools: Vec<_> = configuration.revisions.values().map(|revision| tx.tool(revision)).collect();
            let used = tools.into_iter().flatten().any(|tool| tool.contract().connection_name() == name);
            used.then_some(()).ok_or_else(|| Error::not_found("connection", name).at("name"))
        }
        SwitchScope::Tenant | SwitchScope::Unspecified => Ok(()),
    }
}

impl Command for DisableRequest {
    type Output = DisableResponse;
    const AFFIRMS: bool = true;

    fn run(&self, tx: &mut Tx, _: &Token) -> Result<DisableResponse> {
        check_target(self.scope(), &self.name)?;
        limits::note("note", &self.note)?;
        require_target(tx, self.scope(), &self.name)?;
        let switch = change(tx, self.scope(), &self.name, |switch| {
            switch.generation += u32::from(!switch.disabled);
            switch.disabled = true;
            switch.note.clone_from(&self.note);
        });
        Ok(DisableResponse { switch: Some(switch) })
    }
}

impl Command for RestoreRequest {
    type Output = RestoreResponse;

    fn run(&self, tx: &mut Tx, _: &Token) -> Result<RestoreResponse> {
        check_target(self.scope(), &self.name)?;
        limits::name("configuration_digest", &self.configuration_digest)?;
        if self.configuration_digest != tx.tenant_row().configuration_digest {
            let message = "is not that of the configuration in force; review that first";
            return Err(Error::new(ErrorReason::DigestMismatch, message).at("configuration_digest"));
        }
        tx.get(&keys::switch(self.scope(), &self.name)).ok_or_else(|| Error::not_found("kill switch", &self.name))?;
        let switch = change(tx, self.scope(), &self.name, |switch| (switch.disabled, switch.note) = Default::default());
        Ok(RestoreResponse { switch: Some(switch) })
    }
}

fn thrown() -> Scan {
    Scan { queue: queues::SWITCHES.to_owned(), limit: 1000, ..Scan::default() }
}

impl Command for GetConfigurationRequest {
    type Output = GetConfigurationResponse;

    fn wants(&self, _: &str, wants: &mut Wants) {
        wants.row(keys::configuration());
        wants.scan(thrown());
    }

    fn run(&self, tx: &mut Tx, _: &Token) -> Result<GetConfigurationResponse> {
        let tenant = tx.tenant_row();
        let switches = tx.scan(&thrown()).into_iter().filter_map(|(_, key)| tx.copy(&Key::<Switch>::stored(key)));
        let switches = switches.filter(|switch| switch.disabled || switch.unhealthy).collect();
        Ok(GetConfigurationResponse {
            configuration: tx.copy(&keys::configuration()),
            digest: tenant.configuration_digest.clone(),
            policy_revision: tenant.policy_revision.clone(),
            switches,
        })
    }
}
