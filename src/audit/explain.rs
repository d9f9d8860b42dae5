//! What the log names only by digest: arguments, mappings and policies.

use prost::Message;

use super::{
    facets::kind,
    filter::{Selection, hexadecimal},
    query::latest,
    replay::judged_arguments,
    scan::BATCH,
    sealer::off_runtime,
};
use crate::{
    model::{Error, Result, limits},
    pb::{
        self, Entry, EntryKind, ExplainResponse, Facet, RuleText, StoredArguments,
        get_revision_request::Revision as Wanted, get_revision_response::Revision,
    },
    policy::Policy,
    rules::state::{Key, keys},
    store::audit::Log,
};

pub async fn explain(log: &Log, tenant: &str, id: &str) -> Result<ExplainResponse> {
    let entry = find_decision(log, tenant, id).await?.unwrap_or_default();
    let decision = entry.decision().ok_or_else(|| Error::not_found("decision", id))?;
    let case = decision.case();

    let stored = log.values(tenant, &[keys::arguments(case.intent().id()).into()]).await?.pop().flatten();
    let arguments = judged_arguments(case, stored.as_deref()).ok().filter(|text| !text.is_empty()).map(str::to_owned);
    let source = stored_row(log, tenant, keys::policy(&case.policy_revision)).await?;
    let policy = off_runtime(|| Policy::compile(source?).ok()).await?.filter(|it| it.revision == case.policy_revision);
    let rule = |id: &str| Some(RuleText { id: id.to_owned(), text: policy.as_ref()?.rule_text(id)?.to_owned() });
    let rules = decision.judgement().rules().filter_map(rule).collect();
    Ok(ExplainResponse { rules, arguments, entry: Some(entry) })
}

async fn find_decision(log: &Log, tenant: &str, id: &str) -> Result<Option<Entry>> {
    if let Some(seq) = id.parse().ok().filter(|_| id.len() < 32) {
        return Ok(log.picks(tenant, &[seq]).await?.entries.first().map(Entry::from));
    }
    hexadecimal("id", id, 32).map_err(|error| Error::invalid("id", format!("{}, or a position", error.message)))?;
    let named = Selection::any_of([Facet::Decision, Facet::Intent].map(|facet| (facet, id.to_owned())).into());
    latest(log, tenant, named.and(kind(EntryKind::Decision))).await
}

pub async fn arguments(log: &Log, tenant: &str, intent_ids: &[String]) -> Result<Vec<StoredArguments>> {
    limits::at_most("intent_ids", intent_ids.len(), BATCH, "items")?;
    let keys: Vec<String> = intent_ids.iter().map(|id| keys::arguments(id).into()).collect();
    Ok(log.values(tenant, &keys).await?.into_iter().map(|data| StoredArguments { data }).collect())
}

pub async fn revision(log: &Log, tenant: &str, wanted: Option<Wanted>) -> Result<Revision> {
    match wanted.ok_or_else(|| Error::invalid("revision", "is required"))? {
        Wanted::Mapping(digest) => {
            hexadecimal("mapping", &digest, 64)?;
            let found: Option<pb::Mapping> = stored_row(log, tenant, keys::mapping(&digest)).await?;
            found.map(Revision::Mapping).ok_or_else(|| Error::not_found("mapping", &digest))
        }
        Wanted::Policy(digest) => {
            hexadecimal("policy", &digest, 64)?;
            let found: Option<pb::Policy> = stored_row(log, tenant, keys::policy(&digest)).await?;
            found.map(Revision::Policy).ok_or_else(|| Error::not_found("policy", &digest))
        }
    }
}

async fn stored_row<R: Message + Default>(log: &Log, tenant: &str, key: Key<R>) -> Result<Option<R>> {
    let bytes = log.values(tenant, &[key.into()]).await?.pop().flatten();
    Ok(bytes.and_then(|bytes| R::decode(bytes.as_slice()).ok()))
}
