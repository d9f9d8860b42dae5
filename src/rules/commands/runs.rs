//! Starting, ending and handing over runs, and what a run could call.

use prost::Message;

use super::Command;
use crate::{
    canonical::Digest,
    model::{Error, Result, limits},
    pb::{
        EndRunRequest, EndRunResponse, ErrorReason, Grant, HandoffRequest, HandoffResponse, KeyRow,
        ListAllowedToolsRequest, ListAllowedToolsResponse, Run, RunState, StartRunRequest, StartRunResponse, Token,
        ToolDefinition, log_entry::Event,
    },
    rules::{
        checks::identity,
        life::{
            Switches,
            authority::{self, Authority},
            end_run,
        },
        state::{Tx, Wants, keys},
    },
};

/// Writes a run whose authority is whole.
fn put(tx: &mut Tx, run: &Run) -> Result<()> {
    Authority::of(tx, run).require_whole(tx, run)?;
    tx.insert(&keys::run(&run.id), run.clone());
    tx.log_in(&run.id, "", Event::Run(run.clone()));
    Ok(())
}

impl StartRunRequest {
    /// The requester and the delegation, with whichever was left out filled in.
    fn resolve(&self, tx: &mut Tx, worker: &str) -> Result<(String, String)> {
        if !self.delegation.is_empty() {
            let chain = authority::chain(tx, &self.delegation);
            let root = chain.last().filter(|_| chain.first().is_some_and(|link| link.grantee == worker));
            let root = root.filter(|root| self.requester.is_empty() || self.requester == root.grantor);
            let wrong = || Error::not_entitled("doesn't lead from the requester to the caller").at("delegation");
            return Ok((root.ok_or_else(wrong)?.grantor.clone(), self.delegation.clone()));
        }
        let requester = match (self.requester.as_str(), &tx.tenant_row().settings().default_requester) {
            ("", None) => return Err(Error::invalid("requester", "is required, since the tenant has no default")),
            ("", Some(default)) => default.clone(),
            (named, _) => named.to_owned(),
        };
        let mut ids = tx.copy(&keys::delegations(&requester, worker)).unwrap_or_default().ids;
        ids.retain(|id| {
            let link = tx.get(&keys::delegation(id));
            link.is_some_and(|link| !link.revoked && link.expires_at.is_none_or(|expiry| tx.before(expiry)))
        });
        match ids.as_slice() {
            [only] => Ok((requester, only.clone())),
            [] => {
                Err(Error::not_entitled(format!("{requester:?} has no live delegation to {worker:?}")).at("requester"))
            }
            _ => Err(Error::invalid("delegation", format!("is required, to choose among {}", ids.join(", ")))),
        }
    }
}

impl Command for StartRunRequest {
    type Output = StartRunResponse;

    fn run(&self, tx: &mut Tx, token: &Token) -> Result<StartRunResponse> {
        limits::optional_name("requester", &self.requester)?;
        limits::optional_name("key", &self.key)?;
        limits::note("purpose", &self.purpose)?;
        let key = keys::run_key(&token.principal, &self.key);
        let content = Digest::of(self.encode_to_vec()).to_string();
        if let Some(earlier) = (!self.key.is_empty()).then(|| tx.get(&key)).flatten() {
            if earlier.content != content {
                return Err(Error::new(ErrorReason::KeyReused, "started a run with other content").at("key"));
            }
            return Ok(StartRunResponse { run_id: earlier.id.clone(), run: tx.copy(&keys::run(&earlier.id)) });
        }

        let (requester, delegation) = self.resolve(tx, &token.principal)?;
        let run = Run {
            id: tx.new_id(),
            requester,
            delegation,
            worker: token.principal.clone(),
            purpose: self.purpose.clone(),
            persisted: self.persisted,
            state: RunState::Active.into(),
            end_note: String::new(),
        };
        put(tx, &run)?;
        if !self.key.is_empty() {
            tx.put(&key, KeyRow { id: run.id.clone(), content });
        }
        Ok(StartRunResponse { run_id: run.id.clone(), run: Some(run) })
    }
}

impl Command for EndRunRequest {
    type Output = EndRunResponse;
    const AFFIRMS: bool = true;

    fn wants(&self, _: &str, wants: &mut Wants) {
        wants.row(keys::run(&self.run_id));
    }

    fn run(&self, tx: &mut Tx, token: &Token) -> Result<EndRunResponse> {
        limits::note("note", &self.note)?;
        let run = authority::load_run(tx, &self.run_id)?;
        let requester = token.has(Grant::Reviewer) && token.principal == run.requester;
        if !(token.works_on(&run) || requester || token.has(Grant::Admin)) {
            return Err(Error::not_entitled("only the run's worker, its requester or an admin may end it"));
        }
        end_run(tx, &run.id, if self.cancel { RunState::Cancelled } else { RunState::Finished }, &self.note);
        Ok(EndRunResponse { run: tx.copy(&keys::run(&run.id)) })
    }
}

impl Command for HandoffRequest {
    type Output = HandoffResponse;
    const AFFIRMS: bool = true;

    fn run(&self, tx: &mut Tx, token: &Token) -> Result<HandoffResponse> {
        limits::name("delegation", &self.delegation)?;
        let run = authority::load_run(tx, &self.run_id)?;
        if !token.has(Grant::Admin) {
            authority::own_run(tx, token, &run.id)?;
            // A worker that has been cut off has nothing to hand over.
            Authority::of(tx, &run).require_whole(tx, &run)?;
        }
        if run.state() != RunState::Active {
            return Err(Error::wrong_state("the run has ended"));
        }
        let chain = authority::chain(tx, &self.delegation);
        let link = chain.first().filter(|_| chain.last().is_some_and(|root| root.grantor == run.requester));
        let link = link.ok_or_else(|| Error::not_entitled("doesn't come from the run's requester").at("delegation"))?;
        let run = Run { delegation: link.id.clone(), worker: link.grantee.clone(), ..Run::clone(&run) };
        put(tx, &run)?;
        Ok(HandoffResponse { run: Some(run) })
    }
}

impl Command for ListAllowedToolsRequest {
    type Output = ListAllowedToolsResponse;

    fn wants(&self, _: &str, wants: &mut Wants) {
        wants.row(keys::run(&self.run_id));
        wants.row(keys::configuration());
    }

    fn run(&self, tx: &mut Tx, token: &Token) -> Result<ListAllowedToolsResponse> {
        let run = authority::own_run(tx, token, &self.run_id)?;
        let authority = Authority::of(tx, &run);
        let in_force = authority.require_whole(tx, &run).is_ok() && run.state() == RunState::Active;
        let configuration = tx.get(&keys::configuration()).unwrap_or_default();
        let revision = tx.tenant_row().policy_revision.clone();
        let member = |id: &str| identity::active(&authority.principals, id).filter(|_| in_force);
        let (Some(policy), Some(requester), Some(worker)) =
            (tx.policy(&revision)?, member(&run.requester), member(&run.worker))
        else {
            return Ok(ListAllowedToolsResponse::default());
        };

        let delegated = configuration.tools.iter().filter(|tool| identity::covers_tool(&authority.chain, &tool.name));
        let mut candidates = Vec::new();
        for (definition, revision) in delegated.filter_map(|it| Some((it, configuration.revisions.get(&it.name)?))) {
            let tool = tx.tool(revision);
            let connection = tool.as_ref().map_or("", |tool| tool.contract().connection_name());
            if !Switches::over(tx, &definition.name, connection).disabled {
                candidates.push((definition, tool));
            }
        }
        tx.loaded()?;
        let mut tools = Vec::new();
        for (definition, tool) in candidates {
            if policy.could_allow(&*tool?, requester, worker, &run.purpose) {
                tools.push(ToolDefinition { trust_hints: false, connection: String::new(), ..definition.clone() });
            }
        }
        Ok(ListAllowedToolsResponse { tools })
    }
}
