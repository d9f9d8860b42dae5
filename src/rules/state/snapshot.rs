//! The rows that a batch has loaded, what its commands read of them, and what they wrote.

use std::{mem, sync::Arc};

use foldhash::HashMap;

use super::{
    Address, Changes, Found, Guards, Known, Loaded, Logged, Place, Record, RowWrite, Scan, Wants, known::Keep, queues,
    rows::KEPT_FOR,
};
use crate::model::Time;

#[derive(Clone, Default)]
pub(super) enum Stored {
    #[default]
    NotLoaded,
    Absent,
    Found {
        version: i64,
        amount: i64,
        size: usize,
        /// `None` if it is large, and was not asked for as such. A counter has none either.
        record: Option<Arc<Record>>,
    },
}

impl Stored {
    /// A counter's value, if that is loaded.
    pub fn amount(&self) -> Option<i64> {
        match self {
            Self::NotLoaded => None,
            Self::Absent => Some(0),
            Self::Found { amount, .. } => Some(*amount),
        }
    }
}

/// What the batch's commands have made of one key. A command that fails puts it back.
#[derive(Clone, Default)]
pub(super) struct Staged {
    /// `Some(None)` is a deletion.
    pub row: Option<Option<Arc<Record>>>,
    pub delta: i64,
    pub window_ends: Option<Time>,
}

pub(super) struct Slot {
    pub key: Arc<str>,
    pub stored: Stored,
    pub staged: Staged,
    /// `stored` came from what the gate remembered.
    remembered: bool,
    address: Option<Address>,
    /// Some command depends on the stored version.
    pub read: bool,
    /// The stored amounts for which every command would decide as it did.
    pub bounds: Option<(i64, i64)>,
}

/// One batch's view of a tenant. It grows by loads until each of the batch's commands has run without missing anything.
#[derive(Default)]
pub struct Snapshot {
    pub known: Known,
    pub(super) now: Time,
    loads: u32,
    /// Another gate committed between two of the loads.
    torn: bool,
    /// Its first load kept to one part of some queues.
    pub(super) parted: bool,
    /// It commits even if it writes nothing.
    pub(super) affirms: bool,
    index: HashMap<Arc<str>, usize>,
    slots: Vec<Slot>,
    scans: Vec<(Scan, Vec<(Time, String)>)>,
    pub(super) missed: Vec<usize>,
    pub(super) missed_scans: Vec<Scan>,
    pub(super) deadline: Option<Time>,
    pub(super) entries: Vec<Logged>,
    pub(super) seed: u64,
    pub(super) ids: u64,
}

impl Snapshot {
    pub fn new(known: Known) -> Self {
        Self { known, ..Self::default() }
    }

    /// Starts a batch, and takes from `wants` what is remembered. `seed` is random: it makes ids and the version.
    pub fn begin(&mut self, seed: u64, wants: &mut Wants) {
        self.index.clear();
        self.slots.clear();
        let (known, index, slots) =
            (mem::take(&mut self.known), mem::take(&mut self.index), mem::take(&mut self.slots));
        *self = Self { known, index, slots, seed, ..Self::default() };
        wants.keys.retain(|key| self.known.get(key).is_none());
        (self.parted, wants.lot) = (self.known.lot.is_some(), self.known.lot);
    }

    pub(super) fn position(&mut self, key: &str) -> usize {
        if let Some(position) = self.index.get(key) {
            return *position;
        }
        let known = self.known.get(key).map(|(key, stored)| (Arc::clone(key), stored.clone()));
        let remembered = known.is_some();
        let (key, stored) = known.unwrap_or_else(|| (key.into(), Stored::NotLoaded));
        self.index.insert(Arc::clone(&key), self.slots.len());
        let staged = Staged::default();
        self.slots.push(Slot { key, stored, staged, remembered, address: None, read: false, bounds: None });
        self.slots.len() - 1
    }

    #[expect(clippy::indexing_slicing, reason = "positions come from `position`, and last as long as their batch")]
    pub(super) fn slot(&mut self, position: usize) -> &mut Slot {
        &mut self.slots[position]
    }

    /// A loaded scan that reaches at least as far as `scan`, and what it met.
    pub(super) fn covering(&self, scan: &Scan) -> Option<&(Scan, Vec<(Time, String)>)> {
        self.scans.iter().find(|(loaded, _)| loaded.starts_as(scan) && loaded.limit >= scan.limit)
    }

    /// Takes in a load. False if the batch was building on a commit under way, and another gate has come between.
    #[must_use]
    pub fn absorb(&mut self, wants: Wants, loaded: Loaded) -> bool {
        let ours = self.known.accounts_for(loaded.stamp);
        match (self.known.before, self.loads) {
            (Some(_), _) if !ours => return false,
            (None, 0) => self.known.move_to(loaded.stamp),
            _ => self.torn |= !ours,
        }
        (self.now, self.loads) = (self.now.max(loaded.now), self.loads + 1);
        for (key, found) in wants.keys.iter().zip(loaded.rows) {
            self.fill(key, found);
        }
        for (scan, rows) in wants.scans.into_iter().zip(loaded.scans) {
            let mut met = Vec::with_capacity(rows.len());
            for (due, key, found) in rows {
                self.fill(&key, Some(found));
                met.push((due, key));
            }
            met.sort_unstable();
            self.scans.push((scan, met));
        }
        true
    }

    /// What a command may already have seen stays, and so does what the commit under way is writing.
    fn fill(&mut self, key: &str, found: Option<Found>) {
        let position = self.position(key);
        let slot = self.slot(position);
        let withheld = matches!(slot.stored, Stored::Found { record: None, size: 1.., .. });
        if withheld || matches!(slot.stored, Stored::NotLoaded) {
            slot.address = found.as_ref().and_then(|found| found.address);
            slot.stored = found.map_or(Stored::Absent, |Found { version, amount, size, value, .. }| Stored::Found {
                version,
                amount,
                size,
                record: value.map(Record::loaded),
            });
        }
    }

    /// What commands have lacked since the last load, with the bytes of the large values in it.
    pub fn missing(&mut self) -> (Wants, usize) {
        let (mut wants, mut bytes, mut missed) = (Wants::default(), 0, mem::take(&mut self.missed));
        missed.sort_unstable();
        missed.dedup();
        for position in missed {
            let slot = self.slot(position);
            wants.keys.push(slot.key.to_string());
            if let Stored::Found { size, .. } = slot.stored {
                wants.large.push(slot.key.to_string());
                bytes += size;
            }
        }
        self.missed_scans.drain(..).for_each(|scan| wants.scan(scan));
        (wants, bytes)
    }

    /// Ends the batch, and remembers its rows as its own commit will leave them.
    ///
    /// `None` if it only read, and all from one state of the tenant.
    pub fn finish(&mut self) -> Option<Changes> {
        self.known.turn_over();
        let (base, version) = (self.known.stamp, self.seed.cast_signed());
        let entries = mem::take(&mut self.entries);
        let guards = (!self.known.is_alone()).then(Guards::default);
        let mut changes = Changes { base, version, guards, deadline: self.deadline, entries, ..Changes::default() };
        self.index.clear();
        for slot in self.slots.drain(..) {
            let after = slot.add_to(&mut changes);
            let written = after.is_some();
            if written || !(slot.remembered || matches!(slot.stored, Stored::NotLoaded)) {
                self.known.note(slot.key, after.unwrap_or(slot.stored), written);
            }
        }
        if !self.torn && !self.affirms && changes.writes_nothing() {
            return None;
        }
        self.known.before = Some(base);
        self.known.stamp = super::Stamp { version, epoch: if changes.new_epoch { version } else { base.epoch } };
        Some(changes)
    }
}

impl Slot {
    /// Adds the slot's guards and its write, and gives what it will hold if it has one.
    fn add_to(&self, changes: &mut Changes) -> Option<Stored> {
        let (key, staged) = (|| Arc::clone(&self.key), &self.staged);
        let found = if let Stored::Found { version, .. } = self.stored { Some(version) } else { None };
        // Runs start all the time, so a new one begins no epoch, and no gate remembers that one was absent.
        let standing = || Keep::of(&self.key) == Keep::Standing && (found.is_some() || !self.key.starts_with("run/"));
        if let Some(guards) = &mut changes.guards {
            // Only one gate can make a counter's row.
            if self.read || (staged.delta != 0 && found.is_none()) {
                if standing() { &mut guards.standing } else { &mut guards.others }.push((key(), found));
            }
            guards.counters.extend(self.bounds.map(|(low, high)| (key(), low..=high)));
        }

        let mut after = staged.row.as_ref().map(|record| {
            changes.new_epoch |= standing();
            let Some(record) = record else {
                changes.deletes.push(key());
                return Stored::Absent;
            };
            let write = RowWrite { key: key(), record: Arc::clone(record), address: self.address, delta: None };
            if found.is_some() { &mut changes.updates } else { &mut changes.inserts }.push(write);
            let (version, size) = (changes.version, record.bytes.len());
            Stored::Found { version, amount: 0, size, record: Some(Arc::clone(record)) }
        });
        if staged.delta != 0 {
            let before = after.as_ref().unwrap_or(&self.stored);
            let place = staged.window_ends.map(|end| Place::new(queues::TIMERS, Some(end + KEPT_FOR)));
            // Other gates may add to it first, which moves it from the address at which it was loaded.
            let write = RowWrite { key: key(), record: Record::empty(place), address: None, delta: Some(staged.delta) };
            if matches!(before, Stored::Found { .. }) { &mut changes.updates } else { &mut changes.inserts }
                .push(write);
            let amount = before.amount().unwrap_or(0).saturating_add(staged.delta);
            after = Some(Stored::Found { version: changes.version, amount, size: 0, record: None });
        }
        after
    }
}
