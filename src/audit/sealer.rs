//! Extends each tenant's tree and index over its new entries, and signs the result.

use std::{collections::HashMap, mem, ops::Range, sync::Arc, time::Duration};

use super::{
    checkpoint::{Checkpoint, PublicKeys, Signers},
    fresh::{Fresh, Leaf},
    index::{self, Postings, Slice},
    scan::BATCH,
    tree::{Claim, Edge, Hash},
};
use crate::{
    model::{Error, Result},
    pb::Tile,
    store::audit::{Head, IndexRow, Log, Seal},
};

/// The pause between two rounds.
const INTERVAL: Duration = Duration::from_millis(400);
/// The most reads in one seal, so that its transaction is short however large the entries are.
const READS: usize = 256;

/// Any number of sealers can work on one database.
pub struct Sealer {
    log: Log,
    signers: Arc<Signers>,
    fresh: Arc<Fresh>,
    /// What this process last signed or built on. The database can be rolled back, and this can't.
    seen: HashMap<String, (u64, Hash)>,
    /// The last failure of each tenant that fails, so that it is reported once.
    failures: HashMap<String, Error>,
}

/// What one seal adds.
struct Growth {
    edge: Edge,
    tiles: Vec<Tile>,
    postings: Postings,
}

impl Sealer {
    pub fn new(log: Log, signers: Arc<Signers>, fresh: Arc<Fresh>) -> Self {
        Self { log, signers, fresh, seen: HashMap::new(), failures: HashMap::new() }
    }

    /// Seals for ever. It is safe to drop at any moment.
    pub async fn run(mut self) {
        let signers = self.signers.public_bytes();
        let mut behind = Vec::new();
        loop {
            let mut tenants = self.log.due(&signers, INTERVAL * 3 / 4).await.unwrap_or_default();
            tenants.append(&mut behind);
            tenants.sort_unstable();
            tenants.dedup();
            for tenant in tenants {
                match self.seal(&tenant).await {
                    Ok(unsealed) => {
                        self.failures.remove(&tenant);
                        behind.extend((unsealed > 0).then_some(tenant));
                    }
                    Err(error) if self.failures.get(&tenant) == Some(&error) => {}
                    Err(error) => {
                        tracing::error!(tenant, %error, "the log is not being sealed");
                        self.failures.insert(tenant, error);
                    }
                }
            }
            if behind.is_empty() {
                tokio::time::sleep(INTERVAL).await;
            }
        }
    }

    /// Makes one seal, unless another sealer is making one. Gives how many entries, and steps of merging, are left.
    pub async fn seal(&mut self, tenant: &str) -> Result<u64> {
        let Some((mut seal, head)) = self.log.begin_seal(tenant).await? else { return Ok(0) };
        let edge = self.trusted_edge(&mut seal, tenant, &head).await?;
        let mut growth = Growth { edge, tiles: Vec::new(), postings: Postings::default() };
        let end = head.log_size.min(index::reach(head.size));
        let mut own = self.own_leaves(&mut seal, tenant, head.size..end).await?;
        for _ in 0..READS {
            let (start, until) = (growth.edge.size(), own.first().map_or(end, |first| first.seq));
            if start >= end {
                break;
            }
            if start == until {
                let own = mem::take(&mut own);
                growth = off_runtime(move || growth.with(own)).await?;
                continue;
            }
            let entries = seal.range(start..until.min(start + BATCH as u64)).await?.entries;
            if entries.is_empty() || !entries.iter().zip(start..).all(|(entry, seq)| entry.seq == seq) {
                return Err(Error::internal(format!("the log has a gap at or soon after entry {start}")));
            }
            growth = off_runtime(move || growth.with(entries.iter().map(Leaf::from))).await?;
        }

        let Growth { edge, mut tiles, postings } = growth;
        let first = index::first_replaced(&(head.size..edge.size()));
        let (replaced, size) = (seal.take_index(first).await?, edge.size());
        let mut rows = off_runtime(move || postings.into_rows(&replaced, first..size)).await?;
        let steps_left = merge_a_slice(&mut seal, head.size, &mut rows).await?;
        tiles.extend(edge.grown_since(head.size));
        let checkpoint = self.signers.sign(tenant, size, edge.root())?;
        seal.commit(size, &checkpoint, &self.signers.public_bytes(), &tiles, &rows).await?;
        self.seen.insert(tenant.to_owned(), (size, edge.root()));
        Ok(head.log_size.saturating_sub(size) + steps_left + Slice::count(size) - Slice::count(head.size))
    }

    /// What this gate committed within `range`, unless the database has since lost any of it.
    async fn own_leaves(&self, seal: &mut Seal<'_>, tenant: &str, range: Range<u64>) -> Result<Vec<Leaf>> {
        let mut leaves = self.fresh.take(tenant);
        leaves.retain(|leaf| range.contains(&leaf.seq));
        let Some(last) = leaves.last() else { return Ok(leaves) };
        let stored = seal.range(last.seq..last.seq + 1).await?.entries;
        Ok(if stored.first().is_some_and(|entry| entry.leaf_hash() == last.hash) { leaves } else { Vec::new() })
    }

    /// The stored edge, if it is that of a checkpoint which this gate's keys signed, and extends all that this process
    /// has seen. So whatever is signed next is consistent with both, whatever was done to the tables.
    async fn trusted_edge(&mut self, seal: &mut Seal<'_>, tenant: &str, head: &Head) -> Result<Edge> {
        let edge = Edge::load(head.size, &seal.tiles(&Edge::places(head.size)).await?)
            .ok_or_else(|| Error::internal("the stored tree doesn't end where its checkpoint does"))?;
        let root = edge.root();
        if head.size > 0 {
            let signed = PublicKeys::new(&self.signers.verifier_keys(tenant))?.open(&head.checkpoint)?;
            if !matches!(signed, Checkpoint { size, root: signed, .. } if (size, signed) == (head.size, root)) {
                return Err(Error::internal("the stored tree is not the one that its checkpoint signs"));
            }
        }
        if let Some(&(old_size, old_root)) =
            self.seen.get(tenant).filter(|seen| seen.0 > 0 && **seen != (head.size, root))
        {
            let claim = Claim::Extends { old_size, size: head.size };
            let proof = claim.prove(&seal.tiles(&claim.places()).await?);
            if !proof.is_some_and(|proof| claim.holds(&proof, &old_root.0, &root.0)) {
                return Err(Error::internal(format!("the log no longer extends the checkpoint of size {old_size}")));
            }
        }
        self.seen.insert(tenant.to_owned(), (head.size, root));
        Ok(edge)
    }
}

/// Takes the next step of merging the index of `size` entries, if one is due. Gives how many are left.
pub async fn merge_a_slice(seal: &mut Seal<'_>, size: u64, rows: &mut Vec<IndexRow>) -> Result<u64> {
    let steps @ 1.. = Slice::count(size) else { return Ok(0) };
    let Some(step) = seal.next_step(steps).await? else { return Ok(0) };
    let slice = Slice::nth(step);
    let mut replaced = seal.take_slots(&slice.shared, &slice.block, usize::MAX).await?;
    replaced.extend(seal.take_slots(&slice.own, &slice.block, slice.own_bytes).await?);
    rows.extend(off_runtime(move || slice.merge(&replaced)).await?);
    Ok(steps - step - 1)
}

impl Growth {
    fn with(mut self, leaves: impl IntoIterator<Item = Leaf>) -> Self {
        for Leaf { seq, hash, terms } in leaves {
            self.edge.push(hash, |tile, _| self.tiles.push(tile));
            self.postings.add(seq, &terms);
        }
        self
    }
}

/// Keeps milliseconds of hashing and sorting from the threads that answer calls.
pub(super) async fn off_runtime<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|_| Error::internal("work on the log was cut short"))
}
