//! What the world outside tells the gate, and the keys with which it checks the gate's word.

use super::{Command, switches};
use crate::{
    model::{Result, limits},
    pb::{
        GetPermitKeysRequest, GetPermitKeysResponse, Grant, SetConnectionHealthRequest, SetConnectionHealthResponse,
        SetFactsRequest, SetFactsResponse, SwitchScope, Token,
    },
    rules::{
        life::{authority, facts},
        state::{Tx, Wants},
    },
};

impl Command for SetFactsRequest {
    type Output = SetFactsResponse;
    const AFFIRMS: bool = true;

    fn wants(&self, _: &str, wants: &mut Wants) {
        facts::wants(&self.facts, wants);
    }

    fn run(&self, tx: &mut Tx, token: &Token) -> Result<SetFactsResponse> {
        let written = facts::observe(tx, token, "facts", &self.facts)?;
        Ok(SetFactsResponse { written, ignored: u32::try_from(self.facts.len()).unwrap_or(u32::MAX) - written })
    }
}

impl Command for SetConnectionHealthRequest {
    type Output = SetConnectionHealthResponse;
    const AFFIRMS: bool = true;

    fn run(&self, tx: &mut Tx, token: &Token) -> Result<SetConnectionHealthResponse> {
        limits::name("connection", &self.connection)?;
        if !token.has(Grant::Admin) {
            authority::require_adapter(token, &self.connection)?;
        }
        switches::change(tx, SwitchScope::Connection, &self.connection, |switch| switch.unhealthy = !self.healthy);
        Ok(SetConnectionHealthResponse {})
    }
}

impl Command for GetPermitKeysRequest {
    type Output = GetPermitKeysResponse;

    fn run(&self, tx: &mut Tx, _: &Token) -> Result<GetPermitKeysResponse> {
        Ok(GetPermitKeysResponse { jwks: tx.keys.permit_keys() })
    }
}
