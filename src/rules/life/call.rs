//! An intent that a command is working on.

use std::sync::Arc;

use super::{ledger, questions, settlement};
use crate::{
    model::{Error, Result, limits},
    pb::{Attempt, Contract, Effect, Intent, Run},
    policy::Tool,
    rules::state::{Record, Tx, Wants, keys},
};

pub struct Call {
    pub intent: Intent,
    /// The mapping that the intent pinned.
    pub tool: Arc<Tool>,
    /// `None` for an intent that is not stored yet.
    stored: Option<Arc<Record>>,
    /// How many inboxes its question was in when it was loaded.
    posted: usize,
}

impl Call {
    pub fn new(intent: Intent, tool: Arc<Tool>) -> Self {
        Self { intent, tool, stored: None, posted: 0 }
    }

    /// The rows of its own that an evaluation of the intent reads.
    pub fn wants(id: &str, wants: &mut Wants) {
        wants.row(keys::intent(id));
        wants.row(keys::arguments(id));
    }

    /// The intent as it is stored.
    pub fn load(tx: &mut Tx, id: &str) -> Result<Self> {
        limits::name("intent_id", id)?;
        let key = keys::intent(id);
        let intent = tx.copy(&key).ok_or_else(|| Error::not_found("intent", id))?;
        let tool = tx.tool(&intent.consequence().mapping_revision)?;
        let posted = intent.open_question().map_or(0, |question| question.requirements.len());
        Ok(Self { intent, tool, stored: tx.record(&key), posted })
    }

    /// The intent once its overdue attempts and reservation are dealt with, so that nothing depends on the sweeper.
    pub fn current(tx: &mut Tx, id: &str) -> Result<Self> {
        let mut call = Self::load(tx, id)?;
        if call.lapse_overdue(tx)? {
            call = Self::load(tx, id)?;
        }
        if call.intent.reserved_until.is_some_and(|until| until <= tx.now()) {
            ledger::release_reservation(tx, &mut call.intent);
        }
        Ok(call)
    }

    /// Lapses the overdue attempts at this call's effect, whichever intent they belong to. True if there were any.
    pub fn lapse_overdue(&self, tx: &mut Tx) -> Result<bool> {
        let shared = self.shared_effect(tx);
        let mut any = false;
        for open in &shared.as_deref().unwrap_or(self.intent.effect()).open {
            if open.live_until.is_some_and(|until| !tx.before(until)) {
                settlement::lapse(tx, &open.intent_id, open.number)?;
                any = true;
            }
        }
        Ok(any)
    }

    pub fn contract(&self) -> &Contract {
        self.tool.contract()
    }

    pub fn run(&self, tx: &mut Tx) -> Result<Run> {
        let id = &self.intent.consequence().run_id;
        tx.copy(&keys::run(id)).ok_or_else(|| Error::internal(format!("the run {id} is missing")))
    }

    pub fn attempt(&self, tx: &mut Tx, number: u32) -> Result<Attempt> {
        let id = self.intent.id();
        tx.copy(&keys::attempt(id, number)).ok_or_else(|| Error::not_found("attempt", &format!("{id}/{number}")))
    }

    /// The record of the derived effect key, if the call has one and it has been used.
    pub fn shared_effect(&self, tx: &mut Tx) -> Option<Arc<Effect>> {
        let key = &self.intent.evaluated().effect_key;
        if key.is_empty() { None } else { tx.get(&keys::effect(key)) }
    }

    /// Changes the record of the derived effect key, if the call has one.
    pub fn change_shared_effect(&self, tx: &mut Tx, change: impl FnOnce(&mut Effect)) {
        let key = &self.intent.evaluated().effect_key;
        if !key.is_empty() {
            let key = keys::effect(key);
            let mut effect = tx.copy(&key).unwrap_or_default();
            change(&mut effect);
            tx.put(&key, effect);
        }
    }

    /// Makes the same change to the intent's own record of its effect and to the shared one.
    pub fn change_effects(&mut self, tx: &mut Tx, change: impl Fn(&mut Effect)) {
        change(self.intent.effect.get_or_insert_default());
        self.change_shared_effect(tx, change);
    }

    /// Writes the intent if it changed, so that those who only lose a race don't contend for its row.
    pub fn save(self, tx: &mut Tx) {
        let record = Record::of(&self.intent);
        if self.stored.is_none_or(|stored| stored.bytes != record.bytes) {
            questions::post(tx, self.posted, &self.intent);
            tx.insert_record(&keys::intent(self.intent.id()), record);
        }
    }
}
