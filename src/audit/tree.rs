//! The RFC 6962 tree of a log: its leaves, its right edge, and proofs from stored tiles.

use std::{cell::RefCell, collections::BTreeSet};

use sha2::{Digest, Sha256};
pub use tlog_tiles::Hash;
use tlog_tiles::{EMPTY_HASH, HashReader, node_hash};

use crate::{
    model::Time,
    pb::{RawEntry, Tile},
};

/// A tile spans this many heights of the tree.
pub const HEIGHT: u32 = 8;
/// The hashes in a full tile.
pub const WIDTH: u64 = 1 << HEIGHT;

pub fn leaf_hash(seq: u64, at: Option<Time>, data: &[u8]) -> Hash {
    let leaf = Sha256::new()
        .chain_update([0])
        .chain_update(seq.to_be_bytes())
        .chain_update(at.unwrap_or_default().as_micros().to_be_bytes())
        .chain_update(data);
    Hash(leaf.finalize().into())
}

impl RawEntry {
    pub fn leaf_hash(&self) -> Hash {
        leaf_hash(self.seq, self.at, &self.data)
    }
}

impl Tile {
    pub fn nodes(&self) -> impl Iterator<Item = Hash> {
        self.hashes.as_chunks().0.iter().copied().map(Hash)
    }

    /// Drops the hashes that a tree of `size` entries doesn't have yet.
    pub fn cut_to(mut self, size: u64) -> Self {
        let in_level = size.checked_shr(self.level.saturating_mul(HEIGHT)).unwrap_or(0);
        let width = in_level.saturating_sub(self.index.saturating_mul(WIDTH)).min(WIDTH);
        self.hashes.truncate(width as usize * size_of::<Hash>());
        self
    }

    fn of(level: u32, index: u64, nodes: &[Hash]) -> Self {
        Self { level, index, hashes: nodes.iter().flat_map(|node| node.0).collect() }
    }
}

/// The root over neighbouring subtrees of one size, of which the last may be smaller.
fn root_of(nodes: &[Hash]) -> Option<Hash> {
    if nodes.len() < 2 {
        return nodes.first().copied();
    }
    let (left, right) = nodes.split_at(nodes.len().next_power_of_two() / 2);
    Some(node_hash(root_of(left)?, root_of(right)?))
}

/// The unfinished tile of each level: all that is needed to extend a tree and to give its root.
#[derive(Clone, Default)]
pub struct Edge {
    size: u64,
    levels: Vec<Vec<Hash>>,
}

impl Edge {
    /// The level and index of each tile on the edge of a tree of `size`.
    pub fn places(size: u64) -> Vec<(u32, u64)> {
        let levels = 0..=size.max(1).ilog2() / HEIGHT;
        levels.map(|level| (level, (size >> (level * HEIGHT)) / WIDTH)).collect()
    }

    /// Gives nothing unless the tiles at [`Edge::places`] end exactly at `size`.
    pub fn load(size: u64, tiles: &[Tile]) -> Option<Self> {
        let level = |(level, index): (u32, u64)| {
            let tile = tiles.iter().find(|tile| (tile.level, tile.index) == (level, index));
            let nodes: Vec<_> = tile.iter().flat_map(|tile| tile.nodes()).collect();
            (nodes.len() as u64 == (size >> (level * HEIGHT)) % WIDTH).then_some(nodes)
        };
        Some(Self { size, levels: Self::places(size).into_iter().map(level).collect::<Option<_>>()? })
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    /// Adds a leaf, and tells `filled` of each tile that it fills, with that tile's root.
    pub fn push(&mut self, leaf: Hash, mut filled: impl FnMut(Tile, Hash)) {
        let (mut node, mut index) = (leaf, self.size);
        self.size += 1;
        for (level, nodes) in (0..).zip(&mut self.levels) {
            nodes.push(node);
            if (nodes.len() as u64) < WIDTH {
                return;
            }
            (node, index) = (root_of(nodes).unwrap_or(EMPTY_HASH), index / WIDTH);
            filled(Tile::of(level, index, nodes), node);
            nodes.clear();
        }
        self.levels.push(vec![node]);
    }

    /// The unfinished tiles that have grown since the tree had `earlier` entries.
    pub fn grown_since(&self, earlier: u64) -> impl Iterator<Item = Tile> {
        (Self::places(self.size).into_iter().zip(&self.levels))
            .filter(move |((level, _), nodes)| !nodes.is_empty() && (earlier ^ self.size) >> (level * HEIGHT) != 0)
            .map(|((level, index), nodes)| Tile::of(level, index, nodes))
    }

    /// The root over the leaves after the last full tile, if there are any.
    pub fn tail(&self) -> Option<Hash> {
        root_of(self.levels.first()?)
    }

    pub fn root(&self) -> Hash {
        self.root_with(None)
    }

    /// The root of this tree followed by `tail`, a subtree smaller than what one of this tree's leaves stands for.
    pub fn root_with(&self, tail: Option<Hash>) -> Hash {
        let join = |tail: Option<Hash>, nodes: &Vec<Hash>| root_of(&[nodes, tail.as_slice()].concat());
        self.levels.iter().fold(tail, join).unwrap_or(EMPTY_HASH)
    }
}

/// What a proof shows of a tree of `size` entries.
#[derive(Clone, Copy)]
pub enum Claim {
    Includes { seq: u64, size: u64 },
    Extends { old_size: u64, size: u64 },
}

impl Claim {
    /// The tiles that the proof is made from.
    pub fn places(self) -> Vec<(u32, u64)> {
        let reader = Tiles { tiles: &[], asked: RefCell::default() };
        self.read(&reader);
        reader.asked.into_inner().into_iter().collect()
    }

    /// Gives nothing if the claim makes no sense, or a tile is missing.
    pub fn prove(self, tiles: &[Tile]) -> Option<Vec<Vec<u8>>> {
        let proof = self.read(&Tiles { tiles, asked: RefCell::default() })?;
        Some(proof.into_iter().map(|hash| hash.0.to_vec()).collect())
    }

    /// Whether `proof` joins `part`, which is the leaf's hash or the old root, to `root`.
    pub fn holds(self, proof: &[Vec<u8>], part: &[u8], root: &[u8]) -> bool {
        let hash = |bytes: &[u8]| bytes.try_into().ok().map(Hash);
        let hashes = proof.iter().map(|bytes| hash(bytes)).collect::<Option<Vec<_>>>();
        match (self, hashes, hash(part).zip(hash(root))) {
            (Self::Extends { old_size, size }, ..) if old_size == size => size > 0 && proof.is_empty() && part == root,
            (Self::Extends { old_size, size }, Some(proof), Some((old_root, root))) => {
                tlog_tiles::check_tree(&proof, size, root, old_size, old_root).is_ok()
            }
            (Self::Includes { seq, size }, Some(proof), Some((leaf, root))) => {
                tlog_tiles::check_record(&proof, size, root, seq, leaf).is_ok()
            }
            _ => false,
        }
    }

    fn read(self, tiles: &Tiles) -> Option<Vec<Hash>> {
        match self {
            Self::Includes { seq, size } => tlog_tiles::prove_record(size, seq, tiles).ok(),
            Self::Extends { old_size, size } => tlog_tiles::prove_tree(size, old_size, tiles).ok(),
        }
    }
}

struct Tiles<'a> {
    tiles: &'a [Tile],
    asked: RefCell<BTreeSet<(u32, u64)>>,
}

impl Tiles<'_> {
    fn node(&self, stored_index: u64) -> Option<Hash> {
        let (height, number) = tlog_tiles::split_stored_hash_index(stored_index);
        let (level, rise) = (u32::from(height) / HEIGHT, u32::from(height) % HEIGHT);
        let (index, start) = ((number << rise) / WIDTH, (number << rise) % WIDTH);
        self.asked.borrow_mut().insert((level, index));
        let tile = self.tiles.iter().find(|tile| (tile.level, tile.index) == (level, index))?;
        let nodes: Vec<_> = tile.nodes().skip(start as usize).take(1 << rise).collect();
        root_of(&nodes).filter(|_| nodes.len() == 1 << rise)
    }
}

impl HashReader for Tiles<'_> {
    fn read_hashes(&self, indexes: &[u64]) -> Result<Vec<Hash>, tlog_tiles::Error> {
        // Every node is tried before any failure counts, so that `asked` is complete.
        let nodes: Vec<_> = indexes.iter().map(|index| self.node(*index)).collect();
        nodes.into_iter().collect::<Option<_>>().ok_or(tlog_tiles::Error::IndexesNotInTree)
    }
}
