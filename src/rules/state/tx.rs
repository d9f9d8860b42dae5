//! One command's access to its batch's snapshot.
//!
//! A read of something that isn't loaded gives "absent" and is noted. The command may carry on to find what else it
//! lacks: what it did is then taken back, and the engine runs it again once it has loaded what was missed.

use std::sync::Arc;

use super::{
    Key, Library, Record, Row, Scan, Snapshot, keys,
    snapshot::{Staged, Stored},
};
use crate::{
    model::{Error, Result, Time},
    pb::{Charge, Intent, LogEntry, TenantRow, log_entry::Event},
    policy::{Policy, Tool},
    rules::Keys,
};

pub struct Tx<'a> {
    pub tenant: &'a str,
    pub keys: &'a Keys,
    pub library: &'a Library,
    /// Who the log names. Empty for the gate itself.
    pub actor: String,
    /// The trace that the request belongs to, if any.
    pub trace_id: String,
    snapshot: &'a mut Snapshot,
    undo: Vec<(usize, Staged)>,
    entries_before: usize,
    missed: bool,
    corrupt: Option<String>,
}

impl<'a> Tx<'a> {
    pub fn new(tenant: &'a str, keys: &'a Keys, library: &'a Library, snapshot: &'a mut Snapshot) -> Self {
        let (undo, entries_before) = (Vec::with_capacity(8), snapshot.entries.len());
        Self {
            tenant,
            keys,
            library,
            actor: String::new(),
            trace_id: String::new(),
            snapshot,
            undo,
            entries_before,
            missed: false,
            corrupt: None,
        }
    }

    /// Keeps the command's writes only if it succeeded. What it read stays guarded either way.
    ///
    /// `None` if it missed something, and has to run again.
    pub fn finish<T>(mut self, result: Result<T>) -> Option<Result<T>> {
        let result = self.unless_corrupt(result);
        if self.missed || result.is_err() {
            self.take_back();
        }
        (!self.missed).then_some(result)
    }

    fn unless_corrupt<T>(&mut self, result: Result<T>) -> Result<T> {
        self.corrupt.take().map_or(result, |key| Err(Error::internal(format!("the row {key} is corrupt"))))
    }

    /// Takes back all that the command has written and logged.
    pub fn take_back(&mut self) {
        self.take_back_to(0, self.entries_before);
    }

    fn take_back_to(&mut self, writes: usize, entries: usize) {
        for (position, staged) in self.undo.drain(writes..).rev() {
            self.snapshot.slot(position).staged = staged;
        }
        self.snapshot.entries.truncate(entries);
    }

    /// Runs a part of a command that fails alone.
    pub fn apart<T>(&mut self, part: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let (writes, entries) = (self.undo.len(), self.snapshot.entries.len());
        let result = part(self);
        self.unless_corrupt(result).inspect_err(|_| self.take_back_to(writes, entries))
    }

    /// Has the batch commit even if it changes nothing. What a retry finds already done may have come from a commit
    /// that was cut off before a standby had it, and only a later commit shows that the standby has it now.
    pub fn affirm(&mut self) {
        self.snapshot.affirms = true;
    }

    /// Stops a command before costly work that would be thrown away.
    pub fn loaded(&self) -> Result<()> {
        if self.missed { Err(Error::internal("a result with rows missing was used")) } else { Ok(()) }
    }

    /// The database's clock. Compare it through [`Tx::before`] wherever a later time would decide otherwise.
    pub fn now(&self) -> Time {
        self.snapshot.now
    }

    /// Whether `time` is yet to come. If so, the batch commits only while that is still true.
    pub fn before(&mut self, time: Time) -> bool {
        let before = self.now() < time;
        if before {
            self.snapshot.deadline = Some(self.snapshot.deadline.map_or(time, |deadline| deadline.min(time)));
        }
        before
    }

    /// 32 hexadecimal digits that sort by time.
    pub fn new_id(&mut self) -> String {
        self.snapshot.ids += 1;
        let Snapshot { now, seed, ids, .. } = *self.snapshot;
        let millis = now.as_micros().unsigned_abs() / 1000;
        let id = u128::from(millis) << 80 | u128::from(seed) << 16;
        hex::encode(id.wrapping_add(ids.into()).to_be_bytes())
    }

    /// The row's bytes, as this batch has left them so far.
    pub fn record<R>(&mut self, key: &Key<R>) -> Option<Arc<Record>> {
        let position = self.snapshot.position(key.as_str());
        let slot = self.snapshot.slot(position);
        let record = match (&slot.staged.row, &slot.stored) {
            (Some(staged), _) => return staged.clone(),
            (None, Stored::NotLoaded | Stored::Found { record: None, .. }) => return self.miss(position),
            (None, Stored::Absent) => None,
            (None, Stored::Found { record, .. }) => record.clone(),
        };
        slot.read = true;
        record
    }

    fn decoded<R, T>(&mut self, key: &Key<R>, decode: impl FnOnce(&Record) -> Option<T>) -> Option<T> {
        let row = decode(&*self.record(key)?);
        if row.is_none() {
            self.corrupt = Some(key.as_str().to_owned());
        }
        row
    }

    /// A row that is decoded once, for all who read it.
    pub fn get<R: Row>(&mut self, key: &Key<R>) -> Option<Arc<R>> {
        self.decoded(key, Record::shared)
    }

    /// A copy to change or to keep.
    pub fn copy<R: Row>(&mut self, key: &Key<R>) -> Option<R> {
        self.decoded(key, |record| R::from_bytes(&record.bytes))
    }

    /// Whether the row is stored with more than `bytes`, found without loading it if so.
    pub fn is_larger<R>(&mut self, key: &Key<R>, bytes: usize) -> bool {
        let position = self.snapshot.position(key.as_str());
        matches!(self.snapshot.slot(position).stored, Stored::Found { size, .. } if size > bytes)
    }

    /// Has the row come with the next load, unless it is large. Nothing depends on it yet.
    pub fn expect<R>(&mut self, key: &Key<R>) {
        let position = self.snapshot.position(key.as_str());
        if matches!(self.snapshot.slot(position).stored, Stored::NotLoaded) {
            self.miss::<()>(position);
        }
    }

    fn miss<T>(&mut self, position: usize) -> Option<T> {
        self.snapshot.missed.push(position);
        self.missed = true;
        None
    }

    /// The keys in a queue when it was loaded. Commands earlier in the batch may have changed their rows since.
    pub fn scan(&mut self, scan: &Scan) -> Vec<(Time, String)> {
        self.snapshot.covering(scan).map(|(_, keys)| keys.clone()).unwrap_or_else(|| {
            self.snapshot.missed_scans.push(scan.clone());
            self.missed = true;
            Vec::new()
        })
    }

    /// The scan that goes on from where this one stopped, if that was at a limit and not at the end of its queue.
    pub fn rest_of(&self, scan: &Scan) -> Option<Scan> {
        let (_, met) = self.snapshot.covering(scan).filter(|(loaded, met)| met.len() == loaded.limit)?;
        Some(Scan { after: met.last().cloned(), ..scan.clone() })
    }

    /// Whether a scan for any part of a queue may have left rows out.
    pub fn is_parted(&self) -> bool {
        self.snapshot.parted
    }

    fn stage(&mut self, key: &str) -> &mut Staged {
        let position = self.snapshot.position(key);
        let staged = &mut self.snapshot.slot(position).staged;
        self.undo.push((position, staged.clone()));
        staged
    }

    /// Writes a row, whether or not there is one.
    pub fn put<R: Row>(&mut self, key: &Key<R>, row: R) {
        self.get(key);
        self.insert(key, row);
    }

    /// Writes a row and logs `event`, unless the row is already so. True if it wrote.
    pub fn change<R: Row + PartialEq>(&mut self, key: &Key<R>, row: R, event: Event) -> bool {
        let differs = self.get(key).as_deref() != Some(&row);
        if differs {
            self.insert(key, row);
            self.log(event);
        }
        differs
    }

    /// Writes a row without loading it first. The key has been read, or can't be in use, as with a new id.
    pub fn insert<R: Row>(&mut self, key: &Key<R>, row: R) {
        self.insert_record(key, Record::of(&row));
    }

    pub fn insert_record<R>(&mut self, key: &Key<R>, record: Arc<Record>) {
        self.stage(key.as_str()).row = Some(Some(record));
    }

    pub fn delete<R>(&mut self, key: &Key<R>) {
        self.stage(key.as_str()).row = Some(None);
    }

    /// A counter's amount. The batch commits only if the amount is still on the same side of `most`.
    pub fn counter(&mut self, key: &str, most: i64) -> i64 {
        let position = self.snapshot.position(key);
        let slot = self.snapshot.slot(position);
        let Some(stored) = slot.stored.amount() else { return self.miss(position).unwrap_or(0) };
        let edge = if most == i64::MAX { most } else { most.saturating_sub(slot.staged.delta) };
        let (low, high) = slot.bounds.unwrap_or((i64::MIN, i64::MAX));
        slot.bounds = Some(if stored <= edge { (low, high.min(edge)) } else { (low.max(edge + 1), high) });
        stored.saturating_add(slot.staged.delta)
    }

    /// Moves a charge's counter, whatever it holds.
    pub fn add(&mut self, charge: &Charge, amount: i64) {
        if amount == 0 {
            return;
        }
        // The next batch may build on the sum before it is committed, so the amount has to be loaded.
        self.counter(&charge.counter, i64::MAX);
        let staged = self.stage(&charge.counter);
        staged.delta = staged.delta.saturating_add(amount);
        staged.window_ends = charge.resets_at;
    }

    pub fn log(&mut self, event: Event) {
        self.log_in("", "", event);
    }

    pub fn log_about(&mut self, intent: &Intent, event: Event) {
        self.log_in(&intent.consequence().run_id, intent.id(), event);
    }

    pub fn log_in(&mut self, run_id: &str, intent_id: &str, event: Event) {
        let (actor, run_id, intent_id) = (self.actor.clone(), run_id.to_owned(), intent_id.to_owned());
        self.snapshot.entries.push(LogEntry { actor, run_id, intent_id, event: Some(event) }.into());
    }

    pub fn tenant_row(&mut self) -> Arc<TenantRow> {
        self.get(&keys::tenant()).unwrap_or_default()
    }

    fn source<R: Row>(&mut self, key: &Key<R>) -> Result<R> {
        self.copy(key).ok_or_else(|| Error::internal(format!("the row {} is missing", key.as_str())))
    }

    pub fn tool(&mut self, revision: &str) -> Result<Arc<Tool>> {
        let library = self.library;
        library.tools.get_or_insert_with(revision, || {
            let tool = Tool::compile(self.source(&keys::mapping(revision))?).ok();
            let tool = tool.filter(|tool| tool.revision == revision).map(Arc::new);
            tool.ok_or_else(|| Error::internal(format!("the mapping {revision} is corrupt")))
        })
    }

    /// `None` for the empty revision, which stands until a policy is published.
    pub fn policy(&mut self, revision: &str) -> Result<Option<Arc<Policy>>> {
        let library = self.library;
        let compile = || {
            let policy = Policy::compile(self.source(&keys::policy(revision))?).ok();
            let policy = policy.filter(|policy| policy.revision == revision).map(Arc::new);
            policy.ok_or_else(|| Error::internal(format!("the policy {revision} is corrupt")))
        };
        (!revision.is_empty()).then(|| library.policies.get_or_insert_with(revision, compile)).transpose()
    }
}
