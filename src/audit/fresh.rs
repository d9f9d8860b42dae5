//! The entries that this gate has just committed, so that its sealer need not read them back.

use std::{
    collections::HashMap,
    sync::{Mutex, MutexGuard, PoisonError},
};

use super::{
    index,
    tree::{Hash, leaf_hash},
};
use crate::{
    pb::RawEntry,
    rules::state::{Changes, Committed, Landing},
};

/// Past this many, nobody is taking them, or other gates are sealing them. All are then forgotten.
const MOST_ENTRIES: usize = 1 << 16;

/// All that sealing needs of an entry.
pub struct Leaf {
    pub seq: u64,
    pub hash: Hash,
    pub terms: Vec<u32>,
}

impl From<&RawEntry> for Leaf {
    fn from(raw: &RawEntry) -> Self {
        Self { seq: raw.seq, hash: raw.leaf_hash(), terms: index::terms(raw) }
    }
}

#[derive(Default)]
pub struct Fresh(Mutex<Chains>);

#[derive(Default)]
struct Chains {
    by_tenant: HashMap<String, Chain>,
    entries: usize,
}

/// The entries of commits of which each directly followed the last.
#[derive(Default)]
struct Chain {
    /// That of the last commit.
    version: i64,
    leaves: Vec<Leaf>,
}

impl Fresh {
    fn chains(&self) -> MutexGuard<'_, Chains> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn note(&self, tenant: &str, changes: Changes, committed: Committed) {
        if committed.landing != Landing::Alone {
            return;
        }
        let leaves = changes.entries.into_iter().zip(committed.first_seq..).map(|(entry, seq)| Leaf {
            seq,
            hash: leaf_hash(seq, Some(committed.at), &entry.bytes),
            terms: entry.terms,
        });
        let leaves = Vec::from_iter(leaves);

        let Chains { by_tenant, entries } = &mut *self.chains();
        if *entries > MOST_ENTRIES {
            (*by_tenant, *entries) = Default::default();
        }
        let chain = by_tenant.entry(tenant.to_owned()).or_default();
        if chain.version != changes.base.version {
            *entries -= std::mem::take(&mut chain.leaves).len();
        }
        *entries += leaves.len();
        chain.version = changes.version;
        chain.leaves.extend(leaves);
    }

    /// Neighbouring entries, in order. A database that was restored, or failed over, may have lost some, but if it
    /// has the last then it has them all.
    pub fn take(&self, tenant: &str) -> Vec<Leaf> {
        let mut chains = self.chains();
        let leaves = chains.by_tenant.remove(tenant).unwrap_or_default().leaves;
        chains.entries -= leaves.len();
        leaves
    }
}
