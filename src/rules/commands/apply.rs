//! Apply: putting a planned configuration, and a manifest's people, in force.

use prost::Message;

use super::{
    Command,
    directory::{self, FOUNDING, Writer, for_all},
};
use crate::{
    canonical::Digest,
    model::{Error, Result},
    pb::{
        Applied, ApplyRequest, ApplyResponse, Change, ChangeAction, Configuration, ErrorReason, Manifest, Principal,
        PrincipalStatus, TenantRow, TimerRow, Token, ToolRow, log_entry::Event,
    },
    rules::{
        configuration::{Plan, delegation_id, plan},
        state::{Tx, keys},
    },
};

/// A manifest that has been planned and validated, which is too slow to do inside a batch.
pub struct Apply {
    manifest: Manifest,
    dry_run: bool,
    reinstate: bool,
    base: Configuration,
    base_digest: String,
    plan: Plan,
    digest: String,
}

impl Apply {
    pub fn new(request: ApplyRequest, base: Configuration, base_digest: String) -> Result<Self> {
        let ApplyRequest { manifest, dry_run, reinstate } = request;
        let manifest = manifest.ok_or_else(|| Error::invalid("manifest", "is required"))?;
        let plan = plan(&base, &manifest)?;
        Ok(Self { manifest, dry_run, reinstate, ..Self::planned(plan, base, base_digest) })
    }

    /// For a plan that changes no principal or delegation.
    pub(super) fn planned(plan: Plan, base: Configuration, base_digest: String) -> Self {
        let digest = Digest::of(plan.configuration.encode_to_vec()).to_string();
        Self { manifest: Manifest::default(), dry_run: false, reinstate: false, base, base_digest, plan, digest }
    }

    fn write_people(&self, tx: &mut Tx) -> Result<Vec<Change>> {
        let owner = format!("manifest:{}", self.manifest.name);
        let writer = Writer { owner: &owner, admin: true };
        let change = |action: ChangeAction, kind: &str, name: &str, detail: &str| Change {
            action: action.into(),
            kind: kind.to_owned(),
            name: name.to_owned(),
            detail: detail.to_owned(),
        };

        let principals = for_all("principals", &self.manifest.principals, |given| {
            // A manifest may suspend, but says "active" only by default, and so never undoes a suspension by itself.
            let active = given.status() <= PrincipalStatus::Active;
            let status =
                if active { i32::from(self.reinstate) * i32::from(PrincipalStatus::Active) } else { given.status };
            let action = writer.put_principal(tx, &Principal { status, ..given.clone() })?;
            let kept = active && directory::principal(tx, &given.id)?.status() != PrincipalStatus::Active;
            let kept = kept.then(|| change(ChangeAction::Keep, "principal", &given.id, "stays suspended or removed"));
            let roles =
                format!("roles: {}", if given.roles.is_empty() { "none".to_owned() } else { given.roles.join(", ") });
            Ok([action.map(|action| change(action, "principal", &given.id, &roles)), kept])
        });
        let delegations = for_all("delegations", &self.manifest.delegations, |given| {
            let id = delegation_id(given);
            let mut action = writer.put_delegation(tx, given)?;
            if self.reinstate && directory::set_revoked(tx, &id, false)? {
                action = Some(ChangeAction::Update);
            }
            let kept = tx.get(&keys::delegation(&id)).is_some_and(|link| link.revoked);
            let kept = kept.then(|| change(ChangeAction::Keep, "delegation", &id, "stays revoked"));
            let tools = format!("tools: {}", given.tools.join(", "));
            Ok([action.map(|action| change(action, "delegation", &id, &tools)), kept])
        });
        let links = for_all("delegations", &self.manifest.delegations, |given| directory::check_link(tx, given));

        let dropped = self.base.owners.keys().filter(|item| !self.plan.configuration.owners.contains_key(*item));
        let dropped: Vec<(&str, &str)> = dropped.filter_map(|item| item.split_once('/')).collect();
        let removed = dropped.iter().map(|(kind, id)| {
            let changed = match *kind {
                "principal" => remove_principal(tx, &writer, id)?,
                "delegation" => directory::set_revoked(tx, id, true)?,
                _ => false,
            };
            Ok(changed.then(|| change(ChangeAction::Remove, kind, id, "")))
        });
        let removed: Vec<Result<Option<Change>>> = removed.collect();

        let written = [principals?, delegations?].into_iter().flatten().flatten();
        links?;
        Ok(written.chain(removed.into_iter().collect::<Result<Vec<_>>>()?).flatten().collect())
    }

    fn write_tools(&self, tx: &mut Tx) {
        let configuration = &self.plan.configuration;
        for tool in &self.plan.tools {
            if self.base.revisions.get(&tool.mapping.tool) != Some(&tool.revision) {
                tx.put(&keys::mapping(&tool.revision), tool.mapping.clone());
            }
        }
        let kept = configuration.tools.iter().map(|tool| (&tool.name, tool.description.as_str()));
        let gone = self.base.revisions.keys().filter(|name| !configuration.revisions.contains_key(*name));
        for (name, description) in kept.chain(gone.map(|name| (name, ""))) {
            let key = keys::tool(name);
            let old = tx.get(&key).unwrap_or_default();
            let revision = configuration.revisions.get(name).cloned().unwrap_or_default();
            let generation = old.generation + u32::from(old.revision != revision);
            let new = ToolRow { name: name.clone(), revision, generation, description: description.to_owned() };
            if *old != new {
                tx.put(&key, new);
            }
        }
    }

    fn write_configuration(&self, tx: &mut Tx, old: &TenantRow) {
        let Plan { configuration, policy, .. } = &self.plan;
        self.write_tools(tx);
        tx.put(&keys::policy(&policy.revision), policy.source.clone());
        tx.put(&keys::configuration(), configuration.clone());
        let mut increases = old.increases.clone();
        increases.retain(|increase| configuration.budgets.iter().any(|budget| budget.name == increase.budget));
        let new = TenantRow {
            policy_revision: policy.revision.clone(),
            budgets: configuration.budgets.clone(),
            settings: configuration.settings.clone(),
            configuration_digest: self.digest.clone(),
            increases,
        };
        if new.settings().retain_arguments != old.settings().retain_arguments {
            tx.put(&keys::retention(), TimerRow { intent_id: String::new(), at: Some(tx.now()) });
        }
        tx.put(&keys::tenant(), new);
    }
}

/// One that the tenant was created with outlives the manifest, less what the manifest gave it.
fn remove_principal(tx: &mut Tx, writer: &Writer, id: &str) -> Result<bool> {
    let principal = directory::principal(tx, id)?;
    if principal.owner == FOUNDING {
        let bare = Principal { roles: Vec::new(), attributes: String::new(), ..principal };
        return Ok(writer.put_principal(tx, &bare)?.is_some());
    }
    directory::set_status(tx, principal, PrincipalStatus::Removed.into())
}

impl Command for Apply {
    type Output = ApplyResponse;
    const AFFIRMS: bool = true;

    fn run(&self, tx: &mut Tx, _: &Token) -> Result<ApplyResponse> {
        let old = tx.tenant_row();
        if old.configuration_digest != self.base_digest {
            return Err(Error::new(ErrorReason::Contended, "the configuration changed while the manifest was checked"));
        }
        if self.digest != self.base_digest {
            self.write_configuration(tx, &old);
        }
        let changes = [self.write_people(tx)?, self.plan.changes.clone()].concat();
        let (policy_revision, configuration_digest) = (self.plan.policy.revision.clone(), self.digest.clone());
        if self.digest != self.base_digest || changes.iter().any(|change| change.action() != ChangeAction::Keep) {
            tx.log(Event::Applied(Applied {
                manifest: self.manifest.name.clone(),
                changes: changes.clone(),
                policy_revision: policy_revision.clone(),
                configuration_digest: configuration_digest.clone(),
            }));
        }
        if self.dry_run {
            tx.take_back();
        }
        Ok(ApplyResponse { changes, policy_revision, configuration_digest, warnings: self.plan.warnings.clone() })
    }
}
