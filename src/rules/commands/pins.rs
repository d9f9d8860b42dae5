//! Declaring tools, and the changed definitions that wait for an admin.

use std::sync::Arc;

use prost::Message;

use super::{Apply, Command, lists::page};
use crate::{
    canonical::Digest,
    model::{Error, Result, limits},
    pb::{self, ChangeAction, ErrorReason, HeldTool, Token, ToolDefinition, log_entry::Event},
    rules::{
        configuration::pins,
        state::{Tx, keys, queues},
    },
};

/// As many pairs of the largest definitions as fit in a message.
const PAGE: usize = 12;

pub struct DeclareTools {
    answers: Vec<pb::DeclaredTool>,
    add: Option<Apply>,
    changed: Vec<ToolDefinition>,
    base_digest: String,
}

impl DeclareTools {
    pub fn new(request: pb::DeclareToolsRequest, base: pb::Configuration, base_digest: String) -> Result<Self> {
        let pins::Declaration { answers, plan, changed } = pins::declare(&base, request)?;
        let add = plan.map(|plan| Apply::planned(plan, base, base_digest.clone()));
        Ok(Self { answers, add, changed, base_digest })
    }
}

/// Logs that a tool stays as it is.
fn kept(tx: &mut Tx, name: &str, detail: String) -> pb::Change {
    let change =
        pb::Change { action: ChangeAction::Keep.into(), kind: "tool".to_owned(), name: name.to_owned(), detail };
    let pb::TenantRow { policy_revision, configuration_digest, .. } = Arc::unwrap_or_clone(tx.tenant_row());
    let changes = vec![change.clone()];
    tx.log(Event::Applied(pb::Applied { manifest: String::new(), changes, policy_revision, configuration_digest }));
    change
}

impl Command for DeclareTools {
    type Output = pb::DeclareToolsResponse;

    fn run(&self, tx: &mut Tx, token: &Token) -> Result<Self::Output> {
        if tx.tenant_row().configuration_digest != self.base_digest {
            return Err(Error::new(ErrorReason::Contended, "the configuration changed while the tools were checked"));
        }
        self.add.as_ref().map(|add| add.run(tx, token)).transpose()?;
        for tool in &self.changed {
            let (key, digest) = (keys::held(&tool.name), Digest::of(tool.encode_to_vec()).to_string());
            if tx.get(&key).is_none_or(|held| held.digest != digest) {
                kept(tx, &tool.name, format!("the changed definition {digest} is held"));
                let (declared_by, declared_at) = (token.principal.clone(), Some(tx.now()));
                tx.put(&key, HeldTool { pinned: None, proposed: Some(tool.clone()), digest, declared_by, declared_at });
            }
        }
        Ok(pb::DeclareToolsResponse { tools: self.answers.clone() })
    }
}

impl Command for pb::ListHeldToolsRequest {
    type Output = pb::ListHeldToolsResponse;

    fn run(&self, tx: &mut Tx, _: &Token) -> Result<Self::Output> {
        let configuration = tx.get(&keys::configuration()).unwrap_or_default();
        // A manifest may since have made the same change, or removed the tool.
        let still_held = |held: &HeldTool| {
            let pinned = pins::pinned(&configuration, &held.proposed.as_ref()?.name)?;
            let proposed = Some(pins::redefined(pinned, held.proposed.as_ref()?)).filter(|it| it != pinned)?;
            Some(HeldTool { pinned: Some(pinned.clone()), proposed: Some(proposed), ..held.clone() })
        };
        let (tools, cursor) =
            page(tx, queues::HELD, &self.cursor, PAGE, |_, held: Arc<HeldTool>| Ok(still_held(&held)))?;
        Ok(pb::ListHeldToolsResponse { tools, cursor })
    }
}

/// The held definition, if it is the one that the admin saw.
pub fn held_tool(tx: &mut Tx, request: &pb::AcceptToolRequest) -> Result<ToolDefinition> {
    limits::name("name", &request.name)?;
    let held = tx.copy(&keys::held(&request.name)).ok_or_else(|| Error::not_found("held tool", &request.name))?;
    if held.digest != request.digest {
        let message = "is not that of the definition that is held; review that first";
        return Err(Error::new(ErrorReason::DigestMismatch, message).at("digest"));
    }
    Ok(held.proposed.unwrap_or_default())
}

pub struct AcceptTool {
    request: pb::AcceptToolRequest,
    replace: Option<Apply>,
}

impl AcceptTool {
    pub fn new(
        request: pb::AcceptToolRequest,
        held: ToolDefinition,
        base: pb::Configuration,
        base_digest: String,
    ) -> Result<Self> {
        let plan = (!request.discard).then(|| pins::accept(&base, &held)).transpose()?;
        Ok(Self { request, replace: plan.map(|plan| Apply::planned(plan, base, base_digest)) })
    }
}

impl Command for AcceptTool {
    type Output = pb::AcceptToolResponse;

    fn run(&self, tx: &mut Tx, token: &Token) -> Result<Self::Output> {
        let pb::AcceptToolRequest { name, digest, .. } = &self.request;
        held_tool(tx, &self.request)?;
        tx.delete(&keys::held(name));
        let Some(replace) = &self.replace else {
            let change = kept(tx, name, format!("the changed definition {digest} is discarded"));
            return Ok(pb::AcceptToolResponse { changes: vec![change], warnings: Vec::new() });
        };
        let pb::ApplyResponse { changes, warnings, .. } = replace.run(tx, token)?;
        Ok(pb::AcceptToolResponse { changes, warnings })
    }
}
