//! The index from terms to positions, which the sealer builds so that a decision's commit needn't.
//!
//! The sealed log is cut into aligned segments, as large as possible, and small ones are merged as it grows. Within a
//! segment a common term has a row of its own and the rare ones share rows by hash, so an entry costs a few bytes for
//! each term and a small fraction of a row. Terms are hashed: the index gives candidates, which are then checked.

use std::ops::Range;

use prost::{
    Message,
    encoding::{decode_varint, encode_varint},
};

use super::filter::Selection;
use crate::{
    model::{Result, facets},
    pb::{Facet, LogEntry, RawEntry},
    store::audit::{IndexRow, Log, Look},
};

/// Whole segments of the largest size are later merged into one of this size, all but their commonest terms.
const BLOCK: u64 = 1 << 20;
/// That is done in this many slices, each of a range of hashes, so that no step takes long or holds much.
const SLICES: u64 = 64;
const LARGEST: u64 = 1 << 16;
/// The last segment may be shorter than the smallest of these.
const SEGMENTS: [u64; 3] = [LARGEST, 1 << 12, 1 << 8];
/// A segment has one shared row for this many entries.
const ENTRIES_PER_ROW: u64 = 32;
/// A term with this many postings in a segment has its own row there.
const COMMON: usize = 64;
/// An own row that is larger stays in its segment, so that a first page never reads a whole block of it.
const MERGED_BYTES: usize = 4 << 10;
/// Reading this many candidates costs less than narrowing them down further.
const FEW: usize = 32;
/// Likewise, if the other clause admits an eighth of the log or more, and so has many postings and rules out few.
const FEW_BESIDE_DENSE: usize = 256;

/// A term's hash, above the position's place in its block.
type Posting = u64;

/// The hashes of a stored entry's terms. Bytes that are no entry have none.
pub fn terms(raw: &RawEntry) -> Vec<u32> {
    LogEntry::decode(raw.data.as_slice()).map(|entry| entry.terms()).unwrap_or_default()
}

fn own_slot(term: u64) -> i64 {
    (1 << 32) + term as i64
}

fn own_slot_in_block(term: u64) -> i64 {
    own_slot(term) + (1 << 32)
}

/// The slots of each size of segment are apart, and follow the order of the terms.
fn shared_slot(term: u64, segment_size: u64) -> i64 {
    let rows = segment_size / ENTRIES_PER_ROW;
    (rows + ((term * rows) >> 32)) as i64
}

fn floor(position: u64, size: u64) -> u64 {
    position - position % size
}

/// The furthest that one [`Postings`] which starts at `position` can reach.
pub fn reach(position: u64) -> u64 {
    floor(position, LARGEST) + LARGEST
}

/// Where the segments start that are replaced when the sealed log grows over `grown`.
pub fn first_replaced(grown: &Range<u64>) -> u64 {
    let [.., smallest] = SEGMENTS;
    let crossed = SEGMENTS.into_iter().find(|size| grown.start / size != grown.end / size);
    floor(grown.start, crossed.unwrap_or(smallest))
}

fn decode(row: &IndexRow) -> impl Iterator<Item = Posting> {
    let (mut bytes, mut posting) = (row.postings.as_slice(), 0_u64);
    std::iter::from_fn(move || {
        posting = posting.checked_add((!bytes.is_empty()).then(|| decode_varint(&mut bytes).ok())??)?;
        Some(posting)
    })
}

fn encode(slot: i64, segment: &Range<u64>, sorted: &[Posting]) -> IndexRow {
    let (mut postings, mut previous) = (Vec::new(), 0);
    for &posting in sorted {
        encode_varint(posting - previous, &mut postings);
        previous = posting;
    }
    IndexRow { slot, segment: segment.clone(), postings }
}

fn shared_rows(segment: &Range<u64>, size: u64, sorted: &[Posting]) -> Vec<IndexRow> {
    let slot = |posting: &Posting| shared_slot(posting / BLOCK, size);
    sorted
        .chunk_by(|a, b| slot(a) == slot(b))
        .filter_map(|row| Some(encode(slot(row.first()?), segment, row)))
        .collect()
}

/// One step of merging a block. A search reads both sizes of segment, so it finds a term before or after its step.
pub struct Slice {
    pub block: Range<u64>,
    /// The shared slots, in the block's segments, whose rows are replaced.
    pub shared: Range<i64>,
    /// Likewise the own slots, for rows of at most `own_bytes`.
    pub own: Range<i64>,
    pub own_bytes: usize,
}

impl Slice {
    /// How many steps a sealed log of this size needs in all.
    pub fn count(size: u64) -> u64 {
        size / BLOCK * SLICES
    }

    pub fn nth(step: u64) -> Self {
        let (start, terms) = (step / SLICES * BLOCK, (1 << 32) / SLICES);
        let (first, end) = (step % SLICES * terms, (step % SLICES + 1) * terms);
        let (shared, own) = (shared_slot(first, LARGEST)..shared_slot(end, LARGEST), own_slot(first)..own_slot(end));
        Self { block: start..start + BLOCK, shared, own, own_bytes: MERGED_BYTES }
    }

    pub fn merge(&self, replaced: &[IndexRow]) -> Vec<IndexRow> {
        let [own, shared] = [&self.own, &self.shared].map(|slots| {
            let mut postings = Vec::from_iter(replaced.iter().filter(|row| slots.contains(&row.slot)).flat_map(decode));
            postings.sort_unstable();
            postings
        });
        let row = |term: &[Posting]| Some(encode(own_slot_in_block(term.first()? / BLOCK), &self.block, term));
        own.chunk_by(|a, b| a / BLOCK == b / BLOCK)
            .filter_map(row)
            .chain(shared_rows(&self.block, BLOCK, &shared))
            .collect()
    }
}

/// The terms of some entries, all within one largest segment.
#[derive(Default)]
pub struct Postings(Vec<Posting>);

impl Postings {
    pub fn add(&mut self, seq: u64, terms: &[u32]) {
        self.0.extend(terms.iter().map(|term| u64::from(*term) * BLOCK + seq % BLOCK));
    }

    /// The rows of the segments that cover `range`, from these postings and those of the rows that they replace.
    pub fn into_rows(self, replaced: &[IndexRow], range: Range<u64>) -> Vec<IndexRow> {
        let [.., smallest] = SEGMENTS;
        let mut segments: Vec<(Range<u64>, u64, Vec<Posting>)> = Vec::new();
        let mut first = range.start;
        while first < range.end {
            let fits = |size: &u64| first.is_multiple_of(*size) && first + size <= range.end;
            let size = SEGMENTS.into_iter().find(fits).unwrap_or(smallest);
            segments.push((first..range.end.min(first + size), size, Vec::new()));
            first += size;
        }
        for posting in replaced.iter().flat_map(decode).chain(self.0) {
            let position = floor(range.start, BLOCK) + posting % BLOCK;
            let place = segments.partition_point(|(segment, ..)| segment.end <= position);
            if let Some((.., postings)) = segments.get_mut(place) {
                postings.push(posting);
            }
        }
        let mut rows = Vec::new();
        for (segment, size, mut postings) in segments {
            postings.sort_unstable();
            postings.dedup();
            let mut rare = Vec::new();
            for term in postings.chunk_by(|a, b| a / BLOCK == b / BLOCK) {
                match term {
                    [first, ..] if term.len() >= COMMON => rows.push(encode(own_slot(first / BLOCK), &segment, term)),
                    _ => rare.extend_from_slice(term),
                }
            }
            rows.extend(shared_rows(&segment, size, &rare));
        }
        rows
    }

    /// Makes the postings of the entries in `range` ready to be searched in memory.
    pub fn into_news(mut self, range: Range<u64>) -> News {
        self.0.sort_unstable();
        News { range, sorted: self.0 }
    }
}

/// The terms of the latest entries, which all the watchers of a tenant share.
pub struct News {
    pub range: Range<u64>,
    sorted: Vec<Posting>,
}

/// A selection as the index knows it: the hashes of its terms, by clause.
pub struct Probe(Vec<Vec<u64>>);

/// Every candidate within `searched`, in rising order.
pub struct Candidates {
    pub searched: Range<u64>,
    pub positions: Vec<u64>,
}

impl Candidates {
    pub fn all(searched: Range<u64>) -> Self {
        Self { positions: searched.clone().collect(), searched }
    }

    fn new(searched: Range<u64>, positions: impl Iterator<Item = u64>) -> Self {
        let mut positions: Vec<_> = positions.filter(|position| searched.contains(position)).collect();
        positions.sort();
        positions.dedup();
        Self { searched, positions }
    }

    /// Joins the candidates of clauses that were searched from the same end, some further than others. A rare clause
    /// leads as far as it was searched, so that a common one doesn't hold it back.
    fn of_all(mut clauses: Vec<Self>) -> Option<Self> {
        let length = |clause: &Self| clause.searched.end.saturating_sub(clause.searched.start);
        clauses.sort_by_key(length);
        let dense = clauses.first().is_some_and(|shortest| 8 * shortest.positions.len() as u64 >= length(shortest));
        let few = if dense { FEW_BESIDE_DENSE } else { FEW };
        let rare = clauses.iter().rposition(|clause| clause.positions.len() <= few);
        let mut leader = (!clauses.is_empty()).then(|| clauses.swap_remove(rare.unwrap_or(0)))?;
        for Self { searched, positions } in &clauses {
            leader
                .positions
                .retain(|position| !searched.contains(position) || positions.binary_search(position).is_ok());
        }
        Some(leader)
    }
}

impl Probe {
    pub fn new(selection: &Selection) -> Self {
        let hash = |(facet, value): &(Facet, String)| u64::from(facets::hash(*facet, value));
        Self(selection.clauses.iter().map(|clause| clause.iter().map(hash).collect()).collect())
    }

    /// Searches the part of `news` from `start` on.
    pub fn in_news(&self, news: &News, start: u64) -> Candidates {
        let searched = start..news.range.end;
        let positions = |term: &u64| {
            let first = news.sorted.partition_point(|posting| posting / BLOCK < *term);
            let last = news.sorted.partition_point(|posting| posting / BLOCK <= *term);
            let postings = news.sorted.get(first..last).unwrap_or_default();
            postings.iter().map(|posting| floor(news.range.start, BLOCK) + posting % BLOCK)
        };
        let clauses = self.0.iter().map(|terms| Candidates::new(searched.clone(), terms.iter().flat_map(positions)));
        Candidates::of_all(clauses.collect()).unwrap_or_else(|| Candidates::all(searched))
    }

    /// Searches sealed positions from one end of `range`, as far as one statement of bounded size reaches. A walk's
    /// `first` search reads little of a common term, since a little of it usually fills a page.
    pub async fn in_index(
        &self,
        log: &Log,
        tenant: &str,
        range: Range<u64>,
        newest_first: bool,
        first: bool,
    ) -> Result<Candidates> {
        let terms = self.0.iter().map(Vec::len).sum::<usize>().max(1);
        let (own, shared) = (if first { 1 } else { (64 / terms).max(1) }, (2048 / terms).clamp(8, 256));
        let slots_of = |term: &u64| {
            let look = |slot, most, size| Look { slot, most, floor: floor(range.start, size) };
            let [large, middle, small] = SEGMENTS.map(|size| look(shared_slot(*term, size), shared, size));
            let blocks =
                [look(own_slot_in_block(*term), own.min(8), BLOCK), look(shared_slot(*term, BLOCK), shared, BLOCK)];
            [look(own_slot(*term), own, LARGEST), large, middle, small].into_iter().chain(blocks)
        };
        let slots: Vec<_> = self.0.iter().flatten().flat_map(slots_of).collect();
        let found = log.lookup(tenant, &slots, range.clone(), newest_first).await?;

        let mut found = slots.iter().zip(&found);
        let mut clauses = Vec::new();
        for terms in &self.0 {
            let (mut searched, mut rows_by_term) = (range.clone(), Vec::new());
            for term in terms {
                for (Look { most, .. }, rows) in found.by_ref().take(3 + SEGMENTS.len()) {
                    // A slot that gave all that it was allowed may have more beyond.
                    if rows.len() == *most && newest_first {
                        searched.start =
                            searched.start.max(rows.iter().map(|row| row.segment.start).min().unwrap_or(0));
                    } else if rows.len() == *most {
                        searched.end = searched.end.min(rows.iter().map(|row| row.segment.end).max().unwrap_or(0));
                    }
                    rows_by_term.extend(rows.iter().map(|row| (*term, row)));
                }
            }
            rows_by_term.retain(|(_, row)| row.segment.start < searched.end && searched.start < row.segment.end);
            let positions = rows_by_term.into_iter().flat_map(|(term, row)| {
                let postings = decode(row).skip_while(move |posting| posting / BLOCK < term);
                let postings = postings.take_while(move |posting| posting / BLOCK == term);
                postings.map(|posting| floor(row.segment.start, BLOCK) + posting % BLOCK)
            });
            clauses.push(Candidates::new(searched, positions));
        }
        Ok(Candidates::of_all(clauses).unwrap_or_else(|| Candidates::all(range)))
    }
}
