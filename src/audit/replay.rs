//! Derives recorded decisions again, on the auditor's side. Whatever the server supplies is checked against the
//! digests in the decision, so it can withhold an input but not change one.

use std::sync::Arc;

use quick_cache::sync::Cache;

use crate::{
    Client,
    canonical::Digest,
    model::{Error, Result},
    pb::{
        Case, Decision, Entry, ErrorReason, GetArgumentsRequest, GetRevisionRequest, RawEntry, Stage,
        get_revision_request::Revision as Wanted, get_revision_response::Revision,
    },
    policy::{Policy, Tool},
    rules::{Evaluation, Parts, evaluate},
};

/// Why a decision could not be derived. Only the first can happen to an honest database.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Lack {
    #[error("its arguments were erased")]
    Erased,
    #[error("the stored arguments are not those that it judged")]
    Arguments,
    #[error("its mapping is missing or altered")]
    Mapping,
    #[error("its policy is missing or altered")]
    Policy,
    #[error("the entry can't be read")]
    Entry,
}

pub struct Replayer {
    client: Client,
    /// Judges every call, in place of the policy that did.
    candidate: Option<Arc<Policy>>,
    tools: Cache<String, Option<Arc<Tool>>>,
    policies: Cache<String, Option<Arc<Policy>>>,
}

impl Decision {
    fn intent_id(&self) -> &str {
        self.case().intent().id()
    }
}

impl Replayer {
    pub fn new(client: Client, candidate: Option<Policy>) -> Self {
        Self { client, candidate: candidate.map(Arc::new), tools: Cache::new(1024), policies: Cache::new(32) }
    }

    /// Gives `each` the position, record and new evaluation of every decision in `entries`, in no set order.
    pub async fn replay(
        &self,
        entries: &[RawEntry],
        mut each: impl FnMut(u64, &Decision, Result<Evaluation, Lack>),
    ) -> Result<()> {
        let entries: Vec<_> = entries.iter().map(Entry::from).collect();
        for unreadable in entries.iter().filter(|entry| entry.event().is_none()) {
            each(unreadable.seq, &Decision::default(), Err(Lack::Entry));
        }
        let mut decisions: Vec<_> = entries.iter().filter_map(|entry| Some((entry.seq, entry.decision()?))).collect();
        decisions.sort_by_key(|(_, decision)| decision.intent_id());
        let mut calls = decisions.chunk_by(|a, b| a.1.intent_id() == b.1.intent_id());
        loop {
            let intent_ids: Vec<_> =
                calls.clone().filter_map(|call| Some(call.first()?.1.intent_id().into())).collect();
            if intent_ids.is_empty() {
                return Ok(());
            }
            let found = self.client.audit().get_arguments(GetArgumentsRequest { intent_ids }).await?.into_inner();
            if found.arguments.is_empty() {
                return Err(Error::internal("the gate gave no arguments"));
            }
            for (arguments, call) in found.arguments.iter().zip(calls.by_ref()) {
                for (seq, decision) in call {
                    each(
                        *seq,
                        decision,
                        self.derive(decision.case(), decision.stage(), arguments.data.as_deref()).await?,
                    );
                }
            }
        }
    }

    async fn derive(&self, case: &Case, stage: Stage, stored: Option<&[u8]>) -> Result<Result<Evaluation, Lack>> {
        let Some(tool) = self.tool(&case.intent().consequence().mapping_revision).await? else {
            return Ok(Err(Lack::Mapping));
        };
        let policy = match &self.candidate {
            Some(candidate) => Some(Arc::clone(candidate)),
            None if case.policy_revision.is_empty() => None,
            None => match self.policy(&case.policy_revision).await? {
                None => return Ok(Err(Lack::Policy)),
                policy => policy,
            },
        };
        Ok(judged_arguments(case, stored).and_then(|arguments| {
            let derived = match arguments.is_empty() || tool.contract().derived.is_empty() {
                true => String::new(),
                false => tool.draft(arguments).map_err(|_| Lack::Arguments)?.evaluated.derived,
            };
            Ok(evaluate(case, stage, &Parts { tool: &tool, policy: policy.as_deref(), arguments, derived: &derived }))
        }))
    }

    /// The mapping of this digest, if the server has it.
    pub async fn tool(&self, revision: &str) -> Result<Option<Arc<Tool>>> {
        let fetch = async {
            let Some(Revision::Mapping(mapping)) = self.fetch(Wanted::Mapping(revision.into())).await? else {
                return Ok(None);
            };
            Ok(Tool::compile(mapping).ok().filter(|tool| tool.revision == revision).map(Arc::new))
        };
        match self.tools.get(revision) {
            Some(known) => Ok(known),
            None => self.tools.get_or_insert_async(revision, Box::pin(fetch)).await,
        }
    }

    async fn policy(&self, revision: &str) -> Result<Option<Arc<Policy>>> {
        let fetch = async {
            let Some(Revision::Policy(source)) = self.fetch(Wanted::Policy(revision.into())).await? else {
                return Ok(None);
            };
            Ok(Policy::compile(source).ok().filter(|policy| policy.revision == revision).map(Arc::new))
        };
        match self.policies.get(revision) {
            Some(known) => Ok(known),
            None => self.policies.get_or_insert_async(revision, Box::pin(fetch)).await,
        }
    }

    async fn fetch(&self, revision: Wanted) -> Result<Option<Revision>> {
        let reply = self.client.audit().get_revision(GetRevisionRequest { revision: Some(revision) }).await;
        match reply.map_err(Error::from) {
            Ok(response) => Ok(response.into_inner().revision),
            Err(error) if matches!(error.reason, ErrorReason::NotFound | ErrorReason::InvalidField) => Ok(None),
            Err(error) => Err(error),
        }
    }
}

/// The stored arguments, if they are the ones that the case names. A decision that was made without them needs none.
pub fn judged_arguments<'a>(case: &Case, stored: Option<&'a [u8]>) -> Result<&'a str, Lack> {
    if !case.arguments_intact {
        return Ok("");
    }
    let bytes = stored.ok_or(Lack::Erased)?;
    let named = Digest::of(bytes).to_string() == case.intent().consequence().arguments_digest;
    str::from_utf8(bytes).ok().filter(|_| named).ok_or(Lack::Arguments)
}
