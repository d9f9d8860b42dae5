//! Which tokens have been seen to work. That decides only how a request queues: each is authenticated in its batch.

use std::{any::TypeId, hash::BuildHasher};

use foldhash::quality::RandomState;
use quick_cache::sync::Cache;

use super::Caller;
use crate::{engine::Ticket, model::Error, pb::ErrorReason};

pub(super) struct Callers {
    hasher: RandomState,
    known: Cache<u64, ()>,
}

pub(super) struct Visit {
    pub ticket: Ticket,
    caller: u64,
}

impl Default for Callers {
    fn default() -> Self {
        Self { hasher: RandomState::default(), known: Cache::new(1 << 16) }
    }
}

impl Callers {
    /// All strangers share one flow for each kind of command, or made-up tokens would crowd out the real ones.
    pub fn visit(&self, caller: &Caller, kind: TypeId, bytes: usize) -> Visit {
        let caller = self.hasher.hash_one(caller.identity());
        let known = self.known.get(&caller).map(|()| caller);
        Visit { ticket: Ticket { flow: self.hasher.hash_one((known, kind)), stranger: known.is_none(), bytes }, caller }
    }

    pub fn note(&self, visit: &Visit, error: Option<&Error>) {
        match error {
            None if visit.ticket.stranger => self.known.insert(visit.caller, ()),
            Some(error) if error.reason == ErrorReason::Unauthenticated => drop(self.known.remove(&visit.caller)),
            _ => {}
        }
    }
}
