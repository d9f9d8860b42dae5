//! From a proposal to an intent: a new one, or the one that the caller's key already stands for.

use std::sync::{Arc, Mutex, PoisonError};

use prost::Message;

use super::{Call, Switches, authority, ledger, questions};
use crate::{
    canonical::{Digest, canonicalize, consequence_digest},
    model::{Error, Result, limits},
    pb::{Consequence, ErrorReason, Evaluated, Intent, KeyRow, Pin, PinKind, Proposal, QuestionState, Token},
    policy::{Draft, Tool},
    rules::{
        checks::preconditions,
        state::{Text, Tx, Wants, keys},
    },
};

/// A proposal with the costly part of preparing it done, outside any batch.
pub struct Planned {
    pub proposal: Proposal,
    /// The digest of the tool, the caller's own arguments and the artifacts.
    content: Result<String>,
    /// The draft under the mapping revision last tried. If that proves not to be the active one, it is made again.
    draft: Mutex<Option<(String, Result<Arc<Draft>>)>>,
}

impl Planned {
    /// `guess` is the mapping that the tool probably has.
    pub fn new(proposal: Proposal, guess: Option<&Tool>) -> Self {
        let draft = guess.map(|tool| (tool.revision.clone(), tool.draft(&proposal.arguments).map(Arc::new)));
        let drafted = draft.as_ref().and_then(|(_, draft)| draft.as_deref().ok());
        let content = check(&proposal).and_then(|()| content(&proposal, drafted));
        Self { proposal, content, draft: Mutex::new(draft) }
    }

    pub fn wants(&self, wants: &mut Wants) {
        wants.row(keys::run(&self.proposal.run_id));
        wants.row(keys::tool(&self.proposal.tool));
        self.content.iter().for_each(|content| wants.row(keys::denials(&self.proposal.run_id, content)));
        if !self.proposal.key.is_empty() {
            wants.row(keys::intent_key(&self.proposal.run_id, &self.proposal.key));
        }
    }

    fn draft(&self, tx: &Tx, tool: &Arc<Tool>) -> Result<Arc<Draft>> {
        let mut kept = self.draft.lock().unwrap_or_else(PoisonError::into_inner);
        kept.take_if(|(revision, _)| *revision != tool.revision);
        let (_, draft) = kept.get_or_insert_with(|| {
            tx.library.correct_guess(tx.tenant, tool);
            (tool.revision.clone(), tool.draft(&self.proposal.arguments).map(Arc::new))
        });
        draft.clone().map_err(|error| error.at("arguments"))
    }

    /// The proposal's intent, and whether it is new.
    pub fn resolve(&self, tx: &mut Tx, token: &Token) -> Result<(Call, bool)> {
        let (proposal, content) = (&self.proposal, self.content.clone()?);
        authority::own_run(tx, token, &proposal.run_id)?;
        // These may differ from the first time only while nothing has been done.
        let plan = Proposal { expected_revisions: proposal.expected_revisions.clone(), ..Proposal::default() };
        let plan = short(Digest::of([content.as_bytes(), &plan.encode_to_vec()].concat()));

        let key = keys::intent_key(&proposal.run_id, &proposal.key);
        let mut replaced = Vec::new();
        if let Some(latest) = (!proposal.key.is_empty()).then(|| tx.get(&key)).flatten() {
            let mut call = Call::current(tx, &latest.id)?;
            let same = if call.intent.is_under_way() {
                call.intent.content == content
            } else {
                latest.content == plan
                    && latest.id != proposal.replaces
                    && tx.keys.configuration_matches(&call.intent, &proposal.configuration)?
            };
            if same {
                call.intent.ask |= proposal.ask && !call.intent.is_under_way();
                return Ok((call, false));
            }
            if call.intent.is_under_way() {
                let message = "stands for a call that has been dispatched, with other content; use a new key";
                return Err(Error::new(ErrorReason::KeyReused, message).at("key"));
            }
            replaced.push(call);
        }
        if !proposal.replaces.is_empty() && replaced.iter().all(|call| call.intent.id() != proposal.replaces) {
            replaced.push(replaceable(tx, proposal).map_err(|error| Error { field: "replaces".to_owned(), ..error })?);
        }

        let mut call = self.create(tx, token, content)?;
        for old in replaced {
            supersede(tx, old, &mut call.intent);
        }
        if !proposal.key.is_empty() {
            tx.put(&key, KeyRow { id: call.intent.id().to_owned(), content: plan });
        }
        Ok((call, true))
    }

    fn create(&self, tx: &mut Tx, token: &Token, content: String) -> Result<Call> {
        let proposal = &self.proposal;
        let row = tx.get(&keys::tool(&proposal.tool)).filter(|row| !row.revision.is_empty());
        let unknown =
            || Error::new(ErrorReason::UnknownTool, format!("there is no tool {:?}", proposal.tool)).at("tool");
        let tool = tx.tool(&row.ok_or_else(unknown)?.revision)?;
        let draft = self.draft(tx, &tool)?;

        let id = tx.new_id();
        let consequence = Consequence {
            tenant: tx.tenant.to_owned(),
            run_id: proposal.run_id.clone(),
            tool: proposal.tool.clone(),
            mapping_revision: tool.revision.clone(),
            configuration_digest: tx.keys.configuration_digest(&proposal.run_id, &proposal.configuration),
            artifacts: proposal.artifacts.clone(),
            pins: pins(tx, &tool, &draft.evaluated, &proposal.expected_revisions)?,
            intent_id: id,
            arguments_digest: String::new(),
        };
        let intent = Intent {
            key: proposal.key.clone(),
            content,
            checkpoint: proposal.checkpoint.clone(),
            worker: token.principal.clone(),
            ask: proposal.ask,
            answer_within: proposal.answer_within,
            mapping_generation: Switches::over(tx, &proposal.tool, tool.contract().connection_name()).generation,
            ..Intent::default()
        };
        let call = store(tx, intent, consequence, &draft, tool);
        call.lapse_overdue(tx)?;
        Ok(call)
    }
}

/// Completes an intent with its arguments and its digest.
pub fn store(tx: &mut Tx, intent: Intent, mut consequence: Consequence, draft: &Draft, tool: Arc<Tool>) -> Call {
    consequence.arguments_digest = Digest::of(&draft.arguments).to_string();
    let arguments = Text { text: draft.arguments.clone(), stored_at: Some(tx.now()) };
    tx.insert(&keys::arguments(&consequence.intent_id), arguments);
    let intent = Intent {
        digest: consequence_digest(&consequence).to_string(),
        consequence: Some(consequence),
        evaluated: Some(draft.evaluated.clone()),
        created_at: Some(tx.now()),
        ..intent
    };
    Call::new(intent, tool)
}

/// Pins each revision that the contract names: the one that the call expects, or else the one that the gate holds.
pub fn pins(
    tx: &mut Tx,
    tool: &Tool,
    evaluated: &Evaluated,
    expected: &std::collections::BTreeMap<String, String>,
) -> Result<Vec<Pin>> {
    let mut pins = Vec::new();
    for (name, rule) in tool.contract().facts.iter().filter(|(_, rule)| rule.pin() != PinKind::Unspecified) {
        let resource = rule.resource_of(name, evaluated);
        let fact = tx.get(&keys::fact(&rule.source, resource));
        let (given, computed) = (expected.get(name), evaluated.fact_revisions.get(name));
        if given.zip(computed).is_some_and(|(given, computed)| given != computed) {
            return Err(Error::invalid(name, "is not the revision that the arguments name").at("expected_revisions"));
        }
        let destination = fact.as_deref().filter(|_| rule.pin() == PinKind::Destination);
        pins.push(Pin {
            name: name.clone(),
            kind: rule.pin,
            resource: resource.to_owned(),
            revision: given.or(computed).or(fact.as_ref().map(|fact| &fact.revision)).cloned().unwrap_or_default(),
            attributes_digest: destination.map(preconditions::attributes_digest).unwrap_or_default(),
        });
    }
    match expected.keys().find(|name| pins.iter().all(|pin| pin.name != **name)) {
        Some(name) => Err(Error::invalid(name, "is not a fact that the tool's contract pins").at("expected_revisions")),
        None => Ok(pins),
    }
}

fn replaceable(tx: &mut Tx, proposal: &Proposal) -> Result<Call> {
    let old = Call::current(tx, &proposal.replaces)?;
    if old.intent.consequence().run_id != proposal.run_id {
        return Err(Error::not_entitled("is an intent of another run"));
    }
    if old.intent.is_under_way() {
        return Err(Error::wrong_state("has an attempt that is live, unknown or successful"));
    }
    if !old.intent.superseded_by.is_empty() {
        return Err(Error::wrong_state(format!("was already replaced by {}", old.intent.superseded_by)));
    }
    Ok(old)
}

pub fn supersede(tx: &mut Tx, mut old: Call, new: &mut Intent) {
    old.intent.id().clone_into(&mut new.replaces);
    if old.intent.superseded_by.is_empty() {
        new.id().clone_into(&mut old.intent.superseded_by);
    }
    old.intent.recheck = None;
    ledger::release_reservation(tx, &mut old.intent);
    questions::close(tx, &mut old.intent, QuestionState::Withdrawn);
    old.save(tx);
}

/// Half a digest. It only tells one run's calls apart.
fn short(digest: Digest) -> String {
    hex::encode(digest.as_bytes().split_at(16).0)
}

/// Defaults are left out of this, so that a replayed call finds its intent even after they change.
fn content(proposal: &Proposal, draft: Option<&Draft>) -> Result<String> {
    let arguments = match draft.filter(|draft| !draft.has_defaults) {
        Some(draft) => draft.arguments.clone(),
        None => canonicalize(&proposal.arguments).map_err(|error| error.at("arguments"))?,
    };
    let (tool, artifacts) = (proposal.tool.clone(), proposal.artifacts.clone());
    Ok(short(Digest::of(Proposal { tool, arguments, artifacts, ..Proposal::default() }.encode_to_vec())))
}

fn check(proposal: &Proposal) -> Result<()> {
    limits::name("tool", &proposal.tool)?;
    limits::optional_name("key", &proposal.key)?;
    limits::note("checkpoint", &proposal.checkpoint)?;
    limits::span("answer_within", proposal.answer_within, limits::LONGEST_WAIT)?;
    limits::span("reserve_for", proposal.reserve_for, limits::LONGEST_WAIT)?;
    limits::at_most("artifacts", proposal.artifacts.len(), limits::ARTIFACTS, "items")?;
    for (index, artifact) in proposal.artifacts.iter().enumerate() {
        limits::line(&format!("artifacts[{index}].address"), &artifact.address, limits::VALUE_BYTES)?;
        limits::name(&format!("artifacts[{index}].digest"), &artifact.digest)?;
    }
    limits::revisions("expected_revisions", &proposal.expected_revisions)
}
