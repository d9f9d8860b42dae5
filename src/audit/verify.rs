//! Checks a log against signed checkpoints, in one pass and in constant memory.
//!
//! The entries alone decide whether the log is intact. The sealer's stored hashes only help to place a fault, and are
//! believed only if they too give the signed root.

use std::{collections::VecDeque, fmt, ops::Range};

use super::{
    checkpoint::Checkpoint,
    tree::{Edge, Hash, WIDTH, leaf_hash},
};
use crate::{
    model::{Error, Result},
    pb::{RawEntry, Tile},
};

/// The first thing wrong with a log.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Fault {
    Altered(u64),
    Removed(u64),
    /// The place `seq` holds the entry `found`.
    Reordered {
        seq: u64,
        found: u64,
    },
    /// An entry with this number was never sealed there.
    Added(u64),
    /// The first change is among these entries.
    Within(Range<u64>),
    /// A kept checkpoint has these entries, and the log doesn't.
    Truncated(Range<u64>),
    /// A kept checkpoint signs other entries here than the log's own checkpoint does.
    Forked(Range<u64>),
    /// The entries are intact, but their stored hash is not, so proofs through it will fail.
    DamagedTree(Range<u64>),
    /// The sealer has stopped short of these entries, so nothing vouches for them.
    Unsealed(Range<u64>),
    /// A line of an export can't be read.
    Unreadable(String),
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entries = |range: &Range<u64>| match range.end.saturating_sub(1) {
            last if last == range.start => format!("entry {last}"),
            last => format!("entries {} to {last}", range.start),
        };
        match self {
            Self::Altered(seq) => write!(f, "entry {seq} was altered"),
            Self::Removed(seq) => write!(f, "entry {seq} was removed"),
            Self::Reordered { seq, found } => write!(f, "entry {seq} is out of order: entry {found} is in its place"),
            Self::Added(seq) => write!(f, "an entry numbered {seq} was added"),
            Self::Within(range) => write!(f, "the first change is within {}", entries(range)),
            Self::Truncated(range) => {
                write!(f, "the log was cut short: it lacks {} of a kept checkpoint", entries(range))
            }
            Self::Forked(range) => write!(f, "the log was changed within {}, and signed again", entries(range)),
            Self::DamagedTree(range) => {
                write!(f, "the entries are intact, but the hash stored for {} is not", entries(range))
            }
            Self::Unsealed(range) => write!(f, "the gate has failed to seal {}; its own log says why", entries(range)),
            Self::Unreadable(cause) => f.write_str(cause),
        }
    }
}

/// The stored hashes of one level.
#[derive(Default)]
struct Witness {
    tree: Edge,
    ahead: VecDeque<Hash>,
    /// A hash was not there when its entries came.
    lapsed: bool,
    compared: u64,
    first_mismatch: Option<u64>,
}

impl Witness {
    /// Gives the stored hash if it is not `computed`.
    fn compare(&mut self, computed: Hash) -> Option<Hash> {
        let stored = self.ahead.pop_front();
        self.lapsed |= stored.is_none();
        let other = stored.filter(|stored| *stored != computed);
        self.first_mismatch = self.first_mismatch.or(other.map(|_| self.compared));
        self.compared += 1;
        other
    }
}

/// Takes a log's tiles and entries in the order of ReadLog.
pub struct Verifier {
    head: Checkpoint,
    /// The kept checkpoints that have not been reached, largest first.
    kept: Vec<Checkpoint>,
    tree: Edge,
    leaves: Witness,
    blocks: Witness,
    /// The size of the largest kept checkpoint that agrees.
    agreed: u64,
    /// The size of the smallest that doesn't.
    contradicted: Option<u64>,
    /// The first entry that differs from its stored hash, and the place where it was sealed, if that turns up.
    suspect: Option<(RawEntry, Option<u64>)>,
    /// What ended the run of entries numbered from 0.
    broken: Option<Fault>,
    /// The entry that came in place of a missing one.
    skipped_to: Option<u64>,
}

impl Verifier {
    pub fn new(head: Checkpoint, mut kept: Vec<Checkpoint>) -> Result<Self> {
        if let Some(other) = kept.iter().find(|kept| kept.origin != head.origin) {
            return Err(Error::invalid("checkpoint", format!("is of {}, not of {}", other.origin, head.origin)));
        }
        kept.retain(|kept| kept.size > 0);
        kept.sort_by_key(|kept| std::cmp::Reverse(kept.size));
        let (tree, leaves, blocks, agreed, contradicted, suspect, broken, skipped_to) = Default::default();
        Ok(Self { head, kept, tree, leaves, blocks, agreed, contradicted, suspect, broken, skipped_to })
    }

    pub fn tile(&mut self, tile: &Tile) {
        let witness = match tile.level {
            0 => &mut self.leaves,
            1 => &mut self.blocks,
            _ => return,
        };
        if tile.index.checked_mul(WIDTH) != Some(witness.tree.size()) {
            return;
        }
        for node in tile.nodes() {
            witness.tree.push(node, |_, _| {});
            if self.broken.is_none() && !witness.lapsed {
                witness.ahead.push_back(node);
            }
        }
    }

    pub fn entry(&mut self, entry: RawEntry) {
        let seq = self.tree.size();
        match (&self.broken, self.skipped_to) {
            (Some(_), Some(found)) if entry.seq == seq => self.broken = Some(Fault::Reordered { seq, found }),
            (Some(_), _) => {}
            _ if entry.seq < seq || seq >= self.head.size => self.refuse(Fault::Added(entry.seq)),
            _ if entry.seq > seq => (self.broken, self.skipped_to) = (Some(Fault::Removed(seq)), Some(entry.seq)),
            _ => self.extend(entry),
        }
    }

    /// Notes a fault at the present place. An earlier one may yet be proved.
    pub fn refuse(&mut self, fault: Fault) {
        self.broken.get_or_insert(fault);
    }

    fn extend(&mut self, entry: RawEntry) {
        let leaf = entry.leaf_hash();
        match (self.leaves.compare(leaf), &mut self.suspect) {
            (Some(_), None) => self.suspect = Some((entry, None)),
            // A time may have moved with its entry, or stayed in its place.
            (Some(stored), Some((suspect, place @ None)))
                if [suspect.at, entry.at].into_iter().any(|at| leaf_hash(entry.seq, at, &suspect.data) == stored) =>
            {
                *place = Some(entry.seq);
            }
            _ => {}
        }
        self.tree.push(leaf, |tile, root| {
            if tile.level == 0 {
                self.blocks.compare(root);
            }
        });
        while let Some(kept) = self.kept.pop_if(|kept| kept.size == self.tree.size()) {
            match self.contradicted {
                None if kept.root == self.tree.root() => self.agreed = kept.size,
                None => self.contradicted = Some(kept.size),
                Some(_) => {}
            }
        }
    }

    /// Gives the checkpoint that the entries bear out.
    pub fn finish(self) -> Result<Checkpoint, Fault> {
        let forked = |size: u64| Fault::Forked(self.agreed.min(size - 1)..size);
        if !self.signs(&self.tree) {
            let (start, fault) = self.locate();
            return Err(self.contradicted.filter(|size| *size <= start).map_or(fault, forked));
        }
        let leaf = self.leaves.first_mismatch.map(|seq| seq..seq + 1);
        let block = self.blocks.first_mismatch.map(|block| block * WIDTH..(block + 1) * WIDTH);
        let fault = (self.contradicted.map(forked))
            .or(self.kept.first().map(|kept| Fault::Truncated(self.head.size..kept.size)))
            .or(self.broken)
            .or(leaf.or(block).map(Fault::DamagedTree));
        fault.map_or(Ok(self.head), Err)
    }

    fn signs(&self, tree: &Edge) -> bool {
        tree.size() == self.head.size && tree.root() == self.head.root
    }

    /// Places the first difference from the log's own checkpoint, and gives the position up to which there is none.
    fn locate(&self) -> (u64, Fault) {
        let read = self.tree.size();
        let ended = self.broken.clone().or((read < self.head.size).then_some(Fault::Removed(read)));
        if self.signs(&self.leaves.tree) && !self.leaves.lapsed {
            return match self.suspect {
                Some((RawEntry { seq, .. }, Some(found))) => (seq, Fault::Reordered { seq, found }),
                Some((RawEntry { seq, .. }, None)) => (seq, Fault::Altered(seq)),
                None => (read, ended.unwrap_or(Fault::Removed(read))),
            };
        }
        let blocks_are_signed = !self.blocks.lapsed
            && [&self.tree, &self.leaves.tree]
                .iter()
                .any(|tree| self.blocks.tree.root_with(tree.tail()) == self.head.root);
        let range = match (self.blocks.first_mismatch.filter(|_| blocks_are_signed), ended) {
            (Some(block), _) => block * WIDTH..(block + 1) * WIDTH,
            (None, Some(fault)) => return (0, fault),
            (None, None) if blocks_are_signed => read / WIDTH * WIDTH..read,
            (None, None) => 0..read,
        };
        let end = self.contradicted.unwrap_or(range.end).min(range.end);
        let start = Some(self.agreed).filter(|agreed| *agreed < end).unwrap_or(0).max(range.start);
        (range.start, Fault::Within(start..end))
    }
}
