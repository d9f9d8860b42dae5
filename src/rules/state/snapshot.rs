//! The rows that a batch has loaded, what its commands read of them, and what they wrote.

use std::sync::Arc;

use foldhash::HashMap;

use super::{Changes, CounterChange, Found, Loaded, Place, Row, RowWrite, Scan, Wants, queues, rows::KEPT_FOR};
use crate::model::Time;

#[derive(Default)]
pub(super) enum Stored {
    #[default]
    NotLoaded,
    Absent,
    Found(Found),
}

/// What the batch's commands have made of one key. A command that fails puts it back.
#[derive(Clone, Default)]
pub(super) struct Staged {
    /// `Some(None)` is a deletion.
    pub row: Option<Option<Arc<dyn Row>>>,
    pub refs: Option<String>,
    pub delta: i64,
    pub window_ends: Option<Time>,
}

#[derive(Default)]
pub(super) struct Slot {
    pub key: String,
    pub stored: Stored,
    pub decoded: Option<Arc<dyn Row>>,
    pub staged: Staged,
    /// Some command depends on the stored version.
    pub read: bool,
    /// The stored amounts for which every command would decide as it did.
    pub bounds: Option<(i64, i64)>,
    /// Some command needed what is not loaded.
    pub missed: bool,
}

/// One batch's view of a tenant. It grows by loads until a pass over the batch's commands misses nothing.
#[derive(Default)]
pub struct Snapshot {
    pub(super) now: Time,
    /// The tenant's version at each load.
    versions: Vec<Option<i64>>,
    index: HashMap<String, usize>,
    pub(super) slots: Vec<Slot>,
    pub(super) scans: Vec<(Scan, Vec<(Time, String)>)>,
    pub(super) missed_scans: Vec<Scan>,
    pub(super) incomplete: bool,
    pub(super) deadline: Option<Time>,
    pub(super) entries: Vec<Vec<u8>>,
    pub(super) seed: u64,
    pub(super) ids: u64,
}

impl Snapshot {
    /// `seed` makes the batch's ids unique.
    pub fn new(seed: u64) -> Self {
        Self { seed, ..Self::default() }
    }

    pub(super) fn position(&mut self, key: &str) -> usize {
        if let Some(position) = self.index.get(key) {
            return *position;
        }
        self.index.insert(key.to_owned(), self.slots.len());
        self.slots.push(Slot { key: key.to_owned(), ..Slot::default() });
        self.slots.len() - 1
    }

    #[expect(clippy::indexing_slicing, reason = "positions come from `position`, and slots are never removed")]
    pub(super) fn slot(&mut self, position: usize) -> &mut Slot {
        &mut self.slots[position]
    }

    /// Takes in a load, and forgets the previous pass.
    pub fn absorb(&mut self, wants: Wants, loaded: Loaded) {
        for slot in &mut self.slots {
            (slot.staged, slot.read, slot.bounds, slot.missed) = Default::default();
        }
        (self.incomplete, self.deadline, self.entries, self.missed_scans) = Default::default();
        self.now = loaded.now;
        self.versions.push(loaded.version);
        self.scans.extend(wants.scans.into_iter().zip(loaded.scans));
        self.index.reserve(loaded.rows.len() * 2);
        for (key, found) in loaded.rows {
            let position = self.position(&key);
            let slot = self.slot(position);
            if matches!(slot.stored, Stored::NotLoaded | Stored::Found(Found { value: None, .. })) {
                slot.stored = found.map_or(Stored::Absent, Stored::Found);
            }
        }
    }

    /// What the last pass lacked, with the bytes of the large values in it. `None` if the pass stands.
    pub fn missing(&self) -> Option<(Wants, usize)> {
        let (mut wants, mut bytes) = (Wants::default(), 0);
        for slot in self.slots.iter().filter(|slot| slot.missed) {
            wants.keys.push(slot.key.clone());
            if let Stored::Found(found) = &slot.stored {
                wants.large.push(slot.key.clone());
                bytes += found.size;
            }
        }
        self.missed_scans.iter().for_each(|scan| wants.scan(scan.clone()));
        (!wants.is_empty()).then_some((wants, bytes))
    }

    /// The batch's commit. `None` if it only read, and all from one state of the tenant.
    pub fn into_changes(self) -> Option<Changes> {
        let loaded_at = self.versions.first().copied().flatten();
        let mut changes = Changes { loaded_at, deadline: self.deadline, entries: self.entries, ..Changes::default() };
        for Slot { key, stored, staged, read, bounds, .. } in self.slots {
            if bounds.is_some() || staged.delta != 0 {
                let (low, high) = bounds.unwrap_or((i64::MIN, i64::MAX));
                let place = staged.window_ends.map(|end| Place::new(queues::TIMERS, Some(end + KEPT_FOR)));
                changes.counters.push(CounterChange { key: key.clone(), low, high, delta: staged.delta, place });
            }
            let version = if let Stored::Found(found) = &stored { Some(found.version) } else { None };
            match staged.row {
                Some(Some(row)) => {
                    let write =
                        RowWrite { key: key.clone(), value: row.to_bytes(), place: row.place(), refs: staged.refs };
                    if version.is_some() { &mut changes.updates } else { &mut changes.inserts }.push(write);
                }
                Some(None) => changes.deletes.push(key.clone()),
                None => {}
            }
            if read {
                changes.versions.push((key, version));
            }
        }
        let one_state = self.versions.iter().all(|version| *version == loaded_at);
        (!(one_state && changes.writes_nothing())).then_some(changes)
    }
}
