//! What a gate remembers of a tenant from one batch to the next.
//!
//! Nothing here is trusted for its age. Each batch's first load reads the tenant's [`Stamp`], and whatever that doesn't
//! vouch for is forgotten before any command sees it. A remembered row is then guarded like a loaded one.

use std::sync::Arc;

use foldhash::HashMap;

use super::{Landing, Stamp, snapshot::Stored};

/// Past this, a tenant's rows are forgotten and the busy ones loaded again.
const MOST_BYTES: usize = 24 << 20;
/// After this many batches with no other gate in sight, the next is staked on there being none.
const QUIET_BATCHES: u32 = 16;

/// How long a kind of row can be remembered.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Keep {
    /// Read by many calls and seldom written: for as long as the tenant's epoch stands.
    Standing,
    /// Until another gate commits.
    Counter,
    /// It belongs to one call: only while the commit that writes it is under way.
    InFlight,
}

impl Keep {
    pub fn of(key: &str) -> Self {
        match key.split_once('/').map_or(key, |(kind, _)| kind) {
            "tenant" | "tool" | "switch" | "token" | "principal" | "delegation" | "run" | "fact" => Self::Standing,
            "counter" => Self::Counter,
            _ => Self::InFlight,
        }
    }
}

#[derive(Default)]
pub struct Known {
    /// The state that the rows are of, once the commit under way has landed.
    pub(super) stamp: Stamp,
    /// While a commit is under way: the state that a load may still see.
    pub(super) before: Option<Stamp>,
    /// How many batches in a row have seen no other gate's commit.
    quiet: u32,
    /// Drawn after each collision, until the gates that take from one queue all have different lots.
    pub(super) lot: Option<u8>,
    standing: HashMap<Arc<str>, Stored>,
    counters: HashMap<Arc<str>, Stored>,
    in_flight: HashMap<Arc<str>, Stored>,
    standing_bytes: usize,
    /// `standing` has writes whose commit may yet fail.
    unsettled: bool,
}

impl Known {
    pub(super) fn get(&self, key: &str) -> Option<(&Arc<str>, &Stored)> {
        let lasting = match Keep::of(key) {
            Keep::Standing => self.standing.get_key_value(key),
            Keep::Counter => self.counters.get_key_value(key),
            Keep::InFlight => None,
        };
        lasting.or_else(|| self.in_flight.get_key_value(key))
    }

    /// Notes what a key holds at [`Known::stamp`].
    pub(super) fn note(&mut self, key: Arc<str>, stored: Stored, written: bool) {
        let size = match &stored {
            Stored::Found { record: Some(_), size, .. } => Some(*size),
            // Nearly every switch is absent. Other keys that are may be anything that a caller made up.
            Stored::Absent if key.starts_with("switch/") => Some(0),
            _ => None,
        };
        match (Keep::of(&key), size) {
            (Keep::Counter, _) => drop(self.counters.insert(key, stored)),
            (Keep::Standing, Some(size)) => {
                self.unsettled |= written;
                // A decoded row takes a few times its encoded size.
                let weight = 300 + key.len() + 3 * size;
                self.standing_bytes += if self.standing.insert(key, stored).is_none() { weight } else { 0 };
            }
            _ if written => {
                self.standing.remove(&key);
                self.in_flight.insert(key, stored);
            }
            _ => {}
        }
    }

    /// Whether a load that saw `stamp` saw no commit but this gate's.
    pub(super) fn accounts_for(&self, stamp: Stamp) -> bool {
        stamp == self.stamp || Some(stamp) == self.before
    }

    /// Forgets whatever may not be so at `stamp`. No commit is under way.
    pub(super) fn move_to(&mut self, stamp: Stamp) {
        if stamp.epoch != self.stamp.epoch {
            *self = Self::default();
        } else if stamp != self.stamp {
            (self.quiet, self.counters) = Default::default();
        }
        self.quiet = self.quiet.saturating_add(1);
        self.lot = self.lot.filter(|_| !self.is_alone());
        self.stamp = stamp;
    }

    /// Ends the commit under way. `None` is one that failed, or whose outcome is unknown.
    pub fn land(&mut self, landing: Option<Landing>) {
        let [random, ..] = self.stamp.version.to_le_bytes();
        match landing {
            Some(Landing::Alone) => {}
            None if self.unsettled => *self = Self::default(),
            Some(Landing::InNewEpoch) => *self = Self::default(),
            // The next load's epoch says whether the standing rows still stand.
            Some(Landing::AfterOthers) | None => (self.quiet, self.counters) = Default::default(),
        }
        self.lot = if landing.is_some() { self.lot } else { Some(random) };
        (self.before, self.unsettled) = (None, false);
        self.in_flight.clear();
    }

    /// Makes room for a new commit's rows. No load follows until the commit before it has landed.
    pub(super) fn turn_over(&mut self) {
        self.in_flight.clear();
        if self.bytes() > MOST_BYTES {
            *self = Self { stamp: self.stamp, quiet: self.quiet, ..Self::default() };
        }
    }

    /// Whether this seems to be the tenant's only gate. Its commits then send no guards on rows, and are refused if
    /// any other came between; in return, each can be decided and sent while the last is still under way.
    pub fn is_alone(&self) -> bool {
        self.quiet >= QUIET_BATCHES
    }

    /// Whether the last load found that the tenant exists.
    pub fn has_tenant(&self) -> bool {
        self.stamp != Stamp::default()
    }

    /// An estimate.
    pub fn bytes(&self) -> usize {
        self.standing_bytes + 200 * self.counters.len()
    }
}
