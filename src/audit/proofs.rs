//! Reads what an auditor needs to check the sealed log: proofs, and whole trees.

use std::ops::Range;

use super::{
    filter::Selection,
    scan::Scan,
    tree::{Claim, WIDTH},
};
use crate::{
    model::{Error, Result},
    pb::{Filter, ReadLogRequest, ReadLogResponse},
    store::audit::Log,
};

pub async fn prove(log: &Log, tenant: &str, claim: Claim) -> Result<Vec<Vec<u8>>> {
    match claim {
        Claim::Includes { seq, size } if seq >= size => return Err(Error::invalid("seq", "must be below `tree_size`")),
        Claim::Extends { old_size, size } if !(1..=size).contains(&old_size) => {
            return Err(Error::invalid("old_size", "must be from 1 to `tree_size`"));
        }
        Claim::Includes { size, .. } | Claim::Extends { size, .. } => check_sealed(log, tenant, size).await?,
    }
    let tiles = log.tiles(tenant, &claim.places()).await?;
    claim.prove(&tiles).ok_or_else(|| Error::internal("the stored tree is incomplete; run `finalgate audit verify`"))
}

async fn check_sealed(log: &Log, tenant: &str, size: u64) -> Result<()> {
    let sealed = log.head(tenant).await?.size;
    if size > sealed {
        return Err(Error::invalid("tree_size", format!("is past the {sealed} entries that are sealed")));
    }
    Ok(())
}

/// The messages of one ReadLog.
pub struct Reader {
    log: Log,
    tenant: String,
    scan: Scan,
    tree_size: Option<u64>,
}

impl Reader {
    pub async fn new(log: &Log, tenant: &str, request: ReadLogRequest) -> Result<Self> {
        let filter = request.filter.unwrap_or_default();
        let scan = match request.tree_size {
            None => Scan::filtered(log, tenant, &filter, false).await?,
            Some(_) if filter != Filter::default() => return Err(Error::invalid("tree_size", "takes no filter")),
            Some(size) => {
                check_sealed(log, tenant, size).await?;
                Scan::new(log, tenant, Selection::default(), 0..size, size, false)
            }
        };
        Ok(Self { log: log.clone(), tenant: tenant.to_owned(), scan, tree_size: request.tree_size })
    }

    pub async fn next(&mut self) -> Result<Option<ReadLogResponse>> {
        let Some(start) = self.scan.position() else { return Ok(None) };
        let entries = self.scan.next_raw().await?;
        let mut tiles = Vec::new();
        if let Some(size) = self.tree_size {
            tiles = self.log.tiles(&self.tenant, &tiles_starting_in(start..self.scan.left().start)).await?;
            tiles = tiles.into_iter().map(|tile| tile.cut_to(size)).filter(|tile| !tile.hashes.is_empty()).collect();
            tiles.sort_by_key(|tile| (tile.level, tile.index));
        }
        Ok(Some(ReadLogResponse { tiles, entries, remaining: self.scan.remaining() }))
    }
}

/// Of the two lowest levels, which are those that help to place a fault.
fn tiles_starting_in(range: Range<u64>) -> Vec<(u32, u64)> {
    let of_level =
        |(level, span): (u32, u64)| (range.start.div_ceil(span)..range.end.div_ceil(span)).map(move |at| (level, at));
    [(0, WIDTH), (1, WIDTH * WIDTH)].into_iter().flat_map(of_level).collect()
}
