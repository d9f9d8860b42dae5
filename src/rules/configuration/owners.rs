//! Merging a manifest into a configuration, where each item belongs to the manifest that made it.
//!
//! What a nameless manifest makes has no owner, and any manifest may take it over.

use std::collections::{BTreeMap, BTreeSet};

use super::{delegation_id, wrong};
use crate::{model::Result, pb};

const POLICY: &str = "policy/rules";

pub fn merge(
    current: &pb::Configuration,
    manifest: &pb::Manifest,
    warnings: &mut Vec<String>,
) -> Result<pb::Configuration> {
    let mut owners = Owners::releasing(&current.owners, &manifest.name);
    for (index, principal) in manifest.principals.iter().enumerate() {
        owners.claim("principal", &principal.id, &format!("principals[{index}]"))?;
    }
    for (index, delegation) in manifest.delegations.iter().enumerate() {
        owners.claim("delegation", &delegation_id(delegation), &format!("delegations[{index}]"))?;
    }
    let mut tools = owners.list("tool", &current.tools, &manifest.tools, |it| &it.name)?;
    let mut budgets = owners.list("budget", &current.budgets, &manifest.budgets, |it| &it.name)?;
    let mut groups = owners.list("group", &current.groups, &manifest.groups, |it| &it.name)?;
    tools.sort_by(|a, b| a.name.cmp(&b.name));
    budgets.sort_by(|a, b| a.name.cmp(&b.name));
    // The sort is stable: manifests by name, and each one's groups as it lists them, whichever was applied first.
    groups.sort_by_cached_key(|group| owners.by_item.get(&format!("group/{}", group.name)).cloned());
    Ok(pb::Configuration {
        tools,
        groups,
        budgets,
        contracts: owners.map("contract", &current.contracts, &manifest.contracts)?,
        policy: policy(&mut owners, current.policy.clone().unwrap_or_default(), manifest, warnings)?,
        settings: settings(&mut owners, current.settings.clone().unwrap_or_default(), manifest)?,
        owners: owners.by_item,
        revisions: BTreeMap::new(),
    })
}

fn policy(
    owners: &mut Owners,
    old: pb::Policy,
    manifest: &pb::Manifest,
    warnings: &mut Vec<String>,
) -> Result<Option<pb::Policy>> {
    if manifest.policy.is_some() {
        if manifest.name.is_empty()
            && let Some(owner) = owners.by_item.remove(POLICY)
        {
            warnings.push(format!("this replaces the policy of the manifest {owner:?}, until that is applied again"));
        }
        owners.claim("policy", "rules", "policy")?;
    }
    let new = pb::Policy {
        text: manifest.policy.clone().unwrap_or(old.text),
        principal_attributes: owners.map(
            "principal_attribute",
            &old.principal_attributes,
            &manifest.principal_attributes,
        )?,
        resource_attributes: owners.map(
            "resource_attribute",
            &old.resource_attributes,
            &manifest.resource_attributes,
        )?,
    };
    Ok((new != pb::Policy::default()).then_some(new))
}

fn settings(owners: &mut Owners, old: pb::Settings, manifest: &pb::Manifest) -> Result<Option<pb::Settings>> {
    let given = manifest.settings.clone().unwrap_or_default();
    let open = Some(given.open_connections).filter(|open| !open.is_empty());
    let new = pb::Settings {
        default_requester: owners.setting("default_requester", old.default_requester, given.default_requester)?,
        stop_after: owners.setting("stop_after", old.stop_after, given.stop_after)?,
        retain_arguments: owners.setting("retain_arguments", old.retain_arguments, given.retain_arguments)?,
        open_connections: owners.setting("open_connections", Some(old.open_connections), open)?.unwrap_or_default(),
    };
    Ok((new != pb::Settings::default()).then_some(new))
}

struct Owners<'a> {
    manifest: &'a str,
    by_item: BTreeMap<String, String>,
    /// What this manifest made before. It goes, unless it is listed again.
    released: BTreeSet<String>,
}

impl<'a> Owners<'a> {
    fn releasing(owners: &BTreeMap<String, String>, manifest: &'a str) -> Self {
        let mut by_item = owners.clone();
        by_item.retain(|_, owner| !owner.is_empty());
        let released = by_item.extract_if(.., |_, owner| owner == manifest).map(|(item, _)| item).collect();
        Self { manifest, by_item, released }
    }

    fn claim(&mut self, kind: &str, name: &str, field: &str) -> Result<()> {
        let item = format!("{kind}/{name}");
        if let Some(owner) = self.by_item.get(&item) {
            return Err(wrong(field, format!("{item} belongs to the manifest {owner:?}; change or remove it there")));
        }
        if !self.manifest.is_empty() {
            self.by_item.insert(item, self.manifest.to_owned());
        }
        Ok(())
    }

    fn keeps(&self, kind: &str, name: &str) -> bool {
        !self.released.contains(&format!("{kind}/{name}"))
    }

    fn list<T: Clone>(&mut self, kind: &str, old: &[T], given: &[T], name: fn(&T) -> &String) -> Result<Vec<T>> {
        for (index, item) in given.iter().enumerate() {
            self.claim(kind, name(item), &format!("{kind}s[{index}]"))?;
        }
        let replaced: BTreeSet<_> = given.iter().map(name).collect();
        let kept = old.iter().filter(|item| self.keeps(kind, name(item)) && !replaced.contains(name(item)));
        Ok(kept.chain(given).cloned().collect())
    }

    fn map<T: Clone>(
        &mut self,
        kind: &str,
        old: &BTreeMap<String, T>,
        given: &BTreeMap<String, T>,
    ) -> Result<BTreeMap<String, T>> {
        for name in given.keys() {
            self.claim(kind, name, &format!("{kind}s.{name}"))?;
        }
        let kept = old.iter().filter(|(name, _)| self.keeps(kind, name));
        Ok(kept.chain(given).map(|(name, item)| (name.clone(), item.clone())).collect())
    }

    fn setting<T>(&mut self, name: &str, old: Option<T>, given: Option<T>) -> Result<Option<T>> {
        if given.is_some() {
            self.claim("setting", name, &format!("settings.{name}"))?;
        }
        Ok(given.or(old.filter(|_| self.keeps("setting", name))))
    }
}
