//! What passes between rules and a store: a load's request and answer, and a commit.

use std::{ops::RangeInclusive, sync::Arc};

use super::{Key, Logged, Record};
use crate::model::Time;

/// A load leaves out a value larger than this unless it is asked for by name in [`Wants::large`], so that the engine
/// learns how much a batch would hold before it holds it.
pub const LARGE_BYTES: usize = 32 << 10;

/// The most rows that one scan returns, however many commands share it.
const SCAN_ROWS: usize = 1000;

/// The head of a queue, or the part after a cursor.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Scan {
    pub queue: String,
    pub after: Option<(Time, String)>,
    /// Leave out the rows whose time has not come.
    pub only_due: bool,
    /// Any of the early rows will do, so the store may keep to the part of the queue that [`Wants::lot`] gives.
    pub any_part: bool,
    pub limit: usize,
}

impl Scan {
    pub(super) fn starts_as(&self, other: &Self) -> bool {
        (&self.queue, &self.after, self.only_due, self.any_part)
            == (&other.queue, &other.after, other.only_due, other.any_part)
    }
}

/// What to load.
#[derive(Clone, Debug, Default)]
pub struct Wants {
    pub keys: Vec<String>,
    pub large: Vec<String>,
    pub scans: Vec<Scan>,
    /// Gates with different lots are given different parts of a queue.
    pub lot: Option<u8>,
}

impl Wants {
    pub fn row<R>(&mut self, key: Key<R>) {
        self.keys.push(key.into());
    }

    /// Commands that read the same queue share one longer scan, since each may take rows from the next.
    pub fn scan(&mut self, scan: Scan) {
        match self.scans.iter_mut().find(|other| other.starts_as(&scan)) {
            Some(other) => other.limit = (other.limit + scan.limit).min(SCAN_ROWS),
            None => self.scans.push(scan),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.keys.is_empty() && self.scans.is_empty()
    }
}

/// Where a store found a row, so that it need not search again to rewrite it.
pub type Address = [u8; 6];

/// A row that exists.
#[derive(Debug)]
pub struct Found {
    pub version: i64,
    /// A counter's value.
    pub amount: i64,
    pub size: usize,
    pub address: Option<Address>,
    /// `None` if it is large and was not asked for as such.
    pub value: Option<Vec<u8>>,
}

/// Names one state of a tenant. Both parts are 0 where there is no such tenant.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stamp {
    /// The version of the latest commit.
    pub version: i64,
    /// The version of the latest commit that changed a standing row.
    pub epoch: i64,
}

/// The answer to one load, all from one instant.
#[derive(Debug, Default)]
pub struct Loaded {
    pub now: Time,
    pub stamp: Stamp,
    /// For each key that was wanted, its row.
    pub rows: Vec<Option<Found>>,
    /// For each scan, the times, keys and rows that it met, in any order.
    pub scans: Vec<Vec<(Time, String, Found)>>,
}

pub struct RowWrite {
    pub key: Arc<str>,
    pub record: Arc<Record>,
    pub address: Option<Address>,
    /// For a counter: the amount to add to whatever it holds.
    pub delta: Option<i64>,
}

/// The version of each row that a batch read, or `None` for one that was absent.
#[derive(Default)]
pub struct Guards {
    /// These can't have changed while the epoch stands.
    pub standing: Vec<(Arc<str>, Option<i64>)>,
    pub others: Vec<(Arc<str>, Option<i64>)>,
    /// The amounts within which each counter must still be. One that is absent holds 0.
    pub counters: Vec<(Arc<str>, RangeInclusive<i64>)>,
}

/// A batch's guards and writes. A store makes all the writes if every guard holds, and otherwise none.
#[derive(Default)]
pub struct Changes {
    /// The state that the batch was decided on. While it stands, the guards on rows and counters can't have failed.
    pub base: Stamp,
    /// The version to give the rows that are written.
    pub version: i64,
    /// Whether that is also the tenant's new epoch.
    pub new_epoch: bool,
    /// With none, any commit since `base` counts as a change to what was read.
    pub guards: Option<Guards>,
    /// Some decision would be different from this time on.
    pub deadline: Option<Time>,
    pub inserts: Vec<RowWrite>,
    /// Each of these rows must still exist.
    pub updates: Vec<RowWrite>,
    pub deletes: Vec<Arc<str>>,
    pub entries: Vec<Logged>,
}

/// A commit whose guards held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Committed {
    pub landing: Landing,
    /// The position and the time of its first entry in the log.
    pub first_seq: u64,
    pub at: Time,
}

/// What came between a commit's base and the commit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Landing {
    /// It directly followed its base.
    Alone,
    /// Other gates had committed since its base.
    AfterOthers,
    /// Other gates had committed since its base, and changed standing rows that it didn't read.
    InNewEpoch,
}

impl Changes {
    pub fn writes_nothing(&self) -> bool {
        self.entries.is_empty() && self.inserts.is_empty() && self.updates.is_empty() && self.deletes.is_empty()
    }
}
